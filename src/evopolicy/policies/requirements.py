"""`--require` conditions, as alternatives that a policy's actions can be moved into.

The conditions are put in disjunctive normal form, an OR of clauses. A clause is an AND of tests, which hold
no action or one with levels and can be tried level by level, and of comparisons that are linear in the actions.
"""

from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import units, with_actions
from evopolicy.tables.evaluation import COMPARISONS, holds, numbers
from evopolicy.tables.expressions import CONSTANT, Tree, columns_of, from_sql, linear_terms, to_sql

# Bounds are pulled in by this share of their size, so that they hold however the user's own SQL rounds.
ROUNDING_MARGIN = 1e-12
STRICT_MARGIN = 1e-9
MOST_CLAUSES = 256
_OPPOSITES: dict[type, type] = {exp.LT: exp.GTE, exp.GT: exp.LTE, exp.EQ: exp.NEQ}
_OPPOSITES |= {opposite: relation for relation, opposite in _OPPOSITES.items()}


class Test(Record):
    sql: str
    action: int | None  # the action with levels that it holds, if any


class Comparison(Record):
    """The sum of coefficient times action, plus a constant, stands in `relation` to 0."""

    coefficients: dict[int, str]  # by action, as SQL over the context
    constant: str
    relation: Literal["<", "<=", "="]
    plain: bool  # a bare action against something that holds none: that bound needs no margin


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

    @property
    def compared(self) -> set[int]:
        """The actions that some comparison bounds."""
        comparisons = (comparison for clause in self.clauses for comparison in clause.comparisons)
        return {action for comparison in comparisons for action in comparison.coefficients}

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
                span = slice(*space.first_levels[test.action : test.action + 2])
                levels[:, used, span] &= _levels_passing(test, space, contexts)[:, None]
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
    never = (slope == 0) & {"=": constant != 0, "<": constant >= 0, "<=": constant > 0}[relation]
    floor = np.where((slope < 0) | (equal & (slope != 0)), root, -np.inf)
    ceiling = np.where((slope > 0) | (equal & (slope != 0)), root, np.inf)
    return np.where(never, np.inf, floor), ceiling


def _levels_passing(test: Test, space: ActionSpace, contexts: pl.DataFrame) -> Array:
    assert test.action is not None
    levels = np.array(space.actions[test.action].levels)
    tried = np.broadcast_to(levels[:, None, None], (len(levels), len(space.actions), len(contexts)))
    tree = from_sql(test.sql)
    return holds(tree, with_actions(space, contexts, tried, columns_of(tree))).reshape(len(levels), -1).T


def uses[Part: (Test, Comparison)](parts_by_clause: Sequence[Sequence[Part]]) -> list[tuple[Part, Array]]:
    """Each distinct part, with a mask of the clauses that hold it."""
    distinct = {repr(part): part for parts in parts_by_clause for part in parts}
    return [(part, np.array([part in parts for parts in parts_by_clause])) for part in distinct.values()]


def state_requirements(conditions: Sequence[str], space: ActionSpace) -> Requirements:
    clauses = [Clause()]
    for sql in conditions:
        clauses = _both(clauses, _clauses(from_sql(sql), space, negated=False))
    return Requirements(conditions=tuple(conditions), clauses=tuple(clauses))


def _both(left: list[Clause], right: list[Clause]) -> list[Clause]:
    _check_count(len(left) * len(right))
    pairs = product(left, right)
    return [Clause(tests=a.tests + b.tests, comparisons=a.comparisons + b.comparisons) for a, b in pairs]


def _check_count(clauses: int) -> None:
    if clauses > MOST_CLAUSES:
        raise InputError(
            f"The requirements unfold into more than {MOST_CLAUSES} alternatives. Use fewer ORs that hold "
            "actions; a bound can depend on context, as in dose <= CASE WHEN age < 18 THEN 5 ELSE 10 END."
        )


def _clauses(node: Tree, space: ActionSpace, negated: bool) -> list[Clause]:
    node = node.unnest()
    held = [space.names.index(name) for name in columns_of(node) if name in space.names]
    if not held or (len(held) == 1 and space.actions[held[0]].discrete):
        sql = to_sql(exp.Not(this=exp.paren(node)) if negated else node)
        return [Clause(tests=(Test(sql=sql, action=held[0] if held else None),))]
    match node:
        case exp.Not():
            return _clauses(node.this, space, not negated)
        case exp.And() | exp.Or():
            left, right = _clauses(node.left, space, negated), _clauses(node.right, space, negated)
            _check_count(len(left) + len(right))
            return _both(left, right) if isinstance(node, exp.And) != negated else left + right
        case exp.In() if node.expressions:
            _check_count(len(node.expressions))
            options = (_compare(exp.EQ, node.this, option) for option in node.expressions)
            return _clauses(exp.or_(*options), space, negated)
        case exp.Between():
            above = _compare(exp.GTE, node.this, node.args["low"])
            return _clauses(exp.and_(above, _compare(exp.LTE, node.this, node.args["high"])), space, negated)
        case exp.Is() if isinstance(node.expression, exp.Null) and isinstance(node.this.unnest(), exp.Column):
            return [Clause()] if negated != bool(node.args.get("negate")) else []  # an action is never a gap
        case _ if type(node) in COMPARISONS:
            relation = _OPPOSITES[type(node)] if negated else type(node)
            sides = [exp.LT, exp.GT] if relation is exp.NEQ else [relation]
            return [Clause(comparisons=(_linear(node, side, space),)) for side in sides]
    raise _not_linear(node)


def _compare(relation: type[exp.Binary], left: Tree, right: Tree) -> Tree:
    return relation(this=left.copy(), expression=right.copy())


def _linear(node: Tree, relation: type, space: ActionSpace) -> Comparison:
    sides = [node.this, node.expression]
    lesser, greater = reversed(sides) if relation in (exp.GT, exp.GTE) else sides
    terms = linear_terms(exp.Sub(this=exp.paren(lesser), expression=exp.paren(greater)), space.names)
    constant = terms.pop(CONSTANT, exp.Literal.number(0))
    coefficients = {}
    for term, coefficient in terms.items():
        column = from_sql(term)
        action = space.actions[space.names.index(column.name)] if isinstance(column, exp.Column) else None
        if action is None or (action.discrete and action.levels != action.values):
            raise _not_linear(node)
        coefficients[space.names.index(action.name)] = to_sql(coefficient)
    actions = [space.actions[index] for index in coefficients]
    bare = any(isinstance(inner := side.unnest(), exp.Column) and inner.name in space.names for side in sides)
    once = sum(column.name in space.names for column in node.find_all(exp.Column)) == 1
    stepped = all(action.discrete or action.kind == "integer" for action in actions)
    return Comparison(
        coefficients=coefficients,
        constant=to_sql(constant),
        relation="=" if relation is exp.EQ else "<" if relation in (exp.LT, exp.GT) else "<=",
        # Steps can land exactly on a bound, which a margin would forbid.
        plain=stepped or (bare and once and actions[0].kind != "share"),
    )


def _not_linear(node: Tree) -> InputError:
    return InputError(
        f"--require cannot keep {to_sql(node)}. Compare sums of numeric actions, each times a number or a context "
        "column; compare a choice with its labels; and join such conditions with AND, OR and NOT."
    )
