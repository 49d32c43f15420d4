"""Judging policies over time by rolling them out through a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.random import Generator

from evopolicy.policies.timed_policy import Window, choose_levels
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population, Scores
from evopolicy.spaces import ActionSpace
from evopolicy.threads import map_threads

Actor: TypeAlias = Callable[[Window], Array]
"""Gives float32 actions (individuals, actions, rows) for the window's present step."""

Step: TypeAlias = Callable[[Array], Array]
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


def deciding(space: ActionSpace, population: Population) -> Actor:
    """The actor for a population of dense networks."""
    return lambda window: choose_levels(space, population, window)


@dataclass(frozen=True)
class RolloutJudge:
    course: Course
    space: ActionSpace
    # From mean actions (individuals, actions, rows) and mean outcomes (individuals, rows) over the steps,
    # to minimised objectives (individuals, objectives, rows).
    objectives: Callable[[Array, Array], Array]

    def by_row(self, population: Population) -> Array:
        """(individuals, objectives, rows)."""

        def judged(first: int) -> Array:
            some = {name: layer[first : first + _BATCH] for name, layer in population.items()}
            return self.of_actor(deciding(self.space, some), len(some["hidden"]))

        return np.concatenate(map_threads(judged, range(0, len(population["hidden"]), _BATCH)))

    def of_actor(self, actor: Actor, individuals: int) -> Array:
        """`by_row` for any actor: fixed plans, or a baseline."""
        window, step = self.course.start(individuals)
        actions = actor(window).copy()
        outcomes = step(actions).astype(float)
        for _ in range(1, self.course.steps):
            chosen = actor(window)
            actions += chosen
            outcomes += step(chosen)
        return self.objectives(actions / self.course.steps, outcomes / self.course.steps)

    def score(self, population: Population, rng: Generator) -> Scores:
        objectives = self.by_row(population).mean(axis=2)
        return Scores(objectives=objectives, violation=np.zeros(len(objectives)))
