"""Expression trees as programs, with the meaning that `tables.evaluation` gives them. It has checked them."""

import math
import operator
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

from sqlglot import exp

from evopolicy.exports import program as ops
from evopolicy.exports.contexts import Nullable, Row
from evopolicy.exports.program import FALSE, TRUE, Value, floor, single, value_of, where
from evopolicy.policies.encoder import MICROSECONDS_A_DAY
from evopolicy.spaces import Label, ValueKind
from evopolicy.tables.cells import key_of
from evopolicy.tables.evaluation import literal_as
from evopolicy.tables.expressions import Tree
from evopolicy.tables.sql_types import Rounding, digits_of, in_doubles, target_of

_NULL = Nullable(value_of(0), TRUE, None)
_LARGEST_FLOAT = 3.4028234663852886e38
_ROUNDING = Rounding(floor, where)
_HARMLESS: dict[ValueKind, Label] = {"number": 0.0, "date": 0.0, "boolean": False, "text": ""}


def constant(label: Label) -> Nullable:
    value = value_of(label)
    assert value.kind != "several"
    return Nullable(value, FALSE, value.kind)


def number_of(sql: str, row: Row) -> Value:
    """NaN for a gap."""
    result = _ProgramCompiler(row).as_kind("number", in_doubles(sql))
    return where(result.gap, math.nan, result.value)


def holds(sql: str, row: Row) -> Value:
    return _is_true(_ProgramCompiler(row).as_kind("boolean", in_doubles(sql)))


def _is_true(test: Nullable) -> Value:
    return test.value & ~test.gap


def _on_domain(function: str, number: Value, at_zero: float) -> Value:
    positive = ~ops.is_nan(number) & (number > 0)
    outside = where(number.equals(0), at_zero, math.nan)
    return where(positive, ops.apply(function, where(positive, number, 1)), outside)


def _log(number: Value) -> Value:
    return _on_domain("log", number, -math.inf)


def _logarithm(*numbers: Value) -> Value:
    """Of the last number, to the base of the one before it or else 10."""
    return _ROUNDING.logarithm(_log(numbers[-1]), _log(numbers[0]) if len(numbers) > 1 else math.log(10))


_ARITHMETIC: dict[type, Callable[..., Value]] = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
    exp.Div: operator.truediv,
    exp.Pow: partial(ops.apply, "power"),
    exp.Mod: partial(ops.apply, "remainder"),
    exp.Neg: operator.neg,
    exp.Abs: abs,
    exp.Sqrt: lambda number: _on_domain("sqrt", number, 0),
    exp.Exp: partial(ops.apply, "exp"),
    exp.Ln: _log,
    exp.Log: _logarithm,
    exp.Floor: floor,
    exp.Ceil: ops.ceiling,
}


def _ranked(value: Value) -> Value:
    """Something to compare. As in Polars and DuckDB, NaN ranks highest."""
    if value.kind == "boolean":
        return where(value, 1, 0)
    return where(ops.is_nan(value), math.inf, value) if value.kind == "number" else value


def _equal(left: Value, right: Value) -> Value:
    if left.kind == "text" and (left.is_constant or right.is_constant):
        return ops.among(right, [left.detail]) if left.is_constant else ops.among(left, [right.detail])
    return left.equals(right)


_COMPARISONS: dict[type, Callable[[Value, Value], Value]] = {
    exp.EQ: _equal,
    exp.NEQ: lambda left, right: ~_equal(left, right),
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}


def _compare(relation: type, left: Nullable, right: Nullable) -> Nullable:
    outcome = _COMPARISONS[relation](_ranked(left.value), _ranked(right.value))
    return Nullable(outcome, left.gap | right.gap, "boolean")


def _negated(test: Nullable) -> Nullable:
    return test._replace(value=~test.value)


def _any(tests: Sequence[Nullable]) -> Nullable:
    true = ops.any_of(map(_is_true, tests))
    return Nullable(true, ~true & ops.any_of(test.gap for test in tests), "boolean")


def _all(tests: Sequence[Nullable]) -> Nullable:
    return _negated(_any([_negated(test) for test in tests]))


def _choose(condition: Value, then: Nullable, otherwise: Nullable) -> Nullable:
    value, gap = ops.where_each(condition, then[:2], otherwise[:2])
    return Nullable(value, gap, then.kind)


class _ProgramCompiler:
    def __init__(self, row: Row) -> None:
        self._row = row
        self._compiled: dict[int, Nullable] = {}

    def as_kind(self, kind: ValueKind, tree: Tree) -> Nullable:
        operand = self._compile(tree)
        if operand.kind == kind:
            return operand
        if operand.kind is None:
            return Nullable(value_of(_HARMLESS[kind]), TRUE, kind)
        if {operand.kind, kind} == {"number", "boolean"}:
            value = ~_ranked(operand.value).equals(0) if kind == "boolean" else _ranked(operand.value)
            return Nullable(value, operand.gap, kind)
        literal = literal_as(kind, tree.name)
        if isinstance(literal, datetime):
            literal = (literal - datetime(1970, 1, 1)) / timedelta(microseconds=1)
        return Nullable(value_of(literal), FALSE, kind)

    def _alike(self, *trees: Tree) -> list[Nullable]:
        literals_last = sorted(trees, key=lambda tree: isinstance(tree, exp.Literal))
        kinds = [self._compile(tree).kind for tree in literals_last]
        kind: ValueKind = next((kind for kind in kinds if kind), "number")
        kind = "number" if kind == "boolean" and "number" in kinds else kind
        return [self.as_kind(kind, tree) for tree in trees]

    def _compile(self, tree: Tree) -> Nullable:
        if isinstance(tree, exp.Null):
            return _NULL
        if id(tree) not in self._compiled:
            self._compiled[id(tree)] = self._value(tree)
        return self._compiled[id(tree)]

    def _value(self, tree: Tree) -> Nullable:
        operands = list(tree.iter_expressions())
        match tree:
            case exp.Paren():
                return self._compile(tree.this)
            case exp.Column():
                return self._row[tree.name]
            case exp.Literal():
                return constant(key_of(tree.name) if tree.is_string else float(tree.name))
            case exp.Boolean():
                return constant(tree.this)
            case exp.Cast():
                return self._cast(tree)
            case exp.Round():
                number = self.as_kind("number", tree.this)
                return number._replace(value=_ROUNDING.to_digits(number.value, digits_of(tree), exact=True))
            case exp.Coalesce():
                result, *others = self._alike(*operands)
                for other in others:
                    result = _choose(result.gap, other, result)
                return result
            case exp.Nullif():
                value, code = self._alike(*operands)
                return value._replace(gap=value.gap | _is_true(_compare(exp.EQ, value, code)))
            case exp.If() | exp.Case():
                return self._branches(tree)
            case exp.Least() | exp.Greatest():
                result, *others = (self.as_kind("number", operand) for operand in operands)
                for other in others:
                    lower, higher = (other, result) if isinstance(tree, exp.Least) else (result, other)
                    less = ~ops.is_nan(lower.value) & _compare(exp.LT, lower, higher).value
                    wins = ops.is_nan(higher.value) | less
                    result = _choose(result.gap | (~other.gap & wins), other, result)
                return result
            case _ if type(tree) in _ARITHMETIC:
                ordered = [tree.this, *(operand for operand in operands if operand is not tree.this)]
                numbers = [self.as_kind("number", operand) for operand in ordered]
                computed = _ARITHMETIC[type(tree)](*(number.value for number in numbers))
                return Nullable(computed, ops.any_of(number.gap for number in numbers), "number")
        return _negated(self._test(tree)) if tree.args.get("negate") else self._test(tree)

    def _cast(self, tree: exp.Cast) -> Nullable:
        """An export cannot fail, so a number that does not fit is a gap even without TRY_CAST."""
        target = target_of(tree)
        operand = self.as_kind("date" if target.kind in ("date", "timestamp") else "number", tree.this)
        match target.kind:
            case "date":
                return operand._replace(value=floor(operand.value / MICROSECONDS_A_DAY) * MICROSECONDS_A_DAY)
            case "float":
                # DuckDB raises an error on a double too large for a float.
                beyond = abs(operand.value) > _LARGEST_FLOAT
                rounded = single(where(beyond, 0, operand.value))
                return operand._replace(value=where(beyond, operand.value * math.inf, rounded))
            case "integer":
                whole = ops.nearest_whole(operand.value)
            case "decimal":
                whole = _ROUNDING.to_digits(operand.value, target.places, exact=False)
            case _:
                return operand
        fits = ~ops.is_nan(whole) & (whole >= target.low) & (whole < target.high)
        return Nullable(whole, operand.gap | ~fits, "number")

    def _test(self, tree: Tree) -> Nullable:
        match tree:
            case exp.And() | exp.Or():
                sides = [self.as_kind("boolean", side) for side in (tree.left, tree.right)]
                return _all(sides) if isinstance(tree, exp.And) else _any(sides)
            case exp.Not():
                return _negated(self.as_kind("boolean", tree.this))
            case exp.In():
                value, *options = self._alike(tree.this, *tree.expressions)
                return _any([_compare(exp.EQ, value, option) for option in options])
            case exp.Between():
                value, low, high = self._alike(tree.this, tree.args["low"], tree.args["high"])
                return _all([_compare(exp.GTE, value, low), _compare(exp.LTE, value, high)])
            case exp.Is():
                left, right = self._alike(tree.this, tree.expression)
                same = (left.gap & right.gap) | _is_true(_compare(exp.EQ, left, right))
                return Nullable(same, FALSE, "boolean")
            case exp.Like() | exp.ILike():
                text = self.as_kind("text", tree.this)
                return Nullable(ops.like(text.value, key_of(tree.expression.name)), text.gap, "boolean")
        return _compare(type(tree), *self._alike(tree.this, tree.expression))

    def _branches(self, tree: Tree) -> Nullable:
        branches = tree.args["ifs"] if isinstance(tree, exp.Case) else [tree]
        subject = tree.this if isinstance(tree, exp.Case) else None
        otherwise = tree.args.get("default") or tree.args.get("false") or exp.null()
        *results, value = self._alike(*(branch.args["true"] for branch in branches), otherwise)
        for branch, result in reversed(list(zip(branches, results, strict=True))):
            if subject:
                test = _compare(exp.EQ, *self._alike(subject, branch.this))
            else:
                test = self.as_kind("boolean", branch.this)
            value = _choose(_is_true(test), result, value)
        return value
