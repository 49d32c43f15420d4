"""Cutting the guard down to what one policy uses, so that its export holds no other tried action.

The guard's boxes are the table's own actions, and a small one may be a single row's. Interval bounds on a
network's outputs would be too loose to rule many out. So a policy is confined, wherever it runs, to the part that
it reached on the run's contexts.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evopolicy.genomes.rules.genome import as_rules
from evopolicy.genomes.rules.grammar import Rule, RuleSet
from evopolicy.genomes.rules.rounding import clean, round_step
from evopolicy.policies.guard import Reach
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.policies.rule_columns import coverage_of
from evopolicy.policies.table_policy import Harness, Lottery, Policy, observations
from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionSpace
from evopolicy.tables.contexts import Contexts

_ROWS_FOR_IDLE_RULES = 64
_PARTS = 100  # of an amount's range, by one of which a bound may move inwards
_ROOM = 1e-3  # of such a part


def confined(harness: Harness, policy: Policy, contexts: Contexts) -> Policy:
    """The policy with its `reach`. It prescribes the same for these contexts, also where they fall back."""
    guard, space = harness.guard, harness.space
    if not guard.active:
        return policy
    actions, cells, statuses = uses = _uses(harness, policy, contexts)
    actions, cells = actions[statuses != INFEASIBLE], cells[statuses != INFEASIBLE]
    distinct = np.unique(actions, axis=0)
    inside = [distinct[((distinct >= low) & (distinct <= high)).all(axis=1)] for low, high in guard.regions]
    kept = [index for index, rows in enumerate(inside) if len(rows)]
    # A policy that reaches no box is always outside the guard, and stays so.
    used = guard.cell_regions[:, kept].copy() if kept else np.zeros((len(guard.usual), 1), bool)
    regions = guard.regions[kept] if kept else np.ascontiguousarray(space.bounds[None])
    cut = Reach(extent=guard.extent, cell_levels=guard.cell_levels, cell_regions=used, regions=regions)
    if not kept:
        return policy.model_copy(update={"reach": cut})
    extent = np.array([_narrowed(space, box, actions[cells == at]) for at, box in enumerate(guard.extent)])
    extent[:, :, space.discrete] = space.bounds[:, space.discrete]  # `cell_levels` says it all
    given = [np.isin(action.levels, taken) for action, taken in zip(space.actions, actions.T, strict=True)]
    levels = guard.cell_levels & np.concatenate(given)
    regions = np.array([_narrowed(space, guard.regions[index], inside[index]) for index in kept])
    narrow = Reach(extent=extent, cell_levels=levels, cell_regions=used, regions=regions)
    # The way into a mixture or a requirement starts from a box's edge, so there an unused edge can matter.
    trial = policy.model_copy(update={"reach": narrow})
    same = all(map(np.array_equal, uses, _uses(harness.of(trial), policy, contexts), strict=True))
    return trial if same else policy.model_copy(update={"reach": cut})


def _uses(harness: Harness, policy: Policy, contexts: Contexts) -> list[Array]:
    """Each action (uses, actions) that the policy can be seen to give, with its row's cell and status."""
    parts = []
    for rows, asked in _wishes(harness, policy, contexts):
        actions, statuses = harness.restrictor(rows)(asked)
        cells = np.tile(harness.guard.cells.of(rows.features), len(asked))
        parts.append((np.concatenate(actions, axis=1).T, cells, statuses.ravel()))
    return [np.concatenate(side) for side in zip(*parts, strict=True)]


def _wishes(harness: Harness, policy: Policy, contexts: Contexts) -> Iterator[tuple[Contexts, Array]]:
    """Rows, and outputs (ways, outputs, rows) that they may be given."""
    strangers = replace(contexts, unfamiliar=np.ones(len(contexts), bool))
    yield strangers, np.zeros((1, harness.space.outputs, len(contexts)), np.float32)
    if isinstance(policy, Lottery):
        yield contexts, policy.members_outputs(harness, contexts)[policy.shares.any(axis=0)]
        return
    yield contexts, policy.outputs(contexts)
    if not (genome := as_rules(policy.genome)):
        return
    # A rule for a case that these rows lack is still meant.
    (rule_set,) = genome.unpack(policy.individual)
    coverage = coverage_of(genome.vocabulary, contexts.values)
    forced: dict[RuleSet, None] = {}
    for at, rule_list in enumerate(rule_set):
        for idle in np.setdiff1d(range(len(rule_list.rules)), coverage.deciders(rule_list)):
            always = rule_list.with_rules([Rule((), rule_list.rules[idle].then)])
            forced[(*rule_set[:at], always, *rule_set[at + 1 :])] = None
    if forced:
        sample = contexts.take(slice(_ROWS_FOR_IDLE_RULES))
        yield sample, genome.act(genome.pack(list(forced)), observations(genome, sample))


def _narrowed(space: ActionSpace, box: Array, used: Array) -> Array:
    """(2, actions). Each bound was some row's amount, and becomes a round number or one that the policy gives."""
    sides = list(zip(space.actions, *box, used.T, strict=True))
    low = np.array([_raised(action, low, amounts) for action, low, _, amounts in sides])
    high = np.array([0 - _raised(action, -high, -amounts) for action, _, high, amounts in sides])
    return np.where(low <= high, [low, high], box)


def _raised(action: Action, bound: float, used: Array) -> float:
    """A lower bound, never past what is `used`."""
    least = used.min(initial=np.inf)
    if action.discrete:
        return max(bound, least)
    step = max(round_step((action.span[1] - action.span[0]) / _PARTS), action.kind == "integer")
    round_bound = clean(step * np.ceil(bound / step - 1e-9))
    # An amount on the guard's moving band may differ in its last bit in an export, and must stay inside.
    return max(bound, round_bound if round_bound <= least else least - _ROOM * step)
