"""Choosing the policy to recommend, before the test rows are opened."""

from collections.abc import Callable, Sequence

import numpy as np

from evopolicy.evidence.gains import HeldOut, Valued
from evopolicy.runs.record import Array
from evopolicy.tables.objectives import Goals

_CONTENDERS = 8  # of each degree of simplicity


def shortfalls(goals: Goals, means: Array, practice: Array) -> Array:
    """(policies,) 0 for those that keep the limits or, without limits, are no worse than practice elsewhere."""
    if goals.limits:
        return goals.violation(means)
    sizes = np.maximum(np.abs(means).max(axis=0), 1e-300)
    worse = np.delete((means - practice) * goals.signs / sizes, goals.main, axis=1)
    return np.where(worse > 1e-9, worse, 0).sum(axis=1)


def recommend(
    goals: Goals,
    means: Array,
    practice: Array,
    complexity: Array,
    validation: HeldOut,
    value: Callable[[Sequence[int]], list[Valued]],
) -> int | None:
    """The best eligible policy on the main objective, or the simplest within one paired standard error of it.

    `means` are the policies' predicted objectives, and `value` values some of them on `validation`.
    """
    main, sign = goals.main, goals.signs[goals.main]
    eligible = np.flatnonzero(shortfalls(goals, means, practice) == 0)
    if not len(eligible):
        return None
    eligible = eligible[np.argsort(sign * means[eligible, main], kind="stable")]
    ranks = np.unique(complexity[eligible])
    contenders = [
        int(index) for rank in ranks for index in eligible[complexity[eligible] == rank][:_CONTENDERS]
    ]
    valued = dict(zip(contenders, value(contenders), strict=True))

    def behind(index: int, leader: int) -> float:
        """How many standard errors worse than the leader the validation rows find it."""
        difference, error = validation.difference(valued[index], valued[leader])
        return float(sign * difference[main] / max(error[main], 1e-300))

    # The predictor ranks near neighbours with far less noise, so it leads unless the rows clearly disagree.
    leader = int(eligible[0])
    rival = min(contenders, key=lambda index: behind(index, leader))
    if behind(rival, leader) < -2.5 and validation.can_tell(valued[rival]):
        leader = rival
    simpler = (index for index in contenders if complexity[index] < complexity[leader])
    return next((index for index in simpler if behind(index, leader) <= 1), leader)
