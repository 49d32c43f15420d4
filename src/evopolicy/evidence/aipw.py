"""Off-policy evaluation by augmented inverse propensity weighting (AIPW; Dudik, Langford and Li 2011).

A row's score for policy p is m(x, p(x)) + w (y - m(x, a)), with m the outcome model and w the importance
weight, normalised to a mean of 1 (Hajek). Its mean is right if either model is. Differences are paired.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from evopolicy.evidence.standard_errors import clustered_squares, design_effects, effective_count, event_sizes
from evopolicy.evidence.weights import ImportanceWeights
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.runs.record import Array, Record

CONFIDENCE = 0.95
# With fewer, a mean of skewed scores is too far from normal for a t interval.
FEWEST_EFFECTIVE_ROWS, FEWEST_EFFECTIVE_GROUPS = 30, 6
# 1 is right; far from it, the policy leaves the data or the propensities are wrong.
_PLAUSIBLE_MEAN_WEIGHT = (0.5, 2.0)
# A sample's variance misses the rare, large rows that it happens not to hold. So every variance gets this many
# of them added, as Agresti and Coull (1998) add two successes. With many ordinary rows they count for nothing.
_UNSEEN_EVENTS = 2.0
_ENOUGH_NEAR = 100  # effective rows; with fewer, an interval is too wide to show any likely gain
_ROUNDING = 1e-7  # of a score, after a trip through float32


class Gain(Record):
    """A mean difference with its 95% interval."""

    value: float
    low: float
    high: float

    def __neg__(self) -> Gain:
        return Gain(value=-self.value, low=-self.high, high=-self.low)


@dataclass(frozen=True)
class AipwScores:
    """A policy on held-out rows: the mean of `scores` estimates its objectives."""

    scores: Array  # (objectives, rows)
    weights: Array  # (rows,)
    extrapolated: bool = False  # whether they are Riesz weights, which take the outcome model partly on trust


@dataclass(frozen=True)
class AipwEstimator:
    """Rows that neither the predictor nor the policies were fitted on."""

    observed: Array  # (objectives, rows) what really came of each row
    residuals: Array  # the same less what the predictor expects of the row's own action
    exact: Array  # (objectives,) which hold no outcome
    groups: Array  # numbered from 0
    importance: ImportanceWeights
    predict: Callable[[Array], Array]  # a valuer for these rows
    row_weights: Array | float = 1.0  # with a mean of 1
    known_events: Array | float = 0.0  # `event_sizes` on other rows
    fit_to_judge: bool = True  # not if an expert has seen them, or actions never vary within labels
    comparisons: int = 1  # the policies among which these rows chose; intervals hold for all of them at once

    @property
    def practice(self) -> AipwScores:
        return AipwScores(self.observed, np.ones(len(self.groups)))

    @cached_property
    def counted(self) -> Array:
        """Which rows weigh anything."""
        return np.broadcast_to(self.row_weights, self.groups.shape) > 0

    def value(self, actions: Array, statuses: Array) -> list[AipwScores]:
        """The prediction for each policy, corrected by the errors on rows that did much the same."""
        valued = []
        for prescribed, predicted, status in zip(actions, self.predict(actions), statuses, strict=True):
            # Where nothing can be prescribed, or valued, things stay as they were.
            unchanged = (status == INFEASIBLE) | ~np.isfinite(predicted).all(axis=0)
            weights, extrapolated = self._weights(prescribed, predicted)
            weights = np.where(unchanged, 0.0, weights)
            counted = weights * self.row_weights
            relative = weights * np.sum(~unchanged * self.row_weights) / (counted.sum() or 1.0)
            correction = (self.residuals @ counted / (counted.sum() or 1.0))[:, None]
            scores = predicted + correction + relative * (self.residuals - correction)
            valued.append(
                AipwScores(
                    np.where(unchanged, self.observed, scores),
                    np.where(unchanged, 1.0, weights),
                    extrapolated,
                )
            )
        return valued

    def _weights(self, prescribed: Array, predicted: Array) -> tuple[Array, bool]:
        """By nearness or, where several amounts leave too few rows near, by extrapolation; and whether by that."""
        near = self.importance.weights(prescribed)
        count, plausible = effective_count(near * self.row_weights), _is_plausible(near * self.row_weights)
        if not self.importance.several_amounts or (count >= _ENOUGH_NEAR and plausible):
            return near, False
        effects, claims = (
            values[~self.exact] - self._usual for values in (self.observed - self.residuals, predicted)
        )
        far = self.importance.extrapolating(prescribed, effects, claims)
        return (far, True) if effective_count(far * self.row_weights) > count * plausible else (near, False)

    @cached_property
    def _usual(self) -> Array:
        return self.predict(self.importance.draws()).mean(axis=0)[~self.exact]

    def effective_rows(self, valued: AipwScores) -> float:
        return effective_count(valued.weights * self.row_weights)

    def can_tell(self, valued: AipwScores) -> bool:
        weights = valued.weights * self.row_weights
        if not (
            self.fit_to_judge and effective_count(weights) >= FEWEST_EFFECTIVE_ROWS and _is_plausible(weights)
        ):
            return False
        if self._effective_groups(valued) >= FEWEST_EFFECTIVE_GROUPS:
            return True
        # A t test holds for very few groups if each gives a sound estimate by itself (Ibragimov and Muller 2010).
        groups = [
            self.groups == group
            for group in np.unique(self.groups[self.counted])[: 2 * FEWEST_EFFECTIVE_GROUPS]
        ]
        alone = [valued.weights[rows] for rows in groups]
        return len(alone) > 1 and all(
            effective_count(each) >= FEWEST_EFFECTIVE_ROWS and _is_plausible(each) for each in alone
        )

    def difference(self, policy: AipwScores, baseline: AipwScores) -> tuple[Array, Array]:
        """Each objective's mean difference and its standard error, clustered by group."""
        differences = policy.scores - baseline.scores
        rounding = _ROUNDING * np.abs(policy.scores).mean(axis=1, keepdims=True)
        differences[np.abs(differences) <= rounding] = 0
        means, errors = self._mean(differences, _relative(policy.weights) - _relative(baseline.weights))
        return means, errors * differences.any(axis=1)

    def level(self, policy: AipwScores) -> tuple[Array, Array]:
        """Each objective's mean and its standard error. If no row did the same, that is a whole event's."""
        alike = policy.weights if policy.weights.any() else np.arange(len(self.groups)) == 0
        return self._mean(policy.scores, _relative(alike))

    def _mean(self, scores: Array, leverage: Array) -> tuple[Array, Array]:
        """`leverage` (rows,) is how far each row's outcome moves the scores."""
        means, groups = (scores * self.row_weights).mean(axis=1), self._counted_groups
        influence = (scores - means[:, None]) * self.row_weights
        unseen = (
            design_effects(influence, self.groups)
            * self._event_sizes
            * event_sizes(leverage * self.row_weights)
        )
        clustered = clustered_squares(influence, self.groups) * groups / max(groups - 1, 1)
        variance = clustered + _UNSEEN_EVENTS * unseen**2
        return means, np.sqrt(variance) / len(self.groups)

    def gains(self, policy: AipwScores, baseline: AipwScores) -> list[Gain | None]:
        """For each objective; None where these rows cannot tell."""
        return self._intervals(*self.difference(policy, baseline), [policy, baseline])

    def levels(self, policy: AipwScores) -> list[Gain | None]:
        """The same for the policy's own means."""
        return self._intervals(*self.level(policy), [policy])

    def _intervals(self, means: Array, errors: Array, policies: Sequence[AipwScores]) -> list[Gain | None]:
        telling, weighted = all(map(self.can_tell, policies)), min(map(self._effective_groups, policies))
        counts = np.where(self.exact, self._effective_groups(self.practice), weighted)
        reaches = stdtrit(np.maximum(counts - 1, 1), 1 - (1 - CONFIDENCE) / 2 / self.comparisons) * errors
        return [
            Gain(value=mean, low=mean - reach, high=mean + reach)
            if telling or (exact and count > 1)
            else None
            for mean, reach, exact, count in zip(means, reaches, self.exact, counts, strict=True)
        ]

    @cached_property
    def _counted_groups(self) -> int:
        return len(np.unique(self.groups[self.counted]))

    @cached_property
    def _event_sizes(self) -> Array:
        return np.maximum(event_sizes(self.residuals), self.known_events)

    def _effective_groups(self, valued: AipwScores) -> float:
        return effective_count(np.bincount(self.groups, valued.weights * self.row_weights))


def _is_plausible(weights: Array) -> bool:
    return bool(_PLAUSIBLE_MEAN_WEIGHT[0] <= weights.mean() <= _PLAUSIBLE_MEAN_WEIGHT[1])


def _relative(weights: Array) -> Array:
    return weights / (weights.mean() or 1.0)


def blend(policies: Sequence[AipwScores], shares: Array) -> AipwScores:
    """The policy that follows each of these by lot. `shares` are (policies,) or (policies, rows)."""
    used = [(share, policy) for share, policy in zip(shares, policies, strict=True) if np.any(share > 0)]
    scores = np.sum([share * policy.scores for share, policy in used], axis=0)
    weights = np.sum([share * policy.weights for share, policy in used], axis=0)
    return AipwScores(scores, weights, any(policy.extrapolated for _, policy in used))
