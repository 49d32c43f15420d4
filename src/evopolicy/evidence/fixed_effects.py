"""Taking a label's own level out of outcomes and errors, where labels may have driven both action and outcome.

A model must shrink the level of a label with few rows, and what it leaves would pass for the action's effect.
Each error less the mean error of the label's other rows has none of it, however few those are (the within, or
fixed-effects, estimator). That also takes away part of the action's own variation, which is scaled back up.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.policies.encoder import MANY_LABELS, Encoder
from evopolicy.predictors.nuisance import residuals_of, ridge
from evopolicy.predictors.recurrence import key_codes, likeness, others_mean
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Rows, number_combinations

type Key = tuple[str, ...]  # the columns that together make a label

_MOST_PAIRED, _MOST_PAIRS = 6, 2
_CLEAR, _LEANING = 4.0, 2.0  # standard errors by which a pair's labels differ in outcome and in action
_MATERIAL = 0.03  # an intraclass correlation; the models absorb a smaller one
_LEAST_WITHIN = 0.25  # of the actions' variation; with less, action and label cannot be told apart


class LabelKeys(NamedTuple):
    mattering: list[Key]  # whose labels differ in their outcomes
    confounding: list[Key]  # and in their actions too


def find_label_keys(encoder: Encoder, rows: Rows, features: Array, coded: Array) -> LabelKeys:
    """The profiled columns, and any pair of columns, such as product and store, that matters beyond the two alone."""
    values, outcomes = rows.values, len(rows.targets)
    counts = {name: values[name].n_unique() for name in encoder.readings}
    labelled = [name for name in counts if values[name].dtype != pl.Float64 or counts[name] < len(rows) / 10]
    pairs = list(combinations(sorted(labelled, key=lambda name: -counts[name])[:_MOST_PAIRED], 2))
    left = residuals_of(features, np.vstack([*rows.targets.values(), coded]))
    found: list[tuple[float, Key]] = []
    for pair in pairs if outcomes else ():
        codes, beyond = number_combinations(values, pair[::-1]), left
        if not 2 * MANY_LABELS < codes.max() < len(rows) / 1.5:
            continue
        for single in (key_codes(values[name]) for name in pair):
            beyond = (
                beyond
                - np.array([np.bincount(single, each) / np.bincount(single) for each in beyond])[:, single]
            )
        apart = np.unique(codes * (rows.groups.max() + 1) + rows.groups, return_index=True)[1]
        correlation, z = likeness(codes[apart], beyond[:, apart], ordered=values[pair[0]].dtype != pl.String)
        if (score := np.max((z * (correlation > _MATERIAL))[:outcomes])) > _CLEAR and z[
            outcomes:
        ].max() > _LEANING:
            found.append((score, pair))
    joint = [pair for _, pair in sorted(found, reverse=True)[:_MOST_PAIRS]]
    singles = [
        each for each in encoder.profiles if each.matters and not any(each.name in pair for pair in joint)
    ]
    return LabelKeys(
        [*joint, *((each.name,) for each in singles)],
        [*joint, *((each.name,) for each in singles if each.steers)],
    )


def label_levels(keys: Sequence[Key], rows: Rows, features: Array, coded: Array) -> tuple[Array, Array]:
    """What the other rows with its labels say of each row's level (targets, rows), and which rows have any."""
    outcomes, causes = np.array(list(rows.targets.values())), np.vstack([features, coded], dtype=np.float32)
    varied, compared = demeaned(keys, rows, np.vstack([outcomes, causes]))
    left = outcomes - ridge(varied[len(outcomes) :], varied[: len(outcomes)])[:, :-1] @ causes
    levels = left - demeaned(keys, rows, left)[0]
    return (levels - levels.mean(axis=1, keepdims=True)) * compared, compared


def demeaned(keys: Sequence[Key], rows: Rows, values: Array) -> tuple[Array, Array]:
    """0 for a row that is alone with some label; and which rows are not."""
    compared = np.ones(len(rows), bool)
    for key in keys:
        means, others = others_mean(number_combinations(rows.values, key), rows.groups, values)
        values, compared = (values - means) * (others > 0), compared & (others > 0)
    return values * compared, compared


def within_labels(
    keys: Sequence[Key], pool: Rows, count: int, residuals: Array, coded: Array, residual_actions: Array
) -> Array | None:
    """New residuals for the first `count` rows of the `pool`, or None if actions hardly vary within labels.

    `residuals` and the `coded` actions are the whole pool's. `residual_actions` are those rows', less practice's.
    """
    left = demeaned(keys, pool, np.vstack([residuals, coded]))[0]
    within, varied = left[: len(residuals), :count], left[len(residuals) :, :count]
    scaled = residual_actions / (np.square(residual_actions).sum(axis=1, keepdims=True) + 1e-300)
    share = np.mean((varied * scaled).sum(axis=1))
    if share < _LEAST_WITHIN:
        return None
    judged = residuals[:, :count]
    return (within - within.mean(axis=1, keepdims=True)) / min(share, 1) + judged.mean(axis=1, keepdims=True)
