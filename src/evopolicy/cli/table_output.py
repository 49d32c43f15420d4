"""What `fit` and `demo` print when they finish."""

import shlex
import textwrap
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from evopolicy.evidence.verdict import BASELINE_NAMES, called, signed
from evopolicy.tabular.schema import GainSummary, TableSummary

_SHOWN = 7
_console = Console(markup=False, highlight=False, emoji=False)


def show_fit(summary: TableSummary, out: Path | None) -> None:
    _console.print(_front(summary))
    if summary["experts"]:
        _console.print(_experts(summary))
    chosen = next((each for each in summary["policies"] if each["id"] == summary["recommended"]), None)
    lottery, rules = chosen if chosen and chosen["kind"] == "lottery" else None, summary["rules"]
    if rules and summary["verdict"] != "worse" and not (lottery and rules["fidelity"] == 1):
        _show_rules(rules, summary["main"])
    if lottery:
        paragraph(f"The recommendation is {called(lottery['id'])}:")
        _console.print(f"\n{textwrap.indent(lottery['rules'], '  ')}\n", soft_wrap=True)
    if columns := summary.get("columns"):
        used = ", ".join(columns["used"]) or "no context, since none is shown to change what the actions do"
        paragraph(f"The policies act on {used}.")
    paragraph(f"Verdict: {summary['verdict']}. {summary['sentence']} {summary['targeting'] or ''}")
    for check in summary.get("limit_checks", ()):
        paragraph(
            f"The limit {check['limit']} on the test rows: {number(check['value'])} "
            f"({number(check['low'])} to {number(check['high'])})."
        )
    if "update" in summary and (previous := summary["update"]["previous"]):
        paragraph(previous["sentence"])
    if summary["verdict"] == "promising" and summary["sensitivity"]:
        share = summary["sensitivity"]["to_erase_gain"]
        paragraph(
            f"To erase the gain, it would have to explain {share:.1%} of what context leaves open in both "
            "action and outcome."
        )
    if summary["pilot_rows"]:
        paragraph(
            f"A randomized pilot of {summary['pilot_rows']:,} rows, half under the policy, would settle "
            "a gain of that size."
        )
    for warning in summary["warnings"]:
        paragraph(f"Warning: {warning}")
    if out is not None:
        policy = "" if summary["recommended"] else f" --policy {summary['policies'][-1]['id']}"
        command = f"evopolicy prescribe {shlex.quote(str(out))} NEW_ROWS.csv --out prescribed.csv{policy}"
        if summary["verdict"] == "worse" or summary["recommended"] == "practice":
            command = (
                f"keep {BASELINE_NAMES[summary['baseline']]}."
                if summary["recommended"]
                else "deploy nothing."
            )
        _console.print(f"\nReport: {out / 'report.html'}\nNext: {command}", soft_wrap=True)


def _show_rules(rules: dict[str, Any], main: str) -> None:
    if rules["policy"] == rules["of"]:
        paragraph(f"These rules are {called(rules['of'])}:")
    else:
        paragraph(
            f"Rules for {rules['of']}, with fidelity {rules['fidelity']:.1%} and "
            f"{_given_up(rules['given_up'][main], main)} (use them with --policy {rules['policy']}):"
        )
    _console.print(f"\n{textwrap.indent(rules['text'], '  ')}\n", soft_wrap=True)
    for note in rules["notes"]:
        paragraph(note)


def _given_up(loss: float, name: str) -> str:
    return f"a predicted {'loss' if loss > 0 else 'gain'} in {name} of {abs(loss):.3g}"


def _experts(summary: TableSummary) -> Table:
    table = new_table("The experts, with predicted means and their share in the front's ancestry", "expert")
    for heading in (*summary["practice"], "held-out gain (95%)", "fidelity", "share"):
        table.add_column(heading, justify="right", overflow="fold")
    for expert in summary["experts"]:
        if expert["failure"]:
            table.add_row(expert["name"], "left out")
            continue
        means = ("" if mean is None else number(mean) for mean in expert["predicted"].values())
        shares = (f"{expert[key]:.1%}" for key in ("fidelity", "contribution"))
        table.add_row(expert["name"], *means, _gain(expert["gain"][summary["main"]]), *shares)
    return table


def show_truth(summary: TableSummary) -> None:
    policy = next(each for each in summary["policies"] if each["id"] == summary["recommended"])
    table = new_table(f"The table is simulated, so the true gain of {policy['id']} is known", "objective")
    for heading in ("predictor's claim", "held-out estimate (95%)", "truth"):
        table.add_column(heading, justify="right")
    for name, truth in summary["true_gain"].items():
        table.add_row(name, signed(policy["claimed"][name]), _gain(policy["gain"][name]), signed(truth))
    _console.print()
    _console.print(table)


def _front(summary: TableSummary) -> Table:
    policies, main = summary["policies"], summary["main"]
    places = {round(index * (len(policies) - 1) / (_SHOWN - 1)) for index in range(_SHOWN)}
    named = (
        summary["recommended"],
        summary.get("tested"),
        "rules",
        summary["rules"] and summary["rules"]["of"],
    )
    shown = [each for place, each in enumerate(policies) if place in places or each["id"] in named]
    table = new_table(
        f"{len(shown)} of {len(policies)} policies, with predicted means; * is recommended", "policy"
    )
    for heading in (*summary["practice"], f"held-out gain in {main} over {summary['baseline']} (95%)"):
        table.add_column(heading, justify="right", overflow="fold")
    if summary["recommended"] != "practice":
        table.add_row("practice", *map(number, summary["practice"].values()), "")
    for policy in shown:
        chosen = policy["id"] == summary["recommended"]
        name = (
            policy["id"]
            + "*" * chosen
            + f" {policy['kind']}"
            * (policy["kind"] in ("constant", "lottery") and policy["id"] not in BASELINE_NAMES)
        )
        table.add_row(
            name,
            *map(number, policy["predicted"].values()),
            _gain(policy["gain"][main]),
            style="bold" * chosen,
        )
    return table


def new_table(title: str, first: str) -> Table:
    return Table(
        first, title=title, title_justify="left", title_style="", box=box.SIMPLE_HEAD, min_width=len(title)
    )


def show(table: Table) -> None:
    _console.print(table)


def paragraph(text: str) -> None:
    _console.print(text.strip(), soft_wrap=not _console.is_terminal)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _gain(gain: GainSummary | None) -> str:
    if gain is None:
        return "cannot tell"
    return f"{signed(gain['value'])} ({signed(gain['low'])} to {signed(gain['high'])})"
