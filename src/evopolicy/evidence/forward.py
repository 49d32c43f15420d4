"""Forward validation: a verdict from most rows, for a policy that learned from all of them.

The rows are cut into blocks. Each block but the first judges a forerunner: the policy that the same learners
give on the blocks before it. Their AIPW scores are martingale differences, so the usual interval holds for the
forerunners' mean gain. Under cross-validation it would not, since the folds' errors are correlated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, blend
from evopolicy.evidence.candidates import Entry, best_blend, dearer_than
from evopolicy.evidence.valuation import Estimate, HeldOutRows
from evopolicy.policies.projection import STATUSES
from evopolicy.policies.table_policy import Lottery, Policy, decide
from evopolicy.runs.record import Array
from evopolicy.tables.objectives import Goals

_CLAIMING_ROWS = 4096
# A choice among this many policies that were fixed in advance costs less by Bonferroni's rule than a block does.
_MOST_FIXED = 4


@dataclass(frozen=True)
class Forward:
    goals: Goals
    rows: HeldOutRows  # all of them, out of fold
    blocks: Array
    actions: Array  # (forerunners, actions, rows): in each block, those of its own stage
    statuses: Array
    changes: Array  # (blocks - 1, forerunners, objectives) from practice, as each stage predicts them
    constants: int  # how many forerunners, the first ones, use no context
    arms: float  # how many constant actions there are
    predict: Callable[
        [Array, Array], Array
    ]  # the final predictor's objectives for some rows and their actions
    practice: Array  # its means for practice
    experts: int = 0  # how many could be recommended
    _scores: dict[int, AipwScores] = field(default_factory=dict)

    @cached_property
    def later(self) -> AipwEstimator:
        """In which the first block weighs nothing."""
        weights = self.rows.aipw.row_weights * (self.blocks > 0)
        return replace(self.rows.aipw, row_weights=weights / weights.mean())

    def estimates(self, entries: Sequence[Entry], tested: Entry | None = None) -> Iterator[Estimate]:
        """A policy that learned nothing from the rows is judged itself, on all. They chose the `tested` one."""
        for entry in entries:
            chosen = entry is tested and not entry.is_practice
            if not entry.given and (entry.targeted or (chosen and self.arms > _MOST_FIXED)):
                yield self.forerunner(entry)
                continue
            (estimate,) = self.rows.estimates([entry])
            comparisons = int(min(self.arms, _MOST_FIXED)) + self.experts if chosen else 1
            yield replace(estimate, aipw=replace(estimate.aipw, comparisons=comparisons), scheme="fixed")

    def forerunner(self, entry: Entry) -> Estimate:
        """In each block, the best blend of forerunners that is no dearer on the other objectives."""
        goals, count = self.goals, len(self.actions) if entry.targeted else self.constants
        shares = np.zeros((len(self.changes) + 1, len(self.actions)))
        for block, changes in enumerate(self.changes[:, :count], 1):
            excess = dearer_than(goals, changes, entry.means - self.practice)
            found = best_blend(goals, changes, excess)
            shares[block, :count] = _nearest(excess) if found is None else found
        shares[0] = shares[1]
        used = np.flatnonzero(shares.any(axis=0))
        by_row = shares[self.blocks][:, used].T
        scores = blend([self._valued(index) for index in used.tolist()], by_row)

        claimed, statuses = self._expected(entry.policy)
        theirs = np.einsum("fr,for->or", by_row[:, self._claiming], self._claims[used])
        ahead = np.nan_to_num(claimed - theirs, posinf=0, neginf=0).mean(axis=1)
        # What the policy is predicted to lose against them counts. What it gains on the main objective is only a hope.
        hoped = (
            ahead[goals.main]
            * (ahead[goals.main] * goals.signs[goals.main] < 0)
            * ~self.later.exact[goals.main]
        )
        ahead[goals.main] -= hoped
        shifted = replace(scores, scores=scores.scores + ahead[:, None])
        return Estimate(
            self.later, shifted, statuses, "forward", hoped * (np.arange(len(ahead)) == goals.main)
        )

    def _expected(self, policy: Policy) -> tuple[Array, Array]:
        """The policy's own predicted objectives on some judged rows, and its statuses' shares."""
        members, shares = (
            (policy.members, policy.shares[0]) if isinstance(policy, Lottery) else ([policy], np.ones(1))
        )
        actions, statuses = decide(self.rows.harness, members, self.rows.contexts.take(self._claiming))
        counts = [np.bincount(status, minlength=len(STATUSES)) / len(status) for status in statuses]
        return np.tensordot(shares, self.predict(self._claiming, actions), 1), shares @ counts

    def _valued(self, index: int) -> AipwScores:
        if index not in self._scores:
            (self._scores[index],) = self.later.value(self.actions[[index]], self.statuses[[index]])
        return self._scores[index]

    @cached_property
    def _claiming(self) -> Array:
        return np.flatnonzero(self.blocks)[:_CLAIMING_ROWS]

    @cached_property
    def _claims(self) -> Array:
        return self.predict(self._claiming, self.actions[:, :, self._claiming])


def _nearest(excess: Array) -> Array:
    beyond = np.maximum(excess, 0) / (np.ptp(excess, axis=0) + 1e-300)
    return np.eye(len(excess))[beyond.sum(axis=1).argmin()]
