"""What experts can reach without evolution: a mixture of experts, and a weighted ensemble."""

from itertools import combinations_with_replacement, product
from math import comb

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.spaces import ActionSpace

_MOST_POINTS, _MOST_EXACT_CONTEXTS = 256, 64
_MOST_WEIGHTINGS = 96


def non_dominated(points: Array) -> Array:
    return points[front_of(points, np.zeros(len(points)))]


def mixture_of_experts(losses: Array, rng: Generator) -> Array:
    """The front of sums over contexts when any one expert may act in each, for (experts, objectives, contexts).

    It is exact for a few contexts. For many, each takes its best expert at a sweep of prices.
    """
    _, objectives, contexts = losses.shape
    if contexts <= _MOST_EXACT_CONTEXTS:
        points = np.zeros((1, objectives))
        for context in losses.transpose(2, 0, 1):
            points = non_dominated((points[:, None] + context).reshape(-1, objectives))
            points = points[spread_evenly(points, _MOST_POINTS)]
        return points
    spans, drawn = np.ptp(losses, axis=0).mean(axis=1), np.exp(rng.normal(0, 1.3, (_MOST_POINTS, objectives)))
    prices = np.concatenate([np.eye(objectives) + 1e-9, drawn]) / np.where(spans > 0, spans, 1)
    picks = (np.einsum("o,eoc->ec", price, losses).argmin(axis=0) for price in prices)
    return non_dominated(np.array([losses[pick, :, np.arange(contexts)].sum(axis=0) for pick in picks]))


def weightings(experts: int, rng: Generator) -> Array:
    """(weightings, experts) that add up to 1: an even grid for a few experts; for many, each alone and draws."""
    parts = max((n for n in range(1, 13) if comb(experts + n - 1, n) <= _MOST_WEIGHTINGS), default=1)
    votes = combinations_with_replacement(range(experts), parts)
    grid = np.array([np.bincount(vote, minlength=experts) for vote in votes]) / parts
    drawn = rng.dirichlet(np.full(experts, 2 / experts), _MOST_WEIGHTINGS if parts < 3 else 0)
    return np.concatenate([grid, drawn])


def weighted_ensemble(space: ActionSpace, actions: Array, weights: Array) -> Array:
    """(weightings, actions, rows) from (experts, actions, rows): a vote on choices, else the weighted mean."""
    blended = np.einsum("we,ear->war", weights, actions)
    for index in space.discrete:
        levels = np.array(space.actions[index].levels)
        if space.actions[index].kind == "choice":
            scores = np.einsum("we,erl->wrl", weights, actions[:, index, :, None] == levels)
        else:
            scores = -np.abs(blended[:, index, :, None] - levels)
        blended[:, index] = levels[scores.argmax(axis=2)]
    return blended


def united_ensemble(switches: Array) -> Array:
    """For on/off actions (experts, ...): each subset of the experts, doing all that any of them does."""
    subsets = product((False, True), repeat=len(switches))
    return np.array([switches[list(subset)].any(axis=0) for subset in subsets])
