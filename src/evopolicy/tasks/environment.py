"""A compiled task as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from evopolicy.errors import unknown
from evopolicy.runs.record import Array
from evopolicy.tasks.compiler import ACTION, ENDED, OBSERVE, RESET, REWARD, STEP, STREAM, compile_task
from evopolicy.tasks.task import Task

_SEEDS = 1 << 52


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

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        # The seed is the stream itself, so that an episode of the search can be replayed from its seed.
        self._lane[STREAM], self._age = self.np_random.integers(_SEEDS) if seed is None else seed % _SEEDS, 0
        self._physics.advance(self._block, 0, 1, RESET)
        if (start := self._start(options or {})) is not None:
            self.state[:] = start
            self._physics.advance(self._block, 0, 1, OBSERVE)
        return self._observation.astype(np.float32), {}

    def _start(self, options: dict[str, Any]) -> Array | None:
        if "exam" not in options:
            return options.get("state")
        starts = {exam.name: exam.starts[0] for exam in self.task.exams}
        if options["exam"] not in starts:
            raise unknown("exam", options["exam"], starts)
        return starts[options["exam"]]

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._action[:], self._lane[REWARD] = np.ravel(action), 0.0
        self._physics.advance(self._block, 0, 1, STEP)
        self._age += 1
        reward, ended = float(self._lane[REWARD]), bool(self._lane[ENDED])
        return self._observation.astype(np.float32), reward, ended, self._age >= self.steps and not ended, {}
