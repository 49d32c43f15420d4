"""The content of `summary.json`."""

from typing import Any

from evopolicy.evidence.findings import Findings
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.splitting import Split
from evopolicy.workflows.fitting.evolution import Evolution
from evopolicy.workflows.fitting.knowledge import Knowledge
from evopolicy.workflows.fitting.settings import Settings

_OWN_MODEL = (
    "If your predictor was fitted on this table, it has seen the test rows, and the policies have learned "
    "from it. Fit it on other rows for a verdict that you can rely on."
)


def summarise(
    findings: Findings,
    knowledge: Knowledge,
    split: Split,
    evolution: Evolution,
    settings: Settings,
    warnings: list[str],
    seconds: float,
) -> dict[str, Any]:
    decisions, search = knowledge.decisions, evolution.search
    goals, names = decisions.roles.goals, decisions.roles.goals.target_names
    users = settings.predictor if isinstance(settings.predictor, CodeReference) else None
    return {
        "kind": "table",
        **findings.model_dump(exclude={"policies"}),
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
        "test_openings": split.test.opened,
        "warnings": [*warnings, _OWN_MODEL] if users else warnings,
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
        "seconds": seconds,
        "policies": [policy.model_dump() for policy in findings.policies],
    }
