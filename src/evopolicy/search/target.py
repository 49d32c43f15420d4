"""A search for one best individual: its fitness, its history, and confirming that it has reached a target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.parts import Brood, Genome, Moment, Population, Result, Scores, Strategy

_HISTORY = 1000  # the most moments that are kept

type Confirm = Callable[[Population, Generator], float | None]
"""An individual's fitness on fresh episodes if that solves the task, else None."""


def fitness_of(scores: Scores) -> Array:
    """Higher is better: the first objective negated, unless the judge has a finer ranking. Unusable is -inf."""
    return np.where(_usable(scores), scores.trace.get("merit", -scores.objectives[:, 0]), -np.inf)


def _usable(scores: Scores) -> Array:
    return np.isfinite(scores.objectives).all(axis=1) & (scores.violation <= 0)


def recorded(
    history: tuple[Moment, ...], scores: Scores, neurons: int, species: dict[int, int]
) -> tuple[Moment, ...]:
    """The history with one more generation. A long run keeps every second one, then every fourth, and so on."""
    costs = np.sort(scores.objectives[_usable(scores), 0])
    moment = Moment(
        generation=history[-1].generation + 1 if history else 1,
        evaluations=(history[-1].evaluations if history else 0) + len(scores.violation),
        best=-costs[0] if len(costs) else None,
        median=-costs[len(costs) // 2] if len(costs) else None,
        neurons=neurons,
        species=species,
    )
    stride = 1 << ((moment.generation - 1) // _HISTORY).bit_length()
    if len(history) > 1 and history[1].generation - 1 < stride:
        history = history[::2]
    if history and (history[-1].generation - 1) % stride:
        history = history[:-1]
    return (*history, moment)


class ConfirmingState[State: Record](Record):
    inner: State
    leader: Population | None = None  # the last generation's best
    confirmed: float | None = None
    history: tuple[Moment, ...] = ()


type _State = ConfirmingState[Any]


@dataclass(frozen=True)
class Confirming:
    """Gives any strategy what ALF does itself: a history, and an end once a generation's best solves the task."""

    strategy: Strategy[Any]
    genome: Genome
    target: float | None
    confirm: Confirm

    @property
    def state_type(self) -> type[_State]:
        return ConfirmingState[self.strategy.state_type]  # type: ignore[name-defined]

    def init(self, founders: Population, seed: int) -> _State:
        return self.state_type(inner=self.strategy.init(founders, seed))

    def ask(self, state: _State, rng: Generator) -> Brood:
        return self.strategy.ask(state.inner, rng)

    def tell(self, state: _State, brood: Brood, scores: Scores, rng: Generator) -> _State:
        inner, fitness = self.strategy.tell(state.inner, brood, scores, rng), fitness_of(scores)
        leader = self.genome.take(brood.population, fitness.argmax(0, keepdims=True))
        # A front goes on improving after its best individual has solved the task.
        hopeful = self.target is not None and fitness.max() >= self.target and scores.objectives.shape[1] == 1
        history = recorded(state.history, scores, 0, {0: len(fitness)})
        confirmed = self.confirm(leader, rng) if hopeful else None
        return self.state_type(inner=inner, leader=leader, confirmed=confirmed, history=history)

    def finished(self, state: _State) -> str | None:
        return "solved" if state.confirmed is not None else self.strategy.finished(state.inner)

    def result(self, state: _State) -> Result:
        assert state.leader is not None
        if state.confirmed is not None:
            objectives = np.array([[-state.confirmed]])
            return Result(state.leader, objectives, confirmed=state.confirmed, history=state.history)
        found = self.strategy.result(state.inner)
        finalists = self.genome.join([found.finalists or found.population, state.leader])
        return replace(found, finalists=finalists, history=state.history)

    def status(self, state: _State) -> str:
        best = state.history[-1].best if state.history else None
        return "" if best is None else f"best {best:,.6g}"
