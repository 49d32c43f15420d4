"""Which context columns a policy may act on, and which it may not even hold."""

from collections.abc import Collection

import numpy as np
import polars as pl

from evopolicy.errors import listed
from evopolicy.evidence.fixed_effects import Key, demeaned
from evopolicy.evidence.modifiers import by_permutation, by_score_tests
from evopolicy.judges.table import value_rows
from evopolicy.policies.encoder import MANY_LABELS, Encoder
from evopolicy.policies.privacy import identifies_people
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.fitting import peers_of
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.propensity import Propensities
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows, joined
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.objectives import Goals
from evopolicy.tables.roles import Roles

type Part = tuple[Rows, Contexts, Propensities]  # none of the three has seen a row's own outcome

_PEERS = 8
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


def find_modifiers(
    goals: Goals,
    encoder: Encoder,
    effects: FittedPredictor,
    labels: list[Key],
    training: Part,
    validation: Part,
) -> list[str]:
    """The columns that the rows show to change the actions' effects, and those that the objectives name."""
    named = [name for name in _named([each.sql for each in goals.objectives]) if name in encoder.readings]
    doubted = [index for index, objective in enumerate(goals.objectives) if objective.targets]
    if not doubted:
        return named
    space, rng = effects.inputs.space, np.random.default_rng(0)

    def value(contexts: Contexts, actions: Array) -> Array:
        return value_rows(goals, space, effects, contexts, actions)[:, doubted]

    def less(rows: Rows, predicted: Array) -> Array:
        return np.nan_to_num(
            goals.observed(rows.values, rows.targets)[doubted] - predicted, posinf=0, neginf=0
        )

    parts = []
    for rows, contexts, propensities in (training, validation):
        expected = propensities.expected()
        drawn = rows.actions[:, peers_of(expected, rng)[:_PEERS]].transpose(1, 0, 2)
        residual_actions = (code_actions(space, rows.actions) - expected) / effects.inputs.scales[:, None]
        weights = 1.0 if rows.weights is None else np.sqrt(rows.weights)
        left = less(rows, value(encoder.encode(contexts.values), drawn).mean(axis=0))
        parts.append((contexts.features, residual_actions * weights, left * weights, rows.groups))
    features, residual_actions, left, groups = (np.hstack(side) for side in zip(*parts, strict=True))
    if labels:
        left = demeaned(labels, joined([training[0], validation[0]]), residuals_of(residual_actions, left))[0]
    found, others = by_score_tests(encoder, features, residual_actions, left, groups)

    shuffled = slice(_MOST_SHUFFLED_ROWS)
    rows, contexts, propensities = (
        validation[0].take(shuffled),
        validation[1].take(shuffled),
        validation[2].take(shuffled),
    )
    residuals = less(rows, value(contexts, rows.actions[None])[0])
    others = [name for name in others if name not in named]
    found += by_permutation(
        encoder, contexts, rows.actions, propensities.expected(), residuals, rows.groups, value, found, others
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


def _named(expressions: Collection[str]) -> list[str]:
    return [name for sql in expressions for name in columns_of(from_sql(sql))]
