"""What the commands print when they finish."""

import shlex
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from evopolicy.evidence.verdict import BASELINE_NAMES, called, signed
from evopolicy.tabular.schema import GainSummary, TableSummary

if TYPE_CHECKING:
    from evopolicy.experts.imitation.result import Rules

_POLICIES_SHOWN = 7
_console = Console(markup=False, highlight=False, emoji=False)


def show_fit(summary: TableSummary, out: Path | None) -> None:
    _show_front(summary)
    if summary["experts"]:
        _show_experts(summary)
    chosen = next((each for each in summary["policies"] if each["id"] == summary["recommended"]), None)
    lottery, rules = chosen if chosen and chosen["kind"] == "lottery" else None, summary["rules"]
    if rules and summary["verdict"] != "worse" and not (lottery and rules["fidelity"] == 1):
        _show_fitted_rules(rules, summary["main"])
    if lottery:
        _paragraph(f"The recommendation is {called(lottery['id'])}:")
        _indented(lottery["rules"])
    if columns := summary.get("columns"):
        used = ", ".join(columns["used"]) or "no context, since none is shown to change what the actions do"
        _paragraph(f"The policies act on {used}.")
    _paragraph(f"Verdict: {summary['verdict']}. {summary['sentence']} {summary['targeting'] or ''}")
    for check in summary.get("limit_checks", ()):
        _paragraph(
            f"The limit {check['limit']} on the test rows: {_number(check['value'])} "
            f"({_number(check['low'])} to {_number(check['high'])})."
        )
    if "update" in summary and (previous := summary["update"]["previous"]):
        _paragraph(previous["sentence"])
    if summary["verdict"] == "promising" and summary["sensitivity"]:
        share = summary["sensitivity"]["to_erase_gain"]
        _paragraph(
            f"To erase the gain, it would have to explain {share:.1%} of what context leaves open in both "
            "action and outcome."
        )
    if summary["pilot_rows"]:
        _paragraph(
            f"A randomized pilot of {summary['pilot_rows']:,} rows, half under the policy, would settle "
            "a gain of that size."
        )
    for warning in summary["warnings"]:
        _paragraph(f"Warning: {warning}")
    if out is not None:
        policy = "" if summary["recommended"] else f" --policy {summary['policies'][-1]['id']}"
        command = f"evopolicy prescribe {shlex.quote(str(out))} NEW_ROWS.csv --out prescribed.csv{policy}"
        if summary["verdict"] == "worse" or summary["recommended"] == "practice":
            baseline = BASELINE_NAMES[summary["baseline"]]
            command = f"keep {baseline}." if summary["recommended"] else "deploy nothing."
        _console.print(f"\nReport: {out / 'report.html'}\nNext: {command}", soft_wrap=True)


def _show_fitted_rules(rules: dict[str, Any], main: str) -> None:
    if rules["policy"] == rules["of"]:
        _paragraph(f"These rules are {called(rules['of'])}:")
    else:
        loss = rules["given_up"][main]
        _paragraph(
            f"Rules for {rules['of']}, with fidelity {rules['fidelity']:.1%} and a predicted "
            f"{'loss' if loss > 0 else 'gain'} in {main} of {abs(loss):.3g} (use them with --policy {rules['policy']}):"
        )
    _indented(rules["text"])
    for note in rules["notes"]:
        _paragraph(note)


def _show_front(summary: TableSummary) -> None:
    policies, main, recommended = summary["policies"], summary["main"], summary["recommended"]
    places = {round(index * (len(policies) - 1) / (_POLICIES_SHOWN - 1)) for index in range(_POLICIES_SHOWN)}
    named = (recommended, summary.get("tested"), "rules", summary["rules"] and summary["rules"]["of"])
    shown = [each for place, each in enumerate(policies) if place in places or each["id"] in named]
    table = _table(
        f"{len(shown)} of {len(policies)} policies, with predicted means; * is recommended",
        ["policy", *summary["practice"], f"held-out gain in {main} over {summary['baseline']} (95%)"],
    )
    if recommended != "practice":
        table.add_row("practice", *map(_number, summary["practice"].values()), "")
    for policy in shown:
        chosen = policy["id"] == recommended
        name = policy["id"] + "*" * chosen
        if policy["kind"] in ("constant", "lottery") and policy["id"] not in BASELINE_NAMES:
            name += f" {policy['kind']}"
        means = map(_number, policy["predicted"].values())
        table.add_row(name, *means, _gain(policy["gain"][main]), style="bold" * chosen)
    _console.print(table)


def _show_experts(summary: TableSummary) -> None:
    table = _table(
        "The experts, with predicted means and their share in the front's ancestry",
        ["expert", *summary["practice"], "held-out gain (95%)", "fidelity", "share"],
    )
    for expert in summary["experts"]:
        if expert["failure"]:
            table.add_row(expert["name"], "left out")
            continue
        means = map(_cell, expert["predicted"].values())
        shares = (f"{expert[key]:.1%}" for key in ("fidelity", "contribution"))
        table.add_row(expert["name"], *means, _gain(expert["gain"][summary["main"]]), *shares)
    _console.print(table)


def show_truth(summary: TableSummary) -> None:
    policy = next(each for each in summary["policies"] if each["id"] == summary["recommended"])
    table = _table(
        f"The table is simulated, so the true gain of {policy['id']} is known",
        ["objective", "predictor's claim", "held-out estimate (95%)", "truth"],
    )
    for name, truth in summary["true_gain"].items():
        table.add_row(name, signed(policy["claimed"][name]), _gain(policy["gain"][name]), signed(truth))
    _console.print()
    _console.print(table)


def show_rules(found: Rules) -> None:
    subject = f"where {found.of} departs from {found.against}" if found.against else found.of
    names = list(found.best.means or ())
    table = _table(
        f"Rules for {subject}, by size; * is shown below",
        ["conditions", "rules", "fidelity", *names, *(f"{name} given up" for name in names)],
    )
    for each in found.front:
        values = [*(each.means or {}).values(), *(each.given_up or {}).values()]
        chosen = each is found.best
        cells = (f"{each.size}{'*' * chosen}", str(each.rules), f"{each.fidelity:.1%}", *map(_number, values))
        table.add_row(*cells, style="bold" * chosen)
    if names and found.means:
        table.add_row(found.of, "", "", *map(_number, found.means.values()))
    _console.print(table)
    print(found.text, end="\n\n" if found.notes else "\n")
    for note in found.notes:
        _paragraph(note)


def show_covid(summary: Mapping[str, Any], out: Path) -> None:
    metrics = ("hypervolume", "hvi", "dr", "mcr", "run", "rem")
    outcome, effect, methods = summary["outcome"], summary["effect"], summary["methods"]
    show_rows(
        f"Fronts of {outcome} against stringency, for the 90 days after {summary['until']}",
        [{"method": name} | {key: round(methods[name][key], 4) for key in metrics} for name in methods],
    )
    leading = sorted(summary["interventions"], key=lambda each: -each["averted"])[:3]
    _paragraph(
        f"The model expects {_number(effect['none'])} {outcome} a day per 100,000 with no measures, and "
        f"{_number(effect['all'])} with all of them. It credits most to "
        + ", ".join(f"{each['name']} ({each['averted']:.0%} averted alone)" for each in leading)
        + f". The front dominates {summary['greedy_dominated']} of the 10 blind greedy prescriptions."
    )
    _finish_study(summary, out)


def show_landuse(summary: Mapping[str, Any], out: Path) -> None:
    data = "simulated data" if summary["simulated"] else "your data"
    fronts = [
        {"method": name, "hypervolume": front["hypervolume"], "of the optimum": front["share"]}
        for name, front in summary["methods"].items()
    ]
    show_rows(f"Mean absolute error in tC/ha on the test years of {data}", summary["errors"])
    show_rows(f"Fronts under the {summary['predictor']} predictor, on {data}", fronts)
    _finish_study(summary, out)


def _finish_study(summary: Mapping[str, Any], out: Path) -> None:
    for warning in summary["warnings"]:
        _paragraph(f"Warning: {warning}")
    _paragraph(summary["caveat"])
    print(f"\nThe report is {out / 'report.html'}. Next: evopolicy serve {shlex.quote(str(out))}")


def show_rows(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    table = _table(title, rows[0])
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    _console.print(table)


def _table(title: str, headings: Iterable[str]) -> Table:
    first, *others = headings
    columns = [Column(first), *(Column(heading, justify="right", overflow="fold") for heading in others)]
    return Table(
        *columns, title=title, title_justify="left", title_style="", box=box.SIMPLE_HEAD, min_width=len(title)
    )


def _cell(value: object) -> str:
    return _number(value) if isinstance(value, float) else "" if value is None else str(value)


def _indented(text: str) -> None:
    _console.print(f"\n{textwrap.indent(text, '  ')}\n", soft_wrap=True)


def _paragraph(text: str) -> None:
    _console.print(text.strip(), soft_wrap=not _console.is_terminal)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _gain(gain: GainSummary | None) -> str:
    if gain is None:
        return "cannot tell"
    return f"{signed(gain['value'])} ({signed(gain['low'])} to {signed(gain['high'])})"
