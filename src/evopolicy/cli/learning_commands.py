"""The commands that alternate between real trials and a predictor."""

from typing import Annotated

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import (
    Cluster,
    Encoding,
    Gaps,
    Generations,
    KeepExtremes,
    KnownBefore,
    Overwrite,
    PopulationSize,
    Run,
    RunOut,
    Seconds,
    Seed,
    Threads,
    Timeout,
)
from evopolicy.cli.table_commands import TableFile

app = typer.Typer()


@app.command()
def update(
    run: Run,
    table: TableFile,
    out: RunOut,
    policy: Annotated[
        str | None,
        Option(metavar="ID", help="The old policy to compare with.  [default: the recommended one]"),
    ] = None,
    propensity: Annotated[
        str | None, Option(metavar="COL", help="The new rows' logged chances.  [default: propensity]")
    ] = None,
    randomized: Annotated[bool, Option("--randomized", help="The new rows are a randomized trial.")] = False,
    window: Annotated[
        str | None, Option(metavar="ROWS|SPAN", help="Fit on the latest rows only: 5000, 90d or 12w.")
    ] = None,
    gaps: Gaps = None,
    known_before: KnownBefore = None,
    keep_extremes: KeepExtremes = None,
    predictor: Annotated[str | None, Option(help="As for fit.  [default: as in the old run]")] = None,
    expert: Annotated[
        list[str] | None, Option(metavar="FILE", help="A further policy to start from.")
    ] = None,
    population: PopulationSize = None,
    generations: Generations = None,
    seed: Seed = 0,
    seconds: Seconds = None,
    encoding: Encoding = None,
    threads: Threads = None,
    cluster: Cluster = None,
    timeout: Timeout = None,
    overwrite: Overwrite = False,
) -> None:
    """Add the rows gathered since a run, refit, and evolve on."""
    updated = evopolicy.update(**locals())
    from evopolicy.cli.table_output import show_fit

    show_fit(updated.summary, out)
