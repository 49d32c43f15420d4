"""Expression trees evaluated on a frame of values, with SQL's rules for gaps."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Array
from evopolicy.spaces import ValueKind
from evopolicy.tables.cells import LOOSE_TRUTH, key_of, parse_numbers, to_dates
from evopolicy.tables.expressions import Tree, to_sql
from evopolicy.tables.sql_types import Rounding, Target, digits_of, in_doubles, target_of
from evopolicy.tables.values import DTYPES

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
    # Polars divides by a constant as by its reciprocal, so that 3 / 10 is not 0.3, and its % is no closer.
    exp.Div: lambda left, right: _by_numpy(np.divide, left, right),
    exp.Pow: operator.pow,
    exp.Mod: lambda left, right: _by_numpy(np.fmod, left, right),
    exp.Neg: operator.neg,
    exp.Abs: pl.Expr.abs,
    exp.Sqrt: pl.Expr.sqrt,
    exp.Exp: pl.Expr.exp,
    exp.Ln: pl.Expr.log,
    exp.Log: lambda *operands: _logarithm(*operands[::-1]),  # SQL has the base first
    exp.Floor: pl.Expr.floor,
    exp.Ceil: pl.Expr.ceil,
    exp.Least: pl.min_horizontal,
    exp.Greatest: lambda *values: pl.map_batches(values, _greatest, return_dtype=pl.Float64),
}
_ROUNDING = Rounding(np.floor, np.where)
_KINDS: dict[Any, ValueKind] = {pl.Boolean: "boolean", pl.String: "text", pl.Datetime: "date"}


class _Typed(NamedTuple):
    value: pl.Expr
    kind: ValueKind | None  # None for NULL


def numbers(tree: Tree, values: pl.DataFrame) -> Array:
    """float64 (rows,): booleans as 0 and 1, gaps as NaN."""
    return _Compiler(values.schema).column("number", tree, values).to_numpy(writable=True)


def holds(tree: Tree, values: pl.DataFrame) -> Array:
    """bool (rows,): where a condition is true. As in SQL, a comparison with a gap is not."""
    return _Compiler(values.schema).column("boolean", tree, values).fill_null(False).to_numpy(writable=True)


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


def _by_numpy(function: Callable[..., Array], *operands: pl.Expr, nan_is_gap: bool = False) -> pl.Expr:
    """Each operand occurs once in the result, which would otherwise double in size with each nesting."""

    def compute(columns: Sequence[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            result = pl.Series(function(*(column.to_numpy() for column in columns)), nan_to_null=nan_is_gap)
        for column in (column for column in columns if column.has_nulls()):
            result = pl.select(pl.when(column.is_not_null()).then(result)).to_series()
        return result

    return pl.map_batches(operands, compute, return_dtype=pl.Float64)


def _logarithm(value: pl.Expr, base: pl.Expr | None = None) -> pl.Expr:
    return _by_numpy(_ROUNDING.logarithm, value.log(), (pl.lit(10.0) if base is None else base).log())


def _greatest(columns: Sequence[pl.Series]) -> pl.Series:
    """NaN ranks highest, as in comparisons, where `max_horizontal` would pass over it."""
    each = [pl.lit(column[0], pl.Float64) if len(column) == 1 else pl.lit(column) for column in columns]
    undefined = pl.any_horizontal(operand.is_nan() for operand in each)
    return pl.select(pl.when(undefined).then(np.nan).otherwise(pl.max_horizontal(each))).to_series()


def _fitted(number: Array, target: Target) -> Array:
    is_integer = target.kind == "integer"
    whole = np.rint(number) if is_integer else _ROUNDING.to_digits(number, target.places, exact=False)
    return np.where((whole >= target.low) & (whole < target.high), whole, np.nan)


class _Compiler:
    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        # `_alike` looks at each operand twice. The node is kept so that its id stays its own.
        self._compiled: dict[int, tuple[Tree, _Typed]] = {}
        self._overflows: list[tuple[exp.Cast, pl.Expr]] = []  # with the values that do not fit

    def column(self, kind: ValueKind, tree: Tree, values: pl.DataFrame) -> pl.Series:
        result = values.select(self._as(kind, in_doubles(to_sql(tree)))).to_series()
        for cast, beyond in self._overflows:
            if len(found := values.select(beyond).to_series().drop_nulls()):
                raise InputError(
                    f"In {to_sql(tree)}, {found[0]:g} does not fit {to_sql(cast.to)}. Use a wider type, or "
                    "TRY_CAST to make it a gap."
                )
        return result if len(result) == len(values) else result.new_from_index(0, len(values))

    def number(self, node: Tree) -> pl.Expr:
        return self._as("number", node)

    def condition(self, node: Tree) -> pl.Expr:
        return self._as("boolean", node)

    def _as(self, kind: ValueKind, node: Tree) -> pl.Expr:
        value, found = self._compile(node)
        if found == kind:
            return value
        if found is None or {found, kind} == {"number", "boolean"}:
            return value.cast(DTYPES[kind])
        if isinstance(node, exp.Literal) and (constant := literal_as(kind, node.name)) is not None:
            return pl.lit(constant)
        mend = " Compare it with a label, as in answer = 'yes'." if found == "text" else ""
        raise InputError(
            f"{to_sql(node)} is {'' if found == 'text' else 'a '}{found}, but a {kind} is needed there.{mend}"
        )

    def _alike(self, *nodes: Tree) -> tuple[list[pl.Expr], ValueKind]:
        """The nodes in one kind. A literal takes the kind of what it stands beside."""
        literals_last = sorted(nodes, key=lambda node: isinstance(node, exp.Literal))
        kinds = [self._compile(node).kind for node in literals_last]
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
            case exp.Cast():
                return self._cast(node)
            case exp.Round():
                rounded = partial(_ROUNDING.to_digits, digits=digits_of(node), exact=True)
                return _Typed(_by_numpy(rounded, self.number(node.this)), "number")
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

    def _cast(self, node: exp.Cast) -> _Typed:
        target = target_of(node)
        if target.kind in ("date", "timestamp"):
            moment = self._as("date", node.this)
            return _Typed(moment.dt.truncate("1d") if target.kind == "date" else moment, "date")
        value = self.number(node.this)
        if target.kind == "double":
            return _Typed(value, "number")
        if target.kind == "float":
            return _Typed(value.cast(pl.Float32).cast(pl.Float64), "number")
        fitted = _by_numpy(partial(_fitted, target=target), value, nan_is_gap=True)
        if not isinstance(node, exp.TryCast):
            self._overflows.append((node, pl.when(fitted.is_null()).then(value)))
        return _Typed(fitted, "number")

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
                pattern = re.escape(key_of(node.expression.name)).replace("%", ".*").replace("_", ".")
                found = self._as("text", node.this).str.contains(f"^{pattern}$")
                return ~found if node.args.get("negate") else found
            case _ if type(node) in COMPARISONS:
                return COMPARISONS[type(node)](*self._alike(node.this, node.expression)[0])
        raise InputError(
            f"Cannot compute {to_sql(node)}. Use arithmetic, comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, "
            "CASE, CAST, COALESCE, NULLIF, ABS, SQRT, EXP, LN, LOG, POWER, ROUND, FLOOR, CEIL, LEAST and GREATEST."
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
        return to_dates(key, None)[0]
    if kind == "number":
        return parse_numbers(key, None)[0]
    return key[0] if kind == "text" else LOOSE_TRUTH.get(key[0])
