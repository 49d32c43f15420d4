"""`evopolicy covid` and `evopolicy landuse`. Each command imports its study, so that `--help` loads none."""

import sys
from pathlib import Path
from typing import Any

import typer

from evopolicy.cli.options import REQUIRED, argument, option, shared, switch

covid_app = typer.Typer(help="Forecast COVID-19 cases and prescribe interventions.", no_args_is_help=True)
landuse_app = typer.Typer(help="Prescribe changes of land use that store carbon.", no_args_is_help=True)

_oxford_table = argument("DATA", "A table of the Oxford Government Response Tracker.")
_populations = option(
    "--populations FILE",
    "CountryName, Population and, for regions, RegionName. Repeats.",
    list[Path],
    REQUIRED,
)
_window = option("--window DAYS", "Train on these last days only.", int)
_outcome = option("--outcome cases|deaths", "What to predict.", default="cases")
_newer_days = option("--data FILE", "An Oxford table with days after the run's --until.", Path)
# The contest's own flags.
_start_date = option("--start_date -s DATE", "The first day, as YYYY-MM-DD.", str, REQUIRED)
_end_date = option("--end_date -e DATE", "The last day.", str, REQUIRED)
_output_file = option("--output_file -o FILE", "The file to write.", Path, REQUIRED)
_COSTS = ("--intervention_costs -c FILE", "Each place's cost of each intervention.", Path)
_cells_out = option("--out FILE", "The CSV or Parquet file to write.", Path, REQUIRED)


@covid_app.command("fit")
@_oxford_table
@_populations
@shared("--out")
@option("--until DATE", "The last day to train on.  [default: all]")
@_window
@_outcome
@option("--preset default|paper", "paper: the two-channel LSTM.", default="default")
@option("--costs FILE", "Costs by place.  [default: random]", Path)
@option("--expert FILE", "Prescriptions to start from. Repeats.", list[Path])
@shared("--population --generations --seconds --seed --encoding --threads --overwrite")
def fit_covid(**given: Any) -> None:
    """Train a predictor, and evolve prescriptors for the next 90 days."""
    from evopolicy.cli.output import show_covid
    from evopolicy.studies import covid

    show_covid(covid.fit(**given).summary, given["out"])


@covid_app.command()
@_oxford_table
@_populations
@option("--first DATE", "The earliest origin.", default="2021-01-01")
@option("--last DATE", "The latest origin.", default="2021-10-01")
@option("--model NAME", "default, paper, lightgbm, linear or last-week.  [default: all]", list[str])
@_window
@_outcome
@option("--out FILE", "Write every forecast here.", Path)
@shared("--seed --encoding --threads --overwrite")
def backtest(**given: Any) -> None:
    """Compare forecasts made on the first of each month with what happened."""
    from evopolicy.cli.output import show_rows
    from evopolicy.studies import covid

    outcome = given["outcome"]
    title = f"Mean absolute error of total {outcome} per 100,000, and the shares inside the 50% and 90% bands"
    show_rows(title, covid.backtest(**given).to_dicts())


@covid_app.command()
@shared("RUN")
@_start_date
@_end_date
@option("--interventions_plan -ip FILE", "Levels by place and day.", Path, REQUIRED)
@_output_file
@_newer_days
@switch("--bands", "Add percentiles of the weekly mean.")
@shared("--seed --encoding --threads --overwrite")
def predict(**given: Any) -> None:
    """Predict daily new cases under a plan, in the XPRIZE formats."""
    from evopolicy.studies import covid

    _say_extrapolated(len(covid.predict(**given)), given["output_file"])


@covid_app.command("prescribe")
@shared("RUN")
@_start_date
@_end_date
@option("--interventions_past -ip FILE", "Levels so far, by place and day.", Path, REQUIRED)
@option(*_COSTS, REQUIRED)
@_output_file
@_newer_days
@option("--count", "Schedules for each place.", int, 10)
@option("--policy ID", "Only this prescriptor's schedules.")
@shared("--encoding --threads --overwrite")
def prescribe_covid(**given: Any) -> None:
    """Prescribe schedules of interventions, in the XPRIZE formats."""
    from evopolicy.studies import covid

    _say_extrapolated(len(covid.prescribe(**given)), given["output_file"])


def _say_extrapolated(rows: int, path: Path) -> None:
    print(f"Wrote {rows:,} rows of a model's extrapolation to {path}.", file=sys.stderr)


@covid_app.command()
@shared("RUN")
@option("--predictions FILE", "An entry's predictions. Repeats.", list[Path])
@option("--prescriptions FILE", "An entry's prescriptions. Repeats.", list[Path])
@option(*_COSTS)
@_newer_days
@shared("--encoding")
def score(**given: Any) -> None:
    """Score files of predictions or prescriptions as the XPRIZE did."""
    from evopolicy.cli.output import show_rows
    from evopolicy.studies import covid

    errors = "Summed error of weekly means per 100,000, and rank, averaged over places"
    points = "Rivals' prescriptions beaten on both objectives, under this run's predictor"
    show_rows(errors if given["predictions"] else points, covid.score(**given).to_dicts())


@landuse_app.command()
@_cells_out
@option("--cells", "Each has a row for every year from 1851 to 2021.", int, 6000)
@shared("--seed --overwrite")
def simulate(**given: Any) -> None:
    """Write simulated rows in the ELUC table's schema."""
    from evopolicy.studies import landuse

    landuse.simulate(**given)
    print(f"Wrote {given['cells']:,} simulated cells to {given['out']}.", file=sys.stderr)


@landuse_app.command("fit")
@argument("DATA", "The ELUC table: CSV, Parquet or a folder of them.")
@shared("--out")
@option("--test-from YEAR", "The first year kept for testing.", int, 2012)
@switch("--crop-change", "Minimise the change of cropland too.")
@option("--predictor neural|linear", "What judges prescriptions.", default="neural")
@option("--sample ROWS", "The most training rows kept for a region.", int, 1_000_000)
@shared("--population --generations --seconds --seed --encoding --threads --overwrite")
def fit_landuse(**given: Any) -> None:
    """Train predictors of emissions, and evolve prescriptors."""
    from evopolicy.cli.output import show_landuse
    from evopolicy.studies import landuse

    show_landuse(landuse.fit(**given).summary, given["out"])


@landuse_app.command("prescribe")
@shared("RUN")
@argument("CELLS", "A table with the context columns.")
@_cells_out
@option("--policy ID", "A policy of the front.")
@option("--change SHARE", "Or the best that changes this much land.  [default: 0.2]", float)
@shared("--encoding --threads --overwrite")
def prescribe_landuse(**given: Any) -> None:
    """Apply a policy to cells."""
    from evopolicy.studies import landuse

    landuse.prescribe(**given)
