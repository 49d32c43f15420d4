"""Genomes as programs. They round as the kernels do, step by step in float32, so that no near-tie flips."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from evopolicy.compiled.activation import SATURATION
from evopolicy.errors import InputError
from evopolicy.exports.program import Value, clip, node, single, value_of, weighted_sums, where
from evopolicy.genomes.graph.description import Neuron, describe
from evopolicy.search.parts import Genome, Population


def remembered(position: int) -> Value:
    """One number of the state that the previous step left; 0 at first."""
    return node("state", "number", detail=position)


def _squash(value: Value) -> Value:
    clipped = clip(value, -float(SATURATION), float(SATURATION))
    square = single(clipped * clipped)
    return single(single(clipped * single(square + 27)) / single(square * 9 + 27))


def network_outputs(
    genome: Genome, individual: Population, inputs: Sequence[Value], stateful: bool = False
) -> tuple[list[Value], list[Value]]:
    """The outputs and the next state. Unless `stateful`, the step starts from rest and leaves no state."""
    if (graph := genome.graphs(individual)) is None:
        raise InputError(
            f"A policy of {type(genome).__name__} cannot be exported, since that genome offers no `graphs`. "
            "Distil it with `evopolicy rules` and export the rules."
        )
    network = describe(graph)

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
                share = single(outputs[neuron.output] + own * np.float32(1 / network.voters))
                outputs[neuron.output] = own if network.voters == 1 else share
    return outputs, [values[source] for source in delayed if stateful]
