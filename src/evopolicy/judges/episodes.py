"""Playing a task: one episode at a time, or many in step for policies that act on many rows at once."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.runs.record import Array, Record
from evopolicy.tasks.catalog import MOST_UNITS, OpenedTask
from evopolicy.tasks.coding import Coding, Space, mask_of
from evopolicy.tasks.compiler import ACTION, ENDED, OBSERVE, RESET, REWARD, STEP, STREAM, compile_task
from evopolicy.tasks.environment import Environment, TaskEnvironment
from evopolicy.tasks.environment import VectorEnvironment as VectorEnvironment
from evopolicy.tasks.task import Task

REPLAY_STEPS = 2000
_CALIBRATION_EPISODES, _CALIBRATION_STEPS = 10, 2000

type Controller = Callable[[Array, Array], Array]
"""From observations (inputs, episodes) and which episodes still run, to actions (numbers, episodes)."""


class Agent(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Any) -> object:
        """Where a task masks actions, the mask is a second argument."""


class Replay(Record):
    """One episode of the champion on a compiled task, cut off after REPLAY_STEPS."""

    states: Array  # (steps + 1, state), or (0, 0) where the task is not compiled
    actions: Array  # (steps, action numbers)
    rewards: Array


NO_REPLAY = Replay(states=np.empty((0, 0)), actions=np.empty((0, 0)), rewards=np.empty(0))


@dataclass
class Trajectory:
    """What `play_episode` records, filled in as it goes so that an interrupt loses nothing."""

    keep: Callable[[Any], Any] = deepcopy  # of an observation, whose array an environment may reuse
    observations: list[Any] = field(default_factory=list)  # one more than there are steps
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)  # the first ones of a compiled task, for a replay
    ended: bool = False  # by the task, and not by a limit on steps
    masked: bool = False  # whether an action had a mask

    def observe(self, environment: Environment, observation: Any) -> None:
        self.observations.append(self.keep(observation))
        if isinstance(environment, TaskEnvironment) and len(self.states) <= REPLAY_STEPS:
            self.states.append(environment.state.copy())

    def replay(self) -> Replay:
        if not self.states:
            return NO_REPLAY
        states, steps = np.array(self.states, np.float32), len(self.states) - 1
        actions = np.array(self.actions[:steps], np.float32).reshape(steps, -1)
        return Replay(states=states, actions=actions, rewards=np.array(self.rewards[:steps]))


def play_episode(
    environment: Environment,
    policy: Agent,
    seed: int,
    steps: int,
    start: Array | None = None,
    record: Trajectory | None = None,
) -> tuple[float, int]:
    """The return and length of one episode."""
    observation, info = environment.reset(seed=seed, options=None if start is None else {"state": start})
    if record:
        record.observe(environment, observation)
    policy.reset()
    act: Callable[..., object] = policy.act
    total, step = 0.0, environment.step
    for length in range(1, steps + 1):  # noqa: B007
        mask = mask_of(observation, info)
        action = act(observation) if mask is None else act(observation, mask)
        if record:
            record.masked |= mask is not None
            record.actions.append(deepcopy(action))  # an environment may write to it
        observation, reward, ended, cut_short, info = step(action)
        total += float(reward)
        if record:
            record.rewards.append(float(reward))
            record.ended = ended
            record.observe(environment, observation)
        if ended or cut_short:
            break
    return total, length


def replay_of(task: OpenedTask, policy: Agent, seed: int) -> Replay:
    record = Trajectory()
    if task.compiled:
        play_episode(TaskEnvironment(task.compiled, task.steps), policy, seed, REPLAY_STEPS, record=record)
    return record.replay()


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


def calibrate(task: OpenedTask, seed: int) -> tuple[Coding, int, int]:
    """A task's coding, and the episodes and steps of random play that normalising its inputs took."""
    observations, actions = Space.of(task.observations), Space.of(task.actions)
    if max(observations.width, actions.width) > MOST_UNITS:
        raise InputError(
            f"{task.name} needs {observations.width:,} inputs and {actions.width:,} outputs, and the limit "
            f"is {MOST_UNITS:,} of each. Wrap it so that its spaces are smaller."
        )
    if not (task.normalise and task.make):
        return Coding.of(observations, actions), 0, 0
    played, episodes = random_play(task, observations, seed)
    coding = Coding.of(observations, actions, played.observations)
    return coding.model_copy(update={"masked": played.masked}), episodes, len(played.rewards)


def random_play(task: OpenedTask, observations: Space, seed: int) -> tuple[Trajectory, int]:
    """Random actions and the features that they come to, and in how many episodes."""
    assert task.make is not None
    record = Trajectory(keep=lambda observation: observations.features(observation).copy())
    episodes, rng, steps = 0, np.random.default_rng(seed), min(task.steps, _CALIBRATION_STEPS // 2)
    with task.blamed(), closing(task.make()) as environment:
        space, actions = environment.action_space, Space.of(task.actions)
        space.seed(seed)

        def act(_: Any, mask: Any = None) -> Any:
            return space.sample() if mask is None else actions.member(actions.drawn(mask, rng))

        sampler = SimpleNamespace(reset=lambda: None, act=act)
        while episodes < _CALIBRATION_EPISODES and len(record.observations) < _CALIBRATION_STEPS:
            play_episode(environment, sampler, int(rng.integers(2**31)), steps, record=record)
            episodes += 1
    return record, episodes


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


def open_vector_environment(task: OpenedTask, coding: Coding) -> VectorEnvironment:
    """For controllers that see only observations."""
    if coding.masked:
        raise InputError(
            f"{task.name} masks actions, which rules that imitate cannot. Use evolve --genome rules."
        )
    if task.vector:
        return task.vector()
    return CompiledVector(task.compiled) if task.compiled else _GymnasiumVector(task, coding)


def drive(
    environments: VectorEnvironment, controller: Controller, seeds: Array, steps: int
) -> tuple[Array, int]:
    """Each episode's return, and the steps that they took in all."""
    observations, running = environments.reset(seeds), np.ones(len(seeds), bool)
    returns, taken = np.zeros(len(seeds)), 0
    for _ in range(steps):
        observations, rewards, ended = environments.step(controller(observations, running), running)
        returns += np.where(running, rewards, 0)
        taken += int(np.count_nonzero(running))
        running = running & ~ended
        if not running.any():
            break
    return returns, taken


class CompiledVector(VectorEnvironment):
    """`starts` (episodes, state) replace the states that the seeds give."""

    def __init__(self, task: Task, starts: Array | None = None) -> None:
        self.physics, self.starts = compile_task(task), starts

    def reset(self, seeds: Array) -> Array:
        self.count, count = len(seeds), -(-len(seeds) // LANES)
        self.blocks = np.zeros((count, self.physics.rows, LANES))
        self.blocks[:, STREAM] = np.resize(seeds, (count, LANES))
        self._advance(RESET)
        if self.starts is not None:
            self._write(self.physics.state_row, self.starts.T)
            self._advance(OBSERVE)
        return self._observations()

    def step(self, actions: Array, running: Array) -> tuple[Array, Array, Array]:
        self._write(ACTION, actions)
        self._advance(STEP)
        rewards, ended = (self.blocks[:, row].ravel()[: self.count] for row in (REWARD, ENDED))
        return self._observations(), rewards, ended != 0

    def _write(self, first_row: int, values: Array) -> None:
        padded = np.zeros((len(values), len(self.blocks) * LANES))
        padded[:, : self.count] = values
        by_block = padded.reshape(len(values), -1, LANES).swapaxes(0, 1)
        self.blocks[:, first_row : first_row + len(values)] = by_block

    def _advance(self, mode: int) -> None:
        for block in self.blocks:
            self.physics.advance(block.ravel(), 0, LANES, mode)

    def _observations(self) -> Array:
        seen = self.blocks[:, self.physics.observation_row : self.physics.state_row].swapaxes(0, 1)
        return seen.reshape(len(seen), -1)[:, : self.count].astype(np.float32)


class _GymnasiumVector(VectorEnvironment):
    def __init__(self, task: OpenedTask, coding: Coding) -> None:
        self.task, self.coding = task, coding
        self.environments: list[Environment] = []

    def reset(self, seeds: Array) -> Array:
        assert self.task.make is not None
        with self.task.blamed():
            while len(self.environments) < len(seeds):
                self.environments.append(self.task.make())
            firsts = [self.environments[index].reset(seed=int(seed))[0] for index, seed in enumerate(seeds)]
        self.seen = np.array([self.coding.observations.features(first) for first in firsts], np.float32).T
        return self.seen

    def step(self, actions: Array, running: Array) -> tuple[Array, Array, Array]:
        self.seen, rewards, ended = self.seen.copy(), np.zeros(len(running)), ~running
        with self.task.blamed():
            for index in np.flatnonzero(running):
                action = self.coding.actions.member(actions[:, index])
                seen, rewards[index], over, cut_short, _ = self.environments[index].step(action)
                self.seen[:, index], ended[index] = self.coding.observations.features(seen), over or cut_short
        return self.seen, rewards, ended

    def close(self) -> None:
        for environment in self.environments:
            environment.close()
