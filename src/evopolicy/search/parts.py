"""The three things that plug into the search loop: a genome, a judge and a strategy."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from numpy.random import Generator

from evopolicy.runs.record import Array, Arrays, Record

Population: TypeAlias = Arrays
"""A few flat arrays, whose meaning only their genome knows."""


class Scores(Record):
    objectives: Array  # (individuals, objectives), all minimised
    violation: Array  # (individuals,), 0 where every constraint is kept
    trace: Arrays = {}  # noqa: RUF012  (pydantic copies defaults)


class Brood(Record):
    """Individuals that wait to be judged."""

    population: Population
    parents: Array  # (individuals, 2) lineage ids, -1 for none


class Genome(Protocol):
    """A kind of policy. It holds settings only: the individuals are in a Population."""

    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def create(self, count: int, rng: Generator) -> Population: ...

    def breed(self, population: Population, parents: Array, rng: Generator) -> Population:
        """One child, crossed and mutated, for each row of `parents` (children, 2), the better one first."""

    def take(self, population: Population, chosen: Array) -> Population: ...

    def join(self, populations: Sequence[Population]) -> Population: ...

    def sizes(self, population: Population) -> Array:
        """(individuals,) how complex each one is: its links or conditions."""

    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        """float32 (individuals, outputs, rows) for float32 observations (inputs, rows).

        Outputs are unbounded; [-1, 1] spans a real action's range. A genome with memory keeps it in
        `state`, one copy per row; an empty dict starts an episode, and None means a single step.
        """


class Judge(Protocol):
    def score(self, population: Population, rng: Generator) -> Scores: ...
