"""The `rules` command, and what it prints."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import Overwrite, Run, Seconds, Threads

if TYPE_CHECKING:
    from evopolicy.experts.imitation.result import Rules

app = typer.Typer()


@app.command()
def rules(
    run: Run,
    policy: Annotated[
        str | None, Option(metavar="ID", help="A policy or an expert.  [default: the recommended one]")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="EXPERT", help="Say only where the policy departs from this one.")
    ] = None,
    read: Annotated[
        Path | None, Option(metavar="FILE", help="Measure these rules instead of searching.")
    ] = None,
    conditions: Annotated[
        int | None, Option(help="The most conditions.  [default: as few as do, up to 12]")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the rules as text.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole front as JSON.")] = False,
    predictor: Annotated[str | None, Option(metavar="file.py:NAME", help="Your own predictor again.")] = None,
    task: Annotated[str | None, Option(metavar="file.py:NAME", help="Your own task again.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Search anew, from this seed.")] = None,
    seconds: Seconds = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Show a policy as readable rules, and what they give up."""
    found = evopolicy.rules(**{name: value for name, value in locals().items() if name != "as_json"})
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    else:
        _show(found)


def _show(found: "Rules") -> None:
    from evopolicy.cli.table_output import new_table, number, paragraph, show

    subject = f"where {found.of} departs from {found.against}" if found.against else found.of
    table = new_table(f"Rules for {subject}, by size; * is shown below", "conditions")
    names = list(found.best.means or ())
    for heading in ("rules", "fidelity", *names, *(f"{name} given up" for name in names)):
        table.add_column(heading, justify="right", overflow="fold")
    for each in found.front:
        values = [*(each.means or {}).values(), *(each.given_up or {}).values()]
        chosen = each is found.best
        cells = (f"{each.size}{'*' * chosen}", str(each.rules), f"{each.fidelity:.1%}", *map(number, values))
        table.add_row(*cells, style="bold" * chosen)
    if names and found.means:
        table.add_row(found.of, "", "", *map(number, found.means.values()))
    show(table)
    print(found.text, end="\n\n" if found.notes else "\n")
    for note in found.notes:
        paragraph(note)
