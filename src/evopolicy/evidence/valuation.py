"""Policies on held-out rows: from what each would do there to its doubly robust scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, Gain, blend
from evopolicy.evidence.candidates import Entry
from evopolicy.evidence.verdict import Scheme
from evopolicy.policies.projection import POLICY, STATUSES
from evopolicy.policies.table_policy import Harness, Lottery, Policy, decide
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts, chunks

_SURE = 0.5  # of a hope: as much as the cautious end of an interval takes on the predictor's word
_POLICY_ROWS_A_BATCH = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A policy's scores, with the estimator under which they count."""

    aipw: AipwEstimator
    scores: AipwScores
    statuses: Array  # the share of rows with each
    scheme: Scheme = "holdout"
    hoped: Array | float = (
        0.0  # (objectives,) what the policy is predicted to add to those that were judged for it
    )

    def gains(self, rival: AipwScores) -> list[Gain | None]:
        found = self.aipw.gains(self.scores, rival)
        return [
            gain and _hopeful(gain, hope)
            for gain, hope in zip(found, np.broadcast_to(self.hoped, len(found)), strict=True)
        ]


@dataclass(frozen=True)
class HeldOutRows:
    aipw: AipwEstimator
    harness: Harness
    contexts: Contexts

    def within(self, harness: Harness) -> HeldOutRows:
        return replace(self, harness=harness)

    def value(self, policy: Policy) -> AipwScores:
        return next(self.each([policy]))[0]

    def estimates(self, entries: Sequence[Entry], tested: Entry | None = None) -> Iterator[Estimate]:
        return (Estimate(self.aipw, *found) for found in self.each([entry.policy for entry in entries]))

    def each(self, policies: Sequence[Policy]) -> Iterator[tuple[AipwScores, Array]]:
        """In order, each policy's value and the share of rows with each status."""
        for batch in chunks(len(policies), max(1, _POLICY_ROWS_A_BATCH // len(self.contexts))):
            plain = [policy for policy in policies[batch] if not isinstance(policy, Lottery)]
            valued = self._together(plain)
            yield from (
                self._by_lot(each) if isinstance(each, Lottery) else next(valued) for each in policies[batch]
            )

    def _together(self, policies: Sequence[Policy]) -> Iterator[tuple[AipwScores, Array]]:
        actions, statuses = decide(self.harness, policies, self.contexts)
        for valued, status in zip(self.aipw.value(actions, statuses), statuses, strict=True):
            yield valued, np.bincount(status, minlength=len(STATUSES)) / len(status)

    def imitation(self, practice: Lottery) -> AipwScores:
        """Practice as it would be prescribed, which knows only the guard's cells."""
        outputs = practice.members_outputs(self.harness, self.contexts)
        valued = self.aipw.value(*self.harness.restrictor(self.contexts)(outputs))
        return blend(valued, practice.chances(self.harness, self.contexts))

    def _by_lot(self, lottery: Lottery) -> tuple[AipwScores, Array]:
        """Its expected value, with no luck of the draw. Practice is worth what came of the rows."""
        if lottery.usual_amounts:
            return self.aipw.practice, np.eye(len(STATUSES))[POLICY]
        valued, statuses = zip(*self.each(lottery.members), strict=True)
        return blend(valued, lottery.shares[0]), lottery.shares[0] @ np.array(statuses)


def _hopeful(gain: Gain, hope: float) -> Gain:
    """The interval moved by a hope. No end crosses 0, so no verdict rests on it."""
    if hope < 0:
        return -_hopeful(-gain, -hope)
    if gain.high <= 0:
        return gain
    low = gain.low + min(_SURE * hope, max(gain.low, 0))
    return Gain(value=gain.value + hope, low=low, high=gain.high + hope)
