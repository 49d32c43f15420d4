"""The commands that work on tables."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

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

app = typer.Typer()

TableFile = Annotated[
    Path, Argument(metavar="TABLE", help="A CSV, TSV (also gzipped), Parquet or xlsx file.")
]
Texts = list[str] | None


def _columns(explanation: str) -> Any:
    return Option(metavar="COLS", help=explanation)


def _sql(explanation: str) -> Any:
    return Option(metavar="SQL", help=explanation)


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="RUN", help="Keep the run in this folder.")] = None,
    seed: Seed = 0,
    generations: Generations = None,
    seconds: Seconds = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a simulated table whose truth is known."""
    run = evopolicy.demo(**locals())
    from evopolicy.cli.table_output import show_fit, show_truth

    show_fit(run.summary, out)
    show_truth(run.summary)


@app.command()
def init(
    table: TableFile,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it.")] = Path("problem.toml"),
    encoding: Encoding = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented problem.toml from a table's columns."""
    evopolicy.init(**locals())
    print(f"Wrote {out}. Fill in context, action and the objectives, then run:")
    print(shlex.join(["evopolicy", "fit", str(table), "--spec", str(out), "--out", "runs/first"]))


@app.command()
def fit(
    table: TableFile,
    out: RunOut,
    spec: Annotated[
        Path | None, Option(metavar="FILE", help="A problem.toml. Flags replace its settings.")
    ] = None,
    context: Annotated[Texts, _columns("What was known before each decision.")] = None,
    action: Annotated[Texts, _columns("What was decided.")] = None,
    maximize: Annotated[Texts, _sql('A column, or "expression AS name", whose mean should be high.')] = None,
    minimize: Annotated[Texts, _sql("The same, to be low.")] = None,
    limit: Annotated[Texts, _sql('A bound on an objective\'s mean, as in "mails <= 0.3".')] = None,
    require: Annotated[Texts, _sql("A condition that every prescribed row keeps.")] = None,
    where: Annotated[Texts, _sql("Use only these rows.")] = None,
    randomized: Annotated[
        bool | None, Option("--randomized", help="The actions were drawn at random.")
    ] = None,
    strata: Annotated[Texts, _columns("They were drawn within these columns.")] = None,
    propensity: Annotated[
        str | None, _columns("The logged probability or density of each row's actions.")
    ] = None,
    group: Annotated[Texts, _columns("Rows that share these stay together.")] = None,
    time: Annotated[str | None, _columns("Test on the latest rows by this column.")] = None,
    split_seed: Annotated[
        int | None, Option(help="Moves the split into test and other rows.  [default: 0]")
    ] = None,
    choice: Annotated[Texts, _columns("Actions that are choices.")] = None,
    ordered: Annotated[Texts, _columns("Actions that are ordered levels.")] = None,
    real: Annotated[Texts, _columns("Actions that are real amounts.")] = None,
    gaps: Gaps = None,
    known_before: KnownBefore = None,
    keep_extremes: KeepExtremes = None,
    reveal: Annotated[
        Texts, _columns("Let policies, reports and exports use these, though they identify people.")
    ] = None,
    mixtures: Annotated[
        Texts, Option("--mixture", metavar="COLS[=SUM]", help="Actions that are shares of a sum.")
    ] = None,
    predictor: Annotated[
        str | None,
        Option(
            help="linear, forest, lightgbm, neural or file.py:NAME.  [default: the best on validation rows]"
        ),
    ] = None,
    expert: Annotated[
        Texts,
        Option(metavar="FILE", help="A policy to start from: a table, a rules file, file.py:NAME or a run."),
    ] = None,
    genome: Annotated[
        str, Option(help="The kind of policy: dense, graph to evolve the topology too, or rules.")
    ] = "dense",
    conditions: Annotated[
        int | None, Option(help="The most conditions in a rule set; 0 offers none.  [default: 12]")
    ] = None,
    preset: Annotated[str, Option(help="default, or paper for the published method.")] = "default",
    population: PopulationSize = None,
    generations: Generations = None,
    seconds: Seconds = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    threads: Threads = None,
    cluster: Cluster = None,
    timeout: Timeout = None,
    overwrite: Overwrite = False,
) -> None:
    """Evolve a front of policies from a table, and judge it on held-out rows.

    COLS are comma-separated. Flags that take columns or SQL can be repeated.
    """
    run = evopolicy.fit(**locals())
    from evopolicy.cli.table_output import show_fit

    show_fit(run.summary, out)


@app.command()
def prescribe(
    run: Run,
    table: TableFile,
    out: Annotated[Path, Option(metavar="FILE", help="The table to write; its ending gives the format.")],
    policy: Annotated[
        str | None,
        Option(
            metavar="ID|all", help="The policy to apply, or a rules file.  [default: the recommended one]"
        ),
    ] = None,
    explore: Annotated[
        float | None, Option(metavar="P", help="Randomize this share of rows, and log `propensity`.")
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes the draws of --explore and of a lottery.")] = None,
    outcomes: Annotated[bool, Option("--outcomes", help="Add expected outcomes with 90% intervals.")] = False,
    predictor: Annotated[
        str | None, Option(metavar="file.py:NAME", help="Your own predictor again, for --outcomes.")
    ] = None,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a policy to new rows."""
    evopolicy.prescribe(**locals())
