"""Learning profiles: cross-fitted target encoding (Micci-Barreca 2001) of columns with many labels.

A label's number is the best linear unbiased prediction of a random intercept: the sum of its rows' residuals
over (its rows + noise variance / variance between labels). Numbers and dates that recur are labels too, where
neighbouring values differ by more than a smooth trend explains.
"""

import numpy as np
import polars as pl

from evopolicy.policies.encoder import MANY_LABELS, Encoder, Profile, as_numbers
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.predictors.recurrence import key_codes, likeness
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.decisions import Rows

# Standard errors. A needless profile of a text column costs little, but most numbers are not labels.
_CLEAR_FOR_TEXT, _CLEAR_FOR_NUMBERS = 3.0, 4.0
_LEANING = 1.5  # for the actions, once a column's labels are known to matter
_MOST_PROFILES, _MOST_OF_A_SORT = 16, 6
_MOST_CORRELATION = 0.995


def fit_profiles(
    encoder: Encoder, space: ActionSpace, rows: Rows, features: Array, folds: Array, chosen: bool
) -> tuple[tuple[Profile, ...], Array]:
    """The profiles, and these rows' features under them, each from the other folds' rows.

    `chosen` says that people chose the actions, so that labels may well have steered them.
    """
    names = [name for name in encoder.readings if _may_be_labels(rows.values[name])]
    if not names:
        return (), features[:0]
    names.sort(key=lambda name: rows.values[name].dtype != pl.String)
    texts = [name for name in names if rows.values[name].dtype == pl.String]
    outcomes = np.array(list(rows.targets.values())).reshape(-1, len(rows))
    targets = np.vstack([outcomes, code_actions(space, rows.actions)])
    residuals = residuals_of(features[encoder.features_without(texts)], targets)
    profiles: list[Profile] = []
    crossed = [features[:0]]
    for name in names:
        if len(profiles) == _MOST_PROFILES:
            break
        if found := _profile(rows, name, residuals, folds, chosen):
            profiles.append(found[0])
            crossed.append(found[1])
    return tuple(profiles), np.concatenate(crossed, dtype=np.float32)


def _may_be_labels(values: pl.Series) -> bool:
    return MANY_LABELS < values.n_unique() < 0.95 * len(values)


def _profile(
    rows: Rows, name: str, residuals: Array, folds: Array, chosen: bool
) -> tuple[Profile, Array] | None:
    """`residuals` are the outcomes', then the actions'. What the profile explains is taken off them."""
    values, outcomes = rows.values[name], len(rows.targets)
    codes, text = key_codes(values), values.dtype == pl.String
    present = values.is_not_null().to_numpy()
    # Rows of one group are alike whatever their label, so only one of them counts as evidence.
    single = np.unique(codes * (rows.groups.max() + 1) + rows.groups, return_index=True)[1]
    tables, crossed = [], []

    def learn(scores: Array, least: float) -> bool:
        correlation, z = likeness(codes[single], scores[:, single], ordered=not text)
        clear = np.argsort(-z)[: min(_MOST_OF_A_SORT, np.sum(z > least))]
        for index in clear:
            share, score = min(correlation[index], _MOST_CORRELATION), scores[index] - scores[index].mean()
            table, out_of_fold = _intercepts(codes, score, folds, (1 - share) / share)
            scores[index] -= out_of_fold * present
            spread = score.std() * np.sqrt(share)
            tables.append(table / spread)
            crossed.append(out_of_fold * present / spread)
        return len(clear) > 0

    surely = _CLEAR_FOR_TEXT if text else _CLEAR_FOR_NUMBERS
    matters = learn(residuals[:outcomes], surely)
    first = len(tables)
    steers = learn(residuals[outcomes:], _LEANING if matters and chosen else surely)
    of_actions = tuple(range(first, len(tables)))
    surprises = residuals[outcomes:][: 2 * _MOST_OF_A_SORT]
    left = residuals_of(surprises, residuals[:outcomes])
    learn((left[:, None] * surprises).reshape(-1, len(codes)), surely)  # their means by label are its effects
    if not tables:
        return None
    distinct = values.drop_nulls().unique().sort()
    keys = tuple(distinct if text else as_numbers(distinct).tolist())
    table = np.array(tables, np.float32)[:, : len(keys)]
    return Profile(
        name=name, keys=keys, table=table, matters=matters, steers=steers, of_actions=of_actions
    ), np.array(crossed)


def _intercepts(codes: Array, score: Array, folds: Array, penalty: float) -> tuple[Array, Array]:
    """Each label's, and each row's out of fold."""
    shape = (codes.max() + 1, folds.max() + 1)
    cells = np.ravel_multi_index((codes, folds), shape)
    sums, counts = (np.bincount(cells, weights, np.prod(shape)).reshape(shape) for weights in (score, None))
    total, count = sums.sum(axis=1, keepdims=True), counts.sum(axis=1, keepdims=True)
    return (total / (count + penalty))[:, 0], ((total - sums) / (count - counts + penalty))[codes, folds]
