"""Keeping the limits that can be computed, such as a share of rows mailed, on one list.

A policy keeps them on rows like the table's. On another list, rows are handed to ever thriftier stand-ins until
they hold, and the last stand-in takes only as many as it must, by lot. No predictor takes part, so rows are
told apart only as the front's policies tell them apart.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.policies.projection import FALLBACK, INFEASIBLE, POLICY
from evopolicy.policies.table_policy import Harness, Policy, constant_policies, decide
from evopolicy.runs.record import Array
from evopolicy.tables.actions import with_actions
from evopolicy.tables.contexts import chunks
from evopolicy.tables.objectives import Goals
from evopolicy.threads import map_threads

_MOST_CONSTANTS, _TRIAL_ROWS = 256, 512
_TOLERANCE = 1e-9  # of a bound


class Prescription(NamedTuple):
    actions: Array  # (actions, rows)
    statuses: Array


class _StandIn(NamedTuple):
    harness: Harness
    policy: Policy
    fallback_only: bool = False
    untried: bool = False  # whether it may leave the guard


def computable(goals: Goals) -> Goals:
    limits = tuple(limit for limit in goals.limits if not goals.objectives[limit.objective].targets)
    return goals.model_copy(update={"limits": limits})


def decide_list(harness: Harness, policy: Policy, values: pl.DataFrame, lots: Array) -> Prescription:
    def on_chunk(rows: slice) -> tuple[Array, Array]:
        return decide(harness, [policy], harness.encoder.encode(values[rows]), lots[rows])

    parts = map_threads(on_chunk, chunks(len(values), min(32_768, harness.rows_a_chunk())))
    return Prescription(*(np.concatenate(side, axis=-1)[0] for side in zip(*parts, strict=True)))


def ration(
    harness: Harness,
    goals: Goals,
    values: pl.DataFrame,
    wanted: Prescription,
    thriftier: Sequence[Policy],
    untargeted: Policy | None,
    lots: Array,
    drawn: Array | None = None,
) -> Prescription:
    """`goals` has only computable limits. `thriftier` are the front's next policies, the nearest first.

    `drawn` (actions, rows) are random actions that will replace the prescribed ones, and NaN elsewhere.
    """
    actions, statuses = (side.copy() for side in wanted)
    counted = statuses != INFEASIBLE
    free = np.ones(len(values), bool) if drawn is None else np.isnan(drawn[0])
    excess = _excess(harness, goals, values, actions)
    final = excess if drawn is None else _excess(harness, goals, values, np.where(free, actions, drawn))
    total = final @ counted
    slack, order = _TOLERANCE * counted.sum(), np.argsort(-lots)
    for stand_in in _stand_ins(harness, goals, values, thriftier, untargeted):
        broken = total > slack
        if not broken.any():
            break
        offer = decide_list(stand_in.harness, stand_in.policy, values, lots)
        change = _excess(harness, goals, values, offer.actions) - excess
        helps = counted & (offer.statuses != INFEASIBLE) & (change[broken].sum(axis=0) < -_TOLERANCE)
        helps &= (statuses == FALLBACK) | (not stand_in.fallback_only)
        rows = order[helps[order]]
        totals = total[:, None] + (change[:, rows] * free[rows]).cumsum(axis=1)
        left = np.append(np.maximum(total - slack, 0).sum(), np.maximum(totals - slack, 0).sum(axis=0))
        rows = rows[: left.argmin()]
        total = total + change[:, rows] @ free[rows]
        actions[:, rows], excess[:, rows] = offer.actions[:, rows], excess[:, rows] + change[:, rows]
        falls_back = stand_in.untried | (statuses[rows] != POLICY)
        statuses[rows] = np.where(falls_back, FALLBACK, offer.statuses[rows])
    if (total > slack).any():
        limit = goals.limits[total.argmax()]
        nearest = limit.bound + limit.sign * total.max() / counted.sum() * _scales(goals)[total.argmax()]
        raise InputError(
            f"No actions keep the limit {limit.text} on this list; the nearest miss has {nearest:.4g}. "
            f"{'Explore fewer rows, or name' if drawn is not None else 'Name'} a policy with --policy, which is "
            "applied row by row."
        )
    return Prescription(actions, statuses)


def _excess(harness: Harness, goals: Goals, values: pl.DataFrame, actions: Array) -> Array:
    """(limits, rows) each row's part in breaking a limit, relative to its bound."""
    frame = with_actions(harness.space, values, actions[None], [*values.columns, *harness.space.names])
    over = [(goals.objectives[at.objective].combine(frame, {}) - at.bound) * at.sign for at in goals.limits]
    return np.nan_to_num(over / _scales(goals)[:, None], posinf=0, neginf=0)


def _scales(goals: Goals) -> Array:
    return np.array([abs(limit.bound) or 1.0 for limit in goals.limits])


def _stand_ins(
    harness: Harness,
    goals: Goals,
    values: pl.DataFrame,
    thriftier: Sequence[Policy],
    untargeted: Policy | None,
) -> Iterator[_StandIn]:
    """A limit outranks the guard, as a requirement does, so the last of them may leave it."""
    trusting = harness.model_copy(update={"guard": harness.guard.model_copy(update={"active": False})})
    if untargeted:
        yield _StandIn(trusting, untargeted, fallback_only=True)
    # The steps double, so that a list far from the table's takes few passes.
    for place in sorted({min(2**step, len(thriftier)) for step in range(8)} - {0}):
        yield _StandIn(harness, thriftier[place - 1])
    space, sample = harness.space, harness.encoder.encode(values[:_TRIAL_ROWS])
    ends = product(*(action.levels or (action.low, action.high) for action in space.actions))
    policies = constant_policies(harness, np.array([*islice(ends, _MOST_CONSTANTS), space.bounds[1]]))
    unguarded = harness.unguarded(space.bounds[0], harness.requirements)
    for trial in (trusting, unguarded):
        decided = decide(trial, policies, sample)[0]
        means = np.array([_excess(trial, goals, sample.values, actions).mean(axis=1) for actions in decided])
        for index in dict.fromkeys([means.max(axis=1).argmin(), *means.argmin(axis=0)]):
            yield _StandIn(trial, policies[index], untried=trial is unguarded)


def thriftier_than(policy: str, predicted: Mapping[str, Array], goals: Goals) -> list[str]:
    """The ids of the policies with more room under the limits, by their `predicted` means; the nearest first."""
    room = {name: np.sum(goals.overshoots(means) / _scales(goals)) for name, means in predicted.items()}
    return sorted((name for name in room if room[name] < room[policy]), key=lambda name: -room[name])
