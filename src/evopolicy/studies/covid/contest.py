"""`covid predict`, `prescribe` and `score`: the two programs that the contest asked for, and its scores."""

from collections.abc import Sequence
from datetime import date
from itertools import compress, permutations
from os import PathLike

import numpy as np
import polars as pl
from scipy.stats import rankdata

from evopolicy.errors import InputError, check_range, listed
from evopolicy.judges.rollout import following, roll_out
from evopolicy.policies.timed_policy import Window, choose_levels
from evopolicy.progress import say, warn
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.studies.columns import as_tables, table_to_write
from evopolicy.studies.covid.course import GENOME, Epidemics
from evopolicy.studies.covid.experts import GREEDY, blind_greedy
from evopolicy.studies.covid.history import MAXIMA, NAMES, PER, SPACE, Place, Timeline, as_date, name_of
from evopolicy.studies.covid.models import PERCENTILES, forecast_band, smoothed, under_plans
from evopolicy.studies.covid.oxford import (
    INDEX,
    PREDICTED,
    DailyRows,
    as_rows,
    key_of_place,
    positions_of,
    read_costs,
    read_daily,
    read_history,
    read_plan,
    read_prescriptions,
)
from evopolicy.studies.covid.run import CovidRun
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, write_table
from evopolicy.threads import map_threads, use_threads

MOST_DAYS = 730
PRESCRIPTIONS = 10
_BATCH = 8


def history_of(run: CovidRun, data: Table | None) -> Timeline:
    """The run's own table, or a newer one for the same places."""
    saved = run.study.history
    people = dict(zip(map(key_of_place, saved.places), saved.populations, strict=True))
    return saved if data is None else read_history(data, people)


def morning_of(run: CovidRun, data: Table | None, start: date, end: date) -> tuple[Timeline, int, int]:
    """What is known before `start`; the days from there to `start`; and those from there through `end`."""
    history = history_of(run, data)
    if end < start:
        raise InputError(f"The end date {end} is before the start date {start}. Swap them.")
    if start <= history.first:
        raise InputError(f"The start date {start} has no days before it: the data begin on {history.first}.")
    known = history.before(min(history.day_of(start), run.study.known if data is None else history.days))
    gap, days = known.day_of(start) - known.days, known.day_of(end) + 1 - known.days
    if days > MOST_DAYS:
        raise InputError(
            f"{end} is {days:,} days after the last one known, {known.last}; the limit is "
            f"{MOST_DAYS}. Choose an earlier end date, or give newer days with --data."
        )
    if gap:
        say(f"What is known ends on {known.last}, so the {gap} days after it are predicted too.")
    if start < run.study.history.date_of(run.study.known):
        until = run.summary["until"]
        warn(f"The model was trained on days up to {until}, so it has seen some of those asked for.")
    return known, gap, days


def _named(places: Sequence[Place], chosen: Array) -> str:
    return listed(map(name_of, compress(places, chosen)), 5)


@decodes
def predict(
    run: CovidRun | str | PathLike[str],
    *,
    start_date: str | date,
    end_date: str | date,
    interventions_plan: Table,
    output_file: str | PathLike[str] | None = None,
    data: Table | None = None,
    bands: bool = False,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Daily new cases for each place of a plan. `bands` adds percentiles of their weekly mean."""
    run, out = CovidRun.of(run), table_to_write(output_file, overwrite)
    start = as_date("--start_date", start_date)
    known, gap, days = morning_of(run, data, start, as_date("--end_date", end_date))
    plan, model = read_plan(interventions_plan), run.study.model
    if plan.span[1] < known.date_of(known.days + days - 1):
        say(f"{plan.what} ends on {plan.span[1]}, so its last levels are kept after that.")
    places = plan.places
    position = positions_of(places, known.places)
    found = (position >= 0) & (known.reported(model.outcome)[position] > 0)
    if not found.all():
        warn(f"Predicted 0, for want of a history: {_named(places, ~found)}.")
    names = [PREDICTED.replace("Cases", model.outcome.title())]
    names += [f"WeeklyMeanP{percentile:02}" for percentile in PERCENTILES if bands]
    columns = np.zeros((len(names), days, len(places)))
    if found.any():
        known = known.take(position[found])
        levels = plan.levels_after(known, days)
        with use_threads(threads):
            columns[:1, :, found] = under_plans(model.outset(known, days), levels[None])
            if bands:
                columns[1:, :, found] = forecast_band(model, known, levels, np.random.default_rng(seed))
    rows = as_rows(places, start, dict(zip(names, columns[:, gap:], strict=True)))
    if out:
        write_table(rows, out)
    return rows


@decodes
def prescribe(
    run: CovidRun | str | PathLike[str],
    *,
    start_date: str | date,
    end_date: str | date,
    interventions_past: Table,
    intervention_costs: Table,
    output_file: str | PathLike[str] | None = None,
    data: Table | None = None,
    count: int = PRESCRIPTIONS,
    policy: str | None = None,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """`count` schedules for each place, least stringent first, spread along that place's own front.

    With `policy`, that one prescriptor's schedule everywhere.
    """
    run, out = CovidRun.of(run), table_to_write(output_file, overwrite)
    start = as_date("--start_date", start_date)
    check_range("--count", count, 1, 100)
    wanted = np.arange(len(run.ids)) if policy is None else np.array([run.position_of(policy)])
    known, gap, days = morning_of(run, data, start, as_date("--end_date", end_date))
    past = read_plan(interventions_past)
    known = _standing_in(known, past.places)
    course = Epidemics(run.study.model, known, read_costs(intervention_costs, known.places), days)
    between = past.levels_after(known, gap)

    def rolled(first: int) -> tuple[Array, Array]:
        batch = GENOME.take(run.study.front, wanted[first : first + _BATCH])

        def act(window: Window) -> Array:
            if window.step < gap:
                return np.tile(between[window.step], (GENOME.count(batch), 1, 1))
            return choose_levels(SPACE, batch, window)

        rollout = roll_out(course, act, GENOME.count(batch))
        return rollout.actions[:, gap:].astype(np.uint8), course.judged(rollout, gap)

    with use_threads(threads):
        parts = map_threads(rolled, range(0, len(wanted), _BATCH))
    schedules, objectives = (np.concatenate(side) for side in zip(*parts, strict=True))
    picks = np.array([_spread(points, 1 if policy else count) for points in objectives.transpose(2, 0, 1)]).T
    picked = schedules[picks, :, :, np.arange(len(known.places))]  # (count, places, days, interventions)
    tables = (as_rows(known.places, start, dict(zip(NAMES, levels.T, strict=True))) for levels in picked)
    rows = pl.concat(table.insert_column(0, pl.lit(index).alias(INDEX)) for index, table in enumerate(tables))
    if out:
        write_table(rows, out)
    return rows


def _spread(objectives: Array, count: int) -> Array:
    """`count` of one place's best policies, by stringency. Some repeat if it has fewer."""
    best = front_of(objectives, np.zeros(len(objectives)))
    best = np.resize(best[spread_evenly(objectives[best], count)], count)
    return best[np.argsort(objectives[best, 1])]


def _standing_in(history: Timeline, places: Sequence[Place]) -> Timeline:
    """A history for each place. An unknown region gets its country's, and an unknown country one without cases."""
    exact = positions_of(places, history.places)
    countries = positions_of([(country, "") for country, _ in places], history.places)
    position = np.where(exact >= 0, exact, countries)
    for note, given in (("its country's", position > exact), ("one without cases", position < 0)):
        if given.any():
            warn(f"For want of a history, each of these gets {note}: {_named(places, given)}.")
    taken, found = history.take(position), position >= 0
    return Timeline(
        places=tuple(places),
        first=taken.first,
        populations=taken.populations,
        totals=taken.totals * found,
        levels=taken.levels * found,
    )


@decodes
def score(
    run: CovidRun | str | PathLike[str],
    *,
    predictions: Table | Sequence[Table] | None = None,
    prescriptions: Table | Sequence[Table] | None = None,
    intervention_costs: Table | None = None,
    data: Table | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """A row for each file, on the days of the first file and those of its places that have a history."""
    run, predicted, prescribed = CovidRun.of(run), as_tables(predictions), as_tables(prescriptions)
    if bool(predicted) == bool(prescribed):
        raise InputError("Give either --predictions or --prescriptions.")
    if predicted:
        files = [read_daily(table, "The predictions", [PREDICTED]) for table in predicted]
        return _score_predictions(history_of(run, data), files)
    if intervention_costs is None:
        raise InputError("Prescriptions are scored on their costs. Give --intervention_costs.")
    entries = [list(read_prescriptions(table).values()) for table in prescribed]
    return _score_prescriptions(run, data, entries, intervention_costs)


def domination_points(entries: Sequence[Array]) -> list[int]:
    """For entries (prescriptions, 2, places): the rivals' prescriptions that one of its own beats strictly on both."""
    points = [0] * len(entries)
    for ours, rival in permutations(range(len(entries)), 2):
        points[ours] += int((entries[ours][:, None] < entries[rival]).all(axis=2).any(axis=0).sum())
    return points


def _scored_places(history: Timeline, rows: DailyRows) -> Timeline:
    position = positions_of(rows.places, history.places)
    position = position[(position >= 0) & (history.reported("cases")[position] > 0)]
    if not len(position):
        raise InputError(f"The run has a history for no place in {rows.what}.")
    return history.take(position)


def _complete(rows: DailyRows, columns: Sequence[str], history: Timeline, first: int, days: int) -> Array:
    grid = rows.grid(columns, history.places, history.date_of(first), days)
    if not (grid >= 0).all():
        day, _, place = np.argwhere(~(grid >= 0))[0]
        raise InputError(
            f"{rows.what} has a missing or negative value for {history.names[place]} on "
            f"{history.date_of(first + day)}. Every file needs every place and day of the first."
        )
    return grid


def _score_predictions(history: Timeline, entries: Sequence[DailyRows]) -> pl.DataFrame:
    history = _scored_places(history, entries[0])
    first, last = map(history.day_of, entries[0].span)
    if first < 1 or last >= history.days:
        raise InputError(
            f"Predictions are scored against real days, from {history.date_of(1)} to "
            f"{history.last}; {entries[0].what} has others. Give newer days with --data."
        )
    counts = [_complete(rows, [PREDICTED], history, first, last + 1 - first)[:, 0] for rows in entries]
    reported = history.daily("cases")[first : last + 1]
    actual, *means = smoothed(history.before(first), "cases", np.array([reported, *counts]))
    gaps = np.abs(np.array(means) - actual).sum(axis=1)
    return pl.DataFrame(
        {"entry": [rows.what for rows in entries], "places": len(history.places)}
        | {"error": (gaps * PER / history.populations).mean(axis=1)}
        | {"mean_rank": rankdata(gaps.round(), axis=0).mean(axis=1)}
    )


def _score_prescriptions(
    run: CovidRun, data: Table | None, entries: Sequence[Sequence[DailyRows]], costs: Table
) -> pl.DataFrame:
    known, gap, days = morning_of(run, data, *entries[0][0].span)
    known = _scored_places(known, entries[0][0])
    course = Epidemics(run.study.model, known, read_costs(costs, known.places), days)
    between = np.repeat(known.levels[-1:], gap, axis=0)

    def judged(plans: Array) -> Array:
        whole = np.array([np.concatenate([between, plan]) for plan in plans], np.float32)
        counts = roll_out(course, following(whole), len(whole)).outcomes[:, gap:]
        return course.objectives(plans.mean(axis=1), counts.mean(axis=1))

    greedy = [blind_greedy(index, course.costs) * MAXIMA[:, None] for index in range(len(GREEDY))]
    steady = np.stack([greedy] * (days - gap), axis=1, dtype=float)
    plans = (
        np.array([_complete(rows, NAMES, known, known.days + gap, days - gap) for rows in entry])
        for entry in entries
    )
    points = domination_points([*map(judged, plans), judged(steady)])
    names = [*(entry[0].what for entry in entries), "blind greedy"]
    return pl.DataFrame({"entry": names, "places": len(known.places), "points": points})
