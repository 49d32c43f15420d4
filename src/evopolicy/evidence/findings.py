"""Opening the test rows: what they say about every policy on the front, and the verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, Gain, blend
from evopolicy.evidence.candidates import (
    Entry,
    PolicyKind,
    best_blend,
    best_constant,
    dearer_than,
    shortfalls,
)
from evopolicy.evidence.forward import Forward
from evopolicy.evidence.valuation import Estimate, HeldOutRows
from evopolicy.evidence.verdict import (
    EXTRAPOLATED,
    INTERVAL_FOR,
    NOT_RANDOMIZED,
    ON_ROWS,
    Baseline,
    Scheme,
    Sensitivity,
    Verdict,
    called,
    credible,
    judge,
    pilot_rows,
    sensitivity,
    sentence,
    targeting_sentence,
)
from evopolicy.policies.projection import STATUSES
from evopolicy.runs.record import Array, Record
from evopolicy.tables.objectives import Goals

type Answered = Mapping[str, tuple[Array, Array]]
type Gains = dict[str, Gain | None]


class PolicyFindings(Record):
    id: str
    kind: PolicyKind
    individual: int | None
    size: int | None
    expert: str | None  # the name of the expert that it copies
    predicted: dict[str, float]
    claimed: dict[str, float]  # the predictor's own claim of the gain over the baseline
    gain: Gains
    against: dict[str, Gains]  # practice, constant, untargeted
    effective_rows: float
    statuses: dict[str, float]  # the share of test rows with each


class LimitCheck(Record):
    """A limited outcome's mean on the test rows, with its 95% interval."""

    limit: str
    value: float
    low: float
    high: float
    broken: bool  # the whole interval lies beyond the limit


class Evaluation(Record):
    """How the tested policy was judged."""

    scheme: Scheme
    rows: int
    extrapolated: bool
    interval_for: str

    @staticmethod
    def of(estimate: Estimate, extrapolated: bool) -> "Evaluation":
        rows = int(estimate.aipw.counted.sum())
        return Evaluation(
            scheme=estimate.scheme,
            rows=rows,
            extrapolated=extrapolated,
            interval_for=INTERVAL_FOR[estimate.scheme],
        )


class MissingRows(Record):
    """What would let a policy be judged: rows on which its own actions are taken."""

    rows: int
    groups: int | None  # over how many to spread them, where groups are few
    where: str | None  # the contexts that lack them most

    def __str__(self) -> str:
        groups, where = (
            f" in {self.groups} or more groups" * bool(self.groups),
            f", above all with {self.where}",
        )
        return f"To judge it takes about {self.rows:,} more rows that follow it{groups}{where * bool(self.where)}."


class Findings(Record):
    verdict: Verdict
    sentence: str
    targeting: str | None = None
    recommended: str | None
    tested: str | None  # the policy that the verdict is on
    baseline: Baseline
    practice: dict[str, float]  # the table's own means, outside the test rows
    constants: list[dict[str, float]]  # the best constant actions' predicted means
    limit_checks: list[LimitCheck] = []  # noqa: RUF012
    evaluation: Evaluation | None = None
    sensitivity: Sensitivity | None = None
    pilot_rows: int | None = None
    missing_rows: MissingRows | None = None
    policies: list[PolicyFindings]
    experts: dict[str, Gains]  # of the originals, by name


@dataclass(frozen=True)
class Proposal:
    """All that is settled before the test rows are opened."""

    goals: Goals
    front: Mapping[str, Entry]  # by id, the best on the main objective first
    baselines: Mapping[str, Entry]  # practice and, if any keeps the limits, untargeted action
    baseline: Baseline
    constants: Sequence[Entry]
    recommended: str | None
    why_none: str
    observed: Array  # the table's own means
    chances_known: bool

    def listing(self, name: str | None, entry: Entry | None = None) -> Proposal:
        """With one more policy in the front, by default the baseline of that name."""
        if name is None or name in self.front:
            return self
        named, goals = {**self.front, name: entry or self.baselines[name]}, self.goals
        order = sorted(named, key=lambda each: -goals.signs[goals.main] * named[each].means[goals.main])
        return replace(self, front={each: named[each] for each in order})


def examine(proposal: Proposal, rows: HeldOutRows, forward: Forward | None, experts: Answered) -> Findings:
    """`experts` holds each expert's actions and statuses on the `rows`."""
    goals, base, front = (
        proposal.goals,
        proposal.baselines[proposal.baseline],
        proposal.listing(proposal.baseline).front,
    )

    def by_name[Item](values: Iterable[Item]) -> dict[str, Item]:
        return dict(zip(goals.names, values, strict=True))

    constants = [scores for scores, _ in rows.each([entry.policy for entry in proposal.constants])]
    means, baseline = np.array([entry.means for entry in proposal.constants]), rows.value(base.policy)
    nothing, unknown = [Gain(value=0, low=0, high=0)] * len(goals.names), [None] * len(goals.names)

    policies, chosen, tested = [], None, front.get(proposal.recommended or "")
    estimates = (forward or rows).estimates(list(front.values()), None if tested is base else tested)
    for (name, entry), estimate in zip(front.items(), estimates, strict=True):
        same_cost = best_blend(goals, means, dearer_than(goals, means, entry.means))
        against = {
            "practice": estimate.gains(rows.aipw.practice),
            "constant": estimate.gains(constants[best_constant(goals, means)]),
            "untargeted": unknown if same_cost is None else estimate.gains(blend(constants, same_cost)),
        }
        own_baseline = entry is base and estimate.aipw.can_tell(estimate.scores)
        policy = PolicyFindings(
            id=name,
            kind=entry.kind,
            individual=entry.individual,
            size=entry.size,
            expert=entry.expert,
            predicted=by_name(entry.means),
            claimed=by_name(entry.means - base.means),
            gain=by_name(nothing if own_baseline else estimate.gains(baseline)),
            against={other: by_name(gains) for other, gains in against.items()},
            effective_rows=estimate.aipw.effective_rows(estimate.scores),
            statuses=dict(zip(STATUSES, estimate.statuses, strict=True)),
        )
        policies.append(policy)
        chosen = (policy, estimate) if entry is tested else chosen

    findings = Findings(
        verdict="cannot-judge",
        sentence=proposal.why_none,
        recommended=None,
        tested=proposal.recommended,
        baseline=proposal.baseline,
        practice=by_name(proposal.observed),
        constants=[by_name(values) for values in means],
        policies=policies,
        experts={
            who: by_name(rows.aipw.gains(rows.aipw.value(*said)[0], baseline))
            for who, said in experts.items()
        },
    )
    findings = _with_verdict(findings, proposal, *chosen, baseline) if chosen else findings
    listed = proposal.listing(findings.recommended).front
    return findings.model_copy(update={"policies": [each for each in findings.policies if each.id in listed]})


def _with_verdict(
    findings: Findings,
    proposal: Proposal,
    policy: PolicyFindings,
    estimate: Estimate,
    baseline: AipwScores,
) -> Findings:
    goals, main, test, scores = proposal.goals, proposal.goals.main, estimate.aipw, estimate.scores
    objective, policies = goals.objectives[main], findings.policies
    gain, claimed = policy.gain[objective.name], policy.claimed[objective.name]
    if gain and objective.targets and not credible(gain, claimed, policy.effective_rows, objective):
        gain, doubted = None, policy.model_copy(update={"gain": policy.gain | {objective.name: None}})
        policies = [doubted if each is policy else each for each in policies]
    extrapolated, checks = scores.extrapolated or baseline.extrapolated, _checks(goals, test, scores)
    verdict = judge(gain, objective, proposal.chances_known and not extrapolated)
    doubts = [NOT_RANDOMIZED] * (not proposal.chances_known) + [EXTRAPOLATED] * extrapolated
    said = sentence(verdict, policy.id, gain, objective, findings.baseline, estimate.scheme, doubts)
    if broken := next((each for each in checks if each.broken), None):
        verdict, said = "worse", (
            f"{called(policy.id).capitalize()} breaks the limit {broken.limit}: {ON_ROWS[estimate.scheme]}, its mean "
            f"is {broken.value:.3g} (95% interval {broken.low:.3g} to {broken.high:.3g})."
        )  # fmt: skip
    hoped = gain.value if gain else claimed
    unsettled = verdict in ("promising", "no-evidence", "cannot-judge") and hoped * objective.sign < -1e-12
    confoundable = (
        gain and objective.targets and not proposal.chances_known and policy.id != findings.baseline
    )
    conclusions = {
        "verdict": verdict,
        "sentence": said,
        "targeting": targeting_sentence(policy.against["untargeted"][objective.name], objective)
        if gain and proposal.front[policy.id].targeted
        else None,
        "recommended": _baseline_if_sound(proposal, test, baseline) if verdict == "worse" else policy.id,
        "limit_checks": checks,
        "evaluation": Evaluation.of(estimate, extrapolated),
        "sensitivity": sensitivity(gain, test.residuals[main], scores, baseline)
        if gain and confoundable
        else None,
        "pilot_rows": pilot_rows(hoped, test.observed[main], test.groups) if unsettled else None,
        "policies": policies,
    }
    return findings.model_copy(update=conclusions)


def _checks(goals: Goals, test: AipwEstimator, policy: AipwScores) -> list[LimitCheck]:
    """Of the limits on outcomes, where the rows can tell. `prescribe` keeps the others on each list."""
    checks = []
    for limit, found in ((limit, test.levels(policy)[limit.objective]) for limit in goals.limits):
        if found and goals.objectives[limit.objective].targets:
            broken = found.low > limit.bound if limit.at_most else found.high < limit.bound
            checks.append(LimitCheck(limit=limit.text, broken=broken, **found.model_dump()))
    return checks


def _baseline_if_sound(proposal: Proposal, test: AipwEstimator, valued: AipwScores) -> str | None:
    goals, base = proposal.goals, proposal.baselines[proposal.baseline]
    short = goals.limits and shortfalls(goals, base.means[None], base.means, base.margins)[0]
    return None if short or any(each.broken for each in _checks(goals, test, valued)) else proposal.baseline
