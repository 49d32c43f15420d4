"""Doubly robust values of policies on held-out rows, and paired intervals for their differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from evopolicy.evidence.weights import Weigher, effective_count
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.runs.record import Array, Record

FEWEST_EFFECTIVE_ROWS = 30
FEWEST_EFFECTIVE_GROUPS = 6
_PLAUSIBLE_MEAN_WEIGHT = (
    0.5,
    2.0,
)  # 1 is right; far from it, the policy leaves the data or the chances are wrong


class Gain(Record):
    """A mean difference with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Valued:
    """A policy on held-out rows: the mean of `scores` estimates its objectives."""

    scores: Array  # (objectives, rows)
    weights: Array  # (rows,)


@dataclass(frozen=True)
class HeldOut:
    """Rows that neither the predictor nor the policies were fitted on."""

    observed: Array  # (objectives, rows) what really came of each row
    residuals: Array  # the same less what the predictor expects of the row's own action
    exact: Array  # (objectives,) which hold no outcome
    groups: Array  # numbered from 0
    weigher: Weigher
    predict: Callable[[Array], Array]  # a valuer for these rows

    @property
    def practice(self) -> Valued:
        return Valued(self.observed, np.ones(len(self.groups)))

    def value(self, actions: Array, statuses: Array) -> list[Valued]:
        """The prediction for each policy, corrected by the errors on rows that did much the same."""
        valued = []
        for own, predicted, status in zip(actions, self.predict(actions), statuses, strict=True):
            # Where nothing can be prescribed, or valued, things stay as they were.
            unchanged = (status == INFEASIBLE) | ~np.isfinite(predicted).all(axis=0)
            weights = np.where(unchanged, 0.0, self.weigher.weights(own))
            relative = weights * np.count_nonzero(~unchanged) / (weights.sum() or 1.0)
            correction = (self.residuals @ weights / (weights.sum() or 1.0))[:, None]
            scores = predicted + correction + relative * (self.residuals - correction)
            valued.append(
                Valued(np.where(unchanged, self.observed, scores), np.where(unchanged, 1.0, weights))
            )
        return valued

    def effective_rows(self, valued: Valued) -> float:
        return effective_count(valued.weights)

    def can_tell(self, valued: Valued) -> bool:
        least, most = _PLAUSIBLE_MEAN_WEIGHT
        return bool(
            self.effective_rows(valued) >= FEWEST_EFFECTIVE_ROWS
            and self._effective_groups(valued) >= FEWEST_EFFECTIVE_GROUPS
            and least <= valued.weights.mean() <= most
        )

    def difference(self, policy: Valued, baseline: Valued) -> tuple[Array, Array]:
        """Each objective's mean difference and its standard error, clustered by group."""
        differences = policy.scores - baseline.scores
        rounding = 1e-11 * np.abs(policy.scores).mean(axis=1, keepdims=True)
        differences[np.abs(differences) <= rounding] = 0
        means, groups = differences.mean(axis=1), self.groups.max() + 1
        sums = np.array([np.bincount(self.groups, own) for own in differences - means[:, None]])
        return means, np.sqrt(np.square(sums).sum(axis=1) * groups / max(groups - 1, 1)) / len(self.groups)

    def gains(self, policy: Valued, baseline: Valued) -> list[Gain | None]:
        """For each objective; None where these rows cannot tell."""
        telling = self.can_tell(policy) and self.can_tell(baseline)
        weighted = min(self._effective_groups(policy), self._effective_groups(baseline))
        counts = np.where(self.exact, self._effective_groups(self.practice), weighted)
        means, errors = self.difference(policy, baseline)
        reaches = stdtrit(np.maximum(counts - 1, 1), 0.975) * errors
        return [
            Gain(value=mean, low=mean - reach, high=mean + reach)
            if telling or (exact and count > 1)
            else None
            for mean, reach, exact, count in zip(means, reaches, self.exact, counts, strict=True)
        ]

    def _effective_groups(self, valued: Valued) -> float:
        return effective_count(np.bincount(self.groups, valued.weights))


def blend(policies: Sequence[Valued], shares: Array) -> Valued:
    """The policy that follows each of these for a random share of the rows."""
    used = [(share, policy) for share, policy in zip(shares, policies, strict=True) if share > 0]
    scores = np.sum([share * policy.scores for share, policy in used], axis=0)
    return Valued(scores, np.sum([share * policy.weights for share, policy in used], axis=0))
