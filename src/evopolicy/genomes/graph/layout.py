"""How networks are laid out in arrays. A network is nothing but its sorted links.

    starts   (individuals + 1,)  individual i owns the links starts[i]:starts[i + 1]
    links    (links, 2)          the ids of each link's target and source, ascending within an individual
    weights  (links,)
    dead     (links,)            the link's target never varied when it was last watched

A neuron exists while a link leads into it, and a bias is a link from the constant BIAS. A neuron's id
packs its network within the ensemble, its depth, whether it is a gate, and a serial number. A layer
is the neurons of one depth; a new layer takes a depth between two others, so ids never change. Sorted
ids are therefore the order of evaluation, and any two networks line up in one merging pass.
"""

from collections.abc import Sequence

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.threads import spread

TARGET, SOURCE = 0, 1
BIAS = 0  # input i has the id i + 1
SERIALS = 1 << 27  # an output's serial number is its index
GATE = SERIALS
OUTPUT_DEPTH = 1 << 23
MOST_NETWORKS = 1 << 11
_DEPTH_SHIFT, _NETWORK_SHIFT = 28, 52
_LINKS_A_THREAD = 10_000
_PER_LINK = ("links", "weights", "dead")
_EMPTY = -1  # a free slot of a hash table
type GraphArrays = tuple[Array, Array, Array, Array]


@borrowing
def neuron_id(network: int, depth: int, serial: int) -> int:
    return (network << _NETWORK_SHIFT) | (depth << _DEPTH_SHIFT) | serial


@borrowing
def network_of(neuron: int) -> int:
    return neuron >> _NETWORK_SHIFT


@borrowing
def depth_of(neuron: int) -> int:
    return (neuron >> _DEPTH_SHIFT) & (2 * OUTPUT_DEPTH - 1)


@borrowing
def serial_of(neuron: int) -> int:
    return neuron & (SERIALS - 1)


@borrowing
def is_delayed(target: int, source: int) -> bool:
    """A link to the same or an earlier layer carries the previous step's value."""
    return depth_of(source) >= depth_of(target)


@borrowing
def compare(links: Array, index: int, others: Array, other: int) -> int:
    """Negative, zero or positive as links[index] sorts before, with or after others[other]."""
    targets = links[index, TARGET] - others[other, TARGET]
    return targets if targets != 0 else links[index, SOURCE] - others[other, SOURCE]


@borrowing
def first_at_least(ids: Array, count: int, wanted: int) -> int:
    """Where `wanted` belongs among the first `count` ascending ids."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if ids[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def offsets(lengths: Array) -> Array:
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def lengths_of(population: Population) -> Array:
    return population["starts"][1:] - population["starts"][:-1]


def arrays_of(population: Population) -> GraphArrays:
    return population["starts"], population["links"], population["weights"], population["dead"]


def blank(lengths: Array) -> Population:
    """Room for individuals with these numbers of links."""
    starts = offsets(lengths)
    return {
        "starts": starts,
        "links": np.empty((starts[-1], 2), np.int64),
        "weights": np.empty(starts[-1], np.float32),
        "dead": np.zeros(starts[-1], np.bool_),
    }


def alike(links: Array | Sequence[tuple[int, int]], weights: Array) -> Population:
    """One individual for each row of `weights` (individuals, links), all with the same links."""
    pairs = np.asarray(links, np.int64).reshape(-1, 2)
    order = np.lexsort((pairs[:, SOURCE], pairs[:, TARGET]))
    return copies(pairs[order], weights[:, order])


def copies(links: Array, weights: Array) -> Population:
    """`alike`, for links that are already sorted."""
    return {
        "starts": np.arange(len(weights) + 1) * len(links),
        "links": links[None].repeat(len(weights), axis=0).reshape(-1, 2),
        "weights": weights.astype(np.float32).ravel(),
        "dead": np.zeros(weights.size, np.bool_),
    }


def grain_of(population: Population) -> int:
    """How many individuals are enough work to wake a thread for."""
    return max(1, _LINKS_A_THREAD * (len(population["starts"]) - 1) // max(1, len(population["links"])))


def gather(population: Population, starts: Array, lengths: Array) -> Population:
    """A population of the given stretches of links."""
    result = blank(lengths)
    _copy_stretches(starts, arrays_of(population), arrays_of(result))
    return result


@kernel
def _copy_stretches(firsts: Array, source: GraphArrays, target: GraphArrays) -> None:
    _, links, weights, dead = source
    starts, new_links, new_weights, new_dead = target
    for individual in range(len(firsts)):
        shift = firsts[individual] - starts[individual]
        for link in range(starts[individual], starts[individual + 1]):
            new_links[link, TARGET] = links[link + shift, TARGET]
            new_links[link, SOURCE] = links[link + shift, SOURCE]
            new_weights[link], new_dead[link] = weights[link + shift], dead[link + shift]


def join(populations: Sequence[Population]) -> Population:
    joined = {name: np.concatenate([part[name] for part in populations]) for name in _PER_LINK}
    return {"starts": offsets(np.concatenate([lengths_of(part) for part in populations])), **joined}


def total_by_individual(starts: Array, values: Array) -> Array:
    """Each individual's sum of `values` (links,)."""
    return np.diff(offsets(values)[starts])


def count_neurons(starts: Array, links: Array) -> Array:
    """Each individual's hidden and output neurons."""
    opens_neuron = np.ones(len(links) + 1, np.bool_)
    opens_neuron[1:-1] = links[1:, TARGET] != links[:-1, TARGET]
    opens_neuron[starts] = True
    return total_by_individual(starts, opens_neuron[:-1])


def check(population: Population, inputs: int, outputs: int) -> None:
    """Refuse arrays that are not a population. Kernels check no index, and a run's files can be edited."""
    if population.keys() != {"starts", *_PER_LINK}:
        raise ValueError(f"a population of graphs cannot have the arrays {sorted(population)}")
    starts, links, count = population["starts"], population["links"], population["weights"].size
    types, shapes = zip(*((array.dtype, array.shape) for array in arrays_of(population)), strict=True)
    well_formed = types == (np.int64, np.int64, np.float32, np.bool_) and starts.size >= 2
    well_formed &= shapes == ((starts.size,), (count, 2), (count,), (count,))
    if not well_formed or (starts[0], starts[-1]) != (0, count) or (np.diff(starts) < 0).any():
        raise ValueError("the arrays of a population of graphs do not fit together")
    depths, (rises, steps) = depths_of(links), np.diff(links, axis=0).T
    ascending = np.append((rises > 0) | ((rises == 0) & (steps > 0)), True)
    ascending[starts - 1] = True
    if not (
        ascending.all()
        and (links >= 0).all()
        and (depths[:, TARGET] > 0).all()
        and (links[depths == 0] <= inputs).all()
        and (links[depths == OUTPUT_DEPTH] % SERIALS < outputs).all()
    ):
        raise ValueError("a graph has links that are out of order or lead nowhere")


def depths_of(ids: Array) -> Array:
    return depth_of(ids)  # type: ignore[arg-type,return-value]


def overlap(population: Population, others: Population) -> Array:
    """(individuals, others) the Jaccard index of two networks' links: those in both, over those in either."""
    sizes, other_sizes, known = lengths_of(population), lengths_of(others), others["links"]
    # A hash table of the others' links, and who has each, makes the work one look-up a link.
    slots = np.full(1 << (4 * len(known)).bit_length(), _EMPTY)
    owners = np.zeros((len(known), len(other_sizes)), np.uint8)
    _index(others["starts"], known, slots, owners)
    both, table = np.zeros((len(sizes), len(other_sizes))), (slots, known, owners)
    spread(_count_shared, len(sizes), arrays_of(population), table, both, grain=grain_of(population))
    either = sizes[:, None] + other_sizes - both
    return np.divide(both, either, out=np.ones_like(both), where=either > 0)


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
def _count_shared(start: int, stop: int, graphs: GraphArrays, table: tuple[Array, ...], both: Array) -> None:
    starts, links, _, _ = graphs
    slots, known, owners = table
    for individual in range(start, stop):
        for link in range(starts[individual], starts[individual + 1]):
            found = slots[_slot(slots, known, links, link)]
            if found != _EMPTY:
                for other in range(owners.shape[1]):
                    both[individual, other] += owners[found, other]
