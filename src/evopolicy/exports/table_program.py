"""A table's policy as a program: encoder, genome, and `policies.projection` into guard and requirements."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evopolicy.exports import program as ops
from evopolicy.exports.contexts import Row, TriedValues, encode, read_column, tried_for
from evopolicy.exports.genomes import network_outputs, rule_actions
from evopolicy.exports.program import FALSE, Alternative, Output, Value, floor, pick, single, value_of, where
from evopolicy.exports.requirements import Side, allowed_by, move_into_planes, reach_of, units_of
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

    @property
    def columns(self) -> list[str]:
        return [*self.readings, *(output.column for output in self.outputs)]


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
        columns = genome.vocabulary.columns
        return rule_actions(genome, member.individual, lambda column, _: row[columns[column].name])

    def asked_by(member: TablePolicy) -> list[Value]:
        if rules := as_rules(member.genome):
            return outputs_for(space, said_by(rules, member))
        seen = [features[index] for index in harness.encoder.features_without(harness.encoder.hidden)]
        return network_outputs(member.genome, member.individual, seen or [value_of(0)])[0]

    if isinstance(policy, Lottery):
        playing = np.flatnonzero(policy.shares.any(axis=0))
        asked = _drawn(policy, [asked_by(policy.members[index]) for index in playing], tried.cell, lot)
        for index in space.continuous if policy.usual_amounts else ():
            span = slice(*space.first_outputs[index : index + 2])
            asked[span] = _outputs_for(space.actions[index], tried.usual[index])
        point, status = projection.of(asked)
    else:
        point, status = projection.of(asked_by(policy))
        if rules := as_rules(policy.genome):
            point = _as_said(harness, said_by(rules, policy), point, status)
    amounts, infeasible = (
        map(operator.mul, point, units_of(space, row), strict=True),
        status.equals(INFEASIBLE),
    )
    outputs = map(partial(_output, infeasible), space.actions, amounts, possible, strict=True)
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


def _output(infeasible: Value, action: Action, amount: Value, possible: list[int]) -> Output:
    if action.discrete:
        position = ops.total(where(amount > action.levels[at], 1, 0) for at in possible[:-1])
        labels = tuple(action.labels[at] for at in possible)
        return Output(action.name, where(infeasible, len(labels), position), labels)
    return Output(action.name, where(infeasible, math.nan, amount), whole=action.kind == "integer")


@dataclass(frozen=True)
class _Projection:
    harness: Harness
    row: Row
    tried: TriedValues
    possible: list[list[int]]  # by action, the positions of its levels

    def of(self, asked: Sequence[Value]) -> tuple[list[Value], Value]:
        space, clauses = self.harness.space, len(self.harness.requirements.clauses)
        by_action = [asked[first:end] for first, end in pairwise(space.first_outputs)]
        usual = [_outputs_for(*pair) for pair in zip(space.actions, self.tried.usual, strict=True)]
        first_wish = list(map(partial(ops.where_each, self.tried.unfamiliar), usual, by_action, strict=True))
        has_planes = bool(allowed_by(self.harness, self.row, value_of(0))[2])
        point, status, settled = [value_of(0)] * len(by_action), value_of(INFEASIBLE), FALSE
        for tier in range(3 if clauses else 0):
            wishes = list(
                map(_decode, space.actions, first_wish if tier == TRIED_HERE else usual, strict=True)
            )
            regions = 1 if tier == ANYTHING else len(self.harness.guard.regions)
            unrolled = clauses * regions <= (1 if has_planes else _MOST_UNROLLED)
            candidate_at = partial(self._candidate, tier, regions, wishes, ~settled)
            found, nearest = ops.cheapest(~settled, clauses * regions, candidate_at, unrolled)
            point = ops.where_each(found, nearest, point)
            familiar = ~self.tried.unfamiliar & (tier == TRIED_HERE)
            status, settled = where(found, where(familiar, POLICY, FALLBACK), status), settled | found
        return point, status

    def _candidate(
        self, tier: int, regions: int, wishes: list[list[Value]], wanted: Value, index: Value
    ) -> Alternative:
        space, guard = self.harness.space, self.harness.guard
        clause = floor(index / regions) if len(self.harness.requirements.clauses) > 1 else value_of(0)
        region = index - clause * regions if regions > 1 else value_of(0)
        opened, box, planes = allowed_by(self.harness, self.row, clause)
        box = [self._narrowed(tier, region, at, side) for at, side in enumerate(box)]
        opened &= ops.all_of(side.low <= side.high for side in box)
        if tier == TRIED_HERE and region.is_constant:
            opened &= pick(guard.cell_regions[:, int(region.detail)], self.tried.cell)
        elif tier == TRIED_HERE:
            opened &= pick(guard.cell_regions.ravel(), self.tried.cell * regions + region)
        nearest = list(map(_nearest, box, wishes, strict=True))
        point, cost = [amount for amount, _ in nearest], ops.total(miss for _, miss in nearest)
        if not planes:
            return Alternative(opened, cost, cost, point)
        found, moved = move_into_planes(box, planes, point, wanted & opened)
        sides = zip(space.actions, point, moved, strict=True)
        moves = [(new - old) / reach_of(action) for action, old, new in sides if new is not old]
        with_moves = ops.total([cost, *(move * move for move in moves)])
        return Alternative(opened, cost, where(found, with_moves, math.inf), moved)

    def _narrowed(self, tier: int, region: Value, index: int, side: Side) -> Side:
        """What the guard leaves, at this tier, of what a clause allows one action."""
        guard, tried, action = self.harness.guard, self.tried, side.action
        if tier != ANYTHING:
            side = side.within(*(pick(ends, region) for ends in guard.regions[:, :, index].T))
        if tier == TRIED_HERE:
            side = side.within(tried.low[index], tried.high[index])
        if action.kind == "integer":
            return side._replace(low=ops.ceiling(side.low), high=floor(side.high))
        if not action.discrete:
            return side
        taken = guard.cell_levels.T[self.harness.space.first_levels[index] :]
        low, high, usable = value_of(math.inf), value_of(-math.inf), []
        for position, (is_open, level) in enumerate(zip(side.levels, action.levels, strict=True)):
            if tier == TRIED_HERE:
                is_open &= pick(taken[position], tried.cell)
            is_open = is_open & (side.low <= level) & (side.high >= level)
            usable.append(is_open & (position in self.possible[index]))
            low = ops.least(low, where(usable[-1], level, math.inf))
            high = ops.greatest(high, where(usable[-1], level, -math.inf))
        return Side(action, low, high, usable)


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
        highest = reduce(ops.greatest, outputs)
        return [highest - output for output in outputs]
    if action.kind == "ordered":
        misses = [outputs[0] - (2 * at / (len(action.levels) - 1) - 1) for at in range(len(action.levels))]
        return [miss * miss for miss in misses]
    amount = action.span[0] + (outputs[0] + 1) * reach_of(action)
    return [where(outputs[1] < 0, action.low, amount) if action.gated else amount]


def _nearest(side: Side, wish: list[Value]) -> tuple[Value, Value]:
    """The nearest amount in a box, and its cost."""
    action, low, high, usable = side
    if not action.discrete:
        amount = ops.clip(floor(wish[0] + 0.5) if action.kind == "integer" else wish[0], low, high)
        miss = (amount - wish[0]) * (1 / reach_of(action))
        return amount, miss * miss
    amount, gap = value_of(action.low), value_of(math.inf)
    for level, miss, is_open in zip(action.levels, wish, usable, strict=True):
        nearer = is_open & (miss < gap)
        amount, gap = where(nearer, level, amount), where(nearer, miss, gap)
    return amount, gap


def _drawn(lottery: Lottery, asked: list[list[Value]], cell: Value, column: str | None) -> list[Value]:
    """The outputs of the member that the lot falls on. `asked` has those of the members with any share."""
    lot = ops.node("lot", "number")
    if column:  # the engine still draws wherever it gives no lot, so that the shares hold all the same
        given = read_column(column, Reading(kind="number"))
        lot = where(~given.gap & (given.value >= 0) & (given.value < 1), given.value, lot)
    ends = lottery.shares.cumsum(axis=1)[:, lottery.shares.any(axis=0)].T[:-1]
    winner = ops.total(where(lot >= (pick(end, cell) if len(end) > 1 else end[0]), 1, 0) for end in ends)
    return [pick(options, winner) for options in zip(*asked, strict=True)]
