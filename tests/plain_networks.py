"""Random graph networks, and a plain evaluation to hold the compiled ones against."""

import numpy as np
from hypothesis import strategies as st

from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.graph.mutation import Mutations

_switches = dict.fromkeys(("layer_bias", "living", "gates", "prune", "varied"), st.booleans())
genomes = st.builds(
    GraphGenome,
    inputs=st.integers(1, 5),
    outputs=st.integers(3, 4),
    recurrent=st.booleans(),
    ensemble=st.sampled_from(["outputs", "bagging"]),
    networks=st.integers(1, 3),
    mutations=st.builds(Mutations, **_switches, crossover=st.just(0.7), weight_limit=st.just(3.0)),
)


def grown(genome, count, rng, generations=25):
    """Networks after some generations of breeding with no selection."""
    population = genome.create(count, rng)
    for _ in range(generations):
        parents = rng.integers(count, size=(count, 2))
        population = genome.breed(population, parents, rng, np.zeros((count, 2)))
    return population


class PlainNetwork:
    def __init__(self, description):
        self.description, self.values = description, [0.0] * (description.inputs + len(description.neurons))

    def step(self, inputs):
        before, outputs = list(self.values), [0.0] * self.description.outputs
        self.values[: len(inputs)] = map(float, inputs)
        for number, neuron in enumerate(self.description.neurons, len(inputs)):
            sources = ((before if link.delayed else self.values)[link.source] for link in neuron.links)
            total = neuron.bias + sum(link.weight * x for link, x in zip(neuron.links, sources, strict=True))
            x = np.clip(total, -3, 3)
            self.values[number] = float(
                total > 0 if neuron.activation == "step" else x * (27 + x * x) / (27 + 9 * x * x)
            )
            if neuron.output is not None:
                outputs[neuron.output] += total / self.description.voters
        return outputs


def on_a_path(description):
    """The indices of the neurons that lie between an input and an output."""
    inputs, neurons = description.inputs, dict(enumerate(description.neurons, description.inputs))
    fed, feeding = set(range(inputs)), {number for number in neurons if neurons[number].output is not None}
    for _ in neurons:
        for number, neuron in neurons.items():
            sources = {link.source for link in neuron.links}
            fed |= {number} if sources & fed else set()
            feeding |= sources if number in feeding else set()
    return {number - inputs for number in fed & feeding if number >= inputs}
