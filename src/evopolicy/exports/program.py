"""What a policy computes for one row, as a graph of values that each format's writer can print.

Ordinary arithmetic on `Value`s records the graph; equal values are one node, and constants fold. Any
branch of `where` may be computed, so no operation may fail. Formats differ on whether NaN is less or
equal, so the result of such a comparison must never be used.

Control flow is in blocks. A block is one value whose arguments are all the outer values that its body
uses, so a writer can treat it like any other operation. A search holds values of level 1, and a loop,
which may lie in a search, values of level 2.
"""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod, reduce
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from evopolicy.exports import arithmetic
from evopolicy.spaces import Label

type Kind = Literal["number", "boolean", "text", "several"]
type Operand = Value | float | str


class Operation(NamedTuple):
    """How it is computed on constants, the kind of its result, and how each format spells it."""

    compute: Callable[..., Any]
    kind: Kind
    python: str
    sql: str
    onnx: str


OPERATIONS = {
    "add": Operation(operator.add, "number", "({} + {})", "({} + {})", "Add"),
    "subtract": Operation(operator.sub, "number", "({} - {})", "({} - {})", "Sub"),
    "multiply": Operation(operator.mul, "number", "({} * {})", "({} * {})", "Mul"),
    "divide": Operation(arithmetic.divide, "number", "divide({}, {})", "({} / {})", "Div"),
    "power": Operation(arithmetic.power, "number", "power({}, {})", "pow({}, {})", "Pow"),
    "remainder": Operation(arithmetic.remainder, "number", "remainder({}, {})", "({} % {})", "Mod"),
    "least": Operation(min, "number", "min({}, {})", "least({}, {})", "Min"),
    "greatest": Operation(max, "number", "max({}, {})", "greatest({}, {})", "Max"),
    "abs": Operation(abs, "number", "abs({})", "abs({})", "Abs"),
    "floor": Operation(arithmetic.floor, "number", "floor({})", "floor({})", "Floor"),
    "single": Operation(arithmetic.single, "number", "single({})", "{}::FLOAT::DOUBLE", "Cast"),
    "exp": Operation(arithmetic.exp, "number", "exp({})", "exp({})", "Exp"),
    "sqrt": Operation(math.sqrt, "number", "math.sqrt({})", "sqrt({})", "Sqrt"),  # of a number at least 0
    "log": Operation(math.log, "number", "math.log({})", "ln({})", "Log"),  # of a positive number
    "sin": Operation(math.sin, "number", "math.sin({})", "sin({})", "Sin"),  # of a finite number
    "cos": Operation(math.cos, "number", "math.cos({})", "cos({})", "Cos"),
    "less": Operation(operator.lt, "boolean", "({} < {})", "({} < {})", "Less"),
    "at_most": Operation(operator.le, "boolean", "({} <= {})", "({} <= {})", "LessOrEqual"),
    "equal": Operation(operator.eq, "boolean", "({} == {})", "({} = {})", "Equal"),
    "is_nan": Operation(math.isnan, "boolean", "math.isnan({})", "isnan({})", "IsNaN"),
    "and": Operation(operator.and_, "boolean", "({} and {})", "({} AND {})", "And"),
    "or": Operation(operator.or_, "boolean", "({} or {})", "({} OR {})", "Or"),
    "not": Operation(operator.not_, "boolean", "(not {})", "(NOT {})", "Not"),
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "least": math.inf, "greatest": -math.inf}
_COMMUTATIVE = ("add", "multiply", "least", "greatest", "and", "or")
_INPUTS_A_LAYER = 64  # SQL nests one expression for each
_nodes: WeakValueDictionary[object, Value] = WeakValueDictionary()
_DEEPEST_EXPRESSION = 24


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    operation: str
    kind: Kind
    arguments: tuple[Value, ...] = ()
    detail: Any = None
    level: int = 0  # 0 for a row's values; deeper for those inside a block

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    def _with(self, operation: str, other: Operand) -> Value:
        return apply(operation, self, other)

    def _after(self, operation: str, other: Operand) -> Value:
        return apply(operation, other, self)

    __add__, __radd__ = partialmethod(_with, "add"), partialmethod(_after, "add")
    __sub__, __rsub__ = partialmethod(_with, "subtract"), partialmethod(_after, "subtract")
    __mul__, __rmul__ = partialmethod(_with, "multiply"), partialmethod(_after, "multiply")
    __truediv__, __rtruediv__ = partialmethod(_with, "divide"), partialmethod(_after, "divide")
    __lt__, __gt__ = partialmethod(_with, "less"), partialmethod(_after, "less")
    __le__, __ge__ = partialmethod(_with, "at_most"), partialmethod(_after, "at_most")
    __and__, __or__ = partialmethod(_with, "and"), partialmethod(_with, "or")
    __array_ufunc__ = None  # so that a NumPy number on the left defers to these

    def __neg__(self) -> Value:
        return apply("subtract", 0, self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return self.arguments[0] if self.operation == "not" else apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the export runs: use `where`")

    def equals(self, other: Operand) -> Value:
        return apply("equal", self, other)


def node(operation: str, kind: Kind, arguments: Sequence[Value] = (), detail: Any = None) -> Value:
    level = max((argument.level for argument in arguments), default=0)
    fresh = Value(operation, kind, tuple(arguments), detail, level)
    return _nodes.setdefault((operation, kind, tuple(map(id, arguments)), detail), fresh)


def value_of(operand: Any) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, str):
        return node("constant", "text", detail=operand)
    if type(operand).__name__ == "bool":  # NumPy's too
        return node("constant", "boolean", detail=bool(operand))
    return node("constant", "number", detail=math.nan if math.isnan(operand) else float(operand) + 0.0)


TRUE, FALSE = value_of(True), value_of(False)


def apply(operation: str, *operands: Operand) -> Value:
    arguments = [value_of(operand) for operand in operands]
    compute, kind, *_ = OPERATIONS[operation]
    if all(argument.is_constant for argument in arguments):
        return value_of(compute(*(argument.detail for argument in arguments)))
    first, last = arguments[0], arguments[-1]
    if first.is_constant and operation in _COMMUTATIVE:
        first, last = last, first
    if last.is_constant and operation in ("and", "or"):
        return first if last.detail == (operation == "and") else last
    if last.is_constant and last.detail == _NEUTRAL.get(operation):
        return first
    return node(operation, kind, arguments)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    yes, no = value_of(then), value_of(otherwise)
    if condition.is_constant or yes is no:
        return yes if condition.detail else no
    if yes.kind == "boolean":
        return (condition & yes) | (~condition & no)
    return node("where", yes.kind, (condition, yes, no))


def where_each(condition: Value, then: Iterable[Value], otherwise: Iterable[Value]) -> list[Value]:
    return [where(condition, *pair) for pair in zip(then, otherwise, strict=True)]


least, greatest = partial(apply, "least"), partial(apply, "greatest")
floor, single, is_nan = partial(apply, "floor"), partial(apply, "single"), partial(apply, "is_nan")


def clip(value: Operand, low: Operand, high: Operand) -> Value:
    return least(greatest(value, low), high)


def ceiling(value: Value) -> Value:
    return -floor(-value)


def nearest_whole(value: Value) -> Value:
    """Halves go to the even side."""
    up = floor(value + 0.5)
    return where((up - value).equals(0.5), 2 * floor(up / 2), up)


def all_of(conditions: Iterable[Value]) -> Value:
    return reduce(operator.and_, conditions, TRUE)


def any_of(conditions: Iterable[Value]) -> Value:
    return reduce(operator.or_, conditions, FALSE)


def total(terms: Iterable[Value]) -> Value:
    return reduce(operator.add, terms, value_of(0))


def pick(options: Iterable[Any], index: Value) -> Value:
    """The option at a position that is known to be in range."""
    values = [value_of(option) for option in options]
    if index.is_constant or len(set(values)) == 1:
        return values[int(index.detail) if index.is_constant else 0]
    if all(value.is_constant for value in values):
        return node("lookup", values[0].kind, (index,), tuple(value.detail for value in values))
    chosen = values[0]
    for position, value in enumerate(values[1:], 1):
        chosen = where(index.equals(position), value, chosen)
    return chosen


def position_in(value: Value, keys: Sequence[Any]) -> Value:
    """Which of the ascending `keys` a text or a number is; one past the last if it is none."""
    keys = tuple(keys)
    return _test(value, "position", keys, lambda key: (*keys, key).index(key)) if keys else value_of(0)


def among(text: Value, keys: Iterable[str]) -> Value:
    keys = tuple(keys)
    return _test(text, "among", keys, keys.__contains__) if keys else FALSE


def like(text: Value, pattern: str) -> Value:
    """SQL's LIKE, with no escape character."""
    return _test(text, "like", pattern, lambda key: bool(re.fullmatch(like_as_regex(pattern), key)))


def like_as_regex(pattern: str) -> str:
    return "".join({"%": ".*", "_": "."}.get(letter) or re.escape(letter) for letter in pattern)


def _test(value: Value, operation: str, detail: Any, test: Callable[[Any], object]) -> Value:
    """Tests move inside choices between texts, so that only a column itself is ever tested."""
    if value.is_constant:
        return value_of(test(value.detail))
    if value.operation == "where" and value.kind == "text":
        condition, *branches = value.arguments
        return where(condition, *(_test(branch, operation, detail, test) for branch in branches))
    return node(operation, "number" if operation == "position" else "boolean", (value,), detail)


def weighted_sums(
    weights: Any, inputs: Sequence[Value], starts: Iterable[Any], precision: Literal["f", "d"]
) -> list[Value]:
    """`starts + weights @ inputs`, rounded after each term to float32 ("f") or float64 ("d")."""
    sums = [value_of(start) for start in starts]
    used = [position for position in range(len(inputs)) if any(row[position] for row in weights)]
    for first in range(0, len(used), _INPUTS_A_LAYER):
        chunk = used[first : first + _INPUTS_A_LAYER]
        rows = tuple(tuple(float(row[position]) for position in chunk) for row in weights)
        arguments = [*sums, *(inputs[position] for position in chunk)]
        items = _items(node("layer", "several", arguments, (rows, precision)), sums)
        sums = [item if any(row) else start for item, row, start in zip(items, rows, sums, strict=True)]
    return sums


def in_order(roots: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The values that must be computed for `roots`, each after its arguments."""
    order: dict[Value, None] = {}
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        value, ready = waiting.pop()
        if ready:
            order[value] = None
        elif value not in order and value not in known:
            waiting += [(value, True), *((argument, False) for argument in reversed(value.arguments))]
    return list(order)


class Alternative(NamedTuple):
    open: Value  # whether it counts at all; the rest may be nonsense if it does not
    bound: Value  # a cheap number that its cost is at least
    cost: Value  # infinite if it turns out not to count
    results: Sequence[Value]


@dataclass(frozen=True, eq=False)
class SearchBlock:
    """Its items are whether any candidate counted, then the results of the first cheapest (else 0)."""

    when: Value
    count: int
    index: Value
    candidate: Alternative

    @property
    def body(self) -> list[Value]:
        return [*self.candidate[:3], *self.candidate.results]


@dataclass(frozen=True, eq=False)
class LoopBlock:
    """While the first of the state is true, the state becomes `body`. Its items are the last state."""

    start: Sequence[Value]
    state: Sequence[Value]
    body: Sequence[Value]


class Output(NamedTuple):
    """A number, NaN for none. With labels it is a position among them, one past the last for none."""

    name: str
    value: Value
    labels: tuple[Label, ...] = ()
    whole: bool = False

    @property
    def column(self) -> str:
        return f"prescribed_{self.name}"


def cheapest(
    when: Value, count: int, candidate_at: Callable[[Value], Alternative], unrolled: bool
) -> tuple[Value, list[Value]]:
    """Whether any of the candidates counts, and the cheapest one's results. Only rows with `when` search."""
    if unrolled or when is FALSE:
        lowest = value_of(math.inf)
        best: list[Value] = []
        for position in range(count if unrolled else 1):
            candidate = candidate_at(value_of(position))
            better = candidate.open & (candidate.cost < lowest)
            lowest = where(better, candidate.cost, lowest)
            best = where_each(better, candidate.results, best or candidate.results)
        return when & (lowest < math.inf), best
    index = Value("variable", "number", level=1)
    search = SearchBlock(when, count, index, candidate_at(index))
    block = node("search", "several", [when, *_outer(search.body, 1)], search)
    found, *results = _items(block, [FALSE, *search.candidate.results])
    return found, results


def repeat(start: Sequence[Operand], step: Callable[[Sequence[Value]], Sequence[Value]]) -> list[Value]:
    """Apply `step` to the state for as long as its first value is true."""
    first = [value_of(operand) for operand in start]
    state = [Value("variable", value.kind, level=2) for value in first]
    loop = LoopBlock(first, state, step(state))
    return _items(node("loop", "several", [*first, *_outer(loop.body, 2)], loop), state)


def _items(block: Value, alike: Sequence[Value]) -> list[Value]:
    return [node("item", value.kind, (block,), position) for position, value in enumerate(alike)]


def _outer(body: Sequence[Value], level: int) -> list[Value]:
    """The values from outside a block that its body uses."""
    used = [*body, *(part for value in in_order(body) if value.level >= level for part in value.arguments)]
    return list(dict.fromkeys(value for value in used if value.level < level and not value.is_constant))


def all_values(roots: Iterable[Value]) -> list[Value]:
    """As `in_order`, with the bodies of blocks too."""
    seen: dict[Value, None] = {}
    waiting = [list(roots)]
    while waiting:
        for value in in_order(waiting.pop(), seen):
            seen[value] = None
            if value.operation in ("search", "loop"):
                waiting.append(value.detail.body)
    return list(seen)


def values_to_name(roots: Sequence[Value]) -> set[Value]:
    """The values that a writer of text must name: shared ones, and enough to keep expressions shallow."""
    values = all_values(roots)
    uses = Counter([*roots, *(argument for value in values for argument in value.arguments)])
    depths: dict[Value, int] = {}
    named = set(roots)
    for value in values:
        if value.kind == "several":
            named.update(value.arguments, value.detail.body if value.operation != "layer" else ())
        depth = 1 + max((depths[argument] for argument in value.arguments), default=0)
        if uses[value] > 1 or depth > _DEEPEST_EXPRESSION or value.operation in ("column", "lot"):
            named.add(value)
        depths[value] = 0 if value in named else depth
    return {value for value in named if not value.is_constant}
