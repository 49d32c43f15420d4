"""Learning a guard from the training rows: its cells, its bands, and boxes around the actions taken together."""

import heapq
from itertools import count

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from sklearn.tree import DecisionTreeRegressor

from evopolicy.policies.guard import CellTree, Guard
from evopolicy.predictors.nuisance import ridge
from evopolicy.predictors.propensity import Propensities
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

MOST_CELLS = 128
_MOST_SUMS = _MOST_TIES = 8
_MOST_ROWS = 60_000
_FEWEST_ROWS_A_CELL = 60
_BAND_DEVIATIONS = 2.0
_ROWS_BEYOND_BAND = 40  # a large cell reaches further, as long as this many of its rows went further still
_ABRUPT = 0.3  # deviations; where the rows end this soon beyond the band, it is no tail, and the band goes to the end
_RAREST = 0.1  # a cell allows what it took at least this share as often as the whole table did
MOST_REGIONS = 128
MOST_COMBINATIONS = 64  # of levels, each given regions of its own
# Distances are in standard deviations of each continuous action; one level is one apart from the next.
_NEGLIGIBLE = 0.12
_WIDE_GAP = 0.3
_FEWEST_TO_TEST = 100
_MOST_POINTS, _PROBES = 8000, 1500


def fit_guard(
    features: Array, measurements: list[int], actions: Array, propensities: Propensities, rng: Generator
) -> Guard:
    """From rows in random order, and what the propensity model expects of them."""
    ties, tie_ranges = _ties(features, measurements)
    kept = slice(_MOST_ROWS)
    features, actions, propensities = features[:, kept], actions[:, kept], propensities.take(kept)
    space, amounts, centre = propensities.space, propensities.space.continuous, propensities.centres
    marks = [actions[index] == level for index in space.discrete for level in space.actions[index].levels]
    taken, expected = np.vstack([actions[amounts], *marks]), np.vstack([centre, propensities.level_chances()])
    weights = ridge(features, expected)[:, :-1] * (np.ptp(features, axis=1) > 0)
    trend = np.zeros((len(actions), len(features)))
    trend[amounts] = weights[: len(amounts)]
    shift = trend @ features

    cells = _fit_cells(features, weights, taken, expected, space)
    cell = cells.of(features)
    members = [np.flatnonzero(cell == index) for index in range(len(cells.feature) + 1)]
    regions, region = find_regions(space, actions, rng)

    extent = np.array([[actions[:, rows].min(axis=1), actions[:, rows].max(axis=1)] for rows in members])
    band = np.tile(np.array([[-np.inf], [np.inf]]), (len(members), 1, len(actions)))
    for index, rows in enumerate(members):
        for position, action in enumerate(amounts):
            offset = np.mean(centre[position, rows] - shift[action, rows])
            band[index, :, action] = offset + _band(actions[action, rows], centre[position, rows])
    levels = [
        _used(cell, space.actions[index].positions(actions[index]), len(space.actions[index].levels))
        for index in space.discrete
    ]
    return Guard(
        active=True,
        cells=cells,
        trend=trend,
        usual=np.array([space.typical((actions - shift)[:, rows]) for rows in members]),
        band=band,
        extent=extent,
        cell_levels=np.concatenate([np.empty((len(members), 0), bool), *levels], axis=1),
        cell_regions=_used(cell, region, len(regions)),
        regions=regions,
        ties=ties,
        tie_ranges=tie_ranges,
    )


def _fit_cells(
    features: Array, weights: Array, taken: Array, expected: Array, space: ActionSpace
) -> CellTree:
    """A tree that follows practice, measured in units of how much practice varies within one context."""
    noise = np.maximum((taken - expected).std(axis=1), 0.02 * taken.std(axis=1) + 1e-12)[:, None]
    straight, amounts = weights @ features, len(space.continuous)
    # The model smooths chance away and the rows keep sharp edges. The trend already follows the straight
    # part of an amount; cells follow a little of it, since spread and extent tend to move with it.
    followed = (expected + taken) / 2
    followed[:amounts] -= 0.7 * straight[:amounts]
    strongest = np.argsort(-(straight / noise).std(axis=1))[:_MOST_SUMS]
    sums = (weights / noise)[strongest].astype(np.float32)
    stump = CellTree.unsplit(sums)
    if (expected / noise).var(axis=1).max() < 1e-3:
        return stump
    tree = DecisionTreeRegressor(
        max_leaf_nodes=MOST_CELLS,
        min_samples_leaf=max(_FEWEST_ROWS_A_CELL, 8 * np.diff(space.first_levels).max()),
        min_impurity_decrease=max(1e-3, 6 / features.shape[1]) / np.sqrt(len(taken)),
        random_state=0,
    )
    tree = tree.fit(stump.inputs(features).T, (followed / noise).T).tree_
    splits = tree.children_left >= 0
    renumbered = np.where(splits, splits.cumsum() - 1, -(~splits).cumsum())
    children = renumbered[np.column_stack([tree.children_left, tree.children_right])[splits]]
    feature, threshold = tree.feature[splits], tree.threshold[splits]
    return CellTree(sums=sums, feature=feature, threshold=threshold, children=children)


def _band(taken: Array, centre: Array) -> Array:
    """How far below and above the usual amount a cell's rows commonly went."""
    residuals = taken - centre
    reach = _BAND_DEVIATIONS * residuals.std()
    tail = np.clip(_ROWS_BEYOND_BAND / len(taken), 0.003, 0.025)
    low = min(residuals.mean() - reach, np.quantile(residuals, tail))
    high = max(residuals.mean() + reach, np.quantile(residuals, 1 - tail))
    # A mass at the cell's least or most, such as no dose at all, stays reachable from all of the cell.
    crowded = np.array([np.mean(taken == end) >= 0.05 for end in (taken.min(), taken.max())])
    ends = np.array([residuals.min(), residuals.max()])
    band = np.where(np.array([low - ends[0], ends[1] - high]) < _ABRUPT * residuals.std(), ends, [low, high])
    return np.where(crowded, [-np.inf, np.inf], [min(low, band[0]), max(high, band[1])])


def _used(cell: Array, option: Array, options: int) -> Array:
    """(cells, options) which options each cell's rows took often enough."""
    counts = np.bincount(cell * options + option, minlength=(cell.max() + 1) * options).reshape(-1, options)
    sizes = counts.sum(axis=1, keepdims=True)
    in_proportion = _RAREST * sizes * counts.sum(axis=0) / len(cell)
    enough = np.maximum(
        np.minimum(np.clip(sizes // (4 * options), 1, 5), np.maximum(sizes // 50, 2)), in_proportion
    )
    return (counts >= enough) | (counts == counts.max(axis=1, keepdims=True))


def _ties(features: Array, measurements: list[int]) -> tuple[Array, Array]:
    varying = [index for index in measurements if np.ptp(features[index]) > 0]
    ties = np.zeros((0, len(features)), np.float32)
    if len(varying) > 1 and features.shape[1] >= 20 * len(varying):
        sample = features[varying, :_MOST_ROWS]
        variances, directions = np.linalg.eigh(np.corrcoef(sample))
        weak = directions[:, variances < 0.3][:, :_MOST_TIES].T / sample.std(axis=1)
        ties = np.zeros((len(weak), len(features)), np.float32)
        ties[:, varying] = weak
    tied = ties @ features
    margin = 0.25 * np.ptp(tied, axis=1) + 0.1
    return ties, np.stack([tied.min(axis=1) - margin, tied.max(axis=1) + margin])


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
        donors = self._rng.integers(len(sample), size=(_PROBES, len(sides)))
        probes = np.take_along_axis(sample, donors, axis=0)
        for mixture in self._space.mixtures:
            totals = probes[:, mixture.members].sum(axis=1, keepdims=True)
            probes[:, mixture.members] /= np.maximum(totals, 1e-12)
        apart, probed = _nearest_other(tree), tree.query(self._placed(probes))[0]
        usual = max(np.quantile(apart, 0.95), _NEGLIGIBLE)
        noise = 1 / np.sqrt(len(apart))
        near = np.mean(probed > usual) <= 0.1 + noise
        few_far = np.mean(probed > 2 * usual) <= 2 * np.mean(apart > 2 * usual) + 0.002 + noise / 10
        return bool(near and few_far)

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
