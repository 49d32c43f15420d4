"""The report of a table's run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evopolicy.evidence.verdict import BASELINE_NAMES
from evopolicy.report.portraits import Portraits
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array
from evopolicy.tables.roles import Roles

_MOST_MOMENTS = 1000


def table_report(summary: Mapping[str, Any], roles: Roles, portraits: Portraits | None) -> Page:
    progress = summary["progress"]
    moments = np.unique(np.linspace(0, len(progress) - 1, min(len(progress), _MOST_MOMENTS)).astype(int))
    data = {
        **front_data(summary, roles),
        "chosen": next((each for each in summary["policies"] if each["id"] == summary["recommended"]), None),
        "baseline": BASELINE_NAMES[summary["baseline"]],
        "design": _design(roles, summary.get("update")),
        "context": roles.context,
        "requirements": roles.require,
        "progress": {"generations": (moments + 1).tolist(), "quality": [progress[at] for at in moments]},
        "portraits": portraits and _plain(portraits),
    }
    title = f"{'Updated policies' if 'update' in summary else 'Policies'} for {', '.join(roles.action)}"
    return Page(
        title,
        "table_report.html",
        ("front.js", "portraits.js", "rules.js", "experts.js", "table_report.js"),
        data,
    )


def front_data(summary: Mapping[str, Any], roles: Roles) -> dict[str, Any]:
    """What front.js draws."""
    goals = roles.goals
    return {
        "run": {name: value for name, value in summary.items() if name != "progress"},
        "limits": [{**each.model_dump(), "objective": goals.names[each.objective]} for each in goals.limits],
    }


def _design(roles: Roles, update: Mapping[str, Any] | None) -> str:
    if update:
        known = (
            "were randomized, or their probabilities logged"
            if update["chances_known"]
            else "were not randomized"
        )
        return f"Only rows gathered since the last run are test rows, and their actions {known}."
    if roles.propensity:
        return "Each action's probability was logged."
    if roles.randomized:
        return f"The actions were randomized{' within ' + ', '.join(roles.strata) if roles.strata else ''}."
    return "The actions were chosen, not randomized."


def _plain(portraits: Portraits) -> dict[str, Any]:
    def short(numbers: Array) -> Any:
        """To a thousandth of the largest, which keeps the page small."""
        digits = 3 - int(np.floor(np.log10(np.abs(numbers).max() or 1.0)))
        return (
            numbers.astype(float).round(min(digits, 3) if np.abs(numbers).max() >= 0.1 else digits).tolist()
        )

    return {
        "groups": portraits.groups,
        "telling": portraits.telling,
        "actions": [
            {**dict(action), "shares": short(action.shares), "by_group": short(action.by_group)}
            for action in portraits.actions
        ],
    }
