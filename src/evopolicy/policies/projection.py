"""From a genome's outputs to the nearest actions that the guard and the requirements allow.

Each pair of a region and a clause is a box, perhaps cut by planes. A row's action is the nearest point
of any of them. If its context's own boxes are all empty, the usual action is moved into anything that
was ever tried and, failing that, into anything that the requirements allow.
"""

from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.policies.guard import Tried
from evopolicy.policies.requirements import Allowed
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.threads import spread

REAL, INTEGER, ORDERED, CHOICE = range(4)
_KINDS = {"real": REAL, "share": REAL, "integer": INTEGER, "ordered": ORDERED, "choice": CHOICE}
SWEEPS = 200
EQUALITY_TOLERANCE = 1e-12  # relative to the size of the terms
OVERSHOOT = 1.5
POLICY, FALLBACK, INFEASIBLE = range(3)
STATUSES = ("policy", "fallback", "infeasible")
TRIED_HERE, TRIED_ANYWHERE, ANYTHING = range(3)
_ROWS_A_BLOCK = 16


class Axes(NamedTuple):
    """An action space as arrays, with one axis for each action."""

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
    axes: Axes, box: Box, planes: Array, equalities: Array, members: Array, point: Array, scratch: Array
) -> bool:
    """Move `point` so that it keeps the member planes. False if no way was found.

    It moves freely first. Then each stepped action in turn is fixed at the step below or above, and
    the rest move again.
    """
    low, high, saved = scratch[0], scratch[1], scratch[2]
    _copy(box.low, low)
    _copy(box.high, high)
    if not _settle(axes.reach, planes, equalities, members, low, high, point):
        return False
    for action in range(len(point)):
        if axes.kinds[action] == REAL or low[action] == high[action]:
            continue
        _copy(point, saved)
        for step in _steps_around(axes, box, action, point[action]):
            _copy(saved, point)
            low[action] = high[action] = point[action] = step
            if _settle(axes.reach, planes, equalities, members, low, high, point):
                break
        else:
            return False
    return True


@borrowing
def _copy(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@borrowing
def _steps_around(axes: Axes, box: Box, action: int, amount: float) -> tuple[float, float]:
    """The allowed steps on either side of an amount, the nearer first."""
    below, above = np.floor(amount), np.ceil(amount)
    if axes.kinds[action] != INTEGER:
        below, above = box.low[action], box.high[action]
        for level in range(axes.first_levels[action], axes.first_levels[action + 1]):
            if box.levels[level] and axes.levels[level] <= amount:
                below = max(below, axes.levels[level])
            if box.levels[level] and axes.levels[level] >= amount:
                above = min(above, axes.levels[level])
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


class _Work(NamedTuple):
    """One row's arrays, with the policies side by side."""

    wish: Array  # (outputs, policies): amounts, and scores for choices
    point: Array  # (actions, policies)
    cost: Array
    gap: Array
    best: Array
    best_cost: Array
    scratch: Array  # (4, actions) for one policy at a time


def axes_of(space: ActionSpace) -> Axes:
    kinds = np.array([_KINDS[action.kind] for action in space.actions])
    levels = np.array([level for action in space.actions for level in action.levels], float)
    lowest, highest = np.array([action.span for action in space.actions]).T.copy()
    off = space.bounds[0].copy()
    return Axes(kinds, space.first_outputs, space.first_levels, levels, off, lowest, (highest - lowest) / 2)


def project(axes: Axes, tried: Tried, allowed: Allowed, outputs: Array) -> tuple[Array, Array]:
    """Actions (policies, actions, rows) and statuses (policies, rows) for outputs (policies, outputs, rows).

    An infeasible row holds the usual action, so that it can still be scored.
    """
    policies, _, rows = outputs.shape
    actions, statuses = np.empty((policies, len(axes.kinds), rows)), np.empty((policies, rows), np.int8)
    asked = np.ascontiguousarray(outputs, np.float32)
    spread(_project_rows, rows, axes, tried, allowed, asked, actions, statuses)
    return actions, statuses


@kernel
def _project_rows(
    start: int,
    stop: int,
    axes: Axes,
    tried: Tried,
    allowed: Allowed,
    outputs: Array,
    actions: Array,
    statuses: Array,
) -> None:
    policies, count = actions.shape[:2]
    point, best = np.empty((count, policies)), np.empty((count, policies))
    cost, gap, best_cost = np.empty(policies), np.empty(policies), np.empty(policies)
    wish, scratch = np.empty((outputs.shape[1], policies)), np.empty((4, count))
    work = _Work(wish, point, cost, gap, best, best_cost, scratch)
    box = Box(np.empty(count), np.empty(count), np.empty(len(axes.levels), np.bool_))
    # Rows are copied in blocks: a single row's values lie one in each cache line.
    # The spare columns keep the rows of a block from competing for the same cache sets.
    asked = np.empty((_ROWS_A_BLOCK, outputs.shape[1] | 1, policies + 16), np.float32)
    given, status = np.empty((_ROWS_A_BLOCK, count, policies)), np.empty((_ROWS_A_BLOCK, policies), np.int8)
    for first in range(start, stop, _ROWS_A_BLOCK):
        size = min(_ROWS_A_BLOCK, stop - first)
        for output in range(outputs.shape[1]):
            for policy in range(policies):
                for offset in range(size):
                    asked[offset, output, policy] = outputs[policy, output, first + offset]
        for offset in range(size):
            _project_row(axes, tried, allowed, first + offset, asked[offset], work, box, status[offset])
            for action in range(count):
                for policy in range(policies):
                    given[offset, action, policy] = best[action, policy]
        for policy in range(policies):
            for offset in range(size):
                statuses[policy, first + offset] = status[offset, policy]
            for action in range(count):
                for offset in range(size):
                    actions[policy, action, first + offset] = given[offset, action, policy]


@borrowing
def _project_row(
    axes: Axes,
    tried: Tried,
    allowed: Allowed,
    row: int,
    asked: Array,
    work: _Work,
    box: Box,
    status: Array,
) -> None:
    for policy in range(len(status)):
        status[policy], work.best_cost[policy] = INFEASIBLE, np.inf
    for tier in range(3):
        follows = tier == TRIED_HERE and not tried.unfamiliar[row]
        for output in range(len(work.wish)):
            for policy in range(len(status)):
                work.wish[output, policy] = asked[output, policy] if follows else tried.usual[row, output]
        _decode(axes, work.wish, work.gap)
        for clause in range(allowed.open.shape[1]):
            for region in range(1 if tier == ANYTHING else len(tried.regions)):
                if _outline(axes, tried, allowed, row, tier, clause, region, box):
                    _nearest_in_box(axes, box, work)
                    if len(allowed.equalities):
                        _cut_by_planes(axes, allowed, row, clause, box, work)
                    _keep_nearer(work)
        unsettled = 0
        for policy in range(len(status)):
            if work.best_cost[policy] == np.inf:
                unsettled += 1
            elif work.best_cost[policy] >= 0:
                status[policy], work.best_cost[policy] = POLICY if follows else FALLBACK, -1.0
        if not unsettled:
            return
    box.low[:], box.high[:], box.levels[:] = -np.inf, np.inf, True
    _nearest_in_box(axes, box, work)
    _keep_nearer(work)


@borrowing
def _decode(axes: Axes, wish: Array, highest: Array) -> None:
    """Outputs to amounts. A choice's scores become how far each falls short of the highest."""
    for action in range(len(axes.kinds)):
        first, end = axes.first_outputs[action], axes.first_outputs[action + 1]
        if axes.kinds[action] == CHOICE:
            highest[:] = -np.inf
            for output in range(first, end):
                for policy in range(len(highest)):
                    highest[policy] = max(highest[policy], wish[output, policy])
            for output in range(first, end):
                for policy in range(len(highest)):
                    wish[output, policy] = highest[policy] - wish[output, policy]
        elif axes.kinds[action] != ORDERED:
            for policy in range(wish.shape[1]):
                amount = axes.lowest[action] + (wish[first, policy] + 1) * axes.reach[action]
                closed = end - first > 1 and wish[end - 1, policy] < 0
                wish[first, policy] = axes.off[action] if closed else amount


@borrowing
def _outline(
    axes: Axes, tried: Tried, allowed: Allowed, row: int, tier: int, clause: int, region: int, box: Box
) -> bool:
    """Fill `box` with what a region and a clause both allow this row. False if that is nothing."""
    cell = tried.cell[row]
    if not allowed.open[row, clause] or (tier == TRIED_HERE and not tried.cell_regions[cell, region]):
        return False
    for action in range(len(axes.kinds)):
        low, high = allowed.low[row, clause, action], allowed.high[row, clause, action]
        if tier != ANYTHING:
            low = max(low, tried.regions[region, 0, action])
            high = min(high, tried.regions[region, 1, action])
        if tier == TRIED_HERE:
            low, high = max(low, tried.low[row, action]), min(high, tried.high[row, action])
        if axes.kinds[action] == INTEGER:
            low, high = np.ceil(low), np.floor(high)
        if axes.kinds[action] >= ORDERED:
            least, most = np.inf, -np.inf
            for level in range(axes.first_levels[action], axes.first_levels[action + 1]):
                tried_here = tier != TRIED_HERE or tried.cell_levels[cell, level]
                usable = allowed.levels[row, clause, level] and tried_here
                box.levels[level] = usable and low <= axes.levels[level] <= high
                if box.levels[level]:
                    least, most = min(least, axes.levels[level]), axes.levels[level]
            low, high = least, most
        if low > high:
            return False
        box.low[action], box.high[action] = low, high
    return True


@borrowing
def _nearest_in_box(axes: Axes, box: Box, work: _Work) -> None:
    """Costs are squared distances in outputs; for a choice, the score given up."""
    wish, point, cost, gap = work.wish, work.point, work.cost, work.gap
    for policy in range(len(cost)):
        cost[policy] = 0.0
    for action in range(len(axes.kinds)):
        kind, output = axes.kinds[action], axes.first_outputs[action]
        if kind < ORDERED:
            low, high, per_unit = box.low[action], box.high[action], 1 / axes.reach[action]
            for policy in range(len(cost)):
                amount = np.floor(wish[output, policy] + 0.5) if kind == INTEGER else wish[output, policy]
                point[action, policy] = min(high, max(low, amount))
                cost[policy] += ((point[action, policy] - wish[output, policy]) * per_unit) ** 2
            continue
        first = axes.first_levels[action]
        levels = axes.first_levels[action + 1] - first
        for policy in range(len(cost)):
            gap[policy] = np.inf
        for position in range(levels):
            if box.levels[first + position]:
                level, place = axes.levels[first + position], 2 * position / (levels - 1) - 1
                source = output + position if kind == CHOICE else output
                for policy in range(len(cost)):
                    miss = wish[source, policy] if kind == CHOICE else (wish[source, policy] - place) ** 2
                    point[action, policy] = level if miss < gap[policy] else point[action, policy]
                    gap[policy] = miss if miss < gap[policy] else gap[policy]
        for policy in range(len(cost)):
            cost[policy] += gap[policy]


@borrowing
def _cut_by_planes(axes: Axes, allowed: Allowed, row: int, clause: int, box: Box, work: _Work) -> None:
    """Move each point that could still be the nearest, and add the move to its cost."""
    planes, members = allowed.planes[row], allowed.members[clause]
    point, scratch = work.scratch[0], work.scratch[1:]
    for policy in range(len(work.cost)):
        if work.cost[policy] < work.best_cost[policy]:
            for action in range(len(point)):
                point[action] = work.point[action, policy]
            if not move_into_planes(axes, box, planes, allowed.equalities, members, point, scratch):
                work.cost[policy] = np.inf
            for action in range(len(point)):
                move = (point[action] - work.point[action, policy]) / axes.reach[action]
                work.cost[policy] += move**2
                work.point[action, policy] = point[action]


@borrowing
def _keep_nearer(work: _Work) -> None:
    cost, best_cost, point, best = work.cost, work.best_cost, work.point, work.best
    for action in range(len(point)):
        for policy in range(len(cost)):
            nearer = cost[policy] < best_cost[policy]
            best[action, policy] = point[action, policy] if nearer else best[action, policy]
    for policy in range(len(cost)):
        best_cost[policy] = cost[policy] if cost[policy] < best_cost[policy] else best_cost[policy]
