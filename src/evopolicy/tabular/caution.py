"""Where the rows cannot judge a policy: the boldest version of it that they can, and the rows that are missing."""

from dataclasses import replace
from math import ceil

import numpy as np

from evopolicy.evidence.aipw import FEWEST_EFFECTIVE_GROUPS, FEWEST_EFFECTIVE_ROWS
from evopolicy.evidence.balance import parts_of
from evopolicy.evidence.candidates import Entry, shortfalls
from evopolicy.evidence.findings import Findings, MissingRows, Proposal, examine
from evopolicy.evidence.forward import Forward
from evopolicy.evidence.standard_errors import effective_count
from evopolicy.evidence.valuation import Estimate, HeldOutRows
from evopolicy.evidence.verdict import CAUTIOUS, FAVOURABLE, called
from evopolicy.policies.reach import confined
from evopolicy.policies.table_policy import Harness, TablePolicy
from evopolicy.tabular.front_search import SEARCH_ROWS
from evopolicy.tabular.models import FittedModels
from evopolicy.tabular.proposal import rescored

_KEPT = (
    2 / 3
)  # of the bold policy's predicted gain, for the cautious one to be recommended and not only offered
_BOLDNESS = (0.7, 0.5, 0.35, 0.2)
# A part of the contexts is named if it has the first share of the rows, and under the second of the usual evidence.
_LEAST_PART, _THIN = 0.1, 0.5
_MOST_COLUMNS = 64


def with_caution(
    models: FittedModels, proposal: Proposal, findings: Findings, rows: HeldOutRows, forward: Forward | None
) -> tuple[Proposal, Findings]:
    """Whether a policy can be judged depends on no outcome, so the cautious one still gets the run's only test."""
    bold = proposal.front.get(findings.tested or "")
    if findings.verdict != "cannot-judge" or not bold or bold.is_practice or not rows.aipw.fit_to_judge:
        return proposal, findings
    missing = _missing_rows(next((forward or rows).estimates([bold], bold)), rows)
    findings = findings.model_copy(update={"missing_rows": missing})
    for boldness in _BOLDNESS if proposal.baseline == "practice" and models.harness.guard.active else ():
        harness = _tempered(models, boldness)
        if not (entry := _within(replace(models, harness=harness), bold, proposal)):
            continue
        alone = replace(proposal, front={CAUTIOUS: entry}, recommended=CAUTIOUS)
        judged = examine(alone, rows.within(harness), forward and forward.within(harness), {})
        if judged.verdict == "cannot-judge":
            continue
        policy = confined(harness, entry.policy, models.contexts.take(slice(SEARCH_ROWS)))
        reach = policy.reach and policy.reach.model_copy(update={"band": harness.guard.band})
        proposal = proposal.listing(
            CAUTIOUS, replace(entry, policy=policy.model_copy(update={"reach": reach}))
        )
        by_id = {each.id: each for each in (*judged.policies, *findings.policies)}
        shared = {
            "policies": [by_id[name] for name in proposal.front],
            "experts": findings.experts,
            "missing_rows": missing,
        }
        main, practice = proposal.goals.main, proposal.baselines["practice"].means
        if (
            judged.verdict in FAVOURABLE
            and (entry.means - practice)[main] / (bold.means - practice)[main] >= _KEPT
        ):
            bolder = f"{called(str(findings.tested)).capitalize()} is bolder, and predicted to gain more."
            return proposal, judged.model_copy(
                update=shared | {"sentence": f"{judged.sentence} {bolder} {missing}"}
            )
        sentence = f"{findings.sentence} {missing} {judged.sentence}"
        return proposal, findings.model_copy(update=shared | {"sentence": sentence})
    return proposal, findings.model_copy(update={"sentence": f"{findings.sentence} {missing}"})


def _tempered(models: FittedModels, boldness: float) -> Harness:
    """Amounts go only that share of the way from the usual one. A level needs the rest of an even share of its cell."""
    guard, space, taken = models.harness.guard, models.harness.space, models.data.rows.actions
    steps = np.clip(
        guard.band - guard.usual[:, None], *np.multiply.outer([-1, 1], np.ptp(space.bounds, axis=0))
    )
    band, levels = guard.band.copy(), guard.cell_levels.copy()
    band[:, :, space.continuous] = (guard.usual[:, None] + boldness * steps)[:, :, space.continuous]
    cell = guard.cells.of(models.contexts.features)
    for index in space.discrete:
        counts = np.array(
            [np.bincount(cell, taken[index] == level, len(levels)) for level in space.actions[index].levels]
        ).T
        common = counts >= (1 - boldness) * counts.mean(axis=1, keepdims=True)
        levels[:, space.first_levels[index] : space.first_levels[index + 1]] &= common
    narrower = guard.model_copy(update={"band": band, "cell_levels": levels})
    return models.harness.model_copy(update={"guard": narrower})


def _within(models: FittedModels, bold: Entry, proposal: Proposal) -> Entry | None:
    """The nearest network or constant under this guard, if it still qualifies and gains. Rules would be misprinted."""
    goals, practice = proposal.goals, proposal.baselines["practice"].means
    plain = [entry for entry in proposal.front.values() if entry.kind in ("network", "constant")]
    if not plain:
        return None
    entry = min(plain, key=lambda each: (each is not bold, abs(each.means - bold.means)[goals.main]))
    assert isinstance(entry.policy, TablePolicy)
    means = rescored(models, entry.policy.genome, entry.policy.individual)
    if (
        shortfalls(goals, means, practice, bold.margins)[0]
        or ((means[0] - practice) * goals.signs)[goals.main] >= 0
    ):
        return None
    return replace(entry, policy=entry.policy.model_copy(update={"reach": None}), means=means[0], expert=None)


def _missing_rows(estimate: Estimate, rows: HeldOutRows) -> MissingRows:
    """A row that follows the policy is one effective row, and twice the fewest leave room for an interval."""
    weights, values = estimate.scores.weights * estimate.aipw.row_weights, rows.contexts.values
    readable = [name for name in rows.harness.encoder.readings if name not in rows.harness.encoder.unread]
    parts = (
        (f"{name} {label}", inside)
        for name in readable[:_MOST_COLUMNS]
        for label, inside in parts_of(values[name], 4)
    )
    densities = {
        part: effective_count(weights[inside]) / inside.sum()
        for part, inside in parts
        if inside.mean() >= _LEAST_PART
    }
    thinnest = min(densities, key=densities.__getitem__, default="")
    # Under randomization every part has the same chances, so the thinnest would be noise.
    thin = rows.aipw.importance.by_context and densities.get(thinnest, np.inf) < _THIN * np.median(
        [0, *densities.values()]
    )
    lacking = max(FEWEST_EFFECTIVE_ROWS, ceil(2 * FEWEST_EFFECTIVE_ROWS - effective_count(weights)))
    groups = len(np.unique(estimate.aipw.groups))
    few = FEWEST_EFFECTIVE_GROUPS if groups < min(len(weights), 4 * FEWEST_EFFECTIVE_GROUPS) else None
    return MissingRows(rows=lacking, groups=few, where=thinnest if thin else None)
