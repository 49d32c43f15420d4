"""Anybody's Gymnasium environment, made to behave as the searches expect."""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from evopolicy.errors import InputError
from evopolicy.tasks.environment import TaskEnvironment

Environment = gymnasium.Env[Any, Any]
_SEEDS = 2**31  # `np.random.seed` takes 32 bits, and some simulators a C int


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

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=None if seed is None else seed % _SEEDS, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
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
