"""Genomes as programs. They round as the kernels do, step by step in float32, so that no near-tie flips."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from evopolicy.compiled.activation import SATURATION
from evopolicy.exports.program import Value, clip, node, single, value_of, weighted_sums, where
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.description import Description, Neuron
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.search.parts import Population


def remembered(position: int) -> Value:
    """One number of the state that the previous step left; 0 at first."""
    return node("state", "number", detail=position)


def network_outputs(
    genome: DenseGenome | GraphGenome, individual: Population, inputs: Sequence[Value], stateful: bool = False
) -> tuple[list[Value], list[Value]]:
    """The outputs and the next state. Unless `stateful`, the step starts from rest and leaves no state."""
    if isinstance(genome, GraphGenome):
        return _graph(genome.describe(individual), inputs, stateful)
    hidden, output = individual["hidden"][0], individual["output"][0]
    units = [_squash(unit) for unit in weighted_sums(hidden[:, :-1], inputs, hidden[:, -1], "f")]
    return weighted_sums(output[:, :-1], units, output[:, -1], "f"), []


def _squash(value: Value) -> Value:
    clipped = clip(value, -float(SATURATION), float(SATURATION))
    square = single(clipped * clipped)
    return single(single(clipped * single(square + 27)) / single(square * 9 + 27))


def _graph(network: Description, inputs: Sequence[Value], stateful: bool) -> tuple[list[Value], list[Value]]:
    def sources_of(neuron: Neuron) -> list[tuple[int, bool]]:
        return [(link.source, link.delayed) for link in neuron.links]

    delayed = sorted({source for neuron in network.neurons for source, late in sources_of(neuron) if late})
    before = {source: remembered(place) if stateful else value_of(0) for place, source in enumerate(delayed)}
    values, outputs = list(inputs), [value_of(0)] * network.outputs
    for sources, alike in groupby(network.neurons, sources_of):
        neurons = list(alike)
        sums = weighted_sums(
            [[link.weight for link in neuron.links] for neuron in neurons],
            [before[source] if late else values[source] for source, late in sources],
            [neuron.bias for neuron in neurons],
            "f",
        )
        for neuron, own in zip(neurons, sums, strict=True):
            values.append(where(own > 0, 1, 0) if neuron.activation == "step" else _squash(own))
            if neuron.output is not None:
                outputs[neuron.output] = single(outputs[neuron.output] + own * np.float32(1 / network.voters))
    return outputs, [values[source] for source in delayed if stateful]
