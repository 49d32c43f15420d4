"""Rows whose outcome is blank: whether the blanks could be zeros, and the weights that make up for them.

The weights are inverse chances of being recorded, given context and action. They are right if the gaps are
missing at random (Rubin 1976), which no table can show.
"""

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.evidence.probe import Probe, z_of
from evopolicy.evidence.verdict import signed
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.nuisance import forecast_class, softmax
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.actions import to_numbers
from evopolicy.tables.contexts import chunks
from evopolicy.tables.decisions import Decisions, gaps_as_zero, targets_of
from evopolicy.tables.expressions import columns_of, from_sql

_FEWEST_GAPS = 5
_FEW_ZEROS = 0.02  # a column with more writes its zeros out, so its blanks are something else
_CLEAR, _LEANING = 3.0, 2.0  # standard errors
_LEAST_CHANCE = 0.05  # of being recorded; it bounds a row's weight
_MOST_PRODUCTS = 400


def weigh_gaps(decisions: Decisions, blank: pl.DataFrame) -> Array | None:
    """The usable rows' weights, where the `blank` ones, which lack only an outcome, are not like them."""
    space, count = decisions.space, len(decisions.rows)
    actions = to_numbers(space, blank)
    tried: Array = ~np.isnan(actions.sum(axis=0))
    if tried.sum() < _FEWEST_GAPS:
        return None
    values = pl.concat([decisions.rows.values[blank.columns], blank.filter(tried)])
    actions = np.hstack([decisions.rows.actions, actions[:, tried]])
    probe = Probe.of(decisions, values, actions)
    for name in decisions.roles.outcomes:
        _check_zeros(decisions, probe, values, name)

    recorded = probe.chosen < count
    mean, spread = probe.coded.mean(axis=1, keepdims=True), probe.coded.std(axis=1) + 1e-12

    def design(features: Array, taken: Array) -> Array:
        coded = code_actions(space, taken, mean, spread)
        products = coded[:, None] * features[: _MOST_PRODUCTS // len(coded)]
        return np.vstack([features, coded, *products])

    folds = np.arange(len(recorded)) % 4
    model, scores = forecast_class(design(probe.features, actions[:, probe.chosen]), recorded * 1, 2, folds)
    own = softmax(scores)[recorded * 1, np.arange(len(recorded))]
    overall = np.where(recorded, recorded.mean(), 1 - recorded.mean())
    if z_of(np.log(own / overall)[None])[0] < _LEANING:
        return None
    chances = [
        softmax(model.scores(design(probe.encoder.encode(values[rows]).features, actions[:, rows])))[1]
        for rows in chunks(count, 16_384)
    ]
    say(
        "Outcomes are missing more often for some actions or contexts, so the other rows are weighted for them."
    )
    weights = 1 / np.maximum(np.concatenate(chances), min(_LEAST_CHANCE, recorded.mean() / 4))
    return weights / weights.mean()


def _check_zeros(decisions: Decisions, probe: Probe, values: pl.DataFrame, name: str) -> None:
    """Refuse if the column's blanks may stand for 0, and an action then does something else."""
    roles, column = decisions.roles, values[name]
    spec = roles.spec_of(name)
    if column.null_count() < _FEWEST_GAPS or spec.gaps or spec.missing or not _lacks_zeros(column):
        return
    some = values[probe.chosen]
    filled, share = gaps_as_zero(some, [name]), some[name].is_not_null().to_numpy().mean()
    for objective in roles.goals.objectives:
        if name not in columns_of(from_sql(objective.sql)):
            continue
        with np.errstate(all="ignore"):
            left_out, as_zero = (
                probe.effects(objective.combine(frame, targets_of(frame, roles))) for frame in (some, filled)
            )
        first, second = z_of(left_out), z_of(as_zero)
        alike = (first * second > 0) & (np.minimum(abs(first), abs(second)) > _LEANING)
        # Gaps that fall evenly only scale an effect down.
        apart = (
            abs(z_of(as_zero - share * left_out)) * ~alike * (np.maximum(abs(first), abs(second)) > _CLEAR)
        )
        if apart.max() > _CLEAR:
            at = len(apart) - 1 - int(apart[::-1].round(6).argmax())
            raise InputError(
                f"{name!r} is blank in {column.null_count():,} of {len(column):,} rows, and the answer depends on "
                f"what a blank means. With those rows left out, {probe.action_of(at)} changes {objective.name} by "
                f"{signed(left_out[at].mean())} a row; with blanks as 0, by {signed(as_zero[at].mean())}. If a "
                f'blank means none, add --gaps "{name}=zero". If the outcome is not known, add --gaps '
                f'"{name}=unknown", and the other rows are weighted for it.'
            )


def _lacks_zeros(column: pl.Series) -> bool:
    present = column.drop_nulls()
    if column.dtype != pl.Float64:
        return present.n_unique() == 1
    return bool(np.mean(present.to_numpy() == 0) < _FEW_ZEROS)
