"""`covid backtest`: forecasts from the first of each month, by models that know only the days before."""

from collections.abc import Iterator, Sequence
from datetime import date
from os import PathLike

import numpy as np
import polars as pl

from evopolicy.errors import InputError, unknown
from evopolicy.predictors.trees import Examples, grow_trees
from evopolicy.progress import progress_bar
from evopolicy.runs.record import Array
from evopolicy.studies.columns import table_to_write
from evopolicy.studies.covid.history import PER, Outcome, Timeline, as_date, weekly_means
from evopolicy.studies.covid.models import PRESETS, check_training, fit_model, forecast_band, under_plans
from evopolicy.studies.covid.oxford import read_history
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, write_table
from evopolicy.threads import reproducible_threads

HORIZONS = (14, 28)
MODELS = (*PRESETS, "lightgbm", "linear", "last-week")
INCOMPLETE = ("Comoros", "Grenada", "Turkmenistan")  # Oxford has no interventions, or no cases, for these
_FEWEST = {"cases": 50.0, "deaths": 2.0}  # a day, in the week before an origin
_LIGHTGBM = {"objective": "huber", "alpha": 0.2, "feature_fraction": 0.7, "min_data_in_leaf": 100}


@decodes
def backtest(
    data: Table,
    *,
    populations: Table | Sequence[Table],
    first: str | date = "2021-01-01",
    last: str | date = "2021-10-01",
    model: Sequence[str] | None = None,
    outcome: str = "cases",
    window: int | None = None,
    out: str | PathLike[str] | None = None,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """A row for each model and horizon: the mean absolute error of the total per 100,000, and the share of
    weekly means inside the 50% and 90% bands. `out` gets every single forecast.
    """
    names = list(dict.fromkeys([model] if isinstance(model, str) else model or MODELS))
    kind = check_training(outcome, window)
    for name in set(names) - set(MODELS):
        raise unknown("model", name, MODELS)
    span = as_date("--first", first), as_date("--last", last)
    path, history = table_to_write(out, overwrite), read_history(data, populations)
    history = history.take(np.flatnonzero([name not in INCOMPLETE for name in history.names]))
    dates = {day: history.date_of(day) for day in range(7, history.days - max(HORIZONS) + 1)}
    origins = [day for day, when in dates.items() if when.day == 1 and span[0] <= when <= span[1]]
    parts: list[pl.DataFrame] = []
    with reproducible_threads(threads), progress_bar("Backtesting") as show:
        for done, origin in enumerate(origins):
            show(done / len(origins), str(dates[origin]))
            parts += _forecasts_from(history, origin, names, kind, window, seed)
    if not parts:
        raise InputError(
            f"No first of a month from {span[0]} to {span[1]} has a place with {_FEWEST[kind]:g} {kind} a day before "
            f"it and {max(HORIZONS)} days of data after it. The data run from {history.first} to "
            f"{history.last}. Change --first and --last."
        )
    forecasts = pl.concat(parts, how="diagonal")
    if path:
        write_table(forecasts, path)
    return forecasts.group_by("model", "days", maintain_order=True).agg(
        pl.len().alias("forecasts"),
        (pl.col("predicted") - pl.col("actual")).abs().mean().alias("error"),
        pl.col("^in_.*$").mean(),
    )


def _forecasts_from(
    history: Timeline, origin: int, names: Sequence[str], outcome: Outcome, window: int | None, seed: int
) -> Iterator[pl.DataFrame]:
    known = history.before(origin)
    last_week = known.recent(outcome, 7).mean(axis=0)
    reported = history.reported(outcome) >= origin + max(HORIZONS)
    judged = np.flatnonzero((last_week >= _FEWEST[outcome]) & reported)
    if not len(judged):
        return
    ahead, ends = slice(origin, origin + max(HORIZONS)), np.array(HORIZONS) - 1
    actual, per = history.daily(outcome)[ahead, judged], PER / history.populations[judged]
    start, means = known.take(judged), weekly_means(actual)[ends]
    for name in names:
        inside = {}
        if name in PRESETS:
            rng = np.random.default_rng([seed, origin])
            fitted, plan = fit_model(known, name, outcome, window, rng), history.levels[ahead][:, :, judged]
            totals = under_plans(fitted.outset(start, len(plan)), plan[None])[0].cumsum(axis=0)[ends]
            band = forecast_band(fitted, start, plan, rng)[:, ends]
            inside = {
                "in_50": (band[1] <= means) & (means <= band[2]),
                "in_90": (band[0] <= means) & (means <= band[3]),
            }
        elif name == "last-week":
            totals = np.outer(HORIZONS, last_week[judged])
        else:
            totals = np.array([_regressed(known, outcome, window, days, name)[judged] for days in HORIZONS])
        for index, days in enumerate(HORIZONS):
            yield pl.DataFrame(
                {"model": name, "origin": history.date_of(origin), "days": days, "place": start.names}
                | {"predicted": totals[index] * per, "actual": actual[:days].sum(axis=0) * per}
                | {band: flags[index] for band, flags in inside.items()}
            )


def _regressed(history: Timeline, outcome: Outcome, window: int | None, days: int, kind: str) -> Array:
    """(places,) the total over `days`, by regressing its log growth on recent growth, level and interventions."""
    daily = history.recent(outcome, history.days + 28)
    logs, sums = np.log1p(weekly_means(daily)), np.cumsum(daily, axis=0)
    now = np.arange(28, len(daily))
    lags = (0, 3), (0, 7), (7, 7), (14, 7), (21, 7)
    growths = (logs[now - back] - logs[now - back - span] for back, span in lags)
    levels = logs[now], logs[now] - np.log(history.populations / PER)
    features = np.array([*growths, *levels, *history.levels.swapaxes(0, 1)], np.float32)
    target = np.log1p((sums[now[days:]] - sums[now[:-days]]) / days) - logs[now[:-days]]
    used = logs[now[:-days]] >= np.log1p(_FEWEST[outcome] / 5)
    used[: max(history.days - window, 0) if window else 0] = False
    rows, today = features[:, :-days][:, used], np.ascontiguousarray(features[:, -1])
    if not used.any():
        growth = np.zeros(len(history.places))
    elif kind == "lightgbm":
        growth = grow_trees(Examples(rows, target[used]), None, 100, **_LIGHTGBM)[0].predict(today)
    else:
        rows, today = (np.vstack([part, np.ones(part.shape[1])]) for part in (rows, today))
        growth = np.linalg.lstsq(rows.T, target[used])[0] @ today
    return days * np.maximum(np.expm1(logs[-1] + growth), 0)
