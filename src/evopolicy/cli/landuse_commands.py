"""`evopolicy landuse`: the land-use study."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evopolicy.cli.options import (
    Encoding,
    Generations,
    Overwrite,
    PopulationSize,
    Run,
    RunOut,
    Seconds,
    Seed,
    Threads,
)

app = typer.Typer(help="Prescribe changes of land use that store carbon.", no_args_is_help=True)

Out = Annotated[Path, Option(metavar="FILE", help="The CSV or Parquet file to write.")]


@app.command()
def simulate(
    out: Out,
    cells: Annotated[int, Option(help="Each has a row for every year from 1851 to 2021.")] = 6000,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write simulated rows in the ELUC table's schema."""
    given = locals().copy()
    from evopolicy.studies import landuse

    landuse.simulate(**given)
    print(f"Wrote {cells:,} simulated cells to {out}.", file=sys.stderr)


@app.command()
def fit(
    data: Annotated[Path, Argument(metavar="DATA", help="The ELUC table: CSV, Parquet or a folder of them.")],
    out: RunOut,
    test_from: Annotated[int, Option(metavar="YEAR", help="The first year kept for testing.")] = 2012,
    crop_change: Annotated[
        bool, Option("--crop-change", help="Minimise the change of cropland too.")
    ] = False,
    predictor: Annotated[str, Option(metavar="neural|linear", help="What judges prescriptions.")] = "neural",
    sample: Annotated[
        int, Option(metavar="ROWS", help="The most training rows kept for a region.")
    ] = 1_000_000,
    population: PopulationSize = None,
    generations: Generations = None,
    seconds: Seconds = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Train predictors of emissions, and evolve prescriptors."""
    given = locals().copy()
    from evopolicy.cli.study_output import show_landuse
    from evopolicy.studies import landuse

    show_landuse(landuse.fit(**given).summary, out)


@app.command()
def prescribe(
    run: Run,
    cells: Annotated[Path, Argument(metavar="CELLS", help="A table with the context columns.")],
    out: Out,
    policy: Annotated[str | None, Option(metavar="ID", help="A policy of the front.")] = None,
    change: Annotated[
        float | None, Option(metavar="SHARE", help="Or the best that changes this much land.  [default: 0.2]")
    ] = None,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a policy to cells."""
    given = locals().copy()
    from evopolicy.studies import landuse

    landuse.prescribe(**given)
