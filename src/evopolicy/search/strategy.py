"""The contract of a strategy, and the records that cross it."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.parts import Genome, Population, Scores

State = TypeVar("State", bound=Record)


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

    def take(self, genome: Genome, chosen: Array) -> "Judged":
        return Judged(
            population=genome.take(self.population, chosen),
            objectives=self.objectives[chosen],
            violation=self.violation[chosen],
            ids=self.ids[chosen],
        )

    def join(self, genome: Genome, other: "Judged") -> "Judged":
        return Judged(
            population=genome.join([self.population, other.population]),
            objectives=np.concatenate([self.objectives, other.objectives]),
            violation=np.concatenate([self.violation, other.violation]),
            ids=np.concatenate([self.ids, other.ids]),
        )


class Lineage(Record):
    """Who descends from whom. An individual's id is its position in order of birth."""

    # One array a generation, so that recording a generation copies none of the earlier ones.
    broods: tuple[Array, ...] = ()  # each (individuals, 2) parent ids, -1 for none
    born: int = 0

    def extended(self, parents: Array) -> tuple["Lineage", Array]:
        """The lineage with one more brood, and that brood's ids."""
        ids = np.arange(self.born, self.born + len(parents))
        return self.model_copy(update={"broods": (*self.broods, parents), "born": self.born + len(ids)}), ids

    def founder_shares(self, ids: Array) -> Array:
        """(ids, founders) each one's descent from the first brood: a child is half of each parent."""
        shares = np.zeros((self.born, len(ids)))
        shares[ids, np.arange(len(ids))] = 1.0
        end = self.born
        for parents in reversed(self.broods[1:]):
            children = shares[end - len(parents) : end]
            for side in parents.T:
                np.add.at(shares, side[side >= 0], children[side >= 0] / 2)
            end -= len(parents)
        return shares[:end].T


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


class Strategy(Protocol[State]):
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
