"""An environment written in JAX, with gymnax's interface. Nothing here needs gymnax itself."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, final

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from evopolicy.errors import InputError, listed
from evopolicy.runs.record import Array
from evopolicy.tasks.coding import MASK, Space
from evopolicy.tasks.environment import OUTSIDE_SEEDS, VectorEnvironment

_INTERFACE = ("reset", "step", "observation_space", "action_space")
_GYMNAX_BASE = "gymnax.environments.environment"
_FEWEST_ROWS = 64


class TimeStep(NamedTuple):
    """Where an episode stands. Its random numbers follow from its key and its age alone."""

    key: jax.Array
    age: jax.Array
    state: Any
    observation: Any


@final
class JaxTask:
    """`reset` and `step` are pure functions of one episode, to be traced. `steps` replaces its limit."""

    def __init__(self, given: Any, steps: int | None) -> None:
        environment, parameters = given if isinstance(given, tuple) else (given, given.default_params)
        if missing := [name for name in _INTERFACE if not callable(getattr(environment, name, None))]:
            raise InputError(f"A JAX environment needs gymnax's methods, and this lacks {listed(missing)}.")
        if steps and hasattr(parameters, "max_steps_in_episode"):
            parameters = copy.replace(parameters, max_steps_in_episode=steps)
        self.environment, self.parameters = environment, parameters
        self.limit = int(getattr(parameters, "max_steps_in_episode", 0))
        self.observation_space = _gymnasium_space(environment.observation_space(parameters))
        self.action_space = _gymnasium_space(environment.action_space(parameters))
        self.observations, self.actions = Space.of(self.observation_space), Space.of(self.action_space)
        # gymnax's own `step` also draws a new start every time, in case the episode has ended.
        owners = (kind.__module__ for kind in type(environment).__mro__ if "step" in vars(kind))
        self._resets_itself = next(owners, None) == _GYMNAX_BASE

    def reset(self, seed: jax.Array) -> TimeStep:
        key = jax.random.key(seed)
        observation, state = self.environment.reset(jax.random.fold_in(key, 0), self.parameters)
        return TimeStep(jax.random.key_data(key), jnp.int32(0), state, observation)

    def step(self, now: TimeStep, action: Any) -> tuple[TimeStep, jax.Array, jax.Array, jax.Array]:
        """The next time step, the reward, and whether the episode is terminated and truncated."""
        environment, parameters, age = self.environment, self.parameters, now.age + 1
        step = environment.step_env if self._resets_itself else environment.step
        key = jax.random.fold_in(jax.random.wrap_key_data(now.key), age)
        observation, state, reward, *ends, info = step(key, now.state, action, parameters)
        if MASK in info and not (isinstance(observation, Mapping) and MASK in observation):
            raise InputError(f"A JAX environment's `reset` has no info, so put {MASK!r} in its observation.")
        if self._resets_itself and hasattr(environment, "is_truncated"):
            ends.append(environment.is_truncated(state, parameters))
        if jnp.size(reward) != 1:
            raise InputError(f"A reward must be one number, but has the shape {jnp.shape(reward)}.")
        terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in (*ends, False)[:2])
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        return TimeStep(now.key, age, state, observation), reward, terminated, truncated

    def sense(self, now: TimeStep) -> tuple[Array, Array | None]:
        """For a batch of episodes, their features (episodes, inputs) and any masks (episodes, outputs)."""
        features = self.observations.features(now.observation, now.age.shape, jnp).astype(jnp.float32)
        mask = now.observation[MASK] if MASK in self.observations.keys else None
        return features, None if mask is None else self.actions.allowed(mask, now.age.shape, jnp)

    def advance(self, now: TimeStep, numbers: Any) -> tuple[TimeStep, jax.Array, jax.Array]:
        """For a batch and its actions (episodes, numbers): the next time steps, the rewards, and which ended."""
        then, rewards, terminated, truncated = jax.vmap(self.step)(now, self.actions.member(numbers, jnp))
        return then, rewards, terminated | truncated

    @cached_property
    def compiled(self) -> dict[str, Any]:
        """For stepping from Python. All who do so share what has been compiled."""
        functions = {name: getattr(self, name) for name in ("reset", "step", "sense", "advance")}
        return {name: jax.jit(each) for name, each in (functions | {"start": jax.vmap(self.reset)}).items()}


def _gymnasium_space(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, gymnasium.Space):
        return space
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, Mapping):
            return spaces.Dict({key: _gymnasium_space(part) for key, part in space.spaces.items()})
        return spaces.Tuple(map(_gymnasium_space, space.spaces))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise InputError(f"A JAX environment's spaces must be gymnax's or Gymnasium's, not {space!r}.")
    low, high = (np.full(space.shape, np.asarray(end), space.dtype) for end in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)


def seeds_for_jax(seeds: Any) -> Array:
    return (np.asarray(seeds) % OUTSIDE_SEEDS).astype(np.uint32)


@final
class JaxEnvironment(gymnasium.Env[Any, Any]):
    """One episode at a time, as a Gymnasium environment."""

    def __init__(self, task: JaxTask) -> None:
        self.task, self.observation_space, self.action_space = task, task.observation_space, task.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = self.np_random.integers(OUTSIDE_SEEDS) if seed is None else seed
        self._now = self.task.compiled["reset"](seeds_for_jax(chosen))
        return jax.tree.map(np.asarray, self._now.observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._now, reward, terminated, truncated = self.task.compiled["step"](self._now, action)
        observation = jax.tree.map(np.asarray, self._now.observation)
        return observation, float(reward), bool(terminated), bool(truncated), {}


@final
class JaxVector(VectorEnvironment):
    """Many episodes in step, for policies that are not networks and so act outside JAX."""

    def __init__(self, task: JaxTask) -> None:
        self.compiled = task.compiled

    def reset(self, seeds: Array) -> Array:
        self.count, self.rows = len(seeds), padded(len(seeds), _FEWEST_ROWS, 4)
        self.now = self.compiled["start"](seeds_for_jax(np.resize(seeds, self.rows)))
        return self._observations()

    def step(self, actions: Array, running: Array) -> tuple[Array, Array, Array]:
        numbers = np.resize(actions.T, (self.rows, len(actions))).astype(np.float32)
        self.now, rewards, ended = self.compiled["advance"](self.now, numbers)
        return self._observations(), np.asarray(rewards)[: self.count], np.asarray(ended)[: self.count]

    def _observations(self) -> Array:
        sensed = self.compiled["sense"](self.now)
        features, self.masks = jax.tree.map(lambda rows: np.array(rows)[: self.count], sensed)
        return features.T


def padded(size: int, least: int, factor: int) -> int:
    """The first of least, least x factor and so on that holds `size`, since JAX compiles anew for each shape."""
    return least if size <= least else padded(size, least * factor, factor)
