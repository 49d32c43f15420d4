"""Standard errors of means, where rows come in groups and may be weighted."""

import numpy as np

from evopolicy.runs.record import Array


def clustered_squares(centred: Array, groups: Array) -> Array:
    """For each row of `centred` (any, rows), the sum over groups of (the group's sum)^2.

    Over rows^2, it is the cluster-robust variance of a mean (Liang and Zeger 1986).
    """
    return np.array([np.square(np.bincount(groups, values)).sum() for values in centred])


def design_effects(centred: Array, groups: Array) -> Array:
    """By how much the groups inflate that variance, and never less than 1 (Kish 1965)."""
    return np.maximum(clustered_squares(centred, groups) / (np.square(centred).sum(axis=1) + 1e-300), 1)


def z_of(influence: Array, groups: Array | None = None) -> Array:
    """How many standard errors from 0 the means of `influence` (any, rows) are."""
    means = influence.mean(axis=1)
    centred = influence - means[:, None]
    variance = np.square(centred).sum(axis=1) * (1 if groups is None else design_effects(centred, groups))
    return means * influence.shape[1] / np.sqrt(variance + 1e-300)


def effective_count(weights: Array) -> float:
    """Kish's effective sample size: (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def event_sizes(values: Array) -> Array:
    """The size of the values (..., rows) that make up their variance: sqrt(sum v^4 / sum v^2)."""
    squares = np.square(values)
    return np.sqrt(np.square(squares).sum(axis=-1) / (squares.sum(axis=-1) + 1e-300))
