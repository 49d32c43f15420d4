"""The content of `summary.json`."""

from collections import defaultdict
from textwrap import indent
from typing import Any

import numpy as np

from evopolicy.evidence.candidates import Entry
from evopolicy.evidence.findings import Findings
from evopolicy.experts.imitation.options import rounded
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.metrics import ancestry, contributions
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.policies.table_policy import TablePolicy
from evopolicy.runs.journal import earlier_results
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.splitting import Split
from evopolicy.tabular.expert_review import Panel
from evopolicy.tabular.front_search import Evolution
from evopolicy.tabular.knowledge import Knowledge
from evopolicy.tabular.rules_offer import RULES_ID, Offer, exact_text
from evopolicy.tabular.settings import Settings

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
    findings: Findings,
    knowledge: Knowledge,
    split: Split,
    evolution: Evolution,
    settings: Settings,
    warnings: list[str],
) -> dict[str, Any]:
    decisions, search, encoder = knowledge.decisions, evolution.search, knowledge.harness.encoder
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
        "columns": {"used": encoder.visible, "private": list(encoder.private)},
        "rows": {
            "used": len(decisions.rows),
            "groups": len(np.unique(decisions.rows.groups)),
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
    front = {name: entry for name, entry in offer.proposal.front.items() if name != RULES_ID}
    bred = [entry for entry in front.values() if entry.individual is not None]
    individuals = np.array([entry.individual for entry in bred], int)
    found = dict(
        zip(bred, ancestry(evolution.search.state.lineage, evolution.origins, individuals), strict=True)
    )

    def origins(entry: Entry) -> dict[str, float]:
        mixed: dict[str, float] = defaultdict(float)
        for share, member in entry.members:
            for origin, part in origins(member).items():
                mixed[origin] += share * part
        return dict(mixed) or found.get(entry) or {"practice" if entry.kind == "lottery" else "constant": 1.0}

    shares = {name: origins(entry) for name, entry in front.items()}
    for policy in summary["policies"]:
        policy["ancestry"] = shares[
            offer.rules.of if offer.rules and policy["id"] == RULES_ID else policy["id"]
        ]
    summary["contributions"] = contributions(list(shares.values()))
    summary["experts"] = panel.describe(findings.experts, summary["contributions"])
    summary["methods"] = panel.compare_methods(list(front.values()))


def add_rules(summary: dict[str, Any], offer: Offer, distiller: TableDistiller, conditions: int) -> None:
    """The rules on offer, and the text of each policy that is rules or a lottery."""
    summary["rules"] = offer.rules and {"policy": offer.policy, **offer.rules.summary()}
    front = offer.proposal.front
    written = {
        entry: entry.policy.genome.unpack(entry.policy.individual)[0]
        for entry in front.values()
        if isinstance(entry.policy, TablePolicy) and isinstance(entry.policy.genome, RulesGenome)
    }
    drawn = (member for entry in front.values() for _, member in entry.members)
    written |= {
        each: rounded(each.constant, distiller.genome.vocabulary)
        for each in drawn
        if each.constant is not None
    }
    texts = dict(zip(written, distiller.texts(list(written.values())), strict=True))
    names = {entry: f"policy {name}" for name, entry in front.items()}
    networks = {member for entry in front.values() for _, member in entry.members if member.kind == "network"}
    texts |= {
        each: text for each in networks if conditions and (text := exact_text(each, distiller, conditions))
    }
    for policy in summary["policies"]:
        if (entry := front[policy["id"]]).members:
            parts = ((share, texts.get(member) or names[member]) for share, member in entry.members)
            policy["rules"] = "\n".join(
                f"For {100 * share:.3g}% of rows, drawn by lot, and of those:\n{indent(text, '  ')}"
                for share, text in parts
            )
        elif entry.kind != "constant" and entry.kind != "network":
            policy["rules"] = texts.get(entry, _PRACTICE)
