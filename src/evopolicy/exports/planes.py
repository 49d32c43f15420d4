"""`policies.planes` as a program. Its three nested loops are one here, since SQL cannot nest recursion."""

from collections.abc import Sequence
from typing import NamedTuple

from evopolicy.exports.blocks import repeat
from evopolicy.exports.program import (
    FALSE,
    TRUE,
    Value,
    ceiling,
    clip,
    floor,
    greatest,
    least,
    pick,
    some,
    total,
    value_of,
    where,
)
from evopolicy.exports.requirements import Plane
from evopolicy.policies.planes import EQUALITY_TOLERANCE, OVERSHOOT, SWEEPS
from evopolicy.spaces import Action, ActionSpace


class Box(NamedTuple):
    low: list[Value]  # by action
    high: list[Value]
    levels: list[list[Value]]  # by action and level: whether it holds that level


def reach_of(action: Action) -> float:
    return (action.span[1] - action.span[0]) / 2


def move_into_planes(
    space: ActionSpace, box: Box, planes: Sequence[Plane], start: Sequence[Value], wanted: Value
) -> tuple[Value, list[Value]]:
    """Whether a way was found, and the point. Nothing is tried unless `wanted`."""
    zero = value_of(0)
    # An action that no plane holds stays where it is.
    held = [
        index for index in range(len(start)) if any(each.coefficients[index] is not zero for each in planes)
    ]
    planes = [each._replace(coefficients=[each.coefficients[index] for index in held]) for each in planes]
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


def _steps_around(action: Action, box: Box, index: int, amount: Value) -> tuple[Value, Value]:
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
    def step(state: Sequence[Value]) -> list[Value]:
        """One shift towards one plane. A shift that the box blocks is followed by another."""
        _, _, kept, sweep, current, shifts, left, *point = state
        slopes = [
            pick(column, current) for column in zip(*(each.coefficients for each in planes), strict=True)
        ]
        offset, equality, applies = (pick([each[field] for each in planes], current) for field in (1, 2, 3))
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
