"""Pareto fronts of minimised objectives: ranks, crowding, hypervolume and thinning."""

import moocore
import numpy as np

from evopolicy.runs.record import Array


def ranks(objectives: Array, violation: Array) -> Array:
    """0 for the front, 1 for the next, and so on. The infeasible follow, least violation first.

    An individual with a NaN or infinite objective comes last.
    """
    violation = np.where(np.isfinite(objectives).all(axis=1) & ~np.isnan(violation), violation, np.inf)
    feasible = violation <= 0
    result = np.zeros(len(objectives), dtype=np.int64)
    if objectives.shape[1] == 1:
        result[feasible] = np.unique(objectives[feasible, 0], return_inverse=True)[1]
    elif feasible.any():
        found = moocore.pareto_rank(objectives[feasible])
        result[feasible] = found - found.min()
    first_infeasible = result.max(initial=0) + feasible.any()
    result[~feasible] = first_infeasible + np.unique(violation[~feasible], return_inverse=True)[1]
    return result


def front_of(objectives: Array, violation: Array) -> Array:
    """The indices of rank 0, ascending. Of equal points only the first is kept."""
    best = np.flatnonzero(ranks(objectives, violation) == 0)
    return np.sort(best[np.unique(objectives[best], axis=0, return_index=True)[1]])


def crowding(objectives: Array) -> Array:
    """NSGA-II's crowding distance within one front: infinite at the ends."""
    distance = np.zeros(len(objectives))
    for values in np.nan_to_num(objectives, posinf=0, neginf=0).T:
        order = np.argsort(values, kind="stable")
        span = values[order[-1]] - values[order[0]]
        if span > 0:
            distance[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / span
        distance[order[[0, -1]]] = np.inf
    return distance


def best_first(objectives: Array, violation: Array) -> Array:
    """All indices in NSGA-II's order: by rank, then the least crowded."""
    rank = ranks(objectives, violation)
    room = np.zeros(len(rank))
    for shared in np.flatnonzero(np.bincount(rank) > 1):
        room[rank == shared] = crowding(objectives[rank == shared])
    return np.lexsort((-room, rank))


def hypervolume(objectives: Array, reference: Array) -> float:
    """The volume that the points dominate, up to `reference`."""
    inside = objectives[(objectives < reference).all(axis=1)]
    if not len(inside):
        return 0.0
    if inside.shape[1] == 1:
        return float(reference[0] - inside.min())
    return float(moocore.hypervolume(inside, ref=reference))


def spread_evenly(objectives: Array, count: int) -> Array:
    """The ascending indices of at most `count` distinct points: each objective's best, then the farthest."""
    span = np.ptp(objectives, axis=0)
    points = objectives / np.where(span > 0, span, 1.0)
    chosen = list(dict.fromkeys(points.argmin(axis=0).tolist()))[:count]
    gap = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
    while len(chosen) < count and gap.max() > 0:
        chosen.append(int(gap.argmax()))
        gap = np.minimum(gap, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return np.sort(chosen)
