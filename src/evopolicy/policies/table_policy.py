"""Policies for a table: an encoder, a genome's individuals, a guard and requirements."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeAlias

import numpy as np
import polars as pl
from pydantic import Field

from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.policies.encoder import Encoder
from evopolicy.policies.guard import Guard
from evopolicy.policies.projection import INFEASIBLE, STATUSES, layout_of, project
from evopolicy.policies.requirements import Requirements
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import to_column, units
from evopolicy.tables.contexts import Contexts, chunks

TableGenome: TypeAlias = Annotated[DenseGenome | GraphGenome, Field(discriminator="kind")]
Restrict: TypeAlias = Callable[[Array], tuple[Array, Array]]

_CELLS_A_CHUNK = 1 << 22


class Harness(Record):
    """Everything around the genome. All policies of a run share it."""

    encoder: Encoder
    space: ActionSpace
    guard: Guard
    requirements: Requirements

    def restrictor(self, contexts: Contexts) -> Restrict:
        """A function from outputs (policies, outputs, rows) to these rows' actions and statuses."""
        layout, tried = layout_of(self.space), self.guard.tried(self.space, contexts)
        allowed = self.requirements.allowed(self.space, contexts.values)
        return lambda outputs: project(layout, tried, allowed, outputs)

    def rows_a_chunk(self, policies: int = 1) -> int:
        """How many rows to handle at once, so that memory stays bounded."""
        per_clause = 2 * len(self.space.actions) + int(self.space.first_levels[-1])
        width = (
            self.encoder.width + len(self.requirements.clauses) * per_clause + policies * self.space.outputs
        )
        return max(64, _CELLS_A_CHUNK // width)

    def prescribed_columns(self, values: pl.DataFrame, actions: Array, statuses: Array) -> list[pl.Series]:
        """One policy's actions (actions, rows) in the table's own labels and units, and its statuses."""
        amounts = np.where(statuses == INFEASIBLE, np.nan, actions * units(self.space, values))
        columns = [
            to_column(action, own, spelt=True)
            for action, own in zip(self.space.actions, amounts, strict=True)
        ]
        columns.append(pl.Series("status", STATUSES).gather(statuses))
        return [column.alias(f"prescribed_{column.name}") for column in columns]


class TablePolicy(Record):
    """One individual of a genome."""

    genome: TableGenome
    individual: Arrays

    def outputs(self, contexts: Contexts) -> Array:
        return self.genome.act(self.individual, contexts.features)


def decide(harness: Harness, policies: Sequence[TablePolicy], contexts: Contexts) -> tuple[Array, Array]:
    """Actions (policies, actions, rows) and statuses (policies, rows)."""
    parts = [
        harness.restrictor(some)(np.concatenate([policy.outputs(some) for policy in policies]))
        for some in map(contexts.take, chunks(len(contexts), harness.rows_a_chunk(len(policies))))
    ]
    actions, statuses = (np.concatenate(side, axis=-1) for side in zip(*parts, strict=True))
    return actions, statuses
