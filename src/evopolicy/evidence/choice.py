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


def behind(goals: Goals, validation: HeldOut, policy: Valued, leader: Valued) -> float:
    """How many standard errors worse than the leader the validation rows find a policy."""
    difference, error = validation.difference(policy, leader)
    return float(goals.signs[goals.main] * difference[goals.main] / max(error[goals.main], 1e-300))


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
    each = max(1, min(_CONTENDERS, 2 * _CONTENDERS // len(ranks)))
    contenders = [int(index) for rank in ranks for index in eligible[complexity[eligible] == rank][:each]]
    valued = dict(zip(contenders, value(contenders), strict=True))

    def lag(index: int, leader: int) -> float:
        return behind(goals, validation, valued[index], valued[leader])

    # The predictor ranks near neighbours with far less noise, so it leads unless the rows clearly disagree.
    leader = int(eligible[0])
    rival = min(contenders, key=lambda index: lag(index, leader))
    if lag(rival, leader) < -2.5 and validation.can_tell(valued[rival]):
        leader = rival
    simpler = (index for index in contenders if complexity[index] < complexity[leader])
    return next((index for index in simpler if lag(index, leader) <= 1), leader)
