"""`evopolicy covid`: the COVID-19 study."""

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

app = typer.Typer(help="Forecast COVID-19 cases and prescribe interventions.", no_args_is_help=True)

Data = Annotated[Path, Argument(metavar="DATA", help="A table of the Oxford Government Response Tracker.")]
Populations = Annotated[
    list[Path], Option(metavar="FILE", help="CountryName, Population and, for regions, RegionName. Repeats.")
]
Window = Annotated[int | None, Option(metavar="DAYS", help="Train on these last days only.")]
Outcome = Annotated[str, Option(metavar="cases|deaths", help="What to predict.")]
# The contest's own flags.
Start = Annotated[str, Option("--start_date", "-s", metavar="DATE", help="The first day, as YYYY-MM-DD.")]
End = Annotated[str, Option("--end_date", "-e", metavar="DATE", help="The last day.")]
Output = Annotated[Path, Option("--output_file", "-o", metavar="FILE", help="The file to write.")]
Newer = Annotated[
    Path | None, Option(metavar="FILE", help="An Oxford table with days after the run's --until.")
]
_COSTS = Option("--intervention_costs", "-c", metavar="FILE", help="Each place's cost of each intervention.")


@app.command()
def fit(
    data: Data,
    populations: Populations,
    out: RunOut,
    until: Annotated[
        str | None, Option(metavar="DATE", help="The last day to train on.  [default: all]")
    ] = None,
    window: Window = None,
    outcome: Outcome = "cases",
    preset: Annotated[str, Option(metavar="default|paper", help="paper: the two-channel LSTM.")] = "default",
    costs: Annotated[Path | None, Option(metavar="FILE", help="Costs by place.  [default: random]")] = None,
    expert: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Prescriptions to start from. Repeats.")
    ] = None,
    population: PopulationSize = None,
    generations: Generations = None,
    seconds: Seconds = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a predictor, and evolve prescriptors for the next 90 days."""
    given = locals().copy()
    from evopolicy.cli.study_output import show_covid
    from evopolicy.studies import covid

    show_covid(covid.fit(**given).summary, out)


@app.command()
def backtest(
    data: Data,
    populations: Populations,
    first: Annotated[str, Option(metavar="DATE", help="The earliest origin.")] = "2021-01-01",
    last: Annotated[str, Option(metavar="DATE", help="The latest origin.")] = "2021-10-01",
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="default, paper, lightgbm, linear or last-week.  [default: all]"),
    ] = None,
    window: Window = None,
    outcome: Outcome = "cases",
    out: Annotated[Path | None, Option(metavar="FILE", help="Write every forecast here.")] = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare forecasts made on the first of each month with what happened."""
    given = locals().copy()
    from evopolicy.cli.study_output import show_rows
    from evopolicy.studies import covid

    title = f"Mean absolute error of total {outcome} per 100,000, and the shares inside the 50% and 90% bands"
    show_rows(title, covid.backtest(**given).to_dicts())


@app.command()
def predict(
    run: Run,
    start_date: Start,
    end_date: End,
    interventions_plan: Annotated[
        Path, Option("--interventions_plan", "-ip", metavar="FILE", help="Levels by place and day.")
    ],
    output_file: Output,
    data: Newer = None,
    bands: Annotated[bool, Option("--bands", help="Add percentiles of the weekly mean.")] = False,
    seed: Seed = 0,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict daily new cases under a plan, in the XPRIZE formats."""
    given = locals().copy()
    from evopolicy.studies import covid

    print(
        f"Wrote {len(covid.predict(**given)):,} rows of a model's extrapolation to {output_file}.",
        file=sys.stderr,
    )


@app.command()
def prescribe(
    run: Run,
    start_date: Start,
    end_date: End,
    interventions_past: Annotated[
        Path, Option("--interventions_past", "-ip", metavar="FILE", help="Levels so far, by place and day.")
    ],
    intervention_costs: Annotated[Path, _COSTS],
    output_file: Output,
    data: Newer = None,
    count: Annotated[int, Option(help="Schedules for each place.")] = 10,
    policy: Annotated[str | None, Option(metavar="ID", help="Only this prescriptor's schedules.")] = None,
    encoding: Encoding = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Prescribe schedules of interventions, in the XPRIZE formats."""
    given = locals().copy()
    from evopolicy.studies import covid

    print(
        f"Wrote {len(covid.prescribe(**given)):,} rows of a model's extrapolation to {output_file}.",
        file=sys.stderr,
    )


@app.command()
def score(
    run: Run,
    predictions: Annotated[
        list[Path] | None, Option(metavar="FILE", help="An entry's predictions. Repeats.")
    ] = None,
    prescriptions: Annotated[
        list[Path] | None, Option(metavar="FILE", help="An entry's prescriptions. Repeats.")
    ] = None,
    intervention_costs: Annotated[Path | None, _COSTS] = None,
    data: Newer = None,
    encoding: Encoding = None,
) -> None:
    """Score files of predictions or prescriptions as the XPRIZE did."""
    given = locals().copy()
    from evopolicy.cli.study_output import show_rows
    from evopolicy.studies import covid

    errors = "Summed error of weekly means per 100,000, and rank, averaged over places"
    points = "Rivals' prescriptions beaten on both objectives, under this run's predictor"
    show_rows(errors if predictions else points, covid.score(**given).to_dicts())
