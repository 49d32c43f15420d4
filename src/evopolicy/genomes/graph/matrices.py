"""Networks of any structure as matrices of one shape, for devices that run one program on all of them.

With x the bias and the inputs, and h the neurons' values one step ago, a step repeats

    total = sensing x + delayed h + direct value,    value = activation(total)

once for each neuron on the longest path. Direct links form no cycle, so every value is then final.
"""

import math
from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.genomes.graph import layout
from evopolicy.genomes.graph.layout import GATE, OUTPUT_DEPTH, SOURCE, TARGET
from evopolicy.runs.record import Array
from evopolicy.search.parts import Graphs

_ALIGNMENT = 64  # bytes


class Matrices(NamedTuple):
    """float32, with the individuals on the first axis. Room that no neuron or individual fills is 0."""

    sensing: Array  # (neurons, 1 + inputs)
    delayed: Array  # (neurons, neurons)
    direct: Array  # (neurons, neurons)
    readout: Array  # (outputs, neurons), applied to the totals
    gates: Array  # (neurons,) 1 where the activation is a step
    depth: Array  # () the neurons on its longest path


def as_matrices(graphs: Graphs, individuals: int, neurons: int) -> tuple[Matrices, Array]:
    """With (links, 2): each link's individual, and its target's place among that one's neurons."""
    inputs, outputs, _ = graphs.shape
    shapes = (
        (neurons, 1 + inputs),
        (neurons, neurons),
        (neurons, neurons),
        (outputs, neurons),
        (neurons,),
        (),
    )
    matrices = Matrices(*(_zeros(individuals, *shape) for shape in shapes))
    return matrices, _fill(graphs, matrices)


def _zeros(*shape: int) -> Array:
    """Aligned, so that JAX reads it in place and room that is never written costs no memory."""
    flat = np.zeros(math.prod(shape) + _ALIGNMENT, np.float32)
    return flat[-flat.ctypes.data % _ALIGNMENT // flat.itemsize :][: math.prod(shape)].reshape(shape)


@kernel
def _fill(graphs: Graphs, matrices: Matrices) -> Array:
    starts, links, weights, shape = graphs
    sensing, delayed, direct, readout, gates, depth = matrices
    places = np.empty((len(links), 2), np.int64)
    ids, depths = np.empty(gates.shape[1], np.int64), np.empty(gates.shape[1], np.int64)
    for one in range(len(starts) - 1):
        count = 0
        for link in range(starts[one], starts[one + 1]):
            if count == 0 or ids[count - 1] != links[link, TARGET]:
                ids[count], depths[count] = links[link, TARGET], 1
                count += 1
            places[link, 0], places[link, 1] = one, count - 1
        for link in range(starts[one], starts[one + 1]):
            target, source, place = links[link, TARGET], links[link, SOURCE], places[link, 1]
            if layout.depth_of(target) == OUTPUT_DEPTH:
                readout[one, layout.serial_of(target), place] = 1 / shape[2]
            elif target & GATE:
                gates[one, place] = 1
            origin = layout.first_at_least(ids, count, source)
            if layout.depth_of(source) == 0:
                sensing[one, place, source] = weights[link]
            elif origin < count and ids[origin] == source:
                if layout.is_delayed(target, source):
                    delayed[one, place, origin] = weights[link]
                else:
                    direct[one, place, origin] = weights[link]
                    depths[place] = max(depths[place], depths[origin] + 1)
            depth[one] = max(depth[one], depths[place])
    return places
