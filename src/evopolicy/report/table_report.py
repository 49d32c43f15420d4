"""The report of a table's run."""

from typing import Any

import numpy as np

from evopolicy.evidence.verdict import BASELINE_NAMES
from evopolicy.report.portraits import Portraits
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array
from evopolicy.tables.roles import Roles
from evopolicy.tabular.schema import TableSummary, UpdateSummary

_SCRIPTS = ("front.js", "portraits.js", "rules.js", "experts.js", "table_report.js")
_MOST_MOMENTS = 1000
_LEAST_TELLING = 0.005  # of a policy's variation, for a column to be shown


def table_report(summary: TableSummary, roles: Roles, portraits: Portraits | None) -> Page:
    progress = summary["progress"]
    moments = np.unique(np.linspace(0, len(progress) - 1, min(len(progress), _MOST_MOMENTS)).astype(int))
    tested = summary.get("tested", summary["recommended"])
    data = {
        **front_data(summary, roles),
        "tested": next((each for each in summary["policies"] if each["id"] == tested), None),
        "instead": summary["recommended"] != tested and BASELINE_NAMES.get(summary["recommended"] or ""),
        "least_telling": _LEAST_TELLING,
        "baseline": BASELINE_NAMES[summary["baseline"]],
        "design": _design(roles, summary.get("update")),
        "context": roles.context,
        "requirements": roles.require,
        "progress": {"generations": (moments + 1).tolist(), "quality": [progress[at] for at in moments]},
        "portraits": portraits and _plain(portraits),
    }
    title = f"{'Updated policies' if 'update' in summary else 'Policies'} for {', '.join(roles.action)}"
    return Page(title, "table_report.html", _SCRIPTS, data)


def front_data(summary: TableSummary, roles: Roles) -> dict[str, Any]:
    """What front.js draws."""
    goals, run = roles.goals, {name: value for name, value in summary.items() if name != "progress"}
    if rules := summary.get("rules"):
        # No page shows the rule sets that were passed over, and they have labels of their shares.
        run["rules"] = {name: value for name, value in rules.items() if name not in ("front", "lists")}
    return {
        "run": run,
        "limits": [{**each.model_dump(), "objective": goals.names[each.objective]} for each in goals.limits],
    }


def _design(roles: Roles, update: UpdateSummary | None) -> str:
    if update:
        known = "randomized, or their probabilities logged" if update["chances_known"] else "not randomized"
        return f"Only rows gathered since the last run are test rows, and their actions were {known}."
    if roles.propensity:
        return "Each action's probability was logged."
    if roles.randomized:
        return f"The actions were randomized{' within ' + ', '.join(roles.strata) if roles.strata else ''}."
    return "The actions were chosen, not randomized."


def _plain(portraits: Portraits) -> dict[str, Any]:
    def short(numbers: Array) -> Any:
        """To a thousandth of the largest, which keeps the page small."""
        largest = np.abs(numbers).max()
        digits = 3 - int(np.floor(np.log10(largest or 1.0)))
        return numbers.astype(float).round(min(digits, 3) if largest >= 0.1 else digits).tolist()

    telling = {name: shares for name, shares in portraits.telling.items() if max(shares) >= _LEAST_TELLING}
    shown = [place for place, (name, *_) in enumerate(portraits.groups) if not place or name in telling]
    return {
        "groups": [portraits.groups[place] for place in shown],
        "telling": telling,
        "actions": [
            {**dict(action), "shares": short(action.shares), "by_group": short(action.by_group[:, shown])}
            for action in portraits.actions
        ],
    }
