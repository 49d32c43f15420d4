"""The verdict on the recommended policy, and what would make it more or less certain."""

from math import ceil
from typing import Literal

import numpy as np
from scipy.special import chdtri, nctdtr, ndtri, stdtrit

from evopolicy.evidence.aipw import (
    CONFIDENCE,
    FEWEST_EFFECTIVE_GROUPS,
    FEWEST_EFFECTIVE_ROWS,
    AipwScores,
    Gain,
)
from evopolicy.runs.record import Array, Record
from evopolicy.tables.objectives import Objective

type Verdict = Literal["better", "promising", "no-evidence", "worse", "cannot-judge"]
type Baseline = Literal["practice", "untargeted"]
type Scheme = Literal["holdout", "forward", "fixed", "latest"]

FAVOURABLE = ("better", "promising")
CAUTIOUS = "cautious"  # the id of a policy under a narrower guard
ON_ROWS = {
    "holdout": "on rows that it never saw",
    "forward": "learned on earlier rows and tested on the next",
    "fixed": "on all rows, none of which shaped it",
    "latest": "on the latest rows, which differ from the earlier ones",
}
INTERVAL_FOR = {
    "holdout": "The mean gain of this very policy, which never saw the rows that judged it.",
    "forward": (
        "The mean gain of this policy's forerunners: the same learners on the earlier blocks of rows, each judged on "
        "the next block. The policy itself learned from all rows. What it is predicted to lose against them is "
        "taken off. What it is predicted to add is put on, but at the cautious end only half, and never across 0."
    ),
    "fixed": (
        "The mean gain of this very policy, on all rows. It is one of a few that were fixed in advance, and the "
        "interval holds for all of those at once."
    ),
    "latest": (
        "The mean gain on the latest block of rows alone, since it is worse there than before: of this very policy if "
        "it was fixed in advance, and else of its forerunner from the earlier rows."
    ),
}
NOT_RANDOMIZED = "the actions were not randomized, so an unrecorded cause could explain that"
EXTRAPOLATED = "no rows come near it in all amounts at once, so that rests partly on the predictor"
BASELINE_NAMES = {"practice": "current practice", "untargeted": "untargeted action within the limits"}
# On fewer effective rows than this, a gain so many times the predictor's own claim is one of a few odd rows.
_FEW_ROWS, _BEYOND_BELIEF = 100, 3.0
_POWER, _UPPER_QUANTILE = 0.8, (1 + CONFIDENCE) / 2
_TWO_ARM_FACTOR = 4 * (ndtri(_UPPER_QUANTILE) + ndtri(_POWER)) ** 2  # rows, for a gain of one deviation


class Sensitivity(Record):
    """The share of the variation left in both action and outcome that an unrecorded cause must explain."""

    to_erase_gain: float
    to_reach_zero: float  # for the interval to include 0


def judge(gain: Gain | None, objective: Objective, chances_known: bool) -> Verdict:
    if gain is None:
        return "cannot-judge"
    if gain.low <= 0 <= gain.high:
        return "no-evidence"
    if gain.value * objective.sign > 0:
        return "worse"
    return "better" if chances_known or not objective.targets else "promising"


def credible(gain: Gain, claimed: float, effective_rows: float, objective: Objective) -> bool:
    favourable = judge(gain, objective, chances_known=True) == "better"
    return not (favourable and effective_rows < _FEW_ROWS and abs(gain.value) > _BEYOND_BELIEF * abs(claimed))


def called(policy: str) -> str:
    """A policy's id as the subject of a sentence."""
    return {"rules": "the rule set", CAUTIOUS: "the cautious policy", **BASELINE_NAMES}.get(
        policy, f"policy {policy}"
    )


def sentence(
    verdict: Verdict,
    policy: str,
    gain: Gain | None,
    objective: Objective,
    baseline: Baseline,
    scheme: Scheme,
    doubts: list[str],
) -> str:
    against, subject = BASELINE_NAMES[baseline], called(policy)
    if policy == baseline:
        if gain is None:
            return f"The table is too small to tell whether any policy beats {against}, so that is what is recommended."
        return f"There is no evidence that any policy beats {against}, so that is what is recommended."
    if gain is None:
        return (
            f"The table cannot tell whether {subject} beats {against}: too few test rows, or groups, "
            "resemble what it does."
        )
    change = f"changes {objective.name} by {describe(gain)} a row"
    return {
        "better": f"{subject.capitalize()} beats {against}: {ON_ROWS[scheme]}, it {change}.",
        "promising": (
            f"{subject.capitalize()} looks better than {against}: {ON_ROWS[scheme]}, it {change}. But "
            f"{', and '.join(doubts)}."
        ),
        "no-evidence": f"There is no evidence that {subject} beats {against}: it {change}, which may be chance.",
        "worse": f"{subject.capitalize()} is worse than {against}: {ON_ROWS[scheme]}, it {change}.",
    }[verdict]


def targeting_sentence(gain: Gain | None, objective: Objective) -> str:
    """What the gain over untargeted action at the same cost supports."""
    if gain is None:
        return (
            "The test rows cannot tell whether targeting adds anything to untargeted action at the same cost."
        )
    finding = {"better": "does better than", "worse": "does worse than"}.get(
        judge(gain, objective, chances_known=True), "cannot be told apart from"
    )
    return f"It {finding} untargeted action at the same cost: {describe(gain)}."


def describe(gain: Gain) -> str:
    return f"{signed(gain.value)} (95% interval {signed(gain.low)} to {signed(gain.high)})"


def signed(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def sensitivity(gain: Gain, residuals: Array, policy: AipwScores, baseline: AipwScores) -> Sensitivity:
    """Robustness values, from the bound on omitted-variable bias of Chernozhukov, Cinelli et al. (2022).

    A cause that explains the share s of both biases the gain by at most scale * s / sqrt(1 - s).
    """
    contrast = policy.weights / policy.weights.mean() - baseline.weights / baseline.weights.mean()
    scale = np.sqrt(np.mean(residuals**2) * np.mean(contrast**2))

    def share(bias: float) -> float:
        ratio = (bias / max(scale, 1e-9 * bias, 1e-300)) ** 2
        return float(2 / (1 + np.sqrt(1 + 4 / ratio))) if ratio else 0.0

    nearer_end = 0.0 if gain.low <= 0 <= gain.high else min(abs(gain.low), abs(gain.high))
    return Sensitivity(to_erase_gain=share(abs(gain.value)), to_reach_zero=share(nearer_end))


def pilot_rows(gain: float, observed: Array, groups: Array) -> int:
    """The rows of a trial, half under the policy, that shows this gain four times in five.

    Groups like the table's are randomized whole, and compared by a t test. Their variance is itself an estimate,
    so the power is the mean over its chi-squared uncertainty (assurance; O'Hagan et al. 2005).
    """
    sums = np.bincount(groups, observed - observed.mean())
    freedom, size = max(len(sums) - 1, 1), len(observed) / len(sums)
    variance = np.maximum(observed.var() / size, sums @ sums / freedom / size**2)  # of one group's mean
    variances = variance * freedom / chdtri(freedom, (np.arange(200) + 0.5) / 200)

    def power(pairs: int) -> float:
        shifts = abs(gain) * np.sqrt(pairs / 2 / (variances + 1e-300))
        return (
            1 - np.nan_to_num(nctdtr(2 * pairs - 2, shifts, stdtrit(2 * pairs - 2, _UPPER_QUANTILE))).mean()
        )

    pairs = max(FEWEST_EFFECTIVE_GROUPS // 2, ceil(_TWO_ARM_FACTOR * variance / gain**2 / 2))
    while power(pairs) < _POWER:
        pairs += 1 + pairs // 100
    return max(2 * FEWEST_EFFECTIVE_ROWS, 2 * ceil(pairs * size))
