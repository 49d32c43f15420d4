"""Context columns that were recorded after the outcome, and so hide what the actions do."""

from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.evidence.balance import parts_of
from evopolicy.evidence.probe import Probe
from evopolicy.evidence.standard_errors import z_of
from evopolicy.evidence.verdict import signed
from evopolicy.policies.privacy import identifies_people
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Decisions, Rows

# The share of an outcome's variation that makes a column suspect. In a trial, nothing that was known before
# can go with the action, so less is enough.
_SUSPECT, _SUSPECT_IN_A_TRIAL, _ALL = 0.95, 0.3, 0.9999
_ALL_BUT_SLIPS = 0.99
_LEANING, _CLEAR, _CLEAR_AMONG_MANY = 2.5, 3.0, 4.5  # standard errors
_BINS, _MOST_SUSPECTS, _MOST_TERMS = 20, 8, 200


class _Suspect(NamedTuple):
    share: float  # of the outcome's variation
    how: str
    fixes_a_part: bool
    only_there: bool  # no other part has that value
    column: str
    target: str


def check_leaks(decisions: Decisions, probe: Probe) -> list[str]:
    """Refuse a column that gives an outcome away and hides the actions' effect. Name one that hides none."""
    roles, rows = decisions.roles, decisions.rows.take(probe.chosen)
    trial = roles.randomized and rows.weights is None  # uneven gaps tie context to action too
    targets = {
        target: (values, _ranks(pl.Series(values)))
        for target, values in rows.targets.items()
        if np.ptp(values)
    }
    suspects = [
        _Suspect(*_given_away(parts, *targets[target], column), column, target)
        for column in roles.context
        if column not in roles.strata and not roles.spec_of(column).known_before
        if not identifies_people(rows.values[column])
        for parts in [_with_commonest(rows.values[column])]
        for target in targets
    ]
    warnings = []
    for suspect in sorted(suspects, key=lambda each: (each.fixes_a_part, each.share))[::-1][:_MOST_SUSPECTS]:
        telling = bool(suspect.share >= _SUSPECT or suspect.fixes_a_part)
        if not (telling or (trial and suspect.share >= _SUSPECT_IN_A_TRIAL)):
            continue
        outcome, ranks = targets[suspect.target]
        column, name = suspect.column, roles.goals.target_names[suspect.target]
        others = probe.features[probe.encoder.features_without([column])]
        if not (trial or suspect.only_there) and _steered(probe, rows, others, rows.values[column], ranks):
            continue
        free, fixed = probe.effects(outcome, [column]), probe.effects(outcome)
        moved = (trial or suspect.only_there) and abs(
            z_of(free - fixed, rows.groups)
        ).max() > _CLEAR_AMONG_MANY
        found = f"Context column {column!r} gives the outcome {name!r} away: {suspect.how}."
        mend = (
            "If it is only known after the decision, take it out of --context. If it really was known before, "
            f'add --known-before "{column}".'
        )
        if moved or (telling and _hides_effects(probe, rows, others, suspect, ranks)):
            at = len(free) - 1 - int(abs(z_of(free))[::-1].round(6).argmax())
            raise InputError(
                f"{found} The answer depends on it: without it, {probe.action_of(at)} seems to change {name} by "
                f"{signed(free[at].mean())} a row on average; with it held fixed, by {signed(fixed[at].mean())}. {mend}"
            )
        warnings += [f"{found} The actions' effect looks the same without it. {mend}"] * telling
    return warnings


def _ranks(values: pl.Series) -> Array:
    ranks = values.rank().fill_null(0).to_numpy()
    return (ranks - ranks.mean()) / (ranks.std() or 1.0)


def _steered(probe: Probe, rows: Rows, others: Array, values: pl.Series, ranks: Array) -> bool:
    """A confounder goes with the action even once the outcome is held fixed. A column made from the outcome cannot."""
    bins = [inside for _, inside in _with_commonest(pl.Series(ranks))]
    left = residuals_of(np.vstack([others, ranks, *bins]), np.vstack([_ranks(values), probe.coded]))
    return bool(left[0].var() > 1 - _ALL and abs(z_of(left[0] * left[1:], rows.groups)).max() > _CLEAR)


def _hides_effects(probe: Probe, rows: Rows, others: Array, suspect: _Suspect, ranks: Array) -> bool:
    """Whether effects, on average or by context, show without the column and all but vanish with it."""
    values = rows.values[suspect.column]
    with_suspect = np.vstack([others, _ranks(values), *(inside for _, inside in _with_commonest(values))])
    free, fixed = (
        residuals_of(features, np.vstack([ranks, probe.coded])) for features in (others, with_suspect)
    )
    if fixed[0].var() < 1 - _ALL:
        return True
    centred = others[: _MOST_TERMS // len(probe.coded)] - others[: _MOST_TERMS // len(probe.coded)].mean(
        axis=1, keepdims=True
    )
    terms = np.vstack([np.ones(len(ranks)), centred])[:, None]
    before, after = ((terms * left[0] * left[1:]).reshape(-1, len(ranks)) for left in (free, fixed))
    clear = np.where(np.arange(len(before)) < len(probe.coded), _CLEAR, _CLEAR_AMONG_MANY)
    # A leak leaves only that share of an effect which it leaves of the outcome.
    most = 2 * fixed[0].var() / free[0].var()
    kept = np.clip(after.mean(axis=1) / (before.mean(axis=1) + 1e-300), 0, min(most, 0.5))
    stays = abs(z_of(after - kept[:, None] * before, rows.groups))
    lost = (np.minimum(abs(z_of(before, rows.groups)), abs(z_of(before - after, rows.groups))) > clear) & (
        stays < _LEANING
    )
    return bool(lost.any() and not (stays > _CLEAR_AMONG_MANY).any())


def _with_commonest(values: pl.Series) -> list[tuple[str, Array]]:
    """A column's parts. A mass at one number, such as 0, is a part of its own."""
    parts = parts_of(values, _BINS)
    if values.dtype == pl.Float64 and values.count():
        commonest = values.drop_nulls().mode().min()
        mass = (values == commonest).fill_null(False).to_numpy()
        if mass.mean() > 1 / _BINS:
            rest = parts_of(values.set(pl.Series(mass), None), _BINS)
            parts = [(f"= {commonest!r}", mass), *((label, inside & ~mass) for label, inside in rest)]
    return [(label, inside) for label, inside in parts if inside.any()]


def _given_away(
    parts: list[tuple[str, Array]], outcome: Array, ranks: Array, column: str
) -> tuple[float, str, bool, bool]:
    """The share of the outcome's variation that the column explains; how; and whether it fixes it on a part."""
    rest = ~np.any([np.zeros(len(outcome), bool), *(inside for _, inside in parts)], axis=0)
    left = sum(ranks[inside].var() * inside.sum() for _, inside in parts) + ranks.var() * rest.sum()
    explained = 1 - left / max(len(ranks) - len(parts), 1) / ranks.var()
    for label, inside in parts:
        if inside.sum() >= max(50, 0.05 * len(outcome)) and not inside.all():
            value = np.median(outcome[inside])
            elsewhere = np.mean(outcome[~inside] != value)
            if np.mean(outcome[inside] != value) <= elsewhere / 100 and elsewhere * inside.sum() >= 50:
                how = f"it is {value:g} in practically every row where {column} {label}"
                return explained, how, True, bool(elsewhere > _ALL_BUT_SLIPS)
    return explained, f"it alone explains {explained:.0%} of its variation", False, False
