"""`policies.requirements` as a program: what a clause leaves open to a row, and the move into its planes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evopolicy.exports.contexts import Nullable
from evopolicy.exports.expressions import constant, holds, number_of
from evopolicy.exports.program import (
    FALSE,
    TRUE,
    Value,
    ceiling,
    clip,
    every,
    floor,
    greatest,
    is_nan,
    least,
    pick,
    repeat,
    some,
    total,
    value_of,
    where,
)
from evopolicy.policies.projection import EQUALITY_TOLERANCE, OVERSHOOT, SWEEPS
from evopolicy.policies.requirements import ROUNDING_MARGIN, STRICT_MARGIN, Comparison, Requirements, uses
from evopolicy.spaces import Action, ActionSpace


class Plane(NamedTuple):
    """The sum of coefficients times actions, plus the constant, is at most 0, or exactly 0."""

    coefficients: list[Value]
    constant: Value
    equality: bool
    applies: Value


class AllowedValues(NamedTuple):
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
) -> AllowedValues:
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
    for test, used in uses([option.tests for option in requirements.clauses]):
        idle = ~pick(used, clause)
        if test.action is None:
            opened &= idle | holds(test.sql, row)
            continue
        action = space.actions[test.action]
        for position, value in enumerate(action.values):
            levels[test.action][position] &= idle | holds(test.sql, {**row, action.name: constant(value)})
    for comparison, used in uses([option.comparisons for option in requirements.clauses]):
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
    return AllowedValues(opened, low, high, levels, planes)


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


class BoxValues(NamedTuple):
    low: list[Value]  # by action
    high: list[Value]
    levels: list[list[Value]]  # by action and level: whether it holds that level


def reach_of(action: Action) -> float:
    return (action.span[1] - action.span[0]) / 2


def move_into_planes(
    space: ActionSpace, box: BoxValues, planes: Sequence[Plane], start: Sequence[Value], wanted: Value
) -> tuple[Value, list[Value]]:
    """Whether a way was found, and the point. Nothing is tried unless `wanted`."""
    zero = value_of(0)
    # An action that no plane holds stays where it is.
    held = [
        index for index in range(len(start)) if any(plane.coefficients[index] is not zero for plane in planes)
    ]
    planes = [plane._replace(coefficients=[plane.coefficients[index] for index in held]) for plane in planes]
    reach = [reach_of(space.actions[index]) for index in held]
    low, high, point = ([values[index] for index in held] for values in (box.low, box.high, start))
    found, point = _settle(planes, reach, low, high, point, wanted)
    for place, index in enumerate(held):
        if space.actions[index].kind in ("real", "share"):
            continue
        waiting, free, found = found, point, FALSE
        for step in _steps_around(space.actions[index], box, index, free[place]):
            fixed = [[*values[:place], step, *values[place + 1 :]] for values in (low, high, free)]
            settled, moved = _settle(planes, reach, fixed[0], fixed[1], fixed[2], waiting & ~found)
            point = [where(settled, *pair) for pair in zip(moved, point, strict=True)]
            found |= settled
        low[place] = high[place] = point[place]
    moved_by_index = dict(zip(held, point, strict=True))
    return found, [moved_by_index.get(index, value) for index, value in enumerate(start)]


def _steps_around(action: Action, box: BoxValues, index: int, amount: Value) -> tuple[Value, Value]:
    below, above = (box.low[index], box.high[index]) if action.discrete else (floor(amount), ceiling(amount))
    for level, usable in zip(action.levels, box.levels[index], strict=True):
        below = where(usable & (amount >= level), greatest(below, level), below)
        above = where(usable & (amount <= level), least(above, level), above)
    nearer_below = amount - below <= above - amount
    return where(nearer_below, below, above), where(nearer_below, above, below)


def _settle(
    planes: Sequence[Plane],
    reach: Sequence[float],
    low: Sequence[Value],
    high: Sequence[Value],
    start: Sequence[Value],
    wanted: Value,
) -> tuple[Value, list[Value]]:
    """The three nested loops of `policies.projection._settle` are one here, since SQL cannot nest recursion."""

    def step(state: Sequence[Value]) -> list[Value]:
        """One shift towards one plane. A shift that the box blocks is followed by another."""
        _, _, kept, sweep, current, shifts, left, *point = state
        slopes = [
            pick(column, current) for column in zip(*(plane.coefficients for plane in planes), strict=True)
        ]
        offset, equality, applies = (pick([plane[field] for plane in planes], current) for field in (1, 2, 3))
        measured = where(applies, _excess(slopes, offset, equality, point), 0)
        holding, fresh = measured.equals(0), shifts.equals(0)
        excess = where(fresh, measured * where((sweep > 1) & ~equality, OVERSHOOT, 1), left)
        stiffness, blocked, left, moved = _shift(slopes, reach, excess, low, high, point)
        failed = stiffness.equals(0) & ~holding
        again = blocked & (shifts < len(point))
        kept &= ~fresh | holding
        swept = ~again & current.equals(len(planes) - 1)
        settled = swept & kept
        going = ~(failed | settled | (swept & sweep.equals(SWEEPS - 1)))
        next_plane = where(again, current, where(swept, 0, current + 1))
        counters = [where(swept, sweep + 1, sweep), next_plane, where(again, shifts + 1, 0)]
        return [going, settled, kept | swept, *counters, left, *moved]

    last = repeat([wanted, FALSE, TRUE, 0, 0, 0, 0, *start], step)
    return last[1], last[-len(start) :]


def _excess(slopes: Sequence[Value], offset: Value, equality: Value, point: Sequence[Value]) -> Value:
    terms = [offset, *(slope * amount for slope, amount in zip(slopes, point, strict=True))]
    over, slack = total(terms), EQUALITY_TOLERANCE * total(map(abs, terms))
    return where(equality, where(abs(over) > slack, over, 0), where(over > 0, over + slack, 0))


def _shift(
    slopes: Sequence[Value],
    reach: Sequence[float],
    excess: Value,
    low: Sequence[Value],
    high: Sequence[Value],
    point: Sequence[Value],
) -> tuple[Value, Value, Value, list[Value]]:
    """The stiffness, whether the box blocked the shift, the excess that is left, and the new point."""
    sides = list(zip(slopes, reach, low, high, point, strict=True))
    stiffness = total(
        where(
            ((slope * excess > 0) & (amount > lowest)) | ((slope * excess < 0) & (amount < highest)),
            (slope * size) * (slope * size),
            0,
        )
        for slope, size, lowest, highest, amount in sides
    )
    rate = where(stiffness.equals(0), 0, excess / stiffness)
    moved, blocked = [], []
    for slope, size, lowest, highest, amount in sides:
        wanted = amount - rate * slope * size**2
        moved.append(clip(wanted, lowest, highest))
        blocked.append(~moved[-1].equals(wanted) & ~moved[-1].equals(amount))
        excess += slope * (moved[-1] - amount)
    return stiffness, some(blocked), excess, moved
