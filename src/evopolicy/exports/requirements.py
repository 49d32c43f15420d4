"""`policies.requirements` as a program: what a clause leaves open to a row, and the move into its planes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evopolicy.exports import program as ops
from evopolicy.exports.contexts import Row
from evopolicy.exports.expressions import constant, holds, number_of
from evopolicy.exports.program import FALSE, TRUE, Value, clip, floor, pick, value_of, where
from evopolicy.policies.projection import EQUALITY_TOLERANCE, OVERSHOOT, SWEEPS
from evopolicy.policies.requirements import ROUNDING_MARGIN, STRICT_MARGIN, Comparison, uses
from evopolicy.policies.table_policy import Harness
from evopolicy.spaces import Action, ActionSpace


class Plane(NamedTuple):
    """The sum of coefficients times actions, plus the constant, is at most 0, or exactly 0."""

    coefficients: list[Value]
    constant: Value
    equality: bool
    applies: Value


class Side(NamedTuple):
    """What a box leaves open to one action."""

    action: Action
    low: Value
    high: Value
    levels: list[Value]  # whether each is open

    def within(self, low: ops.Operand, high: ops.Operand) -> Side:
        return self._replace(low=ops.greatest(self.low, low), high=ops.least(self.high, high))


def reach_of(action: Action) -> float:
    return (action.span[1] - action.span[0]) / 2


def units_of(space: ActionSpace, row: Row) -> list[Value]:
    """What 1 inside is in the table's units; -1 where a mixture's total is missing."""
    units = [value_of(1)] * len(space.actions)
    for mixture in space.mixtures:
        size = row[mixture.total] if isinstance(mixture.total, str) else constant(mixture.total)
        for member in mixture.members:
            units[member] = where(size.gap, -1, size.value)
    return units


def allowed_by(harness: Harness, row: Row, clause: Value) -> tuple[Value, list[Side], list[Plane]]:
    """Whether the clause at this position is open to the row at all, its box, and the planes that cut it."""
    space, clauses = harness.space, harness.requirements.clauses
    units = units_of(space, row)
    opened = ops.all_of(unit >= 0 for unit in units)
    ends = zip(space.actions, *space.bounds, strict=True)
    box = [Side(each, value_of(low), value_of(high), [TRUE] * len(each.levels)) for each, low, high in ends]
    shares = [[value_of(int(at in each.members)) for at in range(len(units))] for each in space.mixtures]
    planes = [Plane(members, value_of(-1), True, TRUE) for members in shares]
    for test, used in uses([option.tests for option in clauses]):
        idle = ~pick(used, clause)
        if test.action is None:
            opened &= idle | holds(test.sql, row)
            continue
        action, *_, levels = box[test.action]
        for position, value in enumerate(action.values):
            levels[position] &= idle | holds(test.sql, {**row, action.name: constant(value)})
    for comparison, used in uses([option.comparisons for option in clauses]):
        applies = pick(used, clause)
        finite, coefficients, offset = _plane_of(comparison, space, row)
        opened &= ~applies | finite
        if len(comparison.coefficients) > 1:
            planes.append(Plane(coefficients, offset, comparison.relation == "=", applies))
            continue
        (index,) = comparison.coefficients
        lower, upper = _interval(coefficients[index], offset, comparison.relation)
        box[index] = box[index].within(where(applies, lower, -math.inf), where(applies, upper, math.inf))
    return opened, box, planes


def _plane_of(comparison: Comparison, space: ActionSpace, row: Row) -> tuple[Value, list[Value], Value]:
    """Whether every term is finite; the coefficients; the constant with the margin that the relation needs."""
    units = units_of(space, row)
    terms = [value_of(0)] * len(units) + [number_of(comparison.constant, row)]
    for index, sql in comparison.coefficients.items():
        terms[index] = number_of(sql, row) * units[index]
    finite = [~ops.is_nan(term) & (abs(term) < math.inf) for term in terms]
    *coefficients, offset = (where(sound, term, 0) for sound, term in zip(finite, terms, strict=True))
    if comparison.relation == "<" or (comparison.relation == "<=" and not comparison.plain):
        sizes = (abs(term) * most for term, most in zip(coefficients, abs(space.bounds).max(0), strict=True))
        size = ops.total(sizes) + abs(offset)
        lenient = where(offset.equals(0), 0, ROUNDING_MARGIN)
        offset += size * (STRICT_MARGIN if comparison.relation == "<" else lenient)
    return ops.all_of(finite), coefficients, offset


def _interval(slope: Value, offset: Value, relation: str) -> tuple[Value, Value]:
    flat, equal = slope.equals(0), relation == "="
    root = -offset / where(flat, 1, slope)
    never = flat & (~offset.equals(0) if equal else offset >= 0 if relation == "<" else offset > 0)
    lower = where(~flat if equal else slope < 0, root, -math.inf)
    return where(never, math.inf, lower), where(~flat if equal else slope > 0, root, math.inf)


def move_into_planes(
    box: list[Side], planes: list[Plane], start: list[Value], wanted: Value
) -> tuple[Value, list[Value]]:
    """Whether a way was found, and the point. Nothing is tried unless `wanted`."""
    # An action that no plane holds stays where it is.
    held = [at for at in range(len(start)) if any(p.coefficients[at] is not value_of(0) for p in planes)]
    planes = [plane._replace(coefficients=[plane.coefficients[index] for index in held]) for plane in planes]
    box = [box[index] for index in held]
    found, point = _settle(planes, box, [start[index] for index in held], wanted)
    for place, side in enumerate(box):
        if side.action.kind in ("real", "share"):
            continue
        waiting, free, found = found, point, FALSE
        for step in _steps_around(side, free[place]):
            box[place] = side._replace(low=step, high=step)
            settled, moved = _settle(planes, box, [*free[:place], step, *free[place + 1 :]], waiting & ~found)
            point, found = ops.where_each(settled, moved, point), found | settled
        box[place] = side._replace(low=point[place], high=point[place])
    return found, [point[held.index(at)] if at in held else value for at, value in enumerate(start)]


def _steps_around(side: Side, amount: Value) -> tuple[Value, Value]:
    below, above = (side.low, side.high) if side.action.discrete else (floor(amount), ops.ceiling(amount))
    for level, usable in zip(side.action.levels, side.levels, strict=True):
        below = where(usable & (amount >= level), ops.greatest(below, level), below)
        above = where(usable & (amount <= level), ops.least(above, level), above)
    nearer_below = amount - below <= above - amount
    return where(nearer_below, below, above), where(nearer_below, above, below)


def _settle(planes: list[Plane], box: list[Side], start: list[Value], go: Value) -> tuple[Value, list[Value]]:
    """The three nested loops of `policies.projection._settle` are one here, since SQL cannot nest recursion."""

    def step(state: Sequence[Value]) -> list[Value]:
        """One shift towards one plane. A shift that the box blocks is followed by another."""
        _, _, kept, sweep, current, shifts, left, *point = state
        slopes = [pick([plane.coefficients[at] for plane in planes], current) for at in range(len(point))]
        offset, equality, applies = (pick([plane[field] for plane in planes], current) for field in (1, 2, 3))
        measured = where(applies, _excess(slopes, offset, equality, point), 0)
        holding, fresh = measured.equals(0), shifts.equals(0)
        excess = where(fresh, measured * where((sweep > 1) & ~equality, OVERSHOOT, 1), left)
        stiffness, blocked, left, moved = _shift(slopes, box, excess, point)
        failed = stiffness.equals(0) & ~holding
        again = blocked & (shifts < len(point))
        kept &= ~fresh | holding
        swept = ~again & current.equals(len(planes) - 1)
        settled = swept & kept
        going = ~(failed | settled | (swept & sweep.equals(SWEEPS - 1)))
        next_plane = where(again, current, where(swept, 0, current + 1))
        counters = [where(swept, sweep + 1, sweep), next_plane, where(again, shifts + 1, 0)]
        return [going, settled, kept | swept, *counters, left, *moved]

    last = ops.repeat([go, FALSE, TRUE, 0, 0, 0, 0, *start], step)
    return last[1], last[-len(start) :]


def _excess(slopes: Sequence[Value], offset: Value, equality: Value, point: Sequence[Value]) -> Value:
    terms = [offset, *(slope * amount for slope, amount in zip(slopes, point, strict=True))]
    over, slack = ops.total(terms), EQUALITY_TOLERANCE * ops.total(map(abs, terms))
    return where(equality, where(abs(over) > slack, over, 0), where(over > 0, over + slack, 0))


def _shift(
    slopes: list[Value], box: list[Side], excess: Value, point: list[Value]
) -> tuple[Value, Value, Value, list[Value]]:
    """The stiffness, whether the box blocked the shift, the excess that is left, and the new point."""
    sides, stiffness = list(zip(slopes, box, point, strict=True)), value_of(0)
    for slope, (action, lowest, highest, _), amount in sides:
        can_move = ((slope * excess > 0) & (amount > lowest)) | ((slope * excess < 0) & (amount < highest))
        stiffness += where(can_move, (slope * reach_of(action)) * (slope * reach_of(action)), 0)
    rate = where(stiffness.equals(0), 0, excess / stiffness)
    moved, blocked = [], []
    for slope, (action, lowest, highest, _), amount in sides:
        wanted = amount - rate * slope * reach_of(action) ** 2
        moved.append(clip(wanted, lowest, highest))
        blocked.append(~moved[-1].equals(wanted) & ~moved[-1].equals(amount))
        excess += slope * (moved[-1] - amount)
    return stiffness, ops.any_of(blocked), excess, moved
