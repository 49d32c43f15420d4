"""`--require` conditions, as alternatives that a policy's actions can be moved into.

The conditions are rewritten as an OR of clauses. A clause is an AND of parts of two kinds: tests,
which hold no action or one action with levels and can be tried level by level, and comparisons that
are linear in the actions.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import polars as pl

from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import units, with_actions
from evopolicy.tables.evaluation import holds, numbers
from evopolicy.tables.expressions import columns_of, from_sql

# Bounds are pulled in by this share of their size, so that they hold however the user's own SQL rounds.
ROUNDING_MARGIN = 1e-12
STRICT_MARGIN = 1e-9


class Test(Record):
    sql: str
    action: int | None  # the action with levels that it holds, if any


class Comparison(Record):
    """The sum of coefficient times action, plus a constant, stands in `relation` to 0."""

    coefficients: dict[int, str]  # by action, as SQL over the context
    constant: str
    relation: Literal["<", "<=", "="]
    plain: bool  # a bare action against something that holds none: that bound needs no margin


Part = TypeVar("Part", Test, Comparison)


class Clause(Record):
    tests: tuple[Test, ...] = ()
    comparisons: tuple[Comparison, ...] = ()


class Allowed(NamedTuple):
    """What each clause leaves open to each row, in the numbers used inside."""

    open: Array  # (rows, clauses)
    low: Array  # (rows, clauses, actions)
    high: Array
    levels: Array  # (rows, clauses, all levels)
    planes: Array  # (rows, planes, actions + 1): coefficients and constant, whose sum is at most 0
    equalities: Array  # (planes,) or exactly 0
    members: Array  # (clauses, planes)


class Requirements(Record):
    conditions: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = (Clause(),)

    def allowed(self, space: ActionSpace, contexts: pl.DataFrame) -> Allowed:
        rows, count = len(contexts), len(self.clauses)
        low, high = (np.tile(bound, (rows, count, 1)) for bound in space.bounds)
        opened, levels = np.ones((rows, count), bool), np.ones((rows, count, space.first_levels[-1]), bool)
        planes, equalities, users = [], [], []
        for mixture in space.mixtures:
            sums_to_one = np.append(np.isin(range(len(space.actions)), mixture.members), -1.0)
            planes.append(np.tile(sums_to_one, (rows, 1)))
            equalities.append(True)
            users.append(np.ones(count, bool))
        opened &= np.all(units(space, contexts) >= 0, axis=0)[:, None]

        for test, used in uses([clause.tests for clause in self.clauses]):
            if test.action is None:
                opened[:, used] &= holds(from_sql(test.sql), contexts)[:, None]
            else:
                own = slice(*space.first_levels[test.action : test.action + 2])
                levels[:, used, own] &= _levels_passing(test, space, contexts)[:, None]
        for comparison, used in uses([clause.comparisons for clause in self.clauses]):
            plane = plane_of(comparison, space, contexts)
            opened[:, used] &= np.all(np.isfinite(plane), axis=1)[:, None]
            if len(comparison.coefficients) > 1:
                planes.append(plane)
                equalities.append(comparison.relation == "=")
                users.append(used)
                continue
            (action,) = comparison.coefficients
            floor, ceiling = _interval(plane[:, action], plane[:, -1], comparison.relation)
            low[:, used, action] = np.fmax(low[:, used, action], floor[:, None])
            high[:, used, action] = np.fmin(high[:, used, action], ceiling[:, None])
        stacked = np.stack(planes, axis=1) if planes else np.empty((rows, 0, len(space.actions) + 1))
        members = np.ascontiguousarray(np.array(users, bool).reshape(len(planes), count).T)
        return Allowed(opened, low, high, levels, stacked, np.array(equalities, bool), members)


def plane_of(comparison: Comparison, space: ActionSpace, contexts: pl.DataFrame) -> Array:
    """(rows, actions + 1) coefficients and constant, with the margin that the relation needs."""
    plane = np.zeros((len(contexts), len(space.actions) + 1))
    for action, sql in comparison.coefficients.items():
        plane[:, action] = numbers(from_sql(sql), contexts)
    plane[:, :-1] *= units(space, contexts).T
    plane[:, -1] = numbers(from_sql(comparison.constant), contexts)
    if comparison.relation == "<" or (comparison.relation == "<=" and not comparison.plain):
        size = np.abs(plane[:, :-1]) @ np.abs(space.bounds).max(axis=0) + np.abs(plane[:, -1])
        # A bound of exactly 0 has no rounding error, and must stay reachable.
        lenient = ROUNDING_MARGIN * (plane[:, -1] != 0)
        plane[:, -1] += size * (STRICT_MARGIN if comparison.relation == "<" else lenient)
    return plane


def _interval(slope: Array, constant: Array, relation: str) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        root = -constant / slope + 0.0
    equal = relation == "="
    never = (slope == 0) & (
        (constant != 0) if equal else (constant >= 0) if relation == "<" else (constant > 0)
    )
    floor = np.where((slope < 0) | (equal & (slope != 0)), root, -np.inf)
    ceiling = np.where((slope > 0) | (equal & (slope != 0)), root, np.inf)
    return np.where(never, np.inf, floor), ceiling


def _levels_passing(test: Test, space: ActionSpace, contexts: pl.DataFrame) -> Array:
    assert test.action is not None
    levels = np.array(space.actions[test.action].levels)
    tried = np.broadcast_to(levels[:, None, None], (len(levels), len(space.actions), len(contexts)))
    tree = from_sql(test.sql)
    return holds(tree, with_actions(space, contexts, tried, columns_of(tree))).reshape(len(levels), -1).T


def uses(parts_by_clause: Sequence[Sequence[Part]]) -> list[tuple[Part, Array]]:
    """Each distinct part, with a mask of the clauses that hold it."""
    distinct = {repr(part): part for parts in parts_by_clause for part in parts}
    return [(part, np.array([part in parts for parts in parts_by_clause])) for part in distinct.values()]
