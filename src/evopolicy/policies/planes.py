"""Moving one action inside a box until it keeps linear conditions: a mixture's sum, or `a + b <= 10`."""

from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import borrowing
from evopolicy.runs.record import Array

REAL, INTEGER, ORDERED, CHOICE = range(4)
SWEEPS = 200
EQUALITY_TOLERANCE = 1e-12  # relative to the size of the terms
OVERSHOOT = 1.5


class Layout(NamedTuple):
    """An action space as arrays."""

    kinds: Array
    first_outputs: Array
    first_levels: Array
    levels: Array
    off: Array  # the amount behind a closed gate
    lowest: Array  # the amount for the output -1
    reach: Array  # the amount for one unit of output


class Box(NamedTuple):
    low: Array
    high: Array
    levels: Array  # which of all levels it holds


@borrowing
def move_into_planes(
    layout: Layout, box: Box, planes: Array, equalities: Array, members: Array, point: Array, scratch: Array
) -> bool:
    """Move `point` so that it keeps the member planes. False if no way was found.

    It moves freely first. Then each stepped action in turn is fixed at the step below or above, and
    the rest move again.
    """
    low, high, saved = scratch[0], scratch[1], scratch[2]
    _copy(box.low, low)
    _copy(box.high, high)
    if not _settle(layout.reach, planes, equalities, members, low, high, point):
        return False
    for action in range(len(point)):
        if layout.kinds[action] == REAL or low[action] == high[action]:
            continue
        _copy(point, saved)
        for step in _steps_around(layout, box, action, point[action]):
            _copy(saved, point)
            low[action] = high[action] = point[action] = step
            if _settle(layout.reach, planes, equalities, members, low, high, point):
                break
        else:
            return False
    return True


@borrowing
def _copy(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@borrowing
def _steps_around(layout: Layout, box: Box, action: int, amount: float) -> tuple[float, float]:
    """The allowed steps on either side of an amount, the nearer first."""
    below, above = np.floor(amount), np.ceil(amount)
    if layout.kinds[action] != INTEGER:
        below, above = box.low[action], box.high[action]
        for level in range(layout.first_levels[action], layout.first_levels[action + 1]):
            if box.levels[level] and layout.levels[level] <= amount:
                below = max(below, layout.levels[level])
            if box.levels[level] and layout.levels[level] >= amount:
                above = min(above, layout.levels[level])
    return (below, above) if amount - below <= above - amount else (above, below)


@borrowing
def _settle(
    reach: Array, planes: Array, equalities: Array, members: Array, low: Array, high: Array, point: Array
) -> bool:
    """Project on to each broken plane in turn until none is. With one plane, that is exact."""
    for sweep in range(SWEEPS):
        kept = True
        for plane in range(len(planes)):
            if members[plane]:
                excess = _excess(planes, plane, equalities[plane], point)
                if excess != 0:
                    kept = False
                    # Overshooting an inequality ends the zigzag between several planes.
                    stretch = OVERSHOOT if sweep > 1 and not equalities[plane] else 1.0
                    left = _shift(reach, planes, plane, excess * stretch, low, high, point)
                    if left and _excess(planes, plane, equalities[plane], point) != 0:
                        return False
        if kept:
            return True
    return False


@borrowing
def _excess(planes: Array, plane: int, equality: bool, point: Array) -> float:
    """By how much to lower the plane's sum: 0 if it holds, and a hair more than needed for an inequality."""
    total = planes[plane, len(point)]
    size = abs(total)
    for action in range(len(point)):
        total += planes[plane, action] * point[action]
        size += abs(planes[plane, action] * point[action])
    if equality:
        return total if abs(total) > EQUALITY_TOLERANCE * size else 0.0
    return total + EQUALITY_TOLERANCE * size if total > 0 else 0.0


@borrowing
def _shift(
    reach: Array, planes: Array, plane: int, excess: float, low: Array, high: Array, point: Array
) -> bool:
    """Lower the plane's sum by `excess` by the shortest way inside the box. True if the box ran out."""
    for _ in range(len(point) + 1):
        stiffness = 0.0
        for action in range(len(point)):
            push = planes[plane, action] * excess
            if (push > 0 and point[action] > low[action]) or (push < 0 and point[action] < high[action]):
                stiffness += (planes[plane, action] * reach[action]) ** 2
        if stiffness == 0:
            return True
        rate, blocked = excess / stiffness, False
        for action in range(len(point)):
            wanted = point[action] - rate * planes[plane, action] * reach[action] ** 2
            moved = min(high[action], max(low[action], wanted))
            blocked |= moved != wanted and moved != point[action]
            excess += planes[plane, action] * (moved - point[action])
            point[action] = moved
        if not blocked:
            break
    return False
