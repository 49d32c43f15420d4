"""A Gymnasium vector environment of the user's: as many episodes in step, or as its first environment alone."""

from dataclasses import replace
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from evopolicy.runs.record import Array
from evopolicy.tasks.coding import MASK, Space, mask_of
from evopolicy.tasks.environment import OUTSIDE_SEEDS, VectorEnvironment

_OF_SINGLES = (SyncVectorEnv, AsyncVectorEnv)


@final
class GivenVector(VectorEnvironment):
    """One that is `borrowed` is the user's to close."""

    def __init__(self, vector: VectorEnv[Any, Any, Any], borrowed: bool) -> None:
        self.vector, self.borrowed, self.width = vector, borrowed, vector.num_envs
        self.observations = Space.of(vector.single_observation_space)
        self.actions = Space.of(vector.single_action_space)

    def reset(self, seeds: Array) -> Array:
        self.count, each = len(seeds), (np.resize(seeds, self.width) % OUTSIDE_SEEDS).astype(int).tolist()
        # Only these two take a seed for each environment. Any other draws all of its starts from one.
        takes_list = isinstance(self.vector.unwrapped, _OF_SINGLES)
        self.seen, self.info = self.vector.reset(seed=each if takes_list else each[0])
        return self._features()

    def step(self, actions: Array, running: Array) -> tuple[Array, Array, Array]:
        # Spare environments have the seeds of the first ones, and now their actions too.
        members = self.actions.member(np.resize(actions.T, (self.width, len(actions))))
        rewards, terminated, truncated = (each[: self.count] for each in self.advance(members))
        return self._features(), rewards, terminated | truncated

    def advance(self, members: Any) -> tuple[Array, Array, Array]:
        """One step of all. Those that end go on with an episode that nobody counts."""
        self.seen, rewards, *ends, self.info = self.vector.step(members)
        terminated, truncated = (np.array(each, bool).reshape(self.width) for each in ends)
        is_manual = self.vector.metadata.get("autoreset_mode") in (AutoresetMode.DISABLED, "Disabled")
        if is_manual and (ended := terminated | truncated).any():
            _, info = self.vector.reset(options={"reset_mask": ended})
            if MASK in info:
                self.info[MASK][ended] = info[MASK][ended]
        return np.array(rewards, float).reshape(self.width), terminated, truncated

    def _features(self) -> Array:
        mask, rows = mask_of(self.seen, self.info), (self.width,)
        self.masks = None if mask is None else self.actions.allowed(mask, rows)[: self.count]
        return self.observations.features(self.seen, rows)[: self.count].astype(np.float32).T

    def close(self) -> None:
        if not self.borrowed:
            self.vector.close()


@final
class FirstOfVector(gymnasium.Env[Any, Any]):
    """All environments play the same episode, and the first is heard. `source` is what the user gave."""

    def __init__(self, given: GivenVector, source: Any) -> None:
        self.given, self.source, self.spec = given, source, _spec_of(given.vector)
        self.observation_space = given.vector.single_observation_space
        self.action_space = given.vector.single_action_space

    @property
    def unwrapped(self) -> Any:
        """The same for all that come from one source, which tells callers not to open many."""
        return self.source

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.given.reset(np.array([self.np_random.integers(OUTSIDE_SEEDS) if seed is None else seed]))
        return self._first()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space, width = self.action_space, self.given.width
        room: Any = create_empty_array(space, width)
        members = concatenate(space, [action] * width, room)
        rewards, terminated, truncated = self.given.advance(members)
        observation, info = self._first()
        return observation, rewards[0], terminated[0], truncated[0], info

    def _first(self) -> tuple[Any, dict[str, Any]]:
        given = self.given
        info = {MASK: given.info[MASK][0]} if MASK in given.info else {}
        return next(iterate(given.vector.observation_space, given.seen)), info

    def close(self) -> None:
        self.given.close()


def _spec_of(vector: VectorEnv[Any, Any, Any]) -> EnvSpec | None:
    """With the limit that its episodes have: `make_vec` keeps the registered one, and notes another apart."""
    spec = vector.unwrapped.get_attr("spec")[0] if isinstance(vector.unwrapped, _OF_SINGLES) else vector.spec
    return spec and replace(
        spec, max_episode_steps=spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    )
