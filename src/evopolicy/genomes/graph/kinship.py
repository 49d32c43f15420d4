"""How much of their structure networks share."""

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.genomes.graph.layout import SOURCE, TARGET, compare, grain_of
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.threads import spread

_EMPTY = -1


def overlap(population: Population, others: Population) -> Array:
    """(individuals, others) the links that two networks share, as a share of the links in either."""
    count = len(others["starts"]) - 1
    # A hash table of the others' links, and who has each, makes the work one look-up a link.
    slots = np.full(1 << (4 * len(others["links"])).bit_length(), _EMPTY)
    owners = np.zeros((len(others["links"]), count), np.uint8)
    _index(others["starts"], others["links"], slots, owners)
    result = np.zeros((len(population["starts"]) - 1, count))
    arrays = (population["starts"], population["links"], others["starts"], others["links"], slots, owners)
    spread(_overlap, len(result), *arrays, result, grain=grain_of(population))
    return result


def matches(network: Population, other: Population) -> Array:
    """For each link of a network, its index in another, or -1."""
    index = {(target, source): place for place, (target, source) in enumerate(other["links"].tolist())}
    return np.array(
        [index.get((target, source), -1) for target, source in network["links"].tolist()], np.int64
    )


@borrowing
def _slot(slots: Array, known: Array, links: Array, link: int) -> int:
    """Where a link is in the table of `known` links, or would go."""
    mixed = (links[link, TARGET] * 0x2545F4914F6CDD1D + links[link, SOURCE]) * 0x5851F42D4C957F2D
    slot = (mixed >> 32) & (len(slots) - 1)
    while slots[slot] != _EMPTY and compare(known, slots[slot], links, link) != 0:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _index(starts: Array, links: Array, slots: Array, owners: Array) -> None:
    for owner in range(len(starts) - 1):
        for link in range(starts[owner], starts[owner + 1]):
            slot = _slot(slots, links, links, link)
            if slots[slot] == _EMPTY:
                slots[slot] = link
            owners[slots[slot], owner] = 1


@kernel
def _overlap(
    start: int,
    stop: int,
    starts: Array,
    links: Array,
    other_starts: Array,
    others: Array,
    slots: Array,
    owners: Array,
    result: Array,
) -> None:
    for individual in range(start, stop):
        for link in range(starts[individual], starts[individual + 1]):
            known = slots[_slot(slots, others, links, link)]
            if known != _EMPTY:
                for other in range(owners.shape[1]):
                    result[individual, other] += owners[known, other]
        for other in range(owners.shape[1]):
            total = (
                starts[individual + 1] - starts[individual] + other_starts[other + 1] - other_starts[other]
            )
            shared = result[individual, other]
            result[individual, other] = shared / (total - shared) if total else 1.0
