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


def dearer_than(goals: Goals, means: Array, policy: Array) -> Array:
    """(policies, other objectives) how much worse `means` are than a policy's."""
    return np.delete((means - policy) * goals.signs, goals.main, axis=1)


def best_blend(goals: Goals, means: Array, excess: Array) -> Array | None:
    """The best shares of some policies under which no column of `excess` (policies, conditions) has a positive mean."""
    loss = means[:, goals.main] * goals.signs[goals.main]
    excess = excess / np.maximum(np.abs(excess).max(axis=0), 1e-300)
    solution = linprog(
        (loss - loss.min()) / (np.ptp(loss) or 1.0),
        A_ub=excess.T,
        b_ub=np.zeros(excess.shape[1]),
        A_eq=np.ones((1, len(loss))),
        b_eq=[1.0],
    )
    return solution.x if solution.success else None
