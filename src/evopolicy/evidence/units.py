"""Rows that belong together though no `--group` says so: copies, and units that recur.

A gain is a mean of scores, each the product of a row's residuals in action and in outcome. Its interval is too
narrow, and test rows are not new, exactly when those scores are alike within some key. So that is tested,
for each key that could stand for a unit.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from evopolicy.evidence.probe import Probe
from evopolicy.policies.encoder import MANY_LABELS
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.nuisance import residuals_of, ridge
from evopolicy.predictors.recurrence import key_codes, likeness
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import chunks
from evopolicy.tables.decisions import Decisions, number_combinations

_CLEAR = 4.0  # standard errors
_MATERIAL = 0.15  # what the likeness adds to the variance of a gain
_ALIKE = 0.5  # an intraclass correlation from which actions or contexts count as shared
_SAME = 0.8
_FEWEST_UNITS, _FEWEST_IF_ACTIONS_VARY, _LARGEST_SHARE = 12, 100, 0.3
_FEWEST_SITES = 6  # values of a column that fixes the action, and at least two for each action
_FINE = 50  # distinct outcomes, from which equal ones are no coincidence
_MOST_COLUMNS, _MOST_SCORES = 24, 4
_MOST_ROWS, _DIMENSIONS = 100_000, 6


class Units(NamedTuple):
    groups: Array
    shared: str  # what the rows of one have in common


class _Key(NamedTuple):
    cells: pl.DataFrame
    shared: str
    needs_same_action: bool = False
    needs_like_context: bool = False  # unless the action is the same
    needs_same_column: bool = False
    fewest: int = _FEWEST_UNITS


def find_units(decisions: Decisions, probe: Probe, spare: pl.DataFrame) -> Units | None:
    """`spare` holds the cells of the columns that the problem does not read."""
    if not decisions.rows.targets:
        return None
    copies = _copies(decisions)
    if copies is None:
        return _recurring(decisions, probe, spare)
    # Copies are alike under every key, so one of each stands for all.
    first = np.unique(copies, return_index=True)[1]
    once = replace(decisions, rows=decisions.rows.take(first))
    units = _recurring(
        once, Probe.of(once, once.rows.values, once.rows.actions), spare[first] if spare.width else spare
    )
    return Units(units.groups[copies], units.shared) if units else Units(copies, "all their cells")


def _recurring(decisions: Decisions, probe: Probe, spare: pl.DataFrame) -> Units | None:
    residual_actions, scores, features = _scores(decisions, probe)
    best, most, rows = None, _MATERIAL, len(decisions.rows)
    for key in _keys(decisions, spare, features):
        tested = _lowest(key.cells[:, -1])
        codes = number_combinations(key.cells[tested], key.cells.columns)
        counts = np.bincount(codes)
        if (
            not key.fewest * len(tested) / rows <= len(counts) < len(tested)
            or counts.max() > _LARGEST_SHARE * rows
        ):
            continue
        correlation, z = likeness(codes, scores[:, tested], ordered=True)
        added = np.max(correlation * (z > _CLEAR)) * (counts @ counts / len(tested) - 1)
        if added > most and (not key.needs_same_column or _share_a_column(decisions, codes, tested)):
            codes = number_combinations(key.cells, key.cells.columns)
            if _is_unit(decisions, key, codes, residual_actions, features):
                best, most = Units(codes, key.shared), 1.1 * added  # an earlier key wins a near tie
    return best


def _lowest(cells: pl.Series) -> Array:
    """The rows to test a key on. In a large table those with its lowest values, which keeps every unit whole."""
    ordered = cells.gather_every(1 + len(cells) // _MOST_ROWS).drop_nulls().sort()
    if len(cells) <= _MOST_ROWS or ordered.n_unique() < _FEWEST_IF_ACTIONS_VARY:
        return np.arange(len(cells))
    return (cells <= ordered[len(ordered) * _MOST_ROWS // len(cells)]).arg_true().to_numpy()


def _share_a_column(decisions: Decisions, codes: Array, tested: Array) -> bool:
    context = decisions.rows.values[tested, list(decisions.roles.context[: 4 * _MOST_COLUMNS])]
    return bool(
        likeness(codes, np.array(list(map(key_codes, context)), float), True).correlation.max() > _SAME
    )


def _scores(decisions: Decisions, probe: Probe) -> tuple[Array, Array, Array]:
    """For all rows: the actions' residuals, their products with those in the outcomes' ranks, and some features."""
    rows, columns = decisions.rows, probe.encoder.features_without(_many_labels(decisions))
    ranks = [pl.Series(values).rank().to_numpy() / len(rows) for values in rows.targets.values()][
        :_MOST_SCORES
    ]
    left = np.vstack([*ranks, code_actions(decisions.space, rows.actions)[:_MOST_SCORES]])
    weights = ridge(probe.features[columns], left[:, probe.chosen])
    mixing = np.eye(len(columns))
    if len(columns) > _DIMENSIONS:
        mixing = np.random.default_rng(0).standard_normal((_DIMENSIONS, len(columns)))
    mixed = np.empty((len(mixing), len(rows)))
    for chunk in chunks(len(rows), 16_384):
        features = probe.encoder.encode(rows.values[chunk]).features[columns]
        left[:, chunk] -= weights[:, :-1] @ features + weights[:, -1:]
        mixed[:, chunk] = mixing @ features
    residual_actions = left[len(ranks) :]
    return (
        residual_actions,
        (residuals_of(residual_actions, left[: len(ranks)])[:, None] * residual_actions).reshape(
            -1, len(rows)
        ),
        mixed,
    )


def _many_labels(decisions: Decisions) -> list[str]:
    return [name for name in decisions.roles.context if len(decisions.labels.get(name, ())) > MANY_LABELS]


def _copies(decisions: Decisions) -> Array | None:
    """Equal rows, if there are far more of them than coarse columns would give by chance."""
    roles, values = decisions.roles, decisions.rows.values
    repeats = values[[*roles.context, *roles.action, *roles.outcomes]].hash_rows().unique_counts().to_numpy()
    if _pairs(repeats) <= _MATERIAL / 3 * len(values):
        return None
    circumstances, outcome = (
        number_combinations(values, names) for names in ((*roles.context, *roles.action), roles.outcomes)
    )
    keys, copy, counts = np.unique(
        circumstances * (outcome.max() + 2) + outcome, return_inverse=True, return_counts=True
    )
    if len(counts) >= 2 * _FEWEST_UNITS and (times := np.gcd.reduce(counts)) > 1:
        return np.argsort(np.argsort(copy, kind="stable")) // times
    if outcome.max() < max(_FINE, len(counts) / 4):
        return None
    by_chance = _pairs(np.bincount(circumstances)) * _pairs(np.bincount(outcome)) / len(values) ** 2
    near_misses = (counts[1:] * counts[:-1]) @ (np.diff(keys) == 1)
    if _pairs(counts) > 3 * max(by_chance, near_misses) + _MATERIAL / 3 * len(values):
        return copy
    return None


def _pairs(counts: Array) -> float:
    return float(counts.astype(float) @ (counts - 1))


def _keys(decisions: Decisions, spare: pl.DataFrame, features: Array) -> Iterator[_Key]:
    roles, values = decisions.roles, decisions.rows.values

    def recurring(frame: pl.DataFrame) -> list[str]:
        counts = {
            each.name: each.n_unique()
            for each in frame
            if not each.dtype.is_nested() and each.dtype != pl.Object
        }
        names = [name for name, count in counts.items() if _FEWEST_SITES <= count < 0.98 * len(frame)]
        return sorted(names, key=lambda name: -counts[name])[:_MOST_COLUMNS]

    arms = len(decisions.space.combinations(decisions.rows.actions, decisions.space.discrete)[0])
    fewest = _FEWEST_UNITS if decisions.space.continuous else min(max(_FEWEST_SITES, 2 * arms), _FEWEST_UNITS)
    for name in recurring(spare):
        numbers = spare[name].cast(pl.String, strict=False).cast(pl.Float64, strict=False)
        cells = numbers if numbers.n_unique() == spare[name].n_unique() else spare[name]
        yield _Key(cells.to_frame(), repr(name), needs_like_context=True, fewest=fewest)
    for name in recurring(values[list(roles.context)]):
        yield _Key(values[[name]], repr(name))
    # With the finest column last, neighbouring keys are neighbours in it.
    context = sorted(roles.context, key=lambda name: values[name].n_unique())
    yield _Key(values[context], "their context", needs_same_action=bool(_many_labels(decisions)))
    # A join that adds a column repeats the outcome with the action, and with the rest of the context.
    repeats = values[roles.outcomes].hash_rows().unique_counts().to_numpy()
    if repeats.max() <= len(values) / _FINE:
        yield _Key(values[roles.outcomes], "their outcome", needs_same_action=True, needs_same_column=True)
    if decisions.space.continuous:
        actions = [roles.action[index] for index in (*decisions.space.discrete, *decisions.space.continuous)]
        yield _Key(values[actions], "their amounts")
        yield _Key(values[[*context, *actions]], "their context and amounts")
    if len(features) and len(values) <= _MOST_ROWS and (near := _neighbourhoods(features)) is not None:
        yield _Key(pl.DataFrame({"near": near}), "nearly all of their context", needs_same_action=True)


def _is_unit(decisions: Decisions, key: _Key, codes: Array, residual_actions: Array, features: Array) -> bool:
    count = codes.max() + 1
    actions = likeness(codes, residual_actions)
    same_action = actions.correlation.max() > _ALIKE
    steering = not same_action and not decisions.roles.chances_known and actions.z.max() > _CLEAR
    # A key that the context holds as a label is adjusted for, unless whole labels were drawn at random.
    for name in decisions.roles.context:
        column = decisions.rows.values[name]
        if steering or column.dtype != pl.Float64 or (column == column.round()).all():
            labels = key_codes(column)
            if len(np.unique(labels * count + codes)) < 1.25 * min(count, labels.max() + 1):
                return bool(same_action and decisions.roles.randomized)
    if same_action or key.needs_same_action or count < _FEWEST_IF_ACTIONS_VARY:
        return bool(same_action)
    return not key.needs_like_context or bool(np.any(likeness(codes, features).correlation > _ALIKE / 2))


def _neighbourhoods(features: Array) -> Array | None:
    """Single-linkage clusters of the contexts, at the widest radius that leaves all of them small."""
    points, point = np.unique(features.T, axis=0, return_inverse=True)
    if len(points) < len(point) / 2:
        return None
    tree = KDTree(points)
    distances, neighbours = tree.query(points, k=[2, 3, 4, 5], eps=0.5)
    for radius in np.median(distances[:, 0]) * np.array([6, 3, 1.5]):
        starts, steps = np.nonzero(distances <= radius)
        links = coo_array((np.ones(len(starts)), (starts, neighbours[starts, steps])), (len(points),) * 2)
        cluster = connected_components(links)[1]
        if np.bincount(cluster).max() <= 0.02 * len(points):
            # Numbered in the tree's order, so that neighbouring numbers are near each other.
            first = np.unique(cluster[tree.indices], return_index=True)[1]
            return np.argsort(np.argsort(first))[cluster][point.ravel()]
    return None
