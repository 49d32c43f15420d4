"""Refusing requirements that no action can keep, with the nearest miss."""

import itertools
from collections.abc import Sequence

import numpy as np

from evopolicy.errors import InputError
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.policies.requirements import plane_of, state_requirements
from evopolicy.policies.table_policy import Harness
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.expressions import columns_of, from_sql

_ROWS = 4096


def check_feasible(harness: Harness, contexts: Contexts) -> None:
    """Name the first requirement that leaves no row an action. If only some rows have none, say how many."""
    conditions, contexts = harness.requirements.conditions, contexts.take(slice(_ROWS))
    if not conditions:
        return
    blocked = _blocked(harness, conditions, contexts)
    if not blocked.all():
        if share := blocked.mean():
            say(f"On {share:.1%} of rows no action keeps the requirements; they will be marked infeasible.")
        return
    count = next(n for n in itertools.count(1) if _blocked(harness, conditions[:n], contexts).all())
    last = conditions[count - 1]
    alone = _blocked(harness, [last], contexts).all()
    company = "" if alone else f" together with {' and '.join(conditions[: count - 1])}"
    held = [action for action in harness.space.actions if action.name in columns_of(from_sql(last))]
    ranges = "".join(f" {action.name} is {action.describe()}." for action in held)
    raise InputError(
        f"No action keeps the requirement {last}{company} on any row."
        f"{_nearest_miss(harness, conditions[:count], contexts)}"
        f"{ranges} Loosen it, or widen an action's `range` in problem.toml."
    )


def _act(
    harness: Harness, conditions: Sequence[str], contexts: Contexts, outputs: Array
) -> tuple[Array, Array]:
    trial = harness.model_copy(update={"requirements": state_requirements(conditions, harness.space)})
    return trial.restrictor(contexts)(np.repeat(outputs[:, :, None], len(contexts), axis=2))


def _blocked(harness: Harness, conditions: Sequence[str], contexts: Contexts) -> Array:
    return _act(harness, conditions, contexts, np.zeros((1, harness.space.outputs)))[1][0] == INFEASIBLE


def _nearest_miss(harness: Harness, conditions: Sequence[str], contexts: Contexts) -> str:
    """How near actions that keep the earlier conditions come to the last, where that is a matter of degree."""
    space, contexts = harness.space, contexts.take(slice(256))
    corners = np.random.default_rng(0).choice([-1e3, 1e3], (64, space.outputs))
    actions, statuses = _act(harness, conditions[:-1], contexts, corners)
    padded = np.concatenate([actions, np.ones_like(actions[:, :1])], axis=1)
    nearest = np.full(statuses.shape, np.inf)
    for clause in state_requirements(conditions[-1:], space).clauses:
        misses = np.zeros(statuses.shape)
        for comparison in clause.comparisons:
            excess = np.einsum("par,ra->pr", padded, plane_of(comparison, space, contexts.values))
            misses = np.maximum(misses, np.abs(excess) if comparison.relation == "=" else excess)
        nearest = np.fmin(nearest, np.where((misses > 0) & (statuses != INFEASIBLE), misses, np.inf))
    return f" The nearest miss is by {nearest.min():.4g}." if np.isfinite(nearest).any() else ""
