"""What one clause of the requirements leaves open to a row: `policies.requirements` as a program."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evopolicy.exports.contexts import Nullable
from evopolicy.exports.expressions import constant, holds, number_of
from evopolicy.exports.program import (
    TRUE,
    Value,
    every,
    greatest,
    is_nan,
    least,
    pick,
    total,
    value_of,
    where,
)
from evopolicy.policies.requirements import ROUNDING_MARGIN, STRICT_MARGIN, Comparison, Requirements, uses
from evopolicy.spaces import ActionSpace


class Plane(NamedTuple):
    """The sum of coefficients times actions, plus the constant, is at most 0, or exactly 0."""

    coefficients: list[Value]
    constant: Value
    equality: bool
    applies: Value


class Allowed(NamedTuple):
    open: Value
    low: list[Value]  # by action
    high: list[Value]
    levels: list[list[Value]]  # by action and level
    planes: list[Plane]


def units_of(space: ActionSpace, row: Mapping[str, Nullable]) -> list[Value]:
    """What 1 inside is in the table's units; -1 where a mixture's total is missing."""
    units = [value_of(1)] * len(space.actions)
    for mixture in space.mixtures:
        size = row[mixture.total] if isinstance(mixture.total, str) else constant(mixture.total)
        for member in mixture.members:
            units[member] = where(size.gap, -1, size.value)
    return units


def allowed_by(
    requirements: Requirements, space: ActionSpace, row: Mapping[str, Nullable], clause: Value
) -> Allowed:
    units = units_of(space, row)
    opened = every(unit >= 0 for unit in units)
    low, high = ([value_of(end) for end in ends] for ends in space.bounds)
    levels = [[TRUE] * len(action.levels) for action in space.actions]
    planes = [
        Plane(
            [value_of(int(index in mixture.members)) for index in range(len(units))], value_of(-1), True, TRUE
        )
        for mixture in space.mixtures
    ]
    for test, used in uses([each.tests for each in requirements.clauses]):
        idle = ~pick(used, clause)
        if test.action is None:
            opened &= idle | holds(test.sql, row)
            continue
        action = space.actions[test.action]
        for position, value in enumerate(action.values):
            levels[test.action][position] &= idle | holds(test.sql, {**row, action.name: constant(value)})
    for comparison, used in uses([each.comparisons for each in requirements.clauses]):
        applies = pick(used, clause)
        finite, coefficients, offset = _plane_of(comparison, space, row, units)
        opened &= ~applies | finite
        if len(comparison.coefficients) > 1:
            planes.append(Plane(coefficients, offset, comparison.relation == "=", applies))
            continue
        (index,) = comparison.coefficients
        floor, ceiling = _interval(coefficients[index], offset, comparison.relation)
        low[index] = greatest(low[index], where(applies, floor, -math.inf))
        high[index] = least(high[index], where(applies, ceiling, math.inf))
    return Allowed(opened, low, high, levels, planes)


def _plane_of(
    comparison: Comparison, space: ActionSpace, row: Mapping[str, Nullable], units: list[Value]
) -> tuple[Value, list[Value], Value]:
    """Whether every term is finite; the coefficients; the constant with the margin that the relation needs."""
    terms = [value_of(0)] * len(units) + [number_of(comparison.constant, row)]
    for index, sql in comparison.coefficients.items():
        terms[index] = number_of(sql, row) * units[index]
    finite = [~is_nan(term) & (abs(term) < math.inf) for term in terms]
    *coefficients, offset = (where(sound, term, 0) for sound, term in zip(finite, terms, strict=True))
    if comparison.relation == "<" or (comparison.relation == "<=" and not comparison.plain):
        largest = np.abs(space.bounds).max(axis=0)
        size = total(abs(term) * most for term, most in zip(coefficients, largest, strict=True)) + abs(offset)
        lenient = where(offset.equals(0), 0, ROUNDING_MARGIN)
        offset += size * (STRICT_MARGIN if comparison.relation == "<" else lenient)
    return every(finite), coefficients, offset


def _interval(slope: Value, offset: Value, relation: str) -> tuple[Value, Value]:
    flat, equal = slope.equals(0), relation == "="
    root = -offset / where(flat, 1, slope)
    never = flat & (~offset.equals(0) if equal else offset >= 0 if relation == "<" else offset > 0)
    floor = where(~flat if equal else slope < 0, root, -math.inf)
    return where(never, math.inf, floor), where(~flat if equal else slope > 0, root, math.inf)
