"""The new policy against what came before it: the last run's policy, and the practice before any policy."""

import numpy as np
from scipy.special import ndtri

from evopolicy.evidence.aipw import CONFIDENCE, AipwEstimator, AipwScores, Gain
from evopolicy.evidence.findings import Findings
from evopolicy.evidence.standard_errors import clustered_squares
from evopolicy.evidence.verdict import FAVOURABLE, called, describe, judge
from evopolicy.tables.ledger import BATCH
from evopolicy.tables.objectives import Goals, Objective
from evopolicy.tabular.models import TrainingData
from evopolicy.tabular.pipeline import Found
from evopolicy.tabular.pooling import Pool
from evopolicy.tabular.schema import PreviousSummary, gain_summary

_FINDINGS = {
    "better": "beats",
    "promising": "looks better than",
    "no-evidence": "cannot be told apart from",
    "worse": "is worse than",
}


def previous_name(policy: str) -> str:
    """Of an old policy, as an expert."""
    return f"previous {policy}"


def compare(found: Found, pool: Pool, deployed: str | None) -> tuple[PreviousSummary | None, Gain | None]:
    """The recommended policy against the one that was `deployed`, and against the first table's practice."""
    now, test, name = found.evaluator.data, found.test.aipw, found.findings.recommended
    if name is None:
        return None, None
    new, previous = found.test.value(found.offer.proposal.front[name].policy), None
    if deployed and (answers := found.experts.get(previous_name(deployed))):
        known = now.decisions.roles.chances_known
        previous = _against_previous(now.goals, test, new, test.value(*answers)[0], (name, deployed), known)
    return previous, _against_first_practice(
        pool, now, test, new
    ) if found.findings.baseline == "practice" else None


def _against_previous(
    goals: Goals,
    test: AipwEstimator,
    new: AipwScores,
    old: AipwScores,
    names: tuple[str, str],
    chances_known: bool,
) -> PreviousSummary:
    """Paired on the test rows, which neither has seen. `names` are the new policy's and the old one's."""
    if np.allclose(new.scores, old.scores, rtol=0, atol=1e-6 * test.observed.std(axis=1, keepdims=True)):
        old = new  # they differ by rounding alone
    gains, objective = test.gains(new, old), goals.objectives[goals.main]
    gain = gains[goals.main]
    verdict, previous = (
        judge(gain, objective, chances_known),
        f"the previous {called(names[1]).removeprefix('the ')}",
    )
    return {
        "policy": names[1],
        "gain": {name: gain_summary(each) for name, each in zip(goals.names, gains, strict=True)},
        "verdict": verdict,
        "sentence": f"{called(names[0]).capitalize()} {_FINDINGS[verdict]} {previous}: it changes {objective.name} by "
        f"{describe(gain)} a row."
        if gain
        else f"The new rows cannot tell whether {called(names[0])} beats {previous}.",
    }


def _against_first_practice(
    pool: Pool, now: TrainingData, test: AipwEstimator, new: AipwScores
) -> Gain | None:
    """The gain over the first table's own mean, where that is the harder baseline to beat.

    Rows that a poor policy or exploration made can be worse than those before them, and beating them
    would then prove little. The two means come from different times, so this can only withhold a verdict.
    """
    goals, rows = now.goals, pool.decisions.rows
    first = rows.take(np.flatnonzero(rows.values[BATCH].to_numpy() == 0))
    if len(np.unique(first.groups)) < 2 or now.decisions.roles.randomized:
        return None
    earlier, present = (now.observed_objectives(part) for part in (first, now.rows))
    means, main = earlier.mean(axis=1), goals.main
    if goals.violation(means) > 0 or goals.signs[main] * (means[main] - present[main].mean()) >= 0:
        return None
    variance = sum(
        clustered_squares(values[None] - values.mean(), groups)[0] / len(values) ** 2
        for values, groups in ((earlier[main], first.groups), (new.scores[main], test.groups))
    )
    value, reach = new.scores[main].mean() - means[main], ndtri((1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return Gain(value=value, low=value - reach, high=value + reach)


def withheld(findings: Findings, over_first: Gain | None, objective: Objective) -> Findings:
    """Without a favourable verdict, if the policy beats only the new rows' actions."""
    favourable = findings.verdict in FAVOURABLE
    if not (over_first and favourable) or judge(over_first, objective, True) == "better":
        return findings
    sentence = (
        f"{called(str(findings.recommended)).capitalize()} beats what was done on the new rows, but there is no "
        f"evidence that it beats the practice of the first table: against that, it changes {objective.name} by "
        f"{describe(over_first)} a row. If times have changed since, leave the first table out with --window."
    )
    return findings.model_copy(update={"verdict": "no-evidence", "sentence": sentence})
