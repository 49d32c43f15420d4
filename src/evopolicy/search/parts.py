"""The contracts of a genome and a judge, which plug into the search loop beside a strategy."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Arrays, Record

Population: TypeAlias = Arrays
"""A few flat arrays, whose meaning only their genome knows."""


class Scores(Record):
    objectives: Array  # (individuals, objectives), all minimised
    violation: Array  # (individuals,), 0 where every constraint is kept
    trace: Arrays = {}  # noqa: RUF012  (pydantic copies defaults)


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
    if len(batch) != 1 and len(batch) != genome.count(population):
        raise ValueError(
            f"expected observations for {genome.count(population)} individuals, got {len(batch)}"
        )
    return batch


class Judge(Protocol):
    def score(self, population: Population, rng: Generator) -> Scores: ...
