"""Networks of one hidden layer, evolved as flat weight vectors: ESP's prescriptors."""

from typing import ClassVar, Literal, final

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import inlined, kernel
from evopolicy.compiled.lanes import LANES, load, store
from evopolicy.compiled.layers import apply_layer, gather_block, new_block, scatter_block, squash
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.parts import Genome, Graphs, Population, by_individual
from evopolicy.threads import spread

_USUAL_INPUTS = 64  # with more, the hidden layer is mutated less often


@final
class DenseGenome(Record):
    """A population is `hidden` (n, units, inputs + 1) and `output` (n, outputs, units + 1), biases last."""

    kind: Literal["dense"] = "dense"
    inputs: int
    outputs: int
    units: int = 32
    # The published operators only rescale weights, so they can neither move a zero nor flip a sign.
    operators: Literal["default", "paper"] = "default"
    recurrent: ClassVar[bool] = False

    @staticmethod
    def of(population: Population) -> DenseGenome:
        """The genome whose shape these networks have."""
        hidden, output = layers(population)
        return DenseGenome(inputs=hidden.shape[2] - 1, outputs=output.shape[1], units=hidden.shape[1])

    def create(self, count: int, rng: Generator) -> Population:
        hidden = _orthogonal(count, self.units, self.inputs, rng)
        return self.from_layers(hidden, _orthogonal(count, self.outputs, self.units, rng))

    def from_layers(self, hidden: Array, output: Array) -> Population:
        return {
            "hidden": np.ascontiguousarray(hidden, np.float32),
            "output": np.ascontiguousarray(output, np.float32),
        }

    def constant(self, outputs: Array, hidden: Array | None = None) -> Population:
        """Networks that always give `outputs` (n, outputs). An unused `hidden` layer can serve their children."""
        output = np.zeros((len(outputs), self.outputs, self.units + 1))
        output[:, :, -1] = outputs
        hidden = np.zeros((self.units, self.inputs + 1)) if hidden is None else hidden
        return self.from_layers(np.tile(hidden, (len(outputs), 1, 1)), output)

    def breed(self, population: Population, parents: Array, rng: Generator) -> Population:
        first, second = (self.take(population, side) for side in parents.T)
        vary = _published_variation if self.operators == "paper" else _variation
        return self.from_layers(*vary(first, second, rng))

    count, take, join = Genome.count, Genome.take, Genome.join
    weights, reweighted = Genome.weights, Genome.reweighted

    def sizes(self, population: Population) -> Array:
        hidden, output = (np.count_nonzero(layer[:, :, :-1], axis=(1, 2)) for layer in layers(population))
        return hidden + output

    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        observations = by_individual(self, population, observations, np.float32)
        (hidden, output), rows = layers(population), observations.shape[2]
        result = np.empty((len(hidden), self.outputs, rows), np.float32)
        order = np.arange(len(hidden))
        if len(observations) == 1:
            # Many children inherit a hidden layer unchanged. In this order, equal layers follow each other.
            order = np.argsort(hidden[:, 0].sum(axis=1), kind="stable")
        spread(_forward, rows, hidden, output, order, observations, result, grain=LANES)
        return result

    def graphs(self, population: Population) -> Graphs:
        genome = GraphGenome(inputs=self.inputs, outputs=self.outputs)
        return genome.graphs(genome.from_layers(*layers(population)))

    def check(self, population: Population) -> None:
        count = self.count(population) if population else 0
        if {name: (layer.dtype, layer.shape) for name, layer in population.items()} != {
            "hidden": (np.dtype(np.float32), (count, self.units, self.inputs + 1)),
            "output": (np.dtype(np.float32), (count, self.outputs, self.units + 1)),
        }:
            raise ValueError("the arrays of a population of dense networks do not fit together")


def layers(population: Population) -> tuple[Array, Array]:
    """Dense networks' hidden and output layers, as `from_layers` of a dense or graph genome takes them."""
    return population["hidden"], population["output"]


def _orthogonal(count: int, units: int, inputs: int, rng: Generator) -> Array:
    basis, triangle = np.linalg.qr(rng.standard_normal((count, max(units, inputs), min(units, inputs))))
    basis *= np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None, :]
    weights = basis if units >= inputs else basis.transpose(0, 2, 1)
    return np.concatenate([weights, np.full((count, units, 1), 0.01)], axis=2)


def _published_variation(first: Population, second: Population, rng: Generator) -> list[Array]:
    """Uniform crossover; then each weight, with probability 0.1, is multiplied by N(1, 0.1)."""
    children = []
    for name in ("hidden", "output"):
        shape = first[name].shape
        crossed = np.where(rng.random(shape) < 0.5, first[name], second[name])
        children.append(crossed * np.where(rng.random(shape) < 0.1, rng.normal(1, 0.1, shape), 1))
    return children


def _variation(first: Population, second: Population, rng: Generator) -> list[Array]:
    """Blend with the other parent or not, then add noise whose size and reach vary from child to child."""
    count = len(first["hidden"])

    def sometimes(chance: float, values: Array) -> Array:
        return np.where(rng.random((count, 1, 1)) < chance, values, 0).astype(np.float32)

    blend = sometimes(0.5, rng.uniform(-0.25, 0.5, (count, 1, 1)))
    step = 10 ** rng.uniform(-2.5, -0.5, (count, 1, 1))
    children = []
    # Noise on very many weights hardly ever helps, and a changed hidden layer must be computed anew.
    narrowness = min(1.0, _USUAL_INPUTS / first["hidden"].shape[2])
    for name, chance in (("hidden", 0.3 * narrowness**2), ("output", 0.5)):
        layer = first[name] + blend * (second[name] - first[name])
        noisy = np.flatnonzero(rng.random(count) < chance)
        shape = (len(noisy), *layer.shape[1:])
        noise = rng.standard_normal(shape, np.float32) * (rng.random(shape, np.float32) < 0.2)
        layer[noisy] += step[noisy].astype(np.float32) * noise
        children.append(layer)
    # Moving an output's level slides a policy along the front; scaling it sharpens or softens its targeting.
    output = children[1]
    per_output = (count, output.shape[1], 1)
    output *= np.exp(sometimes(0.3, step * rng.standard_normal(per_output)))
    output[:, :, -1:] += sometimes(0.5, 3 * step * rng.standard_normal(per_output))
    return children


@kernel
def _forward(
    start: int, stop: int, hidden: Array, output: Array, order: Array, observations: Array, result: Array
) -> None:
    inputs = new_block(observations.shape[1])
    units, outputs = new_block(hidden.shape[1]), new_block(output.shape[1])
    shared, repeats = len(observations) == 1, np.zeros(len(order), np.bool_)
    for turn in range(1, len(order)):
        repeats[turn] = shared and _equal(hidden[order[turn]], hidden[order[turn - 1]])
    for first in range(start, stop, LANES):
        for turn, individual in enumerate(order):
            if turn == 0 or not shared:
                gather_block(observations[0 if shared else individual], first, inputs)
            if not repeats[turn]:
                apply_layer(hidden[individual], inputs, units)
                for offset in range(0, len(units), LANES):
                    store(units, offset, squash(load(units, offset)))
            apply_layer(output[individual], units, outputs)
            scatter_block(outputs, first, result[individual])


@inlined
def _equal(layer: Array, other: Array) -> bool:
    for unit in range(len(layer)):
        differences = 0
        for index in range(layer.shape[1]):
            differences += layer[unit, index] != other[unit, index]
        if differences:
            return False
    return True
