"""How many children each species gets, and who their parents are."""

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array

_PRESSURE = 8  # of rank selection: the best is drawn about this many times as often as the average


def attainment(merit: Array, worst: float, goal: float) -> Array:
    """The paper's F / F_th, from 0 to 1, with both shifted so that no fitness is negative."""
    if not goal > worst:
        return np.isfinite(merit).astype(np.float64)
    return np.clip((merit / 2 - worst / 2) / (goal / 2 - worst / 2), 0.0, 1.0)


def standing(starts: Array) -> Array:
    """Each member's rank within its species, from 1 for the best down towards 0."""
    sizes = starts[1:] - starts[:-1]
    return (starts[1:].repeat(sizes) - np.arange(starts[-1])) / sizes.repeat(sizes)


def rank_appeal(ranks: Array) -> Array:
    return ranks ** (_PRESSURE - 1)


def quotas(claims: Array, total: int, least: int) -> Array:
    """Whole numbers that add up to `total`: `least` each if possible, and the rest in proportion."""
    least = min(least, total // len(claims))
    edges = np.cumsum(claims + 1e-12)
    edges = np.rint(edges / edges[-1] * (total - least * len(claims))).astype(np.int64)
    edges[1:] -= edges[:-1].copy()
    return least + edges


def pairs(appeal: Array, starts: Array, children: Array, rng: Generator) -> Array:
    """(children, 2) two different members of one species, each drawn in proportion to its appeal.

    A species of one mates with itself. Members are sorted, so the lower index is the better parent.
    """
    appeal = appeal + 1e-9
    edges = np.concatenate([[0.0], appeal.cumsum()])
    low, high = starts[:-1].repeat(children), starts[1:].repeat(children)
    base, width = edges[low], edges[high] - edges[low]
    first = np.minimum(edges.searchsorted(base + rng.random(len(low)) * width, "right"), high) - 1
    # The second is drawn from what is left when the first is cut out.
    point = base + rng.random(len(low)) * (width - appeal[first])
    point += (point >= edges[first]) * appeal[first]
    second = np.maximum(np.minimum(edges.searchsorted(point, "right"), high) - 1, low)
    return np.column_stack([np.minimum(first, second), np.maximum(first, second)])
