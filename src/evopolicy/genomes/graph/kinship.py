"""How much of their structure networks share."""

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.genomes.graph.layout import compare
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.threads import spread

_GRAIN = 2048


def overlap(population: Population, others: Population) -> Array:
    """(individuals, others) the links that two networks share, as a share of the links in either."""
    result = np.empty((len(population["starts"]) - 1, len(others["starts"]) - 1))
    arrays = (population["starts"], population["links"], others["starts"], others["links"])
    spread(_overlap, len(result), *arrays, result, grain=_GRAIN)
    return result


def matches(network: Population, other: Population) -> Array:
    """For each link of a network, its index in another, or -1."""
    index = {(target, source): place for place, (target, source) in enumerate(other["links"].tolist())}
    return np.array(
        [index.get((target, source), -1) for target, source in network["links"].tolist()], np.int64
    )


@kernel
def _overlap(
    start: int, stop: int, starts: Array, links: Array, other_starts: Array, others: Array, result: Array
) -> None:
    for individual in range(start, stop):
        for other in range(len(other_starts) - 1):
            mine, theirs, shared = starts[individual], other_starts[other], 0
            end, other_end = starts[individual + 1], other_starts[other + 1]
            total = end - mine + other_end - theirs
            while mine < end and theirs < other_end:
                order = compare(links, mine, others, theirs)
                shared += order == 0
                mine += order <= 0
                theirs += order >= 0
            result[individual, other] = shared / (total - shared) if total else 1.0
