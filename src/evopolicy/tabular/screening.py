"""Which context columns a policy may act on, and which it may not even hold."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from evopolicy.errors import listed
from evopolicy.evidence.fixed_effects import demeaned
from evopolicy.evidence.modifiers import by_permutation, by_score_tests
from evopolicy.judges.table import value_rows
from evopolicy.policies.encoder import MANY_LABELS, Encoder
from evopolicy.policies.guard import Guard
from evopolicy.policies.privacy import identifies_people
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.predictors.propensity import peers_of
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.objectives import Goals
from evopolicy.tables.roles import Roles
from evopolicy.tabular.outcome_models import Learned

_PEERS = 8
_FOLLOWED = 0.05  # of the variation in practice that the guard's straight fit explains
_IDLE_MARGIN = 1.5  # of the range seen: a rare count may well go so far, but other units go further
_MOST_SHUFFLED_ROWS = 8192


def keeping_private(encoder: Encoder, roles: Roles, values: pl.DataFrame) -> Encoder:
    private = [
        name for name in roles.context if not roles.spec_of(name).reveal and identifies_people(values[name])
    ]
    if private:
        say(
            f"{listed(private)} seems to identify people. It is adjusted for, but no policy, report or export "
            "holds it, unless you add --reveal."
        )
    return encoder.model_copy(update={"private": tuple(private)})


def find_modifiers(goals: Goals, learned: Learned, rows: Rows) -> list[str]:
    """The columns that the first training `rows` show to change the effects, and those that the objectives name."""
    encoder, effects, inputs = learned.encoder, learned.effects, learned.effects.whole.inputs
    named = [name for name in _named([each.sql for each in goals.objectives]) if name in encoder.readings]
    doubted = [index for index, objective in enumerate(goals.objectives) if objective.targets]
    if not doubted:
        return named
    contexts, expected = (
        learned.crossed.take(slice(len(rows))),
        effects.propensities.take(slice(len(rows))).expected(),
    )
    observed = goals.observed(rows.values, rows.targets)[doubted]

    def value(contexts: Contexts, actions: Array, altered: bool = False) -> Array:
        return value_rows(goals, inputs.space, replace(effects, altered=altered), contexts, actions)[
            :, doubted
        ]

    drawn = rows.actions[:, peers_of(expected, np.random.default_rng(0))[:_PEERS]].transpose(1, 0, 2)
    weights = 1.0 if rows.weights is None else np.sqrt(rows.weights)
    residual_actions = (
        weights * (code_actions(inputs.space, rows.actions) - expected) / inputs.scales[:, None]
    )
    left = weights * np.nan_to_num(observed - value(contexts, drawn).mean(axis=0), posinf=0, neginf=0)
    if labels := learned.label_keys.mattering:
        left = demeaned(labels, rows, residuals_of(residual_actions, left))[0]
    found, others = by_score_tests(encoder, contexts.features, residual_actions, left, rows.groups)

    rows, contexts = rows.take(shuffled := slice(_MOST_SHUFFLED_ROWS)), contexts.take(shuffled)
    residuals = np.nan_to_num(
        observed[:, shuffled] - value(contexts, rows.actions[None])[0], posinf=0, neginf=0
    )
    others = [name for name in others if name not in named]
    found += by_permutation(
        encoder,
        contexts,
        rows.actions,
        expected[:, shuffled],
        residuals,
        rows.groups,
        partial(value, altered=True),
        found,
        others,
    )
    return [name for name in encoder.readings if name in (*found, *named) and name not in encoder.private]


def showing(encoder: Encoder, decisions: Decisions, names: Collection[str]) -> Encoder:
    """With all other columns hidden. Of those, the guard still reads any that practice follows."""
    shown = {*names, *_named(decisions.roles.require)} - set(encoder.private)
    hidden = [name for name in encoder.readings if name not in shown]
    steering = {profile.name for profile in encoder.profiles if profile.steers}
    idle = {name for name in hidden if len(decisions.labels.get(name, ())) > MANY_LABELS} - steering
    unread = [name for name in hidden if name in (*idle, *encoder.private)]
    return encoder.model_copy(update={"hidden": tuple(hidden), "unread": tuple(unread)})


def guarded_features(encoder: Encoder, features: Array) -> Array:
    """With 0 in place of what the guard must not read: unread columns, and profiles that practice does not follow."""
    read = [column.name not in encoder.unread for column in encoder.columns for _ in range(column.width)]
    read += [each.steers and each.name not in encoder.unread for each in encoder.profiles for _ in each.table]
    return features if all(read) else features * np.array(read)[:, None]


def loosened(encoder: Encoder, guard: Guard, features: Array) -> Encoder:
    """A number that neither the policies nor practice follow must lie much further out to make a row unfamiliar."""
    slopes = np.square(
        np.vstack([guard.cells.sums, guard.trend]) * features[:, :_MOST_SHUFFLED_ROWS].std(axis=1)
    )
    followed = (slopes > _FOLLOWED * slopes.sum(axis=1, keepdims=True)).any(axis=0) & (
        len(guard.usual) > 1 or guard.trend.any()
    )
    followed[guard.cells.feature[guard.cells.feature < len(features)]] = True
    idle = set(encoder.hidden) - set(np.array(encoder.owners)[followed])
    columns = (
        column.model_copy(update={"margin": _IDLE_MARGIN})
        if column.kind == "number" and column.name in idle
        else column
        for column in encoder.columns
    )
    return encoder.model_copy(update={"columns": tuple(columns)})


def _named(expressions: Collection[str]) -> list[str]:
    return [name for sql in expressions for name in columns_of(from_sql(sql))]
