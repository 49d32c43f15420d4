"""A compiled task as a Gymnasium environment, and anybody's environment made to behave as searches expect."""

import sys
from collections.abc import Iterator
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Array
from evopolicy.tasks.compiler import ACTION, ENDED, OBSERVE, RESET, REWARD, STEP, STREAM, compile_task
from evopolicy.tasks.task import Task

Environment = gymnasium.Env[Any, Any]
_Info = dict[str, Any]
_SEEDS = 1 << 52
OUTSIDE_SEEDS = 2**31  # `np.random.seed` takes 32 bits, and some simulators a C int


class VectorEnvironment(Protocol):
    """Many episodes in step."""

    width: int = sys.maxsize  # the most at a time
    masks: Array | None = None  # (episodes, outputs) the options that the last observations allow

    def reset(self, seeds: Array) -> Array:
        """The first observations (inputs, episodes), in float32."""

    def step(self, actions: Array, running: Array) -> tuple[Array, Array, Array]:
        """Observations, rewards and which have ended. Only the running ones mean anything."""

    def close(self) -> None:
        """Release what it holds, if anything."""
        return


class TaskEnvironment(gymnasium.Env[Array, Any]):
    """`reset` takes the options `state` (an array) or `exam` (a name: that exam's first start)."""

    def __init__(self, task: Task, steps: int | None = None) -> None:
        self.task, self.steps = task, steps or task.steps
        self.observation_space, self.action_space = task.observations, task.actions
        self._physics = physics = compile_task(task)
        block = physics.new_block()
        self._block, self._lane, self._age = block.ravel(), block[:, 0], 0
        self._action = self._lane[ACTION : physics.observation_row]
        self._observation = self._lane[physics.observation_row : physics.state_row]
        self.state = self._lane[physics.state_row :]

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        # The seed is the stream itself, so that an episode of the search can be replayed from its seed.
        self._lane[STREAM], self._age = self.np_random.integers(_SEEDS) if seed is None else seed % _SEEDS, 0
        self._physics.advance(self._block, 0, 1, RESET)
        if (start := self._start(options or {})) is not None:
            self.state[:] = start
            self._physics.advance(self._block, 0, 1, OBSERVE)
        return self._observation.astype(np.float32), {}

    def _start(self, options: _Info) -> Array | None:
        if "exam" not in options:
            return options.get("state")
        starts = {exam.name: exam.starts[0] for exam in self.task.exams}
        if options["exam"] not in starts:
            raise unknown("exam", options["exam"], starts)
        return starts[options["exam"]]

    def step(self, action: Any) -> tuple[Array, float, bool, bool, _Info]:
        self._action[:], self._lane[REWARD] = np.ravel(action), 0.0
        self._physics.advance(self._block, 0, 1, STEP)
        self._age += 1
        reward, ended = float(self._lane[REWARD]), bool(self._lane[ENDED])
        return self._observation.astype(np.float32), reward, ended, self._age >= self.steps and not ended, {}


def _limits(environment: Environment) -> Iterator[tuple[Environment, str]]:
    """The layers that cut an episode short, each with the attribute that says when."""
    while isinstance(environment, gymnasium.Wrapper):
        if isinstance(environment, TimeLimit):
            yield environment, "_max_episode_steps"  # Gymnasium has no setter
        environment = environment.env
    if isinstance(environment, TaskEnvironment):
        yield environment, "steps"


class OutsideEnvironment(gymnasium.Wrapper[Any, Any, Any, Any]):
    """One that is `borrowed` is the user's to close. If `unlimited`, the caller alone ends long episodes."""

    def __init__(self, environment: Environment, borrowed: bool, unlimited: bool) -> None:
        super().__init__(environment)
        limits = [(layer, name, getattr(layer, name)) for layer, name in _limits(environment)]
        self.limit: int | None = min((steps for *_, steps in limits), default=None)
        self._borrowed, self._lifted = borrowed, limits if unlimited else []
        for layer, name, _ in self._lifted:
            setattr(layer, name, sys.maxsize)

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        return self.env.reset(seed=None if seed is None else seed % OUTSIDE_SEEDS, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, _Info]:
        observation, reward, ended, cut_short, info = self.env.step(action)
        if not isinstance(reward, float):
            if (parts := np.ravel(np.asarray(reward))).size != 1:
                raise InputError(
                    f"A reward must be one number, but the environment gave {reward!r}. Combine its parts, "
                    "as with gymnasium.wrappers.TransformReward."
                )
            reward = float(parts[0])
        return observation, reward, bool(ended), bool(cut_short), info

    def close(self) -> None:
        for layer, name, steps in self._lifted:
            setattr(layer, name, steps)
        if not self._borrowed:
            self.env.close()
