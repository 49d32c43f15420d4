"""A table's policy as a program: encoder, genome, and `policies.projection` into guard and requirements."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evopolicy.exports.contexts import Nullable, TriedValues, encode, observations, read_column, tried_for
from evopolicy.exports.genomes import network_outputs, rule_actions
from evopolicy.exports.program import (
    FALSE,
    Alternative,
    Output,
    Value,
    ceiling,
    cheapest,
    clip,
    every,
    floor,
    greatest,
    least,
    pick,
    random_lot,
    single,
    total,
    value_of,
    where,
)
from evopolicy.exports.requirements import (
    AllowedValues,
    BoxValues,
    allowed_by,
    move_into_planes,
    reach_of,
    units_of,
)
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.policies.encoder import Encoding
from evopolicy.policies.projection import ANYTHING, FALLBACK, INFEASIBLE, POLICY, STATUSES, TRIED_HERE
from evopolicy.policies.table_policy import OUTPUT_PRECISION, Harness, Lottery, Policy, TablePolicy
from evopolicy.spaces import Action, ActionSpace, Reading

_MOST_UNROLLED = 4  # boxes; with so few, SQL needs no join


class TableProgram(NamedTuple):
    readings: Mapping[str, Reading]
    outputs: list[Output]  # each action, then the status
    encodings: Sequence[Encoding] = ()  # what the training table held, for cells whose spelling is lost


def table_program(harness: Harness, policy: Policy, lot: str | None = None) -> TableProgram:
    """`lot` names a further column, from which a lottery takes each row's lot."""
    harness = harness.of(policy)
    space, readings = harness.space, harness.encoder.readings
    row = {name: read_column(name, reading) for name, reading in readings.items()}
    features, unfamiliar = encode(harness.encoder, row)
    tried = tried_for(harness.guard, space, features, unfamiliar)
    possible = [_possible_levels(harness, index) for index in range(len(space.actions))]
    projection = _Projection(harness, row, tried, possible)

    def said_by(genome: RulesGenome, member: TablePolicy) -> list[Value]:
        return rule_actions(
            genome, member.individual, lambda column, _: row[genome.vocabulary.columns[column].name]
        )

    def asked_by(member: TablePolicy) -> list[Value]:
        if rules := as_rules(member.genome):
            return outputs_for(space, said_by(rules, member))
        return network_outputs(member.genome, member.individual, observations(harness.encoder, features))[0]

    if isinstance(policy, Lottery):
        asked = drawn(policy, asked_by, tried.cell, lot_of(lot))
        for index in space.continuous if policy.usual_amounts else ():
            span = slice(*space.first_outputs[index : index + 2])
            asked[span] = _outputs_for(space.actions[index], tried.usual[index])
        point, status = projection.of(asked)
    else:
        point, status = projection.of(asked_by(policy))
        if rules := as_rules(policy.genome):
            point = _as_said(harness, said_by(rules, policy), point, status)
    outputs = [
        _output(action, amount * unit, status.equals(INFEASIBLE), levels)
        for action, amount, unit, levels in zip(
            space.actions, point, units_of(space, row), possible, strict=True
        )
    ]
    inputs = readings | ({lot: Reading(kind="number")} if lot else {})
    return TableProgram(inputs, [*outputs, Output("status", status, STATUSES)], harness.encoder.columns)


def _as_said(harness: Harness, said: list[Value], point: list[Value], status: Value) -> list[Value]:
    """A rule that says 0.3 prescribes 0.3, and not its float32, unless a requirement bounds that amount."""
    exact = list(point)
    for index in set(harness.space.continuous) - harness.requirements.compared:
        slack = OUTPUT_PRECISION * 2 * reach_of(harness.space.actions[index])
        stands = (abs(point[index] - said[index]) <= slack) & status.equals(POLICY)
        exact[index] = where(stands, said[index], point[index])
    return exact


def outputs_for(space: ActionSpace, amounts: Sequence[Value]) -> list[Value]:
    """The outputs that ask for these amounts, and for the levels at these positions."""
    return [output for pair in zip(space.actions, amounts, strict=True) for output in _outputs_for(*pair)]


def _possible_levels(harness: Harness, index: int) -> list[int]:
    """The positions of an action's levels that some row could get. The others stay out of the file."""
    space, guard, action = harness.space, harness.guard, harness.space.actions[index]
    clauses, levels = harness.requirements.clauses, np.array(action.levels)
    tested = any(test.action == index for clause in clauses for test in clause.tests)
    compared = index in harness.requirements.compared
    if tested or compared or ((levels < action.low) | (levels > action.high)).any():
        return list(range(len(levels)))
    # A row with none of its cell's levels open gets the usual one, or else the end of a region.
    last_resorts = np.isin(levels, np.append(guard.usual[:, index], guard.regions[:, :, index]))
    allowed = guard.cell_levels[:, slice(*space.first_levels[index : index + 2])].any(axis=0)
    return np.flatnonzero(allowed | last_resorts).tolist()


def _output(action: Action, amount: Value, infeasible: Value, possible: list[int]) -> Output:
    if action.discrete:
        position = total(where(amount > action.levels[at], 1, 0) for at in possible[:-1])
        labels = tuple(action.labels[at] for at in possible)
        return Output(action.name, where(infeasible, len(labels), position), labels)
    return Output(action.name, where(infeasible, math.nan, amount), whole=action.kind == "integer")


@dataclass(frozen=True)
class _Projection:
    harness: Harness
    row: Mapping[str, Nullable]
    tried: TriedValues
    possible: list[list[int]]  # by action, the positions of its levels

    def of(self, asked: Sequence[Value]) -> tuple[list[Value], Value]:
        space, clauses = self.harness.space, len(self.harness.requirements.clauses)
        by_action = [asked[first:end] for first, end in pairwise(space.first_outputs)]
        usual = [_outputs_for(*pair) for pair in zip(space.actions, self.tried.usual, strict=True)]
        first_wish = [
            [where(self.tried.unfamiliar, *pair) for pair in zip(fallback, wish, strict=True)]
            for fallback, wish in zip(usual, by_action, strict=True)
        ]
        has_planes = bool(self._allowed(value_of(0)).planes)
        point, status, settled = [value_of(0)] * len(by_action), value_of(INFEASIBLE), FALSE
        for tier in range(3 if clauses else 0):
            wishes = list(map(_decode, space.actions, first_wish if tier == TRIED_HERE else usual))
            regions = 1 if tier == ANYTHING else len(self.harness.guard.regions)
            unrolled = clauses * regions <= (1 if has_planes else _MOST_UNROLLED)
            candidate_at = partial(self._candidate, tier, regions, wishes, ~settled)
            found, nearest = cheapest(~settled, clauses * regions, candidate_at, unrolled)
            point = [where(found, *pair) for pair in zip(nearest, point, strict=True)]
            familiar = ~self.tried.unfamiliar & (tier == TRIED_HERE)
            status, settled = where(found, where(familiar, POLICY, FALLBACK), status), settled | found
        return point, status

    def _allowed(self, clause: Value) -> AllowedValues:
        return allowed_by(self.harness.requirements, self.harness.space, self.row, clause)

    def _candidate(
        self, tier: int, regions: int, wishes: list[list[Value]], wanted: Value, index: Value
    ) -> Alternative:
        space, guard = self.harness.space, self.harness.guard
        clause = floor(index / regions) if len(self.harness.requirements.clauses) > 1 else value_of(0)
        region = index - clause * regions if regions > 1 else value_of(0)
        allowed = self._allowed(clause)
        box = self._outline(tier, allowed, region)
        opened = allowed.open & every(low <= high for low, high in zip(box.low, box.high, strict=True))
        if tier == TRIED_HERE and region.is_constant:
            opened &= pick(guard.cell_regions[:, int(region.detail)], self.tried.cell)
        elif tier == TRIED_HERE:
            opened &= pick(guard.cell_regions.ravel(), self.tried.cell * regions + region)
        nearest = [_nearest(*parts) for parts in zip(space.actions, wishes, *box, strict=True)]
        point, cost = [amount for amount, _ in nearest], total(miss for _, miss in nearest)
        if not allowed.planes:
            return Alternative(opened, cost, cost, point)
        found, moved = move_into_planes(space, box, allowed.planes, point, wanted & opened)
        moves = [
            (after - before) / reach_of(action)
            for action, before, after in zip(space.actions, point, moved, strict=True)
            if after is not before
        ]
        return Alternative(
            opened, cost, where(found, total([cost, *(m * m for m in moves)]), math.inf), moved
        )

    def _outline(self, tier: int, allowed: AllowedValues, region: Value) -> BoxValues:
        space, guard, tried = self.harness.space, self.harness.guard, self.tried
        box = BoxValues([], [], [])
        for index, action in enumerate(space.actions):
            low, high, usable = allowed.low[index], allowed.high[index], allowed.levels[index]
            if tier != ANYTHING:
                lowest, highest = (pick(ends, region) for ends in guard.regions[:, :, index].T)
                low, high = greatest(low, lowest), least(high, highest)
            if tier == TRIED_HERE:
                low, high = greatest(low, tried.low[index]), least(high, tried.high[index])
                taken = guard.cell_levels.T[space.first_levels[index] : space.first_levels[index + 1]]
                usable = [
                    is_open & pick(cells, tried.cell) for is_open, cells in zip(usable, taken, strict=True)
                ]
            if action.kind == "integer":
                low, high = ceiling(low), floor(high)
            if action.discrete:
                usable = [
                    is_open & (low <= at) & (high >= at) & (position in self.possible[index])
                    for position, (is_open, at) in enumerate(zip(usable, action.levels, strict=True))
                ]
                pairs = list(zip(usable, action.levels, strict=True))
                low = reduce(least, (where(is_open, at, math.inf) for is_open, at in pairs))
                high = reduce(greatest, (where(is_open, at, -math.inf) for is_open, at in pairs))
            box.low.append(low)
            box.high.append(high)
            box.levels.append(usable)
        return box


def _outputs_for(action: Action, amount: Value) -> list[Value]:
    if action.kind == "choice":
        return [where(amount.equals(level), 1, -1) for level in action.levels]
    if action.kind == "ordered":
        return [single(amount * 2 / (len(action.levels) - 1) - 1)]
    output = single((amount - action.span[0]) * 2 / (action.span[1] - action.span[0]) - 1)
    return [output, where(amount > action.low, 1, -1)] if action.gated else [output]


def _decode(action: Action, outputs: list[Value]) -> list[Value]:
    """An amount; or, for each level, what taking it would cost."""
    if action.kind == "choice":
        highest = reduce(greatest, outputs)
        return [highest - output for output in outputs]
    if action.kind == "ordered":
        misses = [outputs[0] - (2 * at / (len(action.levels) - 1) - 1) for at in range(len(action.levels))]
        return [miss * miss for miss in misses]
    amount = action.span[0] + (outputs[0] + 1) * reach_of(action)
    return [where(outputs[1] < 0, action.low, amount) if action.gated else amount]


def _nearest(
    action: Action, wish: list[Value], low: Value, high: Value, usable: list[Value]
) -> tuple[Value, Value]:
    """The nearest amount in a box, and its cost."""
    if not action.discrete:
        amount = clip(floor(wish[0] + 0.5) if action.kind == "integer" else wish[0], low, high)
        miss = (amount - wish[0]) * (1 / reach_of(action))
        return amount, miss * miss
    amount, gap = value_of(action.low), value_of(math.inf)
    for level, miss, is_open in zip(action.levels, wish, usable, strict=True):
        nearer = is_open & (miss < gap)
        amount, gap = where(nearer, level, amount), where(nearer, miss, gap)
    return amount, gap


def lot_of(column: str | None) -> Value:
    """The engine draws wherever the column gives no lot, so that the shares hold all the same."""
    if not column:
        return random_lot()
    given = read_column(column, Reading(kind="number"))
    return where(~given.gap & (given.value >= 0) & (given.value < 1), given.value, random_lot())


def drawn(
    lottery: Lottery, asked_by: Callable[[TablePolicy], list[Value]], cell: Value, lot: Value
) -> list[Value]:
    """The outputs of the member that the lot falls on."""
    playing = np.flatnonzero(lottery.shares.any(axis=0))
    ends = lottery.shares.cumsum(axis=1)[:, playing[:-1]].T
    by_cell = len(lottery.shares) > 1
    winner = total(where(lot >= (pick(end, cell) if by_cell else end[0]), 1, 0) for end in ends)
    asked = [asked_by(lottery.members[index]) for index in playing]
    return [pick(options, winner) for options in zip(*asked, strict=True)]
