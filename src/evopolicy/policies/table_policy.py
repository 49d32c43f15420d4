"""Policies for a table: an encoder, a genome's individuals, a guard and requirements."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.genomes.saving import AnyGenome
from evopolicy.policies.encoder import Encoder
from evopolicy.policies.guard import Guard, Reach, open_guard
from evopolicy.policies.projection import INFEASIBLE, POLICY, STATUSES, axes_of, project
from evopolicy.policies.requirements import Requirements
from evopolicy.policies.rule_columns import rule_values, table_vocabulary
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.parts import Genome
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import to_column, units
from evopolicy.tables.contexts import Contexts, chunks
from evopolicy.tables.decisions import Rows
from evopolicy.tables.evaluation import holds
from evopolicy.tables.expressions import from_sql

type Restrict = Callable[[Array], tuple[Array, Array]]

_CELLS_A_CHUNK = 1 << 22
OUTPUT_PRECISION = 1e-6  # of an action's range, after a trip through float32
_MOST_MEMBERS = 64  # the commonest combinations of levels
_KEPT = 0.99  # of the rows; every table has a few slips


class Harness(Record):
    """Everything around the genome. All policies of a run share it."""

    encoder: Encoder
    space: ActionSpace
    guard: Guard
    requirements: Requirements

    def restrictor(self, contexts: Contexts) -> Restrict:
        """A function from outputs (policies, outputs, rows) to these rows' actions and statuses."""
        axes, tried = axes_of(self.space), self.guard.tried(self.space, contexts)
        allowed = self.requirements.allowed(self.space, contexts.values)
        return lambda outputs: project(axes, tried, allowed, outputs)

    def of(self, policy: Policy) -> Harness:
        """With the part of the guard that this policy is confined to."""
        reached = {name: part for name, part in policy.reach or () if part is not None}
        return self.model_copy(update={"guard": self.guard.model_copy(update=reached)})

    def unguarded(self, usual: Array, requirements: Requirements) -> Harness:
        guard = open_guard(self.space, self.encoder.width, usual)
        return self.model_copy(update={"guard": guard, "requirements": requirements})

    def rows_a_chunk(self, policies: int = 1) -> int:
        """How many rows to handle at once, so that memory stays bounded."""
        per_clause = 2 * len(self.space.actions) + int(self.space.first_levels[-1])
        per_row = self.encoder.width + len(self.requirements.clauses) * per_clause
        return max(64, _CELLS_A_CHUNK // (per_row + policies * self.space.outputs))

    def prescribed_columns(self, values: pl.DataFrame, actions: Array, statuses: Array) -> list[pl.Series]:
        """One policy's actions (actions, rows) in the table's own labels and units, and its statuses."""
        amounts = np.where(statuses == INFEASIBLE, np.nan, actions * units(self.space, values))
        columns = [to_column(*pair, spelt=True) for pair in zip(self.space.actions, amounts, strict=True)]
        columns.append(pl.Series("status", STATUSES).gather(statuses))
        return [column.alias(f"prescribed_{column.name}") for column in columns]


class TablePolicy(Record):
    """One individual of a genome."""

    genome: AnyGenome
    individual: Arrays
    reach: Reach | None = None  # by default, all of the guard

    @property
    def rule_set(self) -> RuleSet | None:
        genome = as_rules(self.genome)
        return genome.unpack(self.individual)[0] if genome else None

    def outputs(self, contexts: Contexts) -> Array:
        return self.genome.act(self.individual, observations(self.genome, contexts))


class Lottery(Record):
    """Gives each row to one of its members by lot."""

    members: tuple[TablePolicy, ...]
    shares: Array  # (1, members), or one row for each of the guard's cells
    usual_amounts: bool = False  # the members only set the levels, and amounts are the guard's usual ones
    reach: Reach | None = None

    def chances(self, harness: Harness, contexts: Contexts) -> Array:
        """(members, rows)."""
        by_cell = len(self.shares) > 1
        cells = harness.guard.cells.of(contexts.features) if by_cell else np.zeros(len(contexts), int)
        return self.shares[cells].T

    def members_outputs(self, harness: Harness, contexts: Contexts) -> Array:
        """(members, outputs, rows)."""
        outputs = np.concatenate([member.outputs(contexts) for member in self.members])
        if self.usual_amounts:
            amounts = [not action.discrete for action in harness.space.actions for _ in range(action.outputs)]
            outputs[:, amounts] = harness.guard.tried(harness.space, contexts).usual.T[amounts]
        return outputs


type Policy = TablePolicy | Lottery


def draw_lots(rows: int, seed: int = 0) -> Array:
    """A number in [0, 1) for each row, evenly spaced, so that a lottery's shares come out to the row."""
    rng = np.random.default_rng(seed)
    return (rng.permutation(rows) + rng.random()) / max(rows, 1)


def outputs_of(harness: Harness, policy: Policy, contexts: Contexts, lots: Array) -> Array:
    """(1, outputs, rows). A row goes to the first member whose running sum of shares exceeds its lot."""
    if isinstance(policy, TablePolicy):
        return policy.outputs(contexts)
    winners = (policy.chances(harness, contexts).cumsum(axis=0)[:-1] <= lots).sum(axis=0)
    return np.take_along_axis(policy.members_outputs(harness, contexts), winners[None, None], axis=0)


def constant_policies(harness: Harness, constants: Array) -> list[TablePolicy]:
    """For each row of `constants` (constants, actions), the policy that always asks for it."""
    genome = DenseGenome(inputs=harness.encoder.inputs, outputs=harness.space.outputs, units=1)
    outputs = harness.space.outputs_for(constants[:, :, None])[:, :, 0]
    return [TablePolicy(genome=genome, individual=genome.constant(row[None])) for row in outputs]


def rules_policy(rule_set: RuleSet, vocabulary: Vocabulary) -> TablePolicy:
    genome = RulesGenome(vocabulary=vocabulary.bare())
    return TablePolicy(genome=genome, individual=genome.pack([rule_set]))


def read_policy(path: Path, harness: Harness) -> TablePolicy:
    """The policy that a rules file spells out."""
    vocabulary = table_vocabulary(harness.encoder, harness.space)
    return rules_policy(read_rules(path, vocabulary), vocabulary)


def observations(genome: Genome, contexts: Contexts) -> Array:
    """What a genome reads: rules the values themselves, networks their features."""
    rules = as_rules(genome)
    return rule_values(rules.vocabulary.columns, contexts.values) if rules else contexts.observations


def overridden(space: ActionSpace, asked: Array, actions: Array, statuses: Array) -> Array:
    """(policies, actions, rows) where the guard or a requirement did not let the asked action stand."""
    slack = OUTPUT_PRECISION * np.array([0 if each.discrete else np.ptp(each.span) for each in space.actions])
    return (np.abs(actions - asked) > slack[:, None]) | (statuses != POLICY)[:, None]


def decide(
    harness: Harness, policies: Sequence[Policy], contexts: Contexts, lots: Array | None = None
) -> tuple[Array, Array]:
    """Actions (policies, actions, rows) and statuses (policies, rows). `lots` (rows,) are for lotteries."""
    lots = draw_lots(len(contexts)) if lots is None else lots
    rows = chunks(len(contexts), harness.rows_a_chunk(len(policies)))
    parts = [_decide_chunk(harness, policies, contexts.take(chunk), lots[chunk]) for chunk in rows]
    actions, statuses = (np.concatenate(side, axis=-1) for side in zip(*parts, strict=True))
    return actions, statuses


def _decide_chunk(
    harness: Harness, policies: Sequence[Policy], contexts: Contexts, lots: Array
) -> tuple[Array, Array]:
    parts = []
    for _, alike in groupby(policies, lambda policy: id(policy.reach)):
        group = list(alike)
        confined = harness.of(group[0])
        outputs = np.concatenate([outputs_of(confined, policy, contexts, lots) for policy in group])
        parts.append(confined.restrictor(contexts)(outputs))
    actions, statuses = map(np.concatenate, zip(*parts, strict=True))
    # A rule that says 0.3 prescribes 0.3, not 0.30000001; but never a hair beyond a required bound.
    free = [index for index in harness.space.continuous if index not in harness.requirements.compared]
    for place, policy in enumerate(policies):
        if free and isinstance(policy, TablePolicy) and (rules := as_rules(policy.genome)):
            said = rules.actions(policy.individual, observations(rules, contexts))
            moved = overridden(harness.space, said, actions[place : place + 1], statuses[place : place + 1])
            actions[place, free] = np.where(moved[0, free], actions[place, free], said[0, free])
    return actions, statuses


def practice_policy(harness: Harness, contexts: Contexts, taken: Array, weights: Array | None) -> Lottery:
    """In each of the guard's cells, levels by lot as often as they were `taken` there, and the usual amounts."""
    space, guard = harness.space, harness.guard
    combinations, combination = space.combinations(taken, space.discrete)
    commonest = np.argsort(-np.bincount(combination), kind="stable")[:_MOST_MEMBERS]
    shape = (len(combinations), len(guard.usual))
    pairs = np.ravel_multi_index((combination, guard.cells.of(contexts.features)), shape)
    counts = np.bincount(pairs, weights, np.prod(shape)).reshape(shape)[commonest].T.astype(float)
    counts += 1e-9 * counts.sum(axis=0)  # for a cell that none of these rows fall in
    constants = np.tile(space.bounds[0], (len(commonest), 1))
    constants[:, space.discrete] = combinations[commonest]
    members = tuple(constant_policies(harness, constants))
    return Lottery(members=members, shares=counts / counts.sum(axis=1, keepdims=True), usual_amounts=True)


def keeps_requirements(harness: Harness, rows: Rows) -> bool:
    return all(holds(from_sql(sql), rows.values).mean() >= _KEPT for sql in harness.requirements.conditions)
