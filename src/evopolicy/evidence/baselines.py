"""The best that can be done without looking at context: constant actions, given out at random."""

import numpy as np
from scipy.optimize import linprog

from evopolicy.runs.record import Array
from evopolicy.tables.objectives import Goals


def best_constant(goals: Goals, constants: Array) -> int:
    """Among the constants' means (constants, objectives): the best on the main objective that keeps the limits."""
    return int(
        np.lexsort((constants[:, goals.main] * goals.signs[goals.main], goals.violation(constants)))[0]
    )


def untargeted_within_limits(goals: Goals, constants: Array) -> Array | None:
    """The shares of the best blend of constants that keeps the limits, if any does."""
    senses = np.array([1.0 if limit.at_most else -1.0 for limit in goals.limits])
    bounded = constants[:, [limit.objective for limit in goals.limits]] - [
        limit.bound for limit in goals.limits
    ]
    return _best_blend(goals, constants, bounded * senses)


def untargeted_at_cost(goals: Goals, constants: Array, policy: Array) -> Array | None:
    """The shares of the best blend that is no worse than a policy's means on the other objectives."""
    others = np.arange(len(policy)) != goals.main
    return _best_blend(goals, constants, ((constants - policy) * goals.signs)[:, others])


def _best_blend(goals: Goals, constants: Array, excess: Array) -> Array | None:
    """The best shares under which no column of `excess` (constants, conditions) has a positive mean."""
    loss = constants[:, goals.main] * goals.signs[goals.main]
    excess = excess / np.maximum(np.abs(excess).max(axis=0), 1e-300)
    solution = linprog(
        (loss - loss.min()) / (np.ptp(loss) or 1.0),
        A_ub=excess.T,
        b_ub=np.zeros(excess.shape[1]),
        A_eq=np.ones((1, len(loss))),
        b_eq=[1.0],
    )
    return solution.x if solution.success else None
