"""Measures of the shape of a schedule of actions."""

import numpy as np

from evopolicy.runs.record import Array


def describe_schedules(levels: Array, period: int = 7) -> dict[str, Array]:
    """RHEA's five measures (..., rows) of schedules (..., steps, actions, rows). Any 0/0 is read as 0.

    They are from Meyerson et al. 2024.
    swing: the range of the levels' sum. separability: how sharply it splits into two phases, from 0 to 2.
    focus: the actions never used. agility: the most changes of one action. periodicity: how much more
    like itself an action is a period later than a step later, from 0 to 1.
    """
    steps = levels.shape[-3]
    sums = levels.sum(axis=-2, dtype=float)
    running, passed = np.cumsum(sums, axis=-2), np.arange(1, steps)[:, None]
    before = running[..., :-1, :] / passed
    after = (running[..., -1:, :] - running[..., :-1, :]) / (steps - passed)
    soon, later = (
        np.count_nonzero(levels[..., lag:, :, :] != levels[..., :-lag, :, :], axis=-3) for lag in (1, period)
    )
    return {
        "swing": np.ptp(sums, axis=-2),
        "separability": _ratio(2 * np.abs(before - after), before + after).max(axis=-2, initial=0),
        "focus": (~levels.any(axis=-3)).sum(axis=-2),
        "agility": soon.max(axis=-2),
        "periodicity": _ratio(soon - later, soon).max(axis=-2, initial=0),
    }


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)
