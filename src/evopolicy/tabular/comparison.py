"""The new policy against what came before it: the last run's policy, and the practice before any policy."""

from typing import Any

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, Gain
from evopolicy.evidence.verdict import called, describe, judge
from evopolicy.runs.record import Array
from evopolicy.tables.ledger import BATCH
from evopolicy.tables.objectives import Goals, Objective
from evopolicy.tabular.knowledge import Knowledge
from evopolicy.tabular.pooling import Pool

_FINDINGS = {
    "better": "beats",
    "promising": "looks better than",
    "no-evidence": "cannot be told apart from",
    "worse": "is worse than",
}


def against_previous(
    goals: Goals,
    test: AipwEstimator,
    new: AipwScores,
    old: AipwScores,
    names: tuple[str, str],
    chances_known: bool,
) -> dict[str, Any]:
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
        "gain": {name: each and each.model_dump() for name, each in zip(goals.names, gains, strict=True)},
        "verdict": verdict,
        "sentence": f"{called(names[0]).capitalize()} {_FINDINGS[verdict]} {previous}: it changes {objective.name} by "
        f"{describe(gain)} a row."
        if gain
        else f"The new rows cannot tell whether {called(names[0])} beats {previous}.",
    }


def against_first_practice(
    pool: Pool, knowledge: Knowledge, test: AipwEstimator, new: AipwScores
) -> Gain | None:
    """The gain over the first table's own mean, where that is the harder baseline to beat.

    Rows that a poor policy or exploration made can be worse than those before them, and beating them
    would then prove little. The two means come from different times, so this can only withhold a verdict.
    """
    goals, rows = knowledge.decisions.roles.goals, pool.decisions.rows
    first = rows.take(np.flatnonzero(rows.values[BATCH].to_numpy() == 0))
    if len(np.unique(first.groups)) < 2 or knowledge.now.decisions.roles.randomized:
        return None
    earlier, present = (knowledge.observed_objectives(some) for some in (first, knowledge.now.training))
    means, main = earlier.mean(axis=1), goals.main
    if goals.violation(means) > 0 or goals.signs[main] * (means[main] - present[main].mean()) >= 0:
        return None
    error = np.hypot(_error(earlier[main], first.groups), _error(new.scores[main], test.groups))
    value = new.scores[main].mean() - means[main]
    return Gain(value=value, low=value - 1.96 * error, high=value + 1.96 * error)


def _error(values: Array, groups: Array) -> float:
    """The standard error of a mean, clustered by group."""
    return float(np.linalg.norm(np.bincount(groups, values - values.mean())) / len(values))


def withheld(summary: dict[str, Any], over_first: Gain, objective: Objective) -> dict[str, Any]:
    """The changes to the summary if the policy beats only the new rows' actions."""
    if summary["verdict"] not in ("better", "promising") or judge(over_first, objective, True) == "better":
        return {}
    return {
        "verdict": "no-evidence",
        "sentence": f"{called(summary['recommended']).capitalize()} beats what was done on the new rows, but "
        f"there is no evidence that it beats the practice of the first table: against that, it changes "
        f"{objective.name} by {describe(over_first)} a row. If times have changed since, leave the first table "
        "out with --window.",
    }
