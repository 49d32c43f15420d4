"""Rows whose outcome is blank: whether the blanks could be zeros, and the weights that make up for them.

The weights are inverse chances of being recorded, given context and action. They are right if the gaps are
missing at random (Rubin 1976), which no table can show.
"""

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.evidence.probe import Probe
from evopolicy.evidence.standard_errors import z_of
from evopolicy.evidence.verdict import signed
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.nuisance import cross_fit_classes, softmax
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.actions import to_numbers
from evopolicy.tables.contexts import chunks
from evopolicy.tables.decisions import Decisions, gaps_as_zero, targets_of
from evopolicy.tables.evaluation import holds
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.roles import Roles

_FEWEST_GAPS, _FEWEST_ROWS_A_PART = 5, 50
_FEW_ZEROS = 0.25  # for each blank
_AN_ARM = 0.1  # of the rows: too many for slips
_LEANING, _CLEAR, _CLEAR_AMONG_MANY = 2.0, 3.0, 4.5  # standard errors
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
    model, scores = cross_fit_classes(
        design(probe.features, actions[:, probe.chosen]), recorded * 1, 2, folds
    )
    likelihood = softmax(scores)[recorded * 1, np.arange(len(recorded))]
    overall = np.where(recorded, recorded.mean(), 1 - recorded.mean())
    if z_of(np.log(likelihood / overall)[None])[0] < _LEANING:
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
    """Refuse if the column's blanks may stand for 0, and an action then does something else, for all or for some."""
    roles, column = decisions.roles, values[name]
    if not _may_be_zeros(column, roles):
        return
    probed = values[probe.chosen]
    filled, recorded = gaps_as_zero(probed, [name]), probed[name].is_not_null().to_numpy()
    features = probe.features[: _MOST_PRODUCTS // len(probe.coded)]
    above = features > features.mean(axis=1, keepdims=True)
    parts = [("", np.ones(len(probed), bool), _CLEAR)] + [
        (f" for about half of the values of {owner!r}", part, _CLEAR_AMONG_MANY)
        for owner, side in zip(probe.encoder.owners, above, strict=False)
        for part in (side, ~side)
        if min(part.sum(), (~part).sum()) >= _FEWEST_ROWS_A_PART
    ]
    for objective in (each for each in roles.goals.objectives if name in columns_of(from_sql(each.sql))):
        with np.errstate(all="ignore"):
            effects = [
                probe.effects(objective.combine(frame, targets_of(frame, roles)))
                for frame in (probed, filled)
            ]
        for where, part, clear in parts:
            left_out, as_zero = (side[:, part] for side in effects)
            first, second = z_of(left_out), z_of(as_zero)
            alike = (first * second > 0) & (np.minimum(abs(first), abs(second)) > _LEANING)
            # Gaps that fall evenly only scale an effect down.
            apart = abs(z_of(as_zero - recorded[part].mean() * left_out))
            apart *= ~alike & (np.maximum(abs(first), abs(second)) > clear)
            if apart.max() > clear:
                at = len(apart) - 1 - int(apart[::-1].round(6).argmax())
                raise InputError(
                    f"{name!r} is blank in {column.null_count():,} of {len(column):,} rows, and the answer depends "
                    f"on what a blank means. With those rows left out, {probe.action_of(at)} changes "
                    f"{objective.name} by {signed(left_out[at].mean())} a row{where}; with blanks as 0, by "
                    f"{signed(as_zero[at].mean())}. {_mend(name)}, and the other rows are weighted for it."
                )


def check_blank_actions(values: pl.DataFrame, roles: Roles) -> None:
    """Refuse if many rows have no action and fare otherwise than the rest, as those that got nothing would."""
    outcomes = np.array(list(targets_of(values, roles).values())).reshape(-1, len(values))
    known = np.isfinite(outcomes).all(axis=0) & np.all(
        [holds(from_sql(sql), values) for sql in roles.where], axis=0
    )
    for name in roles.action:
        blank = values[name].is_null().to_numpy()[known]
        if (
            blank.sum() >= _FEWEST_ROWS_A_PART
            and blank.mean() > _AN_ARM
            and _may_be_zeros(values[name], roles, 3)
        ):
            left = outcomes[:, known] - outcomes[:, known].mean(axis=1, keepdims=True)
            if (score := abs(z_of(left * (blank - blank.mean()))).max(initial=0)) > _CLEAR_AMONG_MANY:
                raise InputError(
                    f"Action {name!r} is blank in {blank.sum():,} of {len(blank):,} rows, and their outcomes differ "
                    f"from the others' by {score:.0f} standard errors. {_mend(name)}, and those rows are left out."
                )


def _mend(name: str) -> str:
    return f'If a blank means none, add --gaps "{name}=zero". If it is not known, add --gaps "{name}=unknown"'


def _may_be_zeros(column: pl.Series, roles: Roles, most_labels: int = 1) -> bool:
    """Not if the user has said, nor if the column writes its zeros out or runs through 0."""
    spec, present = roles.spec_of(column.name), column.drop_nulls()
    if column.null_count() < _FEWEST_GAPS or spec.gaps:
        return False
    if column.dtype != pl.Float64:
        return present.n_unique() <= (most_labels if column.dtype == pl.String else 1)
    signs = np.bincount(np.sign(present.to_numpy()).astype(int) + 1, minlength=3)
    return bool(
        signs[1] < _FEW_ZEROS * column.null_count() and min(signs[0], signs[2]) < _AN_ARM * len(present)
    )
