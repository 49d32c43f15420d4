"""Expression trees evaluated on a frame of values, with SQL's rules for gaps."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Array
from evopolicy.spaces import ValueKind
from evopolicy.tables.dates import parse_dates
from evopolicy.tables.expressions import Tree, to_sql
from evopolicy.tables.numbers import parse_numbers
from evopolicy.tables.values import LOOSE_TRUTH, key_of

COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[..., pl.Expr]] = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
    exp.Div: operator.truediv,
    exp.Pow: operator.pow,
    exp.Mod: lambda left, right: left.sign() * (left.abs() % right.abs()),
    exp.Neg: operator.neg,
    exp.Abs: pl.Expr.abs,
    exp.Sqrt: pl.Expr.sqrt,
    exp.Exp: pl.Expr.exp,
    exp.Ln: pl.Expr.log,
    exp.Log: lambda first, second=None: first.log10() if second is None else second.log() / first.log(),
    exp.Floor: pl.Expr.floor,
    exp.Ceil: pl.Expr.ceil,
    exp.Round: lambda value, digits=0: (value * 10**digits).round(0, "half_away_from_zero") / 10**digits,
    exp.Least: pl.min_horizontal,
    exp.Greatest: pl.max_horizontal,
}
_KINDS: dict[Any, ValueKind] = {pl.Boolean: "boolean", pl.String: "text", pl.Datetime: "date"}


class _Typed(NamedTuple):
    value: pl.Expr
    kind: ValueKind | None  # None for NULL


def numbers(tree: Tree, values: pl.DataFrame) -> Array:
    """float64 (rows,): booleans as 0 and 1, gaps as NaN."""
    return _column(_Compiler(values.schema).number(tree), values).to_numpy(writable=True)


def holds(tree: Tree, values: pl.DataFrame) -> Array:
    """bool (rows,): where a condition is true. As in SQL, a comparison with a gap is not."""
    return _column(_Compiler(values.schema).condition(tree).fill_null(False), values).to_numpy(writable=True)


def check_labels(tree: Tree, labels: Mapping[str, Mapping[Any, Any]], values: pl.DataFrame) -> None:
    """Refuse a comparison with a label that its column never holds: it would silently match nothing."""
    for node in tree.find_all(exp.EQ, exp.NEQ, exp.In):
        sides = [side.unnest() for side in node.iter_expressions()]
        for column in (side.name for side in sides if isinstance(side, exp.Column) and side.name in labels):
            for label in (side.name for side in sides if isinstance(side, exp.Literal)):
                if key_of(label) not in labels[column] and key_of(label) not in values[column]:
                    raise unknown(
                        f"label in column {column!r} called", label, map(str, labels[column].values())
                    )


def _column(value: pl.Expr, values: pl.DataFrame) -> pl.Series:
    result = values.select(value).to_series()
    return result if len(result) == len(values) else result.new_from_index(0, len(values))


class _Compiler:
    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        # `_alike` looks at each operand twice. The node is kept so that its id stays its own.
        self._compiled: dict[int, tuple[Tree, _Typed]] = {}

    def number(self, node: Tree) -> pl.Expr:
        return self._as("number", node)

    def condition(self, node: Tree) -> pl.Expr:
        return self._as("boolean", node)

    def _as(self, kind: ValueKind, node: Tree) -> pl.Expr:
        value, found = self._compile(node)
        if found == kind:
            return value
        if found is None or {found, kind} == {"number", "boolean"}:
            dtypes: Any = {
                "number": pl.Float64,
                "boolean": pl.Boolean,
                "text": pl.String,
                "date": pl.Datetime,
            }
            return value.cast(dtypes[kind])
        if isinstance(node, exp.Literal) and (constant := literal_as(kind, node.name)) is not None:
            return pl.lit(constant)
        mend = " Compare it with a label, as in answer = 'yes'." if found == "text" else ""
        raise InputError(
            f"{to_sql(node)} is {'' if found == 'text' else 'a '}{found}, but a {kind} is needed there.{mend}"
        )

    def _alike(self, *nodes: Tree) -> tuple[list[pl.Expr], ValueKind]:
        """The nodes in one kind. A literal takes the kind of what it stands beside."""
        kinds = [
            self._compile(node).kind for node in sorted(nodes, key=lambda node: isinstance(node, exp.Literal))
        ]
        kind: ValueKind = next((kind for kind in kinds if kind), "number")
        kind = "number" if kind == "boolean" and "number" in kinds else kind
        return [self._as(kind, node) for node in nodes], kind

    def _compile(self, node: Tree) -> _Typed:
        if id(node) not in self._compiled:
            self._compiled[id(node)] = node, self._value(node)
        return self._compiled[id(node)][1]

    def _value(self, node: Tree) -> _Typed:
        operands = list(node.iter_expressions())
        match node:
            case exp.Paren():
                return self._compile(node.this)
            case exp.Column():
                # By position: Polars would read a name like ^a$ or * as a pattern.
                position = self._schema.names().index(node.name)
                return _Typed(pl.nth(position), _KINDS.get(self._schema[node.name].base_type(), "number"))
            case exp.Literal():
                if node.is_string:
                    return _Typed(pl.lit(key_of(node.name)), "text")
                return _Typed(pl.lit(float(node.name), pl.Float64), "number")
            case exp.Boolean():
                return _Typed(pl.lit(node.this), "boolean")
            case exp.Null():
                return _Typed(pl.lit(None), None)
            case exp.Cast() if node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
                return _Typed(self._as("date", node.this), "date")
            case exp.Cast() if node.to.is_type(*exp.DataType.NUMERIC_TYPES):
                value = self.number(node.this)
                return _Typed(
                    value.round() if node.to.is_type(*exp.DataType.INTEGER_TYPES) else value, "number"
                )
            case exp.Coalesce():
                values, kind = self._alike(*operands)
                return _Typed(pl.coalesce(values), kind)
            case exp.Nullif():
                (value, gap), kind = self._alike(*operands)
                return _Typed(pl.when(value.ne_missing(gap)).then(value), kind)
            case exp.If() | exp.Case():
                return self._branches(node)
            case _ if type(node) in _ARITHMETIC:
                ordered = [node.this, *(operand for operand in operands if operand is not node.this)]
                return _Typed(_ARITHMETIC[type(node)](*map(self.number, ordered)), "number")
        return _Typed(self._test(node), "boolean")

    def _test(self, node: Tree) -> pl.Expr:
        match node:
            case exp.And():
                return self.condition(node.left) & self.condition(node.right)
            case exp.Or():
                return self.condition(node.left) | self.condition(node.right)
            case exp.Not():
                return ~self.condition(node.this)
            case exp.In() if node.expressions:
                value, *options = self._alike(node.this, *node.expressions)[0]
                return pl.any_horizontal(value == option for option in options)
            case exp.Between():
                value, low, high = self._alike(node.this, node.args["low"], node.args["high"])[0]
                return (value >= low) & (value <= high)
            case exp.Is():
                same = pl.Expr.eq_missing(*self._alike(node.this, node.expression)[0])
                return ~same if node.args.get("negate") else same
            case exp.Like() | exp.ILike() if node.expression.is_string:
                pattern = "".join(
                    {"%": ".*", "_": "."}.get(c) or re.escape(c) for c in key_of(node.expression.name)
                )
                found = self._as("text", node.this).str.contains(f"^{pattern}$")
                return ~found if node.args.get("negate") else found
            case _ if type(node) in COMPARISONS:
                return COMPARISONS[type(node)](*self._alike(node.this, node.expression)[0])
        raise InputError(
            f"Cannot compute {to_sql(node)}. Use arithmetic, comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, "
            "CASE, COALESCE, NULLIF, ABS, SQRT, EXP, LN, LOG, POWER, ROUND, FLOOR, CEIL, LEAST and GREATEST."
        )

    def _branches(self, node: Tree) -> _Typed:
        branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
        subject = node.this if isinstance(node, exp.Case) else None
        otherwise = node.args.get("default") or node.args.get("false") or exp.null()
        (*results, value), kind = self._alike(*(branch.args["true"] for branch in branches), otherwise)
        for branch, result in reversed(list(zip(branches, results, strict=True))):
            test = (
                operator.eq(*self._alike(subject, branch.this)[0]) if subject else self.condition(branch.this)
            )
            value = pl.when(test).then(result).otherwise(value)
        return _Typed(value, kind)


def literal_as(kind: ValueKind, text: str) -> object:
    key = pl.Series([key_of(text)])
    if kind == "date":
        return parse_dates(key, None)[0][0]
    if kind == "number":
        return parse_numbers(key, None)[0]
    return key[0] if kind == "text" else LOOSE_TRUTH.get(key[0])
