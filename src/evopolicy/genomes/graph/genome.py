"""The graph genome: layered networks with skip and recurrent links, alone or as ensembles."""

from typing import Annotated, Literal, final

import numpy as np
from numpy.random import Generator
from pydantic import Field, PlainSerializer

from evopolicy.compiled.lanes import LANES
from evopolicy.compiled.splitmix import draw_seeds
from evopolicy.genomes.graph import gates, layout
from evopolicy.genomes.graph.forward import act_on_rows
from evopolicy.genomes.graph.layout import BIAS, OUTPUT_DEPTH, SOURCE, TARGET, neuron_id
from evopolicy.genomes.graph.mutation import MOST_GROWTH, Mutations, breed_children
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.parts import Graphs, Population, by_individual
from evopolicy.threads import spread

_DEAD_RANGE = 1e-6
_NO_MEMORY = np.empty((0, 0, 0), np.float32)


@final
class GraphGenome(Record):
    """See `layout` for the arrays of a population."""

    kind: Literal["graph"] = "graph"
    inputs: int
    outputs: int
    recurrent: bool = False  # whether mutations may add links that carry the previous step's value
    # With several networks in an individual, "outputs" gives each its own outputs (Output
    # Distribution), and "bagging" averages them.
    ensemble: Literal["outputs", "bagging"] = "outputs"
    networks: int = Field(default=1, ge=1, lt=layout.MOST_NETWORKS)
    mutations: Annotated[Mutations, PlainSerializer(Mutations._asdict)] = Mutations()

    @property
    def voters(self) -> int:
        """How many networks share each output."""
        return self.networks if self.ensemble == "bagging" else 1

    @property
    def duties(self) -> Array:
        """(networks, 2) the range of outputs that each network serves."""
        if self.ensemble == "bagging":
            return np.array([(0, self.outputs)] * self.networks)
        edges = [self.outputs * network // self.networks for network in range(self.networks + 1)]
        return np.array([edges[:-1], edges[1:]]).T.copy()

    def create(self, count: int, rng: Generator, hidden: int = 0, feedback: bool = False) -> Population:
        """Inputs wired to outputs, and through `hidden` neurons a network; `feedback` links all neurons."""
        links: list[tuple[int, int]] = []
        inputs = list(range(1, self.inputs + 1))
        for network, (first, end) in enumerate(self.duties.tolist()):
            middle = [neuron_id(network, OUTPUT_DEPTH // 2, unit) for unit in range(hidden)]
            last = [neuron_id(network, OUTPUT_DEPTH, output) for output in range(first, end)]
            into_middle = inputs + (middle + last if feedback else [BIAS])
            into_last = inputs + middle + (last if feedback else [BIAS] if hidden else [])
            links += [(target, source) for target in middle for source in into_middle]
            links += [(target, source) for target in last for source in into_last]
        return layout.alike(links, rng.standard_normal((count, len(links)), np.float32))

    def from_layers(self, hidden: Array, output: Array) -> Population:
        """The same functions as dense networks with one hidden layer and linear outputs.

        The shapes are (n, units, inputs + 1) and (n, outputs, units + 1), biases last.
        """
        into_middle, into_last = np.roll(hidden, 1, axis=2), np.roll(output, 1, axis=2)
        links: list[tuple[int, int]] = []
        weights = []
        for network, (first, end) in enumerate(self.duties.tolist()):
            middle = [neuron_id(network, OUTPUT_DEPTH // 2, unit) for unit in range(hidden.shape[1])]
            last = [neuron_id(network, OUTPUT_DEPTH, output) for output in range(first, end)]
            links += [(target, source) for target in middle for source in range(self.inputs + 1)]
            links += [(target, source) for target in last for source in [BIAS, *middle]]
            weights += [layer.reshape(len(layer), -1) for layer in (into_middle, into_last[:, first:end])]
        return layout.alike(links, np.concatenate(weights, axis=1))

    def breed(
        self,
        population: Population,
        parents: Array,
        rng: Generator,
        fitness: Array | None = None,
        learned: Population | None = None,
    ) -> Population:
        """`fitness` (children, 2) is each parent's, from 0 to 1; `learned` joins the library of gates."""
        if fitness is None:
            # Unknown fitness is drawn, which gives a mix of bold and cautious children.
            fitness = np.repeat(rng.uniform(0.3, 1.0, (len(parents), 1)), 2, axis=1)
        lengths, count = layout.lengths_of(population)[parents], len(parents)
        # With one network a child has the first parent's links; with more, any mix of both parents' networks.
        room = layout.blank((lengths.sum(axis=1) if self.networks > 1 else lengths[:, 0]) + MOST_GROWTH)
        pairs, fitness = np.ascontiguousarray(parents, np.int64), np.ascontiguousarray(fitness, np.float64)
        matings, stretches = (pairs, fitness, draw_seeds(count, rng)), np.empty((2, count), np.int64)
        operators = ((self.inputs, self.duties, self.recurrent), self.mutations, gates.library(learned))
        arguments = (layout.arrays_of(population), matings, *operators, layout.arrays_of(room), stretches)
        spread(breed_children, count, *arguments, grain=layout.grain_of(population))
        return layout.gather(room, *stretches)

    def count(self, population: Population) -> int:
        return len(population["starts"]) - 1

    def take(self, population: Population, chosen: Array) -> Population:
        starts = population["starts"][:-1][chosen]
        return layout.gather(population, starts, population["starts"][1:][chosen] - starts)

    join, overlap = staticmethod(layout.join), staticmethod(layout.overlap)
    innovation = staticmethod(gates.innovation)

    def sizes(self, population: Population) -> Array:
        """Each individual's links, biases apart."""
        return layout.total_by_individual(population["starts"], population["links"][:, SOURCE] != BIAS)

    def neurons(self, population: Population) -> Array:
        """Each individual's hidden and output neurons."""
        return layout.count_neurons(population["starts"], population["links"])

    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        memory = _NO_MEMORY
        if state is not None and self.recurrent:
            if "memory" not in state:
                neurons = self.neurons(population)
                state["memory"] = np.zeros((len(neurons), neurons.max(), observations.shape[-1]), np.float32)
            memory = state["memory"]
        return self._step(population, observations, 1, memory)

    def responses(self, population: Population, probes: Array) -> Array:
        """Like `act` from rest, but after long enough for recurrent links to show."""
        return self._step(population, probes, 3 if self.recurrent else 1, _NO_MEMORY)

    def _step(self, population: Population, observations: Array, repeats: int, memory: Array) -> Array:
        observations = by_individual(self, population, observations, np.float32)
        count, rows = self.count(population), observations.shape[2]
        if len(memory) and memory.shape[::2] != (count, rows):
            raise ValueError(f"the state is for (individuals, rows) {memory.shape[::2]}, not {(count, rows)}")
        result = np.empty((count, self.outputs, rows), np.float32)
        arrays = (self.graphs(population), observations, repeats, memory, result)
        if rows > LANES:
            spread(lambda *part: act_on_rows((0, count), part, *arrays), rows, grain=LANES)
        else:
            grain = layout.grain_of(population)
            spread(lambda *part: act_on_rows(part, (0, rows), *arrays), count, grain=grain)
        return result

    def watched(self, population: Population, activity: Array) -> Population:
        """The population with its dead neurons marked, given `activity` (links, 2) from a judge."""
        extent = activity[:, 1] - activity[:, 0]
        hidden = layout.depths_of(population["links"][:, TARGET]) < OUTPUT_DEPTH
        return population | {"dead": hidden & (extent >= 0) & (extent < _DEAD_RANGE)}

    def weights(self, population: Population) -> Array:
        return population["weights"]

    def reweighted(self, individual: Population, weights: Array) -> Population:
        limit = self.mutations.weight_limit
        return layout.copies(individual["links"], np.minimum(np.maximum(weights, -limit), limit))

    def graphs(self, population: Population) -> Graphs:
        shape = np.array([self.inputs, self.outputs, self.voters])
        return Graphs(population["starts"], population["links"], population["weights"], shape)

    def matches(self, network: Population, other: Population) -> Array:
        """For each link of a network, its index in another, or -1."""
        index = {tuple(link): place for place, link in enumerate(other["links"].tolist())}
        return np.array([index.get(tuple(link), -1) for link in network["links"].tolist()], np.int64)

    def check(self, population: Population) -> None:
        layout.check(population, self.inputs, self.outputs)
