"""The command that goes on with a run of any kind."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import Cluster, Run, Threads, Timeout

app = typer.Typer()


def _again(metavar: str, what: str) -> Any:
    return Option(metavar=metavar, help=f"{what}.")


@app.command()
def resume(
    run: Run,
    generations: Annotated[int | None, Option(help="A larger total of generations.")] = None,
    episodes: Annotated[int | None, Option(help="For learn: a larger total of real episodes.")] = None,
    seconds: Annotated[float | None, Option(help="Search for this much longer.")] = None,
    seed: Annotated[int | None, Option(help="Only checked: a run keeps its seed.")] = None,
    threads: Threads = None,
    cluster: Cluster = None,
    timeout: Timeout = None,
    task: Annotated[str | None, _again("file.py:NAME", "Your own task again")] = None,
    predictor: Annotated[str | None, _again("file.py:NAME", "Your own predictor again")] = None,
    expert: Annotated[
        list[str] | None, _again("FILE", "All experts again, if one is code or has moved")
    ] = None,
    changed_code: Annotated[
        bool, Option("--changed-code", help="Accept your code although its file has changed.")
    ] = False,
    table: Annotated[Path | None, _again("FILE", "The table, if it has moved")] = None,
    spec: Annotated[Path | None, _again("FILE", "The problem.toml, if it has moved")] = None,
    previous: Annotated[Path | None, _again("RUN", "For update: the old run, if it has moved")] = None,
    populations: Annotated[list[Path] | None, _again("FILE", "For covid: these, if they have moved")] = None,
    costs: Annotated[Path | None, _again("FILE", "For covid: these, if they have moved")] = None,
) -> None:
    """Go on with an interrupted run, or extend a finished one."""
    resumed = evopolicy.resume(**locals())
    from evopolicy.cli.study_output import show_covid, show_landuse
    from evopolicy.cli.table_output import show_fit

    shows = {"table": show_fit, "covid": show_covid, "landuse": show_landuse}
    if show := shows.get(resumed.summary["kind"]):
        show(resumed.summary, run)
    else:
        print(resumed)
