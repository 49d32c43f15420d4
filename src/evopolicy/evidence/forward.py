"""Forward validation: a verdict from most rows, for a policy that learned from all of them.

The rows are cut into blocks. Each block but the first judges a forerunner: the policy that the same learners
give on the blocks before it. Their AIPW scores are martingale differences, so the usual interval holds for the
forerunners' mean gain. Under cross-validation it would not, since the folds' errors are correlated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, blend
from evopolicy.evidence.candidates import Entry, best_blend, dearer_than
from evopolicy.evidence.valuation import Estimate, HeldOutRows
from evopolicy.policies.projection import STATUSES
from evopolicy.policies.table_policy import Harness, Lottery, Policy, decide
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.objectives import Goals

# A choice among this many policies that were fixed in advance costs less by Bonferroni's rule than a block does.
_MOST_FIXED = 4
_DRIFT, _HARM = 2.5, 1.96  # standard errors: between the last block and the others; between it and no gain


@dataclass(frozen=True)
class Claims:
    """The final predictor on a sample of the judged rows, which places a policy beside its forerunners."""

    positions: Array
    contexts: Contexts
    predict: Callable[[Array], Array]
    practice: Array  # its means for practice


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
    experts: int  # how many could be recommended
    claims: Claims
    first_judged: int = 1  # of the blocks

    @cached_property
    def later(self) -> AipwEstimator:
        return self._counting(self.blocks >= self.first_judged)

    def _counting(self, rows: Array) -> AipwEstimator:
        weights = self.rows.aipw.row_weights * rows
        return replace(self.rows.aipw, row_weights=weights / weights.mean())

    def minding_drift(self, entry: Entry, baseline: Entry) -> Forward:
        """For blocks in order of time. If the policy fares worse in the last than before, that one alone judges."""
        goals, last = self.goals, self.blocks == self.blocks.max()
        if self.blocks.max() < 2:
            return self
        (estimate,), rival = self.estimates([entry], entry), self.rows.value(baseline.policy)
        periods = [self._counting(rows) for rows in (last, ~last & estimate.aipw.counted)]
        (gains, errors), (levels, doubts) = (
            np.swapaxes(found, 0, 1)
            for found in (
                [each.difference(estimate.scores, rival) for each in periods],
                [each.level(estimate.scores) for each in periods],
            )
        )
        falls = (gains[0] - gains[1]) * goals.signs > _DRIFT * np.hypot(*errors)
        rises = [
            limit.sign * np.subtract(*levels[:, limit.objective])
            > _DRIFT * np.hypot(*doubts[:, limit.objective])
            for limit in goals.limits
            if goals.objectives[limit.objective].targets
        ]
        harms = gains[0] * goals.signs > _HARM * errors[0]
        return (
            replace(self, first_judged=self.blocks.max())
            if (falls | harms)[goals.main] or any(rises)
            else self
        )

    @property
    def drifted(self) -> bool:
        return self.first_judged > 1

    def within(self, harness: Harness) -> Forward:
        """Under a narrower guard."""
        actions, statuses = harness.restrictor(self.rows.contexts)(harness.space.outputs_for(self.actions))
        return replace(self, rows=self.rows.within(harness), actions=actions, statuses=statuses)

    def estimates(self, entries: Sequence[Entry], tested: Entry | None = None) -> Iterator[Estimate]:
        """A policy that learned nothing from the rows is judged itself, on all. They chose the `tested` one."""
        chosen = None if tested and tested.is_practice else tested
        learned = [
            entry
            for entry in entries
            if not entry.given and (entry.targeted or (entry is chosen and self.arms > _MOST_FIXED))
        ]
        expected = dict(zip(learned, self._expected([entry.policy for entry in learned]), strict=True))
        fixed = self.rows.estimates([entry for entry in entries if entry not in expected])
        for entry in entries:
            if entry in expected:
                yield self._by_forerunners(entry, *expected[entry])
                continue
            estimate = next(fixed)
            comparisons = int(min(self.arms, _MOST_FIXED)) + self.experts if entry is chosen else 1
            aipw = replace(self.later if self.drifted else estimate.aipw, comparisons=comparisons)
            yield replace(estimate, aipw=aipw, scheme="latest" if self.drifted else "fixed")

    def _by_forerunners(self, entry: Entry, claimed: Array, statuses: Array) -> Estimate:
        """In each block, the best blend of forerunners that is no dearer on the other objectives."""
        goals, count = self.goals, len(self.actions) if entry.targeted else self.constants
        shares = np.zeros((len(self.changes) + 1, len(self.actions)))
        for block, changes in enumerate(self.changes[:, :count], 1):
            excess = dearer_than(goals, changes, entry.means - self.claims.practice)
            found = best_blend(goals, changes, excess)
            shares[block, :count] = _nearest(excess) if found is None else found
        shares[0] = shares[1]
        used = np.flatnonzero(shares.any(axis=0))
        by_row = shares[:, used][self.blocks].T
        scores = blend([self._scores[index] for index in used], by_row)

        theirs = np.einsum("fr,for->or", by_row[:, self.claims.positions], self._claimed[used])
        ahead = np.nan_to_num(claimed - theirs, posinf=0, neginf=0).mean(axis=1)
        # What the policy is predicted to lose against them counts. What it gains on the main objective is a hope.
        is_main = np.arange(len(ahead)) == goals.main
        hoped = np.where(is_main & ~self.later.exact & (ahead * goals.signs < 0), ahead, 0)
        shifted = replace(scores, scores=scores.scores + (ahead - hoped)[:, None])
        if self.drifted:  # the final predictor mostly knows the old times
            return Estimate(self.later, scores, statuses, "latest")
        return Estimate(self.later, shifted, statuses, "forward", hoped)

    def _expected(self, policies: Sequence[Policy]) -> Iterator[tuple[Array, Array]]:
        """Each one's predicted objectives on the sample, and its statuses' shares."""
        lotteries = [
            (policy.members, policy.shares[0]) if isinstance(policy, Lottery) else ((policy,), np.ones(1))
            for policy in policies
        ]
        if not (members := [member for drawn, _ in lotteries for member in drawn]):
            return
        actions, statuses = decide(self.rows.harness, members, self.claims.contexts)
        counts = np.array([np.bincount(status, minlength=len(STATUSES)) / len(status) for status in statuses])
        claimed, first = self.claims.predict(actions), 0
        for _, shares in lotteries:
            drawn, first = slice(first, first + len(shares)), first + len(shares)
            yield np.tensordot(shares, claimed[drawn], 1), shares @ counts[drawn]

    @cached_property
    def _scores(self) -> list[AipwScores]:
        return self.later.value(self.actions, self.statuses)

    @cached_property
    def _claimed(self) -> Array:
        return self.claims.predict(self.actions[:, :, self.claims.positions])


def _nearest(excess: Array) -> Array:
    beyond = np.maximum(excess, 0) / (np.ptp(excess, axis=0) + 1e-300)
    return np.eye(len(excess))[beyond.sum(axis=1).argmin()]
