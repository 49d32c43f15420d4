"""The content of `summary.json`."""

from typing import Any

import numpy as np

from evopolicy.evidence.findings import Findings
from evopolicy.experts.metrics import ancestry, contributions
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.runs.journal import earlier_results
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.splitting import Split
from evopolicy.workflows.fitting.evolution import Evolution
from evopolicy.workflows.fitting.expert_review import Panel
from evopolicy.workflows.fitting.knowledge import Knowledge
from evopolicy.workflows.fitting.rules_offer import RULES_ID, Offer
from evopolicy.workflows.fitting.settings import Settings
from evopolicy.workflows.ruling.table import Classroom

_OWN_MODEL = (
    "If your predictor was fitted on this table, it has seen the test rows, and the policies have learned "
    "from it. Fit it on other rows for a verdict that you can rely on."
)
_REOPENED = (
    "The test rows have judged this run {} times. The verdict holds if you did not go on because of an "
    "earlier one; trying until it is good would make luck look like a gain."
)


def summarise(
    findings: Findings,
    knowledge: Knowledge,
    split: Split,
    evolution: Evolution,
    settings: Settings,
    warnings: list[str],
) -> dict[str, Any]:
    decisions, search = knowledge.decisions, evolution.search
    goals, names = decisions.roles.goals, decisions.roles.goals.target_names
    users = settings.predictor if isinstance(settings.predictor, CodeReference) else None
    openings = split.test.opened + earlier_results()
    return {
        "kind": "table",
        **findings.model_dump(exclude={"policies", "experts"}),
        "main": goals.names[goals.main],
        "objectives": [
            objective.model_dump(include={"name", "sense", "sql"}) for objective in goals.objectives
        ],
        "limits": [limit.text for limit in goals.limits],
        "actions": [{"name": action.name, "kind": action.kind} for action in decisions.space.actions],
        "rows": {
            "used": len(decisions.rows),
            "left_out": decisions.left_out,
            "training": len(knowledge.training),
            "validation": len(knowledge.validation),
            "test": len(split.test),
        },
        "test_openings": openings,
        "warnings": warnings + [_OWN_MODEL] * bool(users) + [_REOPENED.format(openings)] * (openings > 1),
        "own_predictor": users and users.model_dump(),
        "predictors": [{**each.model_dump(), "target": names[each.target]} for each in knowledge.candidates],
        "preset": settings.preset,
        "genome": settings.genome,
        "seed": settings.seed,
        "generations": search.generations,
        "evaluations": search.evaluations,
        "stopped": search.stopped,
        "progress": list(search.state.progress),
        "search_seconds": search.seconds,
        "policies": [policy.model_dump() for policy in findings.policies],
    }


def add_origins(
    summary: dict[str, Any], offer: Offer, evolution: Evolution, panel: Panel, findings: Findings
) -> None:
    """Each policy's ancestry, each origin's contribution to the front, and the experts."""
    front = dict(zip(offer.proposal.ids, offer.proposal.front, strict=True))
    front.pop(RULES_ID, None)
    bred = {name: entry.individual for name, entry in front.items() if entry.individual is not None}
    found = ancestry(evolution.search.state.lineage, evolution.origins, np.array(list(bred.values()), int))
    shares = {name: {"constant": 1.0} for name in front} | dict(zip(bred, found, strict=True))
    for policy in summary["policies"]:
        policy["ancestry"] = shares[
            offer.rules.of if offer.rules and policy["id"] == RULES_ID else policy["id"]
        ]
    summary["contributions"] = contributions(list(shares.values()))
    summary["experts"] = panel.describe(findings.experts, summary["contributions"])
    summary["methods"] = panel.compare_methods(list(front.values()))


def add_rules(summary: dict[str, Any], offer: Offer, classroom: Classroom) -> None:
    """The rules on offer, and the text of each policy that is rules."""
    summary["rules"] = offer.rules and {"policy": offer.policy, **offer.rules.summary()}
    written = [
        (policy, entry.policy.genome.unpack(entry.policy.individual)[0])
        for policy, entry in zip(summary["policies"], offer.proposal.front, strict=True)
        if isinstance(entry.policy.genome, RulesGenome)
    ]
    for (policy, _), text in zip(written, classroom.texts([own for _, own in written]), strict=True):
        policy["rules"] = text
