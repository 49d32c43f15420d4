"""The contracts of a genome, a judge and a strategy, and the records that cross them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.lineage import Lineage

_COLUMNS = ("objectives", "violation", "ids")  # of `Judged`, with a row for each individual
type Population = Arrays
"""A few flat arrays, whose meaning only their genome knows."""


class Scores(Record):
    objectives: Array  # (individuals, objectives), all minimised
    violation: Array  # (individuals,), 0 where every constraint is kept
    trace: Arrays = {}  # noqa: RUF012  (pydantic copies defaults)

    @staticmethod
    def unconstrained(objectives: Array, **trace: Array) -> Scores:
        return Scores(objectives=objectives, violation=np.zeros(len(objectives)), trace=trace)

    def judged(self, population: Population, ids: Array) -> Judged:
        return Judged(population=population, objectives=self.objectives, violation=self.violation, ids=ids)


class Graphs(NamedTuple):
    """Networks in the form that fused kernels, drawings and exports take. See `genomes.graph.layout`."""

    starts: Array
    links: Array
    weights: Array
    shape: Array  # inputs, outputs, and how many networks share each output


class Genome(Protocol):
    """A kind of policy. It holds settings only: the individuals are in a Population.

    A subclass sets `inputs` and `outputs`, and writes `create`, `breed` and `act`. The other methods
    are ready for a population whose arrays all hold weights, with the individuals on the first axis.
    """

    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    @property
    def recurrent(self) -> bool:
        """Whether an individual may remember earlier steps."""
        return False

    @abstractmethod
    def create(self, count: int, rng: Generator) -> Population: ...

    @abstractmethod
    def breed(self, population: Population, parents: Array, rng: Generator) -> Population:
        """One child, crossed and mutated, for each row of `parents` (children, 2), the better one first."""

    @abstractmethod
    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        """float32 (individuals, outputs, rows).

        `observations` is (inputs, rows) if all see the same, and else (individuals, inputs, rows).
        Outputs are unbounded; [-1, 1] spans a real action's range. A recurrent genome keeps its memory in
        `state`, one copy per row; an empty dict starts an episode, and None means a single step.
        """

    def count(self, population: Population) -> int:
        return len(next(iter(population.values())))

    def take(self, population: Population, chosen: Array) -> Population:
        return {name: array[chosen] for name, array in population.items()}

    def join(self, populations: Sequence[Population]) -> Population:
        return {name: np.concatenate([part[name] for part in populations]) for name in populations[0]}

    def sizes(self, population: Population) -> Array:
        """(individuals,) how complex each one is: its links or conditions."""
        return np.count_nonzero(self.weights(population).reshape(self.count(population), -1), axis=1)

    def weights(self, population: Population) -> Array:
        """The numbers that can change while the structure stays: flat, one individual after another."""
        rows = [array.reshape(len(array), -1) for _, array in sorted(population.items())]
        return np.concatenate(rows, axis=1).ravel()

    def reweighted(self, individual: Population, weights: Array) -> Population:
        """A copy of a population of one for each row of `weights` (copies, its weights)."""
        copies, first = {}, 0
        for name, array in sorted(individual.items()):
            part = weights[:, first : first + array.size].reshape(len(weights), *array.shape[1:])
            copies[name], first = part.astype(array.dtype), first + array.size
        return copies

    def graphs(self, population: Population) -> Graphs | None:
        """The same functions as graphs, if they are networks. That opens fused kernels and exports to them."""
        return None

    def check(self, population: Population) -> None:
        """Raise ValueError unless `act` can safely run a population that was read from a file."""
        return


def by_individual(genome: Genome, population: Population, observations: Array, dtype: type) -> Array:
    """The observations of `act` as contiguous (individuals or 1, inputs, rows). Kernels check no shape."""
    batch: Array = np.ascontiguousarray(observations if observations.ndim == 3 else observations[None], dtype)
    if batch.shape[1] != genome.inputs:
        raise ValueError(f"expected {genome.inputs} inputs, got {batch.shape[1]}")
    if len(batch) != 1 and len(batch) != (count := genome.count(population)):
        raise ValueError(f"expected observations for {count} individuals, got {len(batch)}")
    return batch


class Judge(Protocol):
    def score(self, population: Population, rng: Generator) -> Scores: ...


class Brood(Record):
    """Individuals that wait to be judged."""

    population: Population
    parents: Array = np.empty((0, 2), np.int64)  # (individuals, 2) lineage ids, -1 for none; or no rows
    effort: int = 1  # how many times its usual episodes a judge that plays should spend on each


class Judged(Record):
    """Individuals with their scores and lineage ids."""

    population: Population
    objectives: Array
    violation: Array
    ids: Array

    def take(self, genome: Genome, chosen: Array) -> Judged:
        columns = {name: getattr(self, name)[chosen] for name in _COLUMNS}
        return Judged(population=genome.take(self.population, chosen), **columns)

    def join(self, genome: Genome, other: Judged) -> Judged:
        columns = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _COLUMNS}
        return Judged(population=genome.join([self.population, other.population]), **columns)


class Moment(Record):
    """One generation in a run's history. Fitness is as judged then, so it includes luck."""

    generation: int
    evaluations: int
    best: float | None
    median: float | None
    neurons: int  # of its best individual
    species: dict[int, int]  # members by species id


@dataclass(frozen=True)
class Result:
    """What a search has found: its Pareto front or, with one objective, its best individual.

    Only `population` and `objectives` are required of a strategy.
    """

    population: Population
    objectives: Array  # (individuals, objectives) as they were judged; NaN where they never were
    ids: Array | None = None  # in `lineage`
    lineage: Lineage | None = None
    progress: tuple[float, ...] = ()  # by generation, the front's hypervolume
    finalists: Population | None = None  # all who might be the best, if fitness is noisy
    confirmed: float | None = None  # the best one's fitness on fresh episodes, if that solved the task
    history: tuple[Moment, ...] = ()


class Strategy[State: Record](Protocol):
    """Owns selection, species and population size. All that it remembers is in its State, which only it reads."""

    @property
    def state_type(self) -> type[State]:
        """The Record that a checkpoint is read back as."""

    def init(self, founders: Population, seed: int) -> State:
        """The state before the first generation. `founders` are seeded or random individuals, not yet judged."""

    def ask(self, state: State, rng: Generator) -> Brood: ...

    def tell(self, state: State, brood: Brood, scores: Scores, rng: Generator) -> State: ...

    def finished(self, state: State) -> str | None:
        """Why the search should stop now, if it should."""

    def result(self, state: State) -> Result:
        """The best so far. It is called only after a `tell`."""
