"""A program's two kinds of control flow, and the program as a whole.

A block is one value whose arguments are all the outer values that its body uses, so a writer can treat
it like any other operation. A search holds values of level 1, and a loop, which may lie in a search,
values of level 2.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evopolicy.exports.program import FALSE, Operand, Value, in_order, node, value_of, where
from evopolicy.spaces import Label

_DEEPEST_EXPRESSION = 24


class Candidate(NamedTuple):
    open: Value  # whether it counts at all; the rest may be nonsense if it does not
    bound: Value  # a cheap number that its cost is at least
    cost: Value  # infinite if it turns out not to count
    results: Sequence[Value]


@dataclass(frozen=True, eq=False)
class Search:
    """Its items are whether any candidate counted, then the results of the first cheapest (else 0)."""

    when: Value
    count: int
    index: Value
    candidate: Candidate

    @property
    def body(self) -> list[Value]:
        return [*self.candidate[:3], *self.candidate.results]


@dataclass(frozen=True, eq=False)
class Loop:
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


def cheapest(
    when: Value, count: int, candidate_at: Callable[[Value], Candidate], unrolled: bool
) -> tuple[Value, list[Value]]:
    """Whether any of the candidates counts, and the cheapest one's results. Only rows with `when` search."""
    if unrolled or when is FALSE:
        lowest = value_of(math.inf)
        best: list[Value] = []
        for position in range(count if unrolled else 1):
            candidate = candidate_at(value_of(position))
            better = candidate.open & (candidate.cost < lowest)
            lowest = where(better, candidate.cost, lowest)
            best = [
                where(better, *pair)
                for pair in zip(candidate.results, best or candidate.results, strict=True)
            ]
        return when & (lowest < math.inf), best
    index = Value("variable", "number", level=1)
    search = Search(when, count, index, candidate_at(index))
    block = node("search", "several", [when, *_outer(search.body, 1)], search)
    found, *results = _items(block, [FALSE, *search.candidate.results])
    return found, results


def repeat(start: Sequence[Operand], step: Callable[[Sequence[Value]], Sequence[Value]]) -> list[Value]:
    """Apply `step` to the state for as long as its first value is true."""
    first = [value_of(operand) for operand in start]
    state = [Value("variable", value.kind, level=2) for value in first]
    loop = Loop(first, state, step(state))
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


def worth_naming(roots: Sequence[Value]) -> set[Value]:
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
