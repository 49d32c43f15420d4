"""Boxes that cover the actions really taken together, and leave out the holes between them."""

import heapq
from itertools import count

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

MOST_REGIONS = 128
MOST_COMBINATIONS = 64  # of levels, each given regions of its own
# Distances are in standard deviations of each continuous action; one level is one apart from the next.
_NEGLIGIBLE = 0.12
_WIDE_GAP = 0.3
_FEWEST_TO_TEST = 100
_MOST_POINTS, _PROBES = 8000, 1500


def find_regions(space: ActionSpace, actions: Array, rng: Generator) -> tuple[Array, Array]:
    """Boxes (regions, 2, actions) for actions (actions, rows) in random order, and each row's region.

    A box is split until its rows fill it. What is still unfilled at the end shrinks to the
    neighbourhood of one action that was taken.
    """
    cloud = _Cloud(space, actions, rng)
    starts = _by_combination(space, actions)
    order = count()
    waiting = [(-len(rows), next(order), rows) for rows in starts]
    heapq.heapify(waiting)
    finished: list[tuple[Array, Array]] = []
    while waiting:
        rows = heapq.heappop(waiting)[2]
        room = len(finished) + len(waiting) + 2 <= MOST_REGIONS
        right = cloud.beyond_gap(rows) if room else None
        if right is None and cloud.fills_box(rows):
            finished.append((cloud.box(rows), rows))
        elif room:
            right = cloud.beyond_middle(rows) if right is None else right
            for half in (rows[right], rows[~right]):
                heapq.heappush(waiting, (-len(half), next(order), half))
        else:
            finished.append((cloud.neighbourhood(rows), rows))
    region = np.empty(actions.shape[1], np.int64)
    for index, (_, rows) in enumerate(finished):
        region[rows] = index
    return np.stack([box for box, _ in finished]), region


def _by_combination(space: ActionSpace, actions: Array) -> list[Array]:
    everyone = np.arange(actions.shape[1])
    if not space.discrete or len(space.actions) == 1:
        return [everyone]
    combination = space.combinations(actions, space.discrete)[1]
    if combination.max() >= MOST_COMBINATIONS:
        return [everyone]
    return [everyone[combination == index] for index in range(combination.max() + 1)]


class _Cloud:
    """The actions taken, as points."""

    def __init__(self, space: ActionSpace, actions: Array, rng: Generator) -> None:
        self._space, self._actions, self._rng = space, actions.T, rng
        self._scale = np.where(np.isin(range(len(actions)), space.discrete), 0.0, actions.std(axis=1))
        self._points = self._placed(self._actions)
        # The radius within which an untried action counts as tried: half the distance between neighbours.
        sample = self._sample(np.arange(actions.shape[1]))
        apart = np.quantile(_nearest_other(KDTree(self._placed(sample))), 0.95) if len(sample) > 1 else 0.0
        self._radius = max(apart / 2, _NEGLIGIBLE)

    def box(self, rows: Array) -> Array:
        return np.stack([self._actions[rows].min(axis=0), self._actions[rows].max(axis=0)])

    def neighbourhood(self, rows: Array) -> Array:
        """The part of the box that lies within the radius of its most central action."""
        points = self._points[rows]
        centre = self._actions[rows[np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()]]
        reach = self._scale * self._radius / np.sqrt(max(1, len(self._space.continuous)))
        return np.clip([centre - reach, centre + reach], *self.box(rows))

    def fills_box(self, rows: Array) -> bool:
        """Whether it is small, or recombining its rows' actions at random lands where rows already are."""
        sides = np.ptp(self._points[rows], axis=0)
        if np.count_nonzero(sides) <= 1 or np.linalg.norm(sides) <= self._radius:
            return True
        sample = self._sample(rows)
        if len(sample) < _FEWEST_TO_TEST:
            return False
        tree = KDTree(self._placed(sample))
        probes = np.take_along_axis(
            sample, self._rng.integers(len(sample), size=(_PROBES, len(sides))), axis=0
        )
        for mixture in self._space.mixtures:
            probes[:, mixture.members] /= np.maximum(
                probes[:, mixture.members].sum(axis=1, keepdims=True), 1e-12
            )
        own, probed = _nearest_other(tree), tree.query(self._placed(probes))[0]
        usual = max(np.quantile(own, 0.95), _NEGLIGIBLE)
        noise = 1 / np.sqrt(len(own))
        near = np.mean(probed > usual) <= 0.1 + noise
        return bool(near and np.mean(probed > 2 * usual) <= 2 * np.mean(own > 2 * usual) + 0.002 + noise / 10)

    def beyond_gap(self, rows: Array) -> Array | None:
        """The rows above a wide, empty stretch of one continuous action, if there is one."""
        for action in self._space.continuous:
            values = np.sort(self._points[rows, action])
            inner = values[len(values) // 50 : len(values) - len(values) // 50]
            gaps = np.diff(inner)
            by_chance = 10 * np.ptp(inner) / (1 + np.count_nonzero(gaps))
            if len(gaps) and gaps.max() > max(_WIDE_GAP, min(by_chance, 2 * self._radius + 1)):
                return self._points[rows, action] > inner[gaps.argmax()]
        return None

    def beyond_middle(self, rows: Array) -> Array:
        values = self._points[rows, self._points[rows].std(axis=0).argmax()]
        return values > np.clip(values.mean(), values.min(), np.nextafter(values.max(), -np.inf))

    def _sample(self, rows: Array) -> Array:
        """Repeats of one mix say nothing about the space between mixes; repeats of levels are all there is."""
        sample = self._actions[rows[:_MOST_POINTS]]
        return np.unique(sample, axis=0) if self._space.continuous else sample

    def _placed(self, actions: Array) -> Array:
        placed = actions / np.where(self._scale > 0, self._scale, 1.0)
        for index in self._space.discrete:
            placed[:, index] = self._space.actions[index].positions(actions[:, index])
        return placed


def _nearest_other(tree: KDTree) -> Array:
    """The distance from some of the tree's points to their nearest neighbours."""
    return tree.query(tree.data[:: max(1, tree.n // _PROBES)], k=2)[0][:, 1]
