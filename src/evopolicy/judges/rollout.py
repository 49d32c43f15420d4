"""Judging policies over time by rolling them out through a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, final

import numpy as np
from numpy.random import Generator

from evopolicy.genomes.dense import DenseGenome
from evopolicy.policies.timed_policy import Window, choose_levels
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Genome, Population, Scores
from evopolicy.spaces import ActionSpace
from evopolicy.threads import map_threads

type Actor = Callable[[Window], Array]
"""Gives float32 actions (individuals, actions, rows) for the window's present step."""

type Step = Callable[[Array], Array]
"""Takes one step's actions and gives its outcome (individuals, rows). It keeps the predictor's state."""

_BATCH = 32  # individuals that roll together: few enough for their windows to stay in the cache


class Course(Protocol):
    """Where rollouts start, how they go on, and what a policy sees of them."""

    @property
    def steps(self) -> int: ...

    def start(self, individuals: int) -> tuple[Window, Step]:
        """A window on the past, and the step that predicts an outcome and pushes it into that window."""


@dataclass(frozen=True)
class Rollout:
    actions: Array  # (individuals, steps, actions, rows)
    outcomes: Array  # (individuals, steps, rows)
    window: Window


def roll_out(course: Course, actor: Actor, individuals: int) -> Rollout:
    window, step = course.start(individuals)
    actions, outcomes = [], []
    for _ in range(course.steps):
        actions.append(actor(window))
        outcomes.append(step(actions[-1]))
    return Rollout(np.stack(actions, axis=1), np.stack(outcomes, axis=1), window)


def following(plans: Array) -> Actor:
    """The actor that keeps to plans (individuals, steps, actions, rows), whatever happens."""
    return lambda window: np.ascontiguousarray(plans[:, window.step], np.float32)


def deciding(space: ActionSpace, population: Population, genome: Genome | None = None) -> Actor:
    """The actor for a population, by default of dense networks. It forgets all at a rollout's first step."""
    genome = genome or DenseGenome.of(population)
    state: Arrays = {}

    def act(window: Window) -> Array:
        if window.step == 0:
            state.clear()
        return choose_levels(space, population, window, genome, state)

    return act


@final
@dataclass(frozen=True)
class RolloutJudge:
    """`objectives` and `violation` take the means over a rollout's steps.

    Those are of the actions (individuals, actions, rows) and of the outcomes (individuals, rows).
    """

    course: Course
    space: ActionSpace
    objectives: Callable[[Array, Array], Array]  # gives (individuals, objectives, rows), all minimised
    genome: Genome | None = None  # by default, dense networks of the population's shape
    violation: Callable[[Array, Array], Array] | None = None  # gives (individuals,), positive beyond a limit

    def score(self, population: Population, rng: Generator) -> Scores:
        actions, outcomes = self._population_means(population)
        excess = self.violation(actions, outcomes) if self.violation else np.zeros(len(actions))
        return Scores(objectives=self.objectives(actions, outcomes).mean(axis=2), violation=excess.clip(0))

    def by_row(self, population: Population) -> Array:
        """(individuals, objectives, rows)."""
        return self.objectives(*self._population_means(population))

    def of_actor(self, actor: Actor, individuals: int) -> Array:
        """`by_row` for any actor: fixed plans, or a baseline."""
        return self.objectives(*self._means(actor, individuals))

    def _population_means(self, population: Population) -> tuple[Array, Array]:
        genome = self.genome or DenseGenome.of(population)
        count = genome.count(population)

        def of_batch(first: int) -> tuple[Array, Array]:
            batch = np.arange(first, min(first + _BATCH, count))
            return self._means(deciding(self.space, genome.take(population, batch), genome), len(batch))

        actions, outcomes = zip(*map_threads(of_batch, range(0, count, _BATCH)), strict=True)
        return np.concatenate(actions), np.concatenate(outcomes)

    def _means(self, actor: Actor, individuals: int) -> tuple[Array, Array]:
        """Summed as it goes: keeping every step, as `roll_out` does, would not stay in the cache."""
        window, step = self.course.start(individuals)
        actions = actor(window).copy()
        outcomes = step(actions).astype(float)
        for _ in range(1, self.course.steps):
            chosen = actor(window)
            actions += chosen
            outcomes += step(chosen)
        return actions / self.course.steps, outcomes / self.course.steps
