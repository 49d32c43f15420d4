"""Current practice as a policy that can be prescribed and exported."""

import numpy as np

from evopolicy.policies.table_policy import Harness, Lottery, constant_policies
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows
from evopolicy.tables.evaluation import holds
from evopolicy.tables.expressions import from_sql

_MOST_MEMBERS = 64  # the commonest combinations of levels
_KEPT = 0.99  # of the rows; every table has a few slips


def practice_policy(harness: Harness, contexts: Contexts, taken: Array, weights: Array | None) -> Lottery:
    """In each of the guard's cells, levels by lot as often as they were `taken` there, and the usual amounts."""
    space, guard = harness.space, harness.guard
    combinations, combination = space.combinations(taken, space.discrete)
    commonest = np.argsort(-np.bincount(combination), kind="stable")[:_MOST_MEMBERS]
    cell = guard.cells.of(contexts.features)
    counts = np.array(
        [
            np.bincount(cell, (combination == own) * (1.0 if weights is None else weights), len(guard.usual))
            for own in commonest
        ]
    ).T
    counts += 1e-9 * counts.sum(axis=0)  # for a cell that none of these rows fall in
    constants = np.tile(space.bounds[0], (len(commonest), 1))
    constants[:, space.discrete] = combinations[commonest]
    members = tuple(constant_policies(harness, constants))
    return Lottery(members=members, shares=counts / counts.sum(axis=1, keepdims=True), usual_amounts=True)


def keeps_requirements(harness: Harness, rows: Rows) -> bool:
    return all(holds(from_sql(sql), rows.values).mean() >= _KEPT for sql in harness.requirements.conditions)
