"""DuckDB's types, spelt out in an expression so that it can be computed in doubles alone.

A column of numbers is a DOUBLE. But 0.1 is an exact DECIMAL, and what a CAST gives keeps its type through
arithmetic, which decides how it rounds and compares.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlglot import exp

from evopolicy.errors import InputError
from evopolicy.tables.expressions import Tree, from_sql, to_sql

type Kind = Literal["integer", "decimal", "float", "double", "date", "timestamp"]
# A whole number is the decimal places of an exact type. None is any type that needs no care.
type _Type = int | Literal["float", "date", "null"] | None

_T = exp.DataType.Type
_BITS = {_T.TINYINT: 8, _T.SMALLINT: 16, _T.INT: 32, _T.BIGINT: 64, _T.INT128: 128}
_UNSIGNED_BITS = {_T.UTINYINT: 8, _T.USMALLINT: 16, _T.UINT: 32, _T.UBIGINT: 64, _T.UINT128: 128}
_TIMESTAMPS = (_T.TIMESTAMP, _T.TIMESTAMPNTZ, _T.TIMESTAMPTZ, _T.TIMESTAMP_NS, _T.DATETIME)
_PLAIN: dict[object, Kind] = {_T.FLOAT: "float", _T.DOUBLE: "double", _T.DATE: "date"}
_MOST_DIGITS, _MOST_PLACES = 38, 15
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_CHOOSING = (exp.Coalesce, exp.Nullif, exp.Least, exp.Greatest)
_PASSING = (exp.Paren, exp.Neg, exp.Abs, exp.Floor, exp.Ceil, *_CHOOSING)  # these keep their operands' type
_WHOLE = 2.0**52  # from here on a double has no fraction
_SPLITTER = 2.0**27 + 1


class Target(NamedTuple):
    kind: Kind
    places: int = 0
    low: float = 0.0  # an integer or a decimal is at least `low` and below `high`
    high: float = 0.0


def target_of(cast: exp.Cast) -> Target:
    name, sizes = cast.to.this, [size.name for size in cast.to.expressions]
    if name in _BITS:
        return Target("integer", 0, -(2.0 ** (_BITS[name] - 1)), 2.0 ** (_BITS[name] - 1))
    if name in _UNSIGNED_BITS:
        return Target("integer", 0, 0.0, 2.0 ** _UNSIGNED_BITS[name])
    if name == _T.DECIMAL and len(sizes) <= 2 and all(size.isdecimal() for size in sizes):
        digits, places = [*map(int, sizes), 0][:2] if sizes else (18, 3)
        if places <= digits <= _MOST_DIGITS:
            high = 10.0 ** (digits - places)
            return Target("decimal", places, -high * (1 - 2e-16), high)
    elif name in (*_PLAIN, *_TIMESTAMPS) and not sizes:
        return Target(_PLAIN.get(name, "timestamp"))
    raise InputError(
        f"Cannot compute {to_sql(cast)}. CAST gives a type of integer, DECIMAL(digits, places), FLOAT, DOUBLE, "
        "DATE or TIMESTAMP."
    )


def digits_of(rounding: exp.Round) -> int:
    text = to_sql(given) if (given := rounding.args.get("decimals")) else "0"
    in_range = text.removeprefix("-").isdecimal() and abs(int(text)) <= _MOST_PLACES
    if rounding.args.get("truncate") or not in_range:
        raise InputError(
            f"Cannot compute {to_sql(rounding)}. ROUND takes a value and a whole number of digits, from "
            f"-{_MOST_PLACES} to {_MOST_PLACES}."
        )
    return int(text)


@lru_cache(maxsize=4096)
def in_doubles(sql: str) -> Tree:
    """The tree is shared: copy it before changing it."""
    return _typed(from_sql(sql).copy())[0]


def _typed(node: Tree) -> tuple[Tree, _Type]:
    match node:
        case exp.Null():
            return node, "null"
        case exp.Literal():
            return node, None if node.is_string else _places(node.name)
        case exp.Column() | exp.Boolean():
            return node, None
        case exp.Cast():
            return _typed_cast(node)
        case exp.Round():
            digits = digits_of(node)
            value, sql_type = _typed(node.this)
            if isinstance(sql_type, int):
                return _shortened(value, sql_type, digits), max(0, min(sql_type, digits))
            return _in_type(exp.Round(this=value, decimals=_number(digits)), sql_type), sql_type
        case exp.Floor() | exp.Ceil() if node.args.get("decimals") or node.args.get("to"):
            raise InputError(f"Cannot compute {to_sql(node)}. FLOOR and CEIL take one value.")
        case exp.Is() if isinstance(node.expression, exp.Boolean):
            node.set("this", exp.not_(exp.not_(node.this, copy=False), copy=False))  # 2 IS TRUE

    operands = []
    for operand in _operands(node):
        # Its place is held, since the new tree may contain the old.
        place = operand.replace(exp.null())
        new, sql_type = _typed(operand)
        operands.append((place.replace(new), sql_type))
    if isinstance(node, exp.If | exp.Case):
        _made_alike([each for each in operands if each[0].arg_key == "this" and isinstance(node, exp.Case)])
        results = [each for each in operands if each[0].arg_key in ("true", "false", "default")]
        return node, _made_alike(results)
    if isinstance(node, _ARITHMETIC):
        return _typed_arithmetic(node, [sql_type for _, sql_type in operands], _made_alike(operands))
    common = _made_alike(operands) if isinstance(node, (*_PASSING, exp.Predicate)) else None
    return node, common if isinstance(node, _PASSING) else None


def _operands(node: Tree) -> list[Tree]:
    """A branch of CASE is not a value of its sql_type."""
    return [
        operand
        for child in node.iter_expressions()
        for operand in (child.iter_expressions() if child.arg_key == "ifs" else [child])
    ]


def _made_alike(operands: Sequence[tuple[Tree, _Type]]) -> _Type:
    """Their common type. An exact number beside a FLOAT becomes one, and so does text beside a DATE."""
    common = _common([sql_type for operand, sql_type in operands if not operand.is_string])
    for operand, sql_type in operands:
        if (common == "float" and isinstance(sql_type, int)) or (common == "date" and operand.is_string):
            operand.replace(_cast(operand.copy(), common))
    return common


def _common(types: Sequence[_Type]) -> _Type:
    exact = [sql_type for sql_type in types if isinstance(sql_type, int)]
    others = set(types) - {*exact, "null"}
    return others.pop() if len(others) == 1 else None if others else max(exact, default="null")


def _typed_arithmetic(node: Tree, types: Sequence[_Type], common: _Type) -> tuple[Tree, _Type]:
    if not isinstance(common, int):
        return _in_type(node, common), common
    places = sum(each for each in types if isinstance(each, int)) if isinstance(node, exp.Mul) else common
    if isinstance(node, exp.Div) or places > _MOST_PLACES:
        return node, None
    if isinstance(node, exp.Mod):
        left, right = (_in_units(side, places) for side in (node.this, node.expression))
        rest = exp.Mod(this=left, expression=exp.Nullif(this=right, expression=_number(0)))
        return _over(rest, 10**places), places
    if not places:
        return node, 0
    # One rounding at the end makes a whole sum exact, and keeps a long one shallow.
    if node.this.meta.get("exact"):
        node.set("this", node.this.this)
    exact = _cast(node, f"DECIMAL({_MOST_DIGITS}, {places})")
    exact.meta["exact"] = True
    return exact, places


def _typed_cast(node: exp.Cast) -> tuple[Tree, _Type]:
    target, (value, sql_type) = target_of(node), _typed(node.this)
    if target.kind not in ("integer", "decimal"):
        node.set("this", value)
        return node, target.kind if target.kind == "float" or target.kind == "date" else None
    if value.is_string and (sql_type := _places(value.name)) is not None:
        value = exp.Literal(this=value.name, is_string=False)
    node.set("this", _shortened(value, sql_type, target.places) if isinstance(sql_type, int) else value)
    return node, target.places if target.places <= _MOST_PLACES else None


def _places(literal: str) -> int | None:
    whole, _, fraction = literal.lstrip("+-").partition(".")
    return len(fraction) if (whole + fraction).isdecimal() and len(fraction) <= _MOST_PLACES else None


def _shortened(value: Tree, places: int, digits: int) -> Tree:
    """An exact number rounded to fewer places. In units of its last place, a half is a half in doubles too."""
    if digits >= places:
        return value
    return _over(exp.Round(this=_in_units(value, places), decimals=_number(digits - places)), 10**places)


def _in_units(value: Tree, places: int) -> Tree:
    return exp.Round(this=exp.Mul(this=exp.paren(value), expression=_number(10**places))) if places else value


def _over(value: Tree, divisor: int) -> Tree:
    return exp.Div(this=exp.paren(value, copy=False), expression=_number(divisor))


def _in_type(node: Tree, sql_type: _Type) -> Tree:
    return _cast(node, "float") if sql_type == "float" else node


def _cast(node: Tree, name: str) -> Tree:
    return exp.TryCast(this=node, to=exp.DataType.build(name))


def _number(value: int) -> Tree:
    return exp.Literal.number(value)


@dataclass(frozen=True)
class Rounding:
    """SQL's ways to round a double, for NumPy's arrays and for the values of an export. NaN stays NaN."""

    floor: Callable[[Any], Any]
    where: Callable[[Any, Any, Any], Any]

    def to_digits(self, number: Any, digits: int, exact: bool) -> Any:
        """Halves go away from zero. The double 2.675 lies just below one, which ROUND sees but DECIMAL does not."""
        size, scale = abs(number), 10.0 ** abs(digits)
        scaled = size * scale if digits >= 0 else size / scale
        whole = self.floor(scaled)
        excess = scaled - whole - 0.5
        if exact and digits > 0:
            # What the product lost (Dekker 1971).
            wide = size * _SPLITTER
            high = wide - (wide - size)
            excess = excess + ((high * scale - scaled) + (size - high) * scale)
        whole = self.where(excess >= 0, whole + 1, whole)
        size = self.where(scaled >= _WHOLE, size, whole / scale if digits >= 0 else whole * scale)
        return self.where(number < 0, -size, size)

    def logarithm(self, top: Any, bottom: Any) -> Any:
        """The ratio of two natural logarithms, but whole for a power of the base: ln 1000 / ln 10 is below 3."""
        ratio = top / bottom
        whole = self.floor(ratio + 0.5)
        return self.where(abs(ratio - whole) <= 5e-16 * abs(whole), whole, ratio)
