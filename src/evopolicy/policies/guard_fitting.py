"""Learning a guard from the rows that a policy may be fitted on."""

import numpy as np
from numpy.random import Generator
from sklearn.tree import DecisionTreeRegressor

from evopolicy.policies.guard import Cells, Guard
from evopolicy.policies.regions import find_regions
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
_RAREST = 0.1  # a cell allows what it took at least this share as often as the whole table did


def fit_guard(
    features: Array, measurements: list[int], actions: Array, propensities: Propensities, rng: Generator
) -> Guard:
    """From rows in random order, and what the model of practice expects of them."""
    ties, tie_ranges = _ties(features, measurements)
    features, actions, propensities = (
        features[:, :_MOST_ROWS],
        actions[:, :_MOST_ROWS],
        propensities.take(slice(_MOST_ROWS)),
    )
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


def _fit_cells(features: Array, weights: Array, taken: Array, expected: Array, space: ActionSpace) -> Cells:
    """A tree that follows practice, measured in units of how much practice varies within one context."""
    noise = np.maximum((taken - expected).std(axis=1), 0.02 * taken.std(axis=1) + 1e-12)[:, None]
    straight, amounts = weights @ features, len(space.continuous)
    # The model smooths chance away and the rows keep sharp edges. The trend already follows the straight
    # part of an amount; cells follow a little of it, since spread and extent tend to move with it.
    followed = (expected + taken) / 2
    followed[:amounts] -= 0.7 * straight[:amounts]
    strongest = np.argsort(-(straight / noise).std(axis=1))[:_MOST_SUMS]
    no_splits = np.empty(0, np.int64)
    sums = (weights / noise)[strongest].astype(np.float32)
    stump = Cells(sums=sums, feature=no_splits, threshold=np.empty(0), children=no_splits.reshape(0, 2))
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
    return Cells(sums=sums, feature=tree.feature[splits], threshold=tree.threshold[splits], children=children)


def _band(taken: Array, centre: Array) -> Array:
    """How far below and above the usual amount a cell's rows commonly went."""
    residuals = taken - centre
    reach = _BAND_DEVIATIONS * residuals.std()
    tail = np.clip(_ROWS_BEYOND_BAND / len(taken), 0.003, 0.025)
    low = min(residuals.mean() - reach, np.quantile(residuals, tail))
    high = max(residuals.mean() + reach, np.quantile(residuals, 1 - tail))
    # A mass at the cell's least or most, such as no dose at all, stays reachable from all of the cell.
    crowded = np.array([np.mean(taken == end) >= 0.05 for end in (taken.min(), taken.max())])
    return np.where(crowded, [-np.inf, np.inf], [low, high])


def _used(cell: Array, option: Array, options: int) -> Array:
    """(cells, options) which options each cell's rows took often enough."""
    counts = np.bincount(cell * options + option, minlength=(cell.max() + 1) * options).reshape(-1, options)
    sizes = counts.sum(axis=1, keepdims=True)
    enough = np.maximum(
        np.clip(sizes // (4 * options), 1, 5), _RAREST * sizes * counts.sum(axis=0) / len(cell)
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
