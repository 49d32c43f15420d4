"""Policies that try something else now and then, so that a predictor learns what actions do."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.runs.record import Array
from evopolicy.tasks.coding import MASK, OPEN, SPAN, WHOLE_SPAN, Coding, Member, mask_of


def _spans(coding: Coding) -> tuple[Array, Array, Array]:
    """For each number of an action: whether it is real, and the range that random actions cover."""
    reading, low, high = coding.plan.T
    near_zero = np.clip(0, low, high)
    low = np.where(reading == OPEN, np.maximum(low, near_zero - 1), low)
    high = np.where(reading == OPEN, np.minimum(high, near_zero + 1), high)
    return (reading == SPAN) | (reading == OPEN), low, high


def _random_action(coding: Coding, rng: Generator, mask: Any) -> Array:
    if mask is not None:
        return coding.actions.drawn(mask, rng)
    real, low, high = _spans(coding)
    return np.where(real, rng.uniform(low, high), np.floor(rng.uniform(low, high + 1)))


def has_amounts(coding: Coding) -> Array:
    """For each number of an action, whether nearby values are alike."""
    return np.isin(coding.plan[:, 0], (SPAN, WHOLE_SPAN, OPEN))


@dataclass
class RandomPolicy:
    """Ignores what it sees. Repeating an action for a while reaches states that dithering does not."""

    coding: Coding
    repeat: float  # the chance that it keeps its last action
    rng: Generator
    _numbers: Array | None = field(default=None, init=False)

    def reset(self) -> None:
        self._numbers = None

    def act(self, observation: Any, mask: Any = None) -> Member:
        mask = mask_of(observation, {MASK: mask})
        if self._numbers is None or mask is not None or self.rng.random() >= self.repeat:
            self._numbers = _random_action(self.coding, self.rng, mask)
        return self.coding.actions.member(self._numbers)


@dataclass
class NoisyPolicy:
    """Gaussian noise on amounts, and epsilon-greedy choices."""

    policy: TaskPolicy
    sigma: float  # the sd added to an amount, as a share of its range
    epsilon: float  # the chance that a choice is drawn at random
    rng: Generator

    def reset(self) -> None:
        self.policy.reset()

    def act(self, observation: Any, mask: Any = None) -> Member:
        coding, mask = self.policy.coding, mask_of(observation, {MASK: mask})
        masks = None if mask is None else coding.actions.allowed(mask)[None]
        numbers = self.policy.act_on_rows(coding.observations.features(observation)[None], None, masks)[0]
        real, low, high = _spans(coding)
        moved = np.clip(self.rng.normal(numbers, self.sigma * (high - low)), *coding.plan.T[1:])
        at_random = self.rng.random(len(real)) < self.epsilon
        drawn = np.where(at_random, _random_action(coding, self.rng, mask), numbers)
        whole = np.where(has_amounts(coding), moved.round(), drawn)
        return coding.actions.member(np.where(real, moved, whole))
