"""Opening the test rows: what they say about every policy on the front, and the verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from evopolicy.evidence.baselines import best_constant, untargeted_at_cost, untargeted_within_limits
from evopolicy.evidence.gains import Gain, HeldOut, Valued, blend
from evopolicy.evidence.verdict import (
    Baseline,
    Sensitivity,
    Verdict,
    judge,
    pilot_rows,
    sensitivity,
    sentence,
    targeting_sentence,
)
from evopolicy.policies.projection import STATUSES
from evopolicy.policies.table_policy import TablePolicy
from evopolicy.runs.record import Array, Record
from evopolicy.tables.contexts import chunks
from evopolicy.tables.objectives import Goals

Item = TypeVar("Item")
Gains: TypeAlias = dict[str, Gain | None]
PolicyKind: TypeAlias = Literal["constant", "rules", "network"]

_POLICY_ROWS_A_BATCH = 2_000_000


@dataclass(frozen=True)
class Entry:
    """A policy that could be listed, with the predictor's means for it."""

    policy: TablePolicy
    kind: PolicyKind
    means: Array
    individual: int | None = None  # its id in the lineage
    size: int | None = None  # of rules
    constant: Array | None = None  # the actions of a constant


class PolicyFindings(Record):
    id: str
    kind: PolicyKind
    individual: int | None
    size: int | None
    predicted: dict[str, float]
    claimed: dict[str, float]  # the predictor's own claim of the gain over the baseline
    gain: Gains
    against: dict[str, Gains]  # practice, constant, untargeted
    effective_rows: float
    statuses: dict[str, float]  # the share of test rows with each


class Findings(Record):
    verdict: Verdict
    sentence: str
    targeting: str | None = None
    recommended: str | None
    baseline: Baseline
    practice: dict[str, float]  # the table's own means, outside the test rows
    constants: list[dict[str, float]]  # the best constant actions' predicted means
    sensitivity: Sensitivity | None = None
    pilot_rows: int | None = None
    policies: list[PolicyFindings]
    experts: dict[str, Gains]  # of the originals, by name


@dataclass(frozen=True)
class Proposal:
    """All that is settled before the test rows are opened."""

    goals: Goals
    front: Sequence[Entry]
    ids: Sequence[str]  # of the front
    constants: Sequence[Entry]
    recommended: int | None  # its place in the front
    why_none: str
    practice: Array  # observed means
    predicted_practice: Array
    chances_known: bool


def examine(
    proposal: Proposal,
    test: HeldOut,
    act: Callable[[Sequence[TablePolicy]], tuple[Array, Array]],
    experts: Mapping[str, tuple[Array, Array]],
) -> Findings:
    """`act` gives policies' actions and statuses on the test rows; `experts` holds the same for each expert."""
    goals, rows = proposal.goals, len(test.groups)

    def valued(entries: Sequence[Entry]) -> Iterator[tuple[Valued, Array]]:
        for some in chunks(len(entries), max(1, _POLICY_ROWS_A_BATCH // rows)):
            actions, statuses = act([entry.policy for entry in entries[some]])
            yield from zip(test.value(actions, statuses), statuses, strict=True)

    def by_name(values: Iterable[Item]) -> dict[str, Item]:
        return dict(zip(goals.names, values, strict=True))

    constants = [own for own, _ in valued(proposal.constants)]
    means = np.array([entry.means for entry in proposal.constants])
    shares = untargeted_within_limits(goals, means) if goals.violation(proposal.practice) > 0 else None
    name: Baseline = "practice" if shares is None else "untargeted"
    baseline = test.practice if shares is None else blend(constants, shares)
    predicted_baseline = proposal.predicted_practice if shares is None else shares @ means

    policies, chosen = [], None
    for place, (entry, (own, statuses)) in enumerate(
        zip(proposal.front, valued(proposal.front), strict=True)
    ):
        same_cost = untargeted_at_cost(goals, means, entry.means)
        against = {
            "practice": test.gains(own, test.practice),
            "constant": test.gains(own, constants[best_constant(goals, means)]),
            "untargeted": [None] * len(goals.names)
            if same_cost is None
            else test.gains(own, blend(constants, same_cost)),
        }
        policies.append(
            PolicyFindings(
                id=proposal.ids[place],
                kind=entry.kind,
                individual=entry.individual,
                size=entry.size,
                predicted=by_name(entry.means),
                claimed=by_name(entry.means - predicted_baseline),
                gain=by_name(test.gains(own, baseline)),
                against={other: by_name(gains) for other, gains in against.items()},
                effective_rows=test.effective_rows(own),
                statuses=dict(
                    zip(STATUSES, np.bincount(statuses, minlength=len(STATUSES)) / rows, strict=True)
                ),
            )
        )
        chosen = (policies[-1], own) if place == proposal.recommended else chosen

    findings = Findings(
        verdict="cannot-judge",
        sentence=proposal.why_none,
        recommended=None,
        baseline=name,
        practice=by_name(proposal.practice),
        constants=[by_name(own) for own in means],
        policies=policies,
        experts={who: by_name(test.gains(test.value(*own)[0], baseline)) for who, own in experts.items()},
    )
    return _with_verdict(findings, proposal, test, *chosen, baseline) if chosen else findings


def _with_verdict(
    findings: Findings,
    proposal: Proposal,
    test: HeldOut,
    policy: PolicyFindings,
    own: Valued,
    baseline: Valued,
) -> Findings:
    main = proposal.goals.main
    objective = proposal.goals.objectives[main]
    gain = policy.gain[objective.name]
    verdict = judge(gain, objective, proposal.chances_known)
    hoped = gain.value if gain else policy.claimed[objective.name]
    unsettled = verdict in ("promising", "no-evidence", "cannot-judge") and hoped * objective.sign < -1e-12
    confoundable = gain and objective.targets and not proposal.chances_known
    targeted = gain and policy.kind != "constant"
    conclusions = {
        "verdict": verdict,
        "sentence": sentence(verdict, policy.id, gain, objective, findings.baseline),
        "targeting": targeting_sentence(policy.against["untargeted"][objective.name], objective)
        if targeted
        else None,
        "recommended": policy.id,
        "sensitivity": sensitivity(gain, test.residuals[main], own, baseline)
        if gain and confoundable
        else None,
        "pilot_rows": pilot_rows(hoped, test.observed[main], test.groups) if unsettled else None,
    }
    return findings.model_copy(update=conclusions)
