"""A training set for behaviour cloning: the teacher's actions on some rows, and what each departure costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from evopolicy.genomes.rules.grammar import UNCHANGED, RuleSet
from evopolicy.genomes.rules.program import Coverage
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

_DISAGREEMENT_SHARE = 0.15  # of the cost, beside regret: disagreement counts even where nothing is at stake


def disagreement(space: ActionSpace, actions: Array, targets: Array) -> Array:
    """(..., rows) the mean over actions of 1 for another level, or an amount's miss as a share of its range."""
    total = np.zeros(np.broadcast_shapes(actions.shape, targets.shape)[:-2] + targets.shape[-1:])
    for index, action in enumerate(space.actions):
        miss = np.abs(actions[..., index, :] - targets[..., index, :])
        total += miss > 0 if action.discrete else np.minimum(miss / (action.span[1] - action.span[0]), 1)
    return total / len(space.actions)


def fidelity(space: ActionSpace, actions: Array, targets: Array) -> Array:
    """(...) 1 less the mean disagreement. For one choice it is the share of rows with the same action."""
    return 1 - disagreement(space, actions, targets).mean(axis=-1)


def amended(actions: Array, base: Array | None) -> Array:
    """With the base policy's actions wherever rules say UNCHANGED."""
    return actions if base is None else np.where(actions == UNCHANGED, base, actions)


@dataclass(frozen=True)
class TrainingSet:
    coverage: Coverage
    targets: Array  # (actions, rows) the teacher's
    counts: Array | float = 1.0  # (rows,) how much each row counts
    regret: Callable[[Array], Array] | None = None  # (n, rows) lost by taking actions (n, actions, rows)
    base: Array | None = None  # (actions, rows) of a policy that the rules only amend

    @property
    def space(self) -> ActionSpace:
        return self.coverage.vocabulary.space

    def actions(self, rule_sets: Sequence[RuleSet]) -> Array:
        return amended(self.coverage.actions(rule_sets), self.base)

    def costs(self, actions: Array) -> Array:
        """(n, rows). They add up to 0 for the targets, and to 1 for the typical action or the base policy."""
        return reduce(np.add, map(np.multiply, self._weights, self._terms(actions), strict=True))

    def _terms(self, actions: Array) -> list[Array]:
        plain = disagreement(self.space, actions, self.targets) * self.counts
        return [plain, self.regret(actions) * self.counts] if self.regret else [plain]

    @cached_property
    def _weights(self) -> list[float]:
        typical = np.broadcast_to(self.space.typical(self.targets)[:, None], self.targets.shape)
        totals = [term.sum() for term in self._terms((typical if self.base is None else self.base)[None])]
        shares = (_DISAGREEMENT_SHARE, 1 - _DISAGREEMENT_SHARE) if self.regret and totals[1] > 0 else (1, 0)
        return [share / (total or 1.0) for share, total in zip(shares, totals, strict=False)]
