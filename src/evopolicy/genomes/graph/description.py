"""One network in plain terms, to draw or to export."""

from typing import Literal

from evopolicy.genomes.graph import layout
from evopolicy.genomes.graph.layout import BIAS, GATE, OUTPUT_DEPTH, depth_of, is_delayed
from evopolicy.runs.record import Record
from evopolicy.search.parts import Graphs


class Link(Record):
    source: int  # an input if below `Description.inputs`; else neuron number `source - inputs`
    weight: float
    delayed: bool  # it carries the source's value of the previous step, 0 at first


class Neuron(Record):
    network: int  # within the ensemble
    layer: int  # the inputs are layer 0
    activation: Literal["tanh", "step"]  # the rational tanh, or 1 if the sum is positive and else 0
    bias: float
    links: tuple[Link, ...]
    output: int | None


class Description(Record):
    """Evaluate the neurons in order: sum = bias + weights x sources, and value = activation(sum).

    An output is the total of the sums (not the values) of its neurons, divided by `voters`.
    """

    inputs: int
    outputs: int
    voters: int
    neurons: tuple[Neuron, ...]


def describe(network: Graphs) -> Description:
    inputs, outputs, voters = network.shape.tolist()
    incoming: dict[int, dict[int, float]] = {}
    for (target, source), weight in zip(network.links.tolist(), network.weights.tolist(), strict=True):
        incoming.setdefault(target, {})[source] = weight
    numbers = {name: number for number, name in enumerate([*range(1, inputs + 1), *incoming])}
    depths = sorted({0, *map(depth_of, incoming)})
    neurons = tuple(
        Neuron(
            network=layout.network_of(neuron),
            layer=depths.index(depth_of(neuron)),
            activation="step" if neuron & GATE else "tanh",
            bias=sources.get(BIAS, 0.0),
            links=tuple(
                Link(source=numbers[source], weight=weight, delayed=is_delayed(neuron, source))
                for source, weight in sources.items()
                if source in numbers
            ),
            output=layout.serial_of(neuron) if depth_of(neuron) == OUTPUT_DEPTH else None,
        )
        for neuron, sources in incoming.items()
    )
    return Description(inputs=inputs, outputs=outputs, voters=voters, neurons=neurons)
