"""Checks a task's spaces and the episodes that are told, and turns them into experience."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from evopolicy.errors import InputError
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.runs.record import Array
from evopolicy.tasks.coding import Coding, Space

MOST_FEATURES = 128  # of an observation, and of an action; a choice has one for each option
_LARGEST = 1e15


def blank_coding(observations: gymnasium.Space[Any], actions: gymnasium.Space[Any]) -> Coding:
    for name, given in (("observations", observations), ("actions", actions)):
        if not isinstance(given, gymnasium.Space):
            raise InputError(f"`{name}` must be a Gymnasium space, such as Box or Discrete, not {given!r}.")
        space = Space.of(given)
        if space.width > MOST_FEATURES or any(leaf.is_image for leaf in space.leaves()):
            raise InputError(
                f"`learn` takes {name} of at most {MOST_FEATURES} numbers or options, and no images, but "
                f"these are {given}. Wrap the task so that they are fewer, or use `evolve`."
            )
    return Coding.of(Space.of(observations), Space.of(actions))


def read_episode(
    coding: Coding, observations: Sequence[Any], actions: Sequence[Any], rewards: Sequence[float], ended: bool
) -> Experience:
    steps = len(actions)
    if not steps or (len(observations), len(rewards)) != (steps + 1, steps):
        raise InputError(
            "An episode needs at least one action, a reward for each, and an observation before each and "
            f"after the last. This one has {len(observations)} observations, {steps} actions and "
            f"{len(rewards)} rewards."
        )
    states = _features("observation", coding.observations, observations)
    paid = _features("reward", Space.of(gymnasium.spaces.Box(-np.inf, np.inf, ())), rewards)[:, 0]
    return Experience(
        before=states[:-1].astype(np.float32),
        actions=_features("action", coding.actions, actions).astype(np.float32),
        rewards=paid,
        after=states[1:].astype(np.float32),
        ended=(np.arange(steps) == steps - 1) & bool(ended),
        lengths=np.array([steps]),
    )


def _features(name: str, space: Space, values: Sequence[Any]) -> Array:
    rows = np.empty((len(values), space.width))
    for step, value in enumerate(values):
        try:
            rows[step] = space.features(value)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"The {name} at step {step} is {value!r}, but must be like {space.example()!r}."
            ) from error
    usable = (np.abs(rows) < _LARGEST).all(axis=1)
    for leaf, part in space.by_leaf(rows):
        if leaf.kind == "choice":
            usable &= part.sum(axis=1) == leaf.bounds[0].size
    if not usable.all():
        step = int(usable.argmin())
        raise InputError(
            f"The {name} at step {step} is {values[step]!r}. Numbers must be finite and below {_LARGEST:g}, "
            "and a choice must be one of its space's."
        )
    return rows
