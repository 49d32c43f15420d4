"""Playing a task: one episode at a time, or many in step for policies that act on many rows at once."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tasks.catalog import Environment, OpenedTask
from evopolicy.tasks.environment import TaskEnvironment


class Agent(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Any) -> object: ...


@dataclass
class Episode:
    """What `play_episode` records, filled in as it goes so that an interrupt loses nothing."""

    keep: Callable[[Any], Any] = deepcopy  # of an observation, whose array an environment may reuse
    most_states: int = 0
    observations: list[Any] = field(default_factory=list)  # one more than there are steps
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)  # the first ones of a compiled task, for a replay
    ended: bool = False  # by the task, and not by a limit on steps

    def observe(self, environment: Environment, observation: Any) -> None:
        self.observations.append(self.keep(observation))
        if isinstance(environment, TaskEnvironment) and len(self.states) < self.most_states:
            self.states.append(environment.state.copy())


def play_episode(
    environment: Environment,
    policy: Agent,
    seed: int,
    steps: int,
    start: Array | None = None,
    record: Episode | None = None,
    watch: Callable[..., None] | None = None,  # STUB
) -> tuple[float, int]:
    """The return and length of one episode."""
    observation, _ = environment.reset(seed=seed, options=None if start is None else {"state": start})
    if record:
        record.observe(environment, observation)
    policy.reset()
    total, act, step = 0.0, policy.act, environment.step
    for length in range(1, steps + 1):  # noqa: B007
        action = act(observation)
        if record:
            record.actions.append(deepcopy(action))  # an environment may write to it
        observation, reward, ended, cut_short, _ = step(action)
        total += float(reward)
        if record:
            record.rewards.append(float(reward))
            record.ended = ended
            record.observe(environment, observation)
        if watch:  # STUB
            watch(None, action, float(reward))  # STUB
        if ended or cut_short:
            break
    return total, length


def evaluate(
    task: OpenedTask,
    environment: Environment | None,
    policy: Agent,
    seed: int,
    steps: int,
    start: Array | None = None,
) -> tuple[Any, int]:
    """One episode or, with no environment, one call of the fitness function, whose length is 0."""
    if environment:
        return play_episode(environment, policy, seed, steps, start)
    assert task.function is not None
    policy.reset()
    return task.function(policy), 0


def fitness_table(results: Any) -> Array:
    """(results, objectives), from a number or a sequence of numbers for each."""
    try:
        if any(result is None for result in results):
            raise TypeError("one is None")
        table = np.array(results, np.float64)
        if table.ndim > 2 or not table.size:
            raise ValueError(f"their shape is {table.shape}")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A fitness must be a number, or always the same number of them for several objectives: {error}"
        ) from error
    return table.reshape(len(table), -1)
