"""The interface with which a compiled task is written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from evopolicy.errors import InputError, check_range
from evopolicy.runs.record import Array


@dataclass(frozen=True, eq=False)
class Exam:
    """A test of the champion from given starts, which training never uses."""

    name: str
    starts: Array  # (starts, state)
    steps: int
    goal: float  # the return with which a start counts as passed
    needed: int = 0  # the starts that must be passed before the task counts as solved


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """An episodic task as three plain functions, which are compiled together with all that they call.

    `state`, `observation` and `action` are flat float64 arrays, and `rng` is for `uniform`, `below` and
    `chance`. The functions may use numbers, tuples, `math` and constant arrays, but create no array.
    """

    name: str
    state: int  # how many numbers an episode needs; they are 0 when `reset` is called
    observations: spaces.Box
    actions: spaces.Space[Any]  # a Box, Discrete, MultiDiscrete or MultiBinary
    reset: Callable[[Array, Array], None]  # (state, rng)
    observe: Callable[[Array, Array], None]  # (state, observation); it fills every entry
    step: Callable[[Array, Array, Array], tuple[float, bool]]  # (state, action, rng) -> (reward, ended)
    steps: int  # the longest episode
    target: float | None = None  # the mean return that solves it
    episodes: int = 1  # that one evaluation averages
    confirmations: int = 100  # fresh episodes on which a champion must reach the target
    memory: bool | None = None  # whether a policy needs it; None lets evolution find out
    survival: bool = False  # the return is the steps survived, so a target also ends an episode
    normalise: bool = True  # False if observations already lie roughly within [-1, 1]
    exams: tuple[Exam, ...] = ()

    def __post_init__(self) -> None:
        for setting in ("state", "steps", "episodes", "confirmations"):
            check_range(f"The task's `{setting}`", getattr(self, setting), 1, 10**9)
        if not isinstance(self.observations, spaces.Box) or len(self.observations.shape) != 1:
            raise InputError(f"A Task's observations must be a flat gymnasium Box, not {self.observations}.")
        flat = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
        if not isinstance(self.actions, flat):
            raise InputError(
                f"A Task's actions must be a Box, Discrete, MultiDiscrete or MultiBinary, not {self.actions}."
            )
        for exam in self.exams:
            if np.shape(exam.starts)[1:] != (self.state,):
                raise InputError(
                    f"The starts of the exam {exam.name!r} must have the shape (starts, {self.state}), "
                    f"not {np.shape(exam.starts)}."
                )
