"""Where a task's policies and rule sets perform: in episodes, or before a fitness function."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.episodes import (
    VectorEnvironment,
    drive,
    evaluate,
    fitness_table,
    open_vector_environment,
)
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import unscaled
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Population
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import Environment

_WATCHED_STEPS = 2000  # of an episode
_STEPS_A_CALL = 100  # of a fitness function: a guess, which only bounds the search


class Watched(NamedTuple):
    values: Array  # (slots, steps): each observation, then those before it
    actions: Array  # (policies, numbers, steps): what each of the watching policies would do


class Stage(Protocol):
    steps: int  # taken so far

    def watch(self, actor: TaskPolicy, watchers: Sequence[TaskPolicy], seeds: Array, lags: int) -> Watched:
        """The steps that `actor` comes to."""

    def returns(self, policy: TaskPolicy, seeds: Array) -> Array:
        """(episodes,)."""

    def rule_returns(self, genome: RulesGenome, population: Population, seeds: Array) -> Array:
        """(individuals, episodes)."""


@contextmanager
def open_stage(task: OpenedTask, coding: Coding) -> Iterator[Stage]:
    if task.make is None:
        yield _InTurn(task, coding)
        return
    with closing(task.make()) as first, closing(task.make()) as second:
        # A copy would not do for a single environment: it may share a simulator, or a wrapper's closure.
        if first.unwrapped is second.unwrapped:
            yield _InTurn(task, coding, first)
            return
    with closing(open_vector_environment(task, coding)) as environments:
        yield _SideBySide(environments, task.steps)


@dataclass
class _SideBySide:
    environments: VectorEnvironment
    limit: int  # steps an episode
    steps: int = 0

    def _drive(self, driver: Any, seeds: Array, limit: int) -> Array:
        returns, taken = drive(self.environments, driver, seeds, limit)
        self.steps += taken
        return returns

    def watch(self, actor: TaskPolicy, watchers: Sequence[TaskPolicy], seeds: Array, lags: int) -> Watched:
        memories: list[Arrays] = [{} for _ in range(len(watchers) + 1)]
        recent = [np.full((actor.coding.inputs, len(seeds)), np.nan)] * lags
        values, actions = [], []

        def driver(observations: Array, running: Array) -> Array:
            pairs = zip([actor, *watchers], memories, strict=True)
            own, *others = (policy.act_on_rows(observations.T, memory).T for policy, memory in pairs)
            recent[:] = [observations, *recent[:lags]]
            values.append(np.concatenate(recent)[:, running])
            actions.append(np.array(others)[:, :, running])
            return own

        self._drive(driver, seeds, min(self.limit, _WATCHED_STEPS))
        return Watched(np.concatenate(values, axis=1, dtype=float), np.concatenate(actions, axis=2))

    def returns(self, policy: TaskPolicy, seeds: Array) -> Array:
        memory: Arrays = {}
        return self._drive(lambda seen, _: policy.act_on_rows(seen.T, memory).T, seeds, self.limit)

    def rule_returns(self, genome: RulesGenome, population: Population, seeds: Array) -> Array:
        # Each rule set answers for all the episodes, and is heard in its own: one call beats many small ones.
        count = len(genome.sizes(population))
        owners, episodes = np.arange(count).repeat(len(seeds)), np.arange(count * len(seeds))
        low, high = genome.vocabulary.space.bounds[:, :, None]
        memory: Arrays = {}

        def driver(observations: Array, running: Array) -> Array:
            return np.clip(genome.actions(population, observations, memory)[owners, :, episodes].T, low, high)

        return self._drive(driver, np.tile(seeds, count), self.limit).reshape(count, -1)


@dataclass
class _InTurn:
    """One episode after another: in the only environment that there is, or as calls of a fitness function."""

    task: OpenedTask
    coding: Coding
    environment: Environment | None = None
    steps: int = 0

    def watch(self, actor: TaskPolicy, watchers: Sequence[TaskPolicy], seeds: Array, lags: int) -> Watched:
        spy = _Spy(actor, watchers, lags)
        self._play(spy, seeds, min(self.task.steps, _WATCHED_STEPS))
        return Watched(np.concatenate(spy.values, axis=1, dtype=float), np.concatenate(spy.actions, axis=2))

    def returns(self, policy: Any, seeds: Array) -> Array:
        return self._play(policy, seeds, self.task.steps)

    def _play(self, policy: Any, seeds: Array, limit: int) -> Array:
        with self.task.blamed():
            played = [evaluate(self.task, self.environment, policy, int(seed), limit) for seed in seeds]
        self.steps += sum(length or _STEPS_A_CALL for _, length in played)
        return fitness_table([result for result, _ in played])[:, 0]

    def rule_returns(self, genome: RulesGenome, population: Population, seeds: Array) -> Array:
        each = (genome.take(population, np.array([index])) for index in range(len(genome.sizes(population))))
        return np.array([self.returns(TaskPolicy(genome, own, unscaled(self.coding)), seeds) for own in each])


@dataclass
class _Spy:
    """Stands in for a policy, and notes what it is shown."""

    actor: TaskPolicy
    watchers: Sequence[TaskPolicy]
    lags: int
    values: list[Array] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)

    def reset(self) -> None:
        self.actor.reset()
        self._memories: list[Arrays] = [{} for _ in self.watchers]
        self._recent = [np.full((self.actor.coding.inputs, 1), np.nan)] * self.lags

    def act(self, observation: Any) -> Any:
        seen = self.actor.coding.observations.features(observation).astype(np.float32)[None]
        self._recent = [seen.T, *self._recent[: self.lags]]
        self.values.append(np.concatenate(self._recent))
        pairs = zip(self.watchers, self._memories, strict=True)
        self.actions.append(np.array([policy.act_on_rows(seen, memory).T for policy, memory in pairs]))
        return self.actor.act(observation)

    def act_on_rows(self, rows: Any) -> Array:
        seen = np.asarray(rows, np.float32).T
        self.values.append(np.concatenate([seen, np.full((self.lags * len(seen), len(rows)), np.nan)]))
        self.actions.append(np.array([policy.act_on_rows(rows).T for policy in self.watchers]))
        return self.actor.act_on_rows(rows)
