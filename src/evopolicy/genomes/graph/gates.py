"""The library of Structural Learning: McCulloch-Pitts gates, and sub-networks that a run found useful.

An entry is a tiny network in the usual layout. Its inputs are its ports, its neurons have depth 1 or
2, and the last of them is its output.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from evopolicy.genomes.graph import layout
from evopolicy.genomes.graph.layout import BIAS, GATE, OUTPUT_DEPTH, depth_of, is_delayed, neuron_id
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population

MOST_PORTS = 4
MOST_LINKS = (MOST_PORTS + 1) ** 2 + 1  # that inserting any entry adds
_Links = dict[tuple[int, int], float]


class Library(NamedTuple):
    starts: Array
    links: Array
    weights: Array
    ports: Array


def _entry(links: _Links) -> Population:
    return layout.alike(list(links), np.array([list(links.values())]))


def _unit(kind: str, sources: list[int], neuron: int) -> _Links:
    """A unit that fires when its sum is positive, for sources that are 0 or 1."""
    count = len(sources)
    units = {"and": (1, 0.5 - count), "or": (1, -0.5), "nand": (-1, count - 0.5), "nor": (-1, 0.5)}
    weight, bias = units[kind]
    return {(neuron, BIAS): bias} | {(neuron, source): weight for source in sources}


def gate(kind: str, inputs: int) -> Population:
    """'and', 'or', 'nand' or 'nor' of any number of inputs, or 'xor' of two. NOT is 'nor' of one."""
    ports, first = list(range(1, inputs + 1)), neuron_id(0, 1, GATE)
    if kind != "xor":
        return _entry(_unit(kind, ports, first))
    either, not_both = _unit("or", ports, first), _unit("nand", ports, first + 1)
    return _entry(either | not_both | _unit("and", [first, first + 1], neuron_id(0, 2, GATE)))


@cache
def _gates() -> Population:
    sizes = range(1, MOST_PORTS + 1)
    scaled = [gate(kind, inputs) for kind in ("and", "or", "nand", "nor") for inputs in sizes]
    # XOR has one size, so it is listed as often as the others have sizes.
    return layout.join(scaled + [gate("xor", 2)] * MOST_PORTS)


def library(learned: Population | None) -> Library:
    entries = layout.join([_gates(), learned]) if learned else _gates()
    sources = entries["links"][:, layout.SOURCE]
    ports = np.maximum.reduceat(np.where(sources <= MOST_PORTS, sources, 0), entries["starts"][:-1])
    return Library(entries["starts"], entries["links"], entries["weights"], ports)


def innovation(better: Population, worse: Population) -> Population | None:
    """The sub-network that came with an improvement, as an entry; None if no neuron is new.

    Its output is the new living neuron with the heaviest outgoing links. Behind that it keeps two
    layers of the strongest feed-forward links, on at most MOST_PORTS ports.
    """
    known = set(worse["links"][:, layout.TARGET].tolist())
    incoming: dict[int, dict[int, float]] = {}
    influence: dict[int, float] = {}
    per_link = (array.tolist() for array in layout.arrays_of(better)[1:])
    for (target, source), weight, dead in zip(*per_link, strict=True):
        influence[source] = influence.get(source, 0.0) + abs(weight)
        if not dead and depth_of(target) < OUTPUT_DEPTH and not is_delayed(target, source):
            incoming.setdefault(target, {})[source] = weight
    new = [neuron for neuron in incoming if neuron not in known and neuron in influence]
    if not new:
        return None
    ports: dict[int, int] = {BIAS: BIAS}
    links: _Links = {}

    def copy(neuron: int, depth: int, serial: int) -> int:
        name, sources = neuron_id(0, depth, serial | neuron & GATE), incoming[neuron]
        strongest = sorted(sources.keys() - {BIAS}, key=lambda source: (-abs(sources[source]), source))
        for index, source in enumerate(strongest[:MOST_PORTS] + [BIAS] * (BIAS in sources)):
            if depth == 2 and source in incoming:
                links[name, copy(source, 1, index)] = sources[source]
            elif source in ports or len(ports) <= MOST_PORTS:
                links[name, ports.setdefault(source, len(ports))] = sources[source]
        return name

    root = max(new, key=influence.__getitem__)
    copy(root, 2 if incoming[root].keys() & incoming.keys() else 1, 0)
    # The path rule must hold wherever the entry is put, so each of its neurons needs a port behind it.
    neurons = {target for target, _ in links} | {source for _, source in links if depth_of(source)}
    fed = {target for target, source in links if source != BIAS}
    return _entry(links) if neurons == fed and fed else None
