"""What the studies' commands print when they finish."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evopolicy.cli.table_output import new_table, number, paragraph, show


def show_rows(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    first, *others = rows[0]
    table = new_table(title, first)
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        table.add_row(
            *(
                number(cell) if isinstance(cell, float) else "" if cell is None else str(cell)
                for cell in row.values()
            )
        )
    show(table)


def show_covid(summary: Mapping[str, Any], out: Path) -> None:
    shown = ("hypervolume", "hvi", "dr", "mcr", "run", "rem")
    show_rows(
        f"Fronts of {summary['outcome']} against stringency, for the 90 days after {summary['until']}",
        [
            {"method": name} | {key: round(own[key], 4) for key in shown}
            for name, own in summary["methods"].items()
        ],
    )
    effect, leading = (
        summary["effect"],
        sorted(summary["interventions"], key=lambda each: -each["averted"])[:3],
    )
    paragraph(
        f"The model expects {number(effect['none'])} {summary['outcome']} a day per 100,000 with no measures, and "
        f"{number(effect['all'])} with all of them. It credits most to "
        + ", ".join(f"{each['name']} ({each['averted']:.0%} averted alone)" for each in leading)
        + f". The front dominates {summary['greedy_dominated']} of the 10 blind greedy prescriptions."
    )
    _finish(summary, out)


def show_landuse(summary: Mapping[str, Any], out: Path) -> None:
    data = "simulated data" if summary["simulated"] else "your data"
    show_rows(f"Mean absolute error in tC/ha on the test years of {data}", summary["errors"])
    show_rows(
        f"Fronts under the {summary['predictor']} predictor, on {data}",
        [
            {"method": name, "hypervolume": own["hypervolume"], "of the optimum": own["share"]}
            for name, own in summary["methods"].items()
        ],
    )
    _finish(summary, out)


def _finish(summary: Mapping[str, Any], out: Path) -> None:
    for warning in summary["warnings"]:
        paragraph(f"Warning: {warning}")
    paragraph(summary["caveat"])
    print(f"\nThe report is {out / 'report.html'}. Next: evopolicy serve {shlex.quote(str(out))}")
