"""Taking a label's own level out of outcomes and errors, where labels may have driven both action and outcome.

A model must shrink the level of a label with few rows, and what it leaves would pass for the action's effect.
Each error less the mean error of the label's other rows has none of it, however few those are (the within, or
fixed-effects, estimator). That also takes away part of the action's own variation, which is scaled back up.
"""

from collections.abc import Sequence

import numpy as np

from evopolicy.predictors.nuisance import ridge
from evopolicy.predictors.recurrence import key_codes, others_mean
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Rows

_LEAST_WITHIN = 0.25  # of the actions' variation; with less, action and label cannot be told apart


def label_levels(names: Sequence[str], rows: Rows, features: Array, coded: Array) -> tuple[Array, Array]:
    """What the other rows with its labels say of each row's level (targets, rows), and which rows have any."""
    outcomes, causes = np.array(list(rows.targets.values())), np.vstack([features, coded], dtype=np.float32)
    varied, compared = demeaned(names, rows, np.vstack([outcomes, causes]))
    left = outcomes - ridge(varied[len(outcomes) :], varied[: len(outcomes)])[:, :-1] @ causes
    levels = left - demeaned(names, rows, left)[0]
    return (levels - levels.mean(axis=1, keepdims=True)) * compared, compared


def demeaned(names: Sequence[str], rows: Rows, values: Array) -> tuple[Array, Array]:
    """0 for a row that is alone with some label; and which rows are not."""
    compared = np.ones(len(rows), bool)
    for name in names:
        means, others = others_mean(key_codes(rows.values[name]), rows.groups, values)
        values, compared = (values - means) * (others > 0), compared & (others > 0)
    return values * compared, compared


def within_labels(
    names: Sequence[str], pool: Rows, count: int, residuals: Array, coded: Array, surprises: Array
) -> Array | None:
    """New residuals for the first `count` rows of the `pool`, or None if actions hardly vary within labels.

    `residuals` and the `coded` actions are the whole pool's. `surprises` are those rows' actions less practice's.
    """
    left = demeaned(names, pool, np.vstack([residuals, coded]))[0]
    within, varied = left[: len(residuals), :count], left[len(residuals) :, :count]
    scaled = surprises / (np.square(surprises).sum(axis=1, keepdims=True) + 1e-300)
    share = np.mean((varied * scaled).sum(axis=1))
    if share < _LEAST_WITHIN:
        return None
    own = residuals[:, :count]
    return (within - within.mean(axis=1, keepdims=True)) / min(share, 1) + own.mean(axis=1, keepdims=True)
