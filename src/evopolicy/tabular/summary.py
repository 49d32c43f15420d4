"""The content of `summary.json`."""

from collections import defaultdict
from collections.abc import Mapping
from textwrap import indent
from typing import cast

import numpy as np

from evopolicy.evidence.candidates import Entry
from evopolicy.experts.imitation.consequents import rounded
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.metrics import contributions
from evopolicy.policies.table_policy import Lottery
from evopolicy.runs.driver import earlier_results
from evopolicy.runs.user_code import CodeReference
from evopolicy.tabular.front_search import EvolvedFront
from evopolicy.tabular.pipeline import Found
from evopolicy.tabular.rules_offer import RULES_ID, Offer, exact_text
from evopolicy.tabular.schema import TableSummary, UpdateSummary

_OWN_MODEL = (
    "If your predictor was fitted on this table, it has seen the test rows, and the policies have learned "
    "from it. Fit it on other rows for a verdict that you can rely on."
)
_PRACTICE = "Go on as before: the usual amounts, and each level by lot as often as such contexts got it."
_REOPENED = (
    "The test rows have judged this run {} times. The verdict holds if you did not go on because of an "
    "earlier one; trying until it is good would make luck look like a gain."
)


def summarise(
    found: Found, warnings: list[str], seconds: float, update: UpdateSummary | None
) -> TableSummary:
    models, findings, offer, settings = found.evaluator.models, found.findings, found.offer, found.settings
    decisions, goals, search = models.data.decisions, models.data.goals, found.evolution.search
    users = settings.predictor if isinstance(settings.predictor, CodeReference) else None
    openings, encoder = found.split.test.opened + earlier_results(), models.harness.encoder
    front = {name: entry for name, entry in offer.proposal.front.items() if name != RULES_ID}
    descent, texts = _descent(front, found.evolution), _texts(offer, found.distiller, settings.conditions)
    shares = contributions(list(descent.values()))
    descent |= (
        {RULES_ID: descent[offer.rules.of] if offer.rules else descent[str(findings.recommended)]}
        if RULES_ID in offer.proposal.front
        else {}
    )
    summary = {
        "kind": "table",
        **findings.model_dump(exclude={"policies", "experts"}),
        "main": goals.names[goals.main],
        "objectives": [
            objective.model_dump(include={"name", "sense", "sql"}) for objective in goals.objectives
        ],
        "limits": [limit.text for limit in goals.limits],
        "actions": [{"name": action.name, "kind": action.kind} for action in decisions.space.actions],
        "columns": {"used": encoder.visible, "private": list(encoder.private)},
        "rows": {
            "used": len(decisions.rows),
            "groups": len(np.unique(decisions.rows.groups)),
            "left_out": decisions.left_out,
            "training": len(models.data.rows),
            "validation": len(models.data.rows),
            "test": len(found.split.test),
        },
        "test_openings": openings,
        "warnings": [*warnings, *found.warnings]
        + [_OWN_MODEL] * found.chooser.wary
        + [_REOPENED.format(openings)] * (openings > 1),
        "own_predictor": users and users.model_dump(),
        "predictors": [
            {**kind.model_dump(), "target": goals.target_names[kind.target]} for kind in models.candidates
        ],
        "preset": settings.preset,
        "genome": settings.genome,
        "seed": settings.seed,
        "generations": search.generations,
        "evaluations": search.evaluations,
        "stopped": search.stopped,
        "progress": list(found.evolution.result.progress),
        "search_seconds": search.seconds,
        "seconds": seconds,
        "policies": [
            policy.model_dump()
            | {"ancestry": descent[policy.id]}
            | ({"rules": texts[policy.id]} if policy.id in texts else {})
            for policy in findings.policies
        ],
        "contributions": shares,
        "experts": found.panel.describe(findings.experts, shares),
        "methods": found.panel.compare_methods(list(front.values())),
        "rules": offer.rules and {"policy": offer.policy, **offer.rules.summary()},
        **({"update": update} if update else {}),
    }
    practice = offer.proposal.baselines["practice"].policy
    if findings.recommended == "practice" and isinstance(practice, Lottery):
        summary["practice_imitable"] = found.chooser.imitable(practice)
    return cast(TableSummary, summary)


def _descent(front: Mapping[str, Entry], evolution: EvolvedFront) -> dict[str, dict[str, float]]:
    """By id, each origin's share in a policy's ancestry."""
    bred = [entry for entry in front.values() if entry.individual is not None]
    individuals = np.array([entry.individual for entry in bred], int)
    traced = dict(zip(bred, evolution.ancestry(individuals), strict=True))

    def origins(entry: Entry) -> dict[str, float]:
        mixed: dict[str, float] = defaultdict(float)
        for share, member in entry.members:
            for origin, part in origins(member).items():
                mixed[origin] += share * part
        return (
            dict(mixed) or traced.get(entry) or {"practice" if entry.kind == "lottery" else "constant": 1.0}
        )

    return {name: origins(entry) for name, entry in front.items()}


def _texts(offer: Offer, distiller: TableDistiller, conditions: int) -> dict[str, str]:
    """By id, what each rule set and lottery does."""
    front = offer.proposal.front
    drawn = dict.fromkeys(member for entry in front.values() for _, member in entry.members)
    spelt = [entry for entry in front.values() if entry.kind == "rules"] + [
        entry for entry in drawn if entry.kind == "constant"
    ]
    rule_sets = [
        rounded(entry.constant, distiller.genome.vocabulary) if entry.constant is not None else entry.rule_set
        for entry in spelt
    ]
    texts = dict(zip(spelt, distiller.texts(rule_sets), strict=True))
    for name, entry in front.items():
        if entry.kind == "network" and entry in drawn:
            texts[entry] = (conditions and exact_text(entry, distiller, conditions)) or f"policy {name}"

    def lottery(entry: Entry) -> str:
        parts = (
            f"For {100 * share:.3g}% of rows, drawn by lot, and of those:\n{indent(texts[member], '  ')}"
            for share, member in entry.members
        )
        return "\n".join(parts) or _PRACTICE

    return {
        name: texts[entry] if entry.kind == "rules" else lottery(entry)
        for name, entry in front.items()
        if entry.kind in ("rules", "lottery")
    }
