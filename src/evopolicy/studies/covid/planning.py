"""`covid predict` and `covid prescribe`: the two programs that the contest asked for."""

from collections.abc import Sequence
from datetime import date
from itertools import compress
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from evopolicy.errors import InputError, check_range, listed
from evopolicy.judges.rollout import roll_out
from evopolicy.policies.timed_policy import Window, choose_levels
from evopolicy.progress import say, warn
from evopolicy.runs.files import check_free
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.studies.covid.contest import INDEX, PREDICTED, as_rows, positions_of, read_costs, read_plan
from evopolicy.studies.covid.course import GENOME, Epidemics
from evopolicy.studies.covid.history import History, Place, as_date, name_of
from evopolicy.studies.covid.interventions import NAMES, SPACE
from evopolicy.studies.covid.models import PERCENTILES, forecast_band, under_plans
from evopolicy.studies.covid.oxford import key_of_place, read_history
from evopolicy.studies.covid.run import CovidRun
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, check_table_name, write_table
from evopolicy.threads import map_threads, use_threads

MOST_DAYS = 730
PRESCRIPTIONS = 10
_BATCH = 8


def history_of(run: CovidRun, data: Table | None) -> History:
    """The run's own table, or a newer one for the same places."""
    own = run.study.history
    people = dict(zip(map(key_of_place, own.places), own.populations, strict=True))
    return own if data is None else read_history(data, people)


def morning_of(run: CovidRun, data: Table | None, start: date, end: date) -> tuple[History, int, int]:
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
            f"{end} is {days:,} days after the last one known, {known.date_of(known.days - 1)}; the limit is "
            f"{MOST_DAYS}. Choose an earlier end date, or give newer days with --data."
        )
    if gap:
        say(
            f"What is known ends on {known.date_of(known.days - 1)}, so the {gap} days after it are predicted too."
        )
    if start < run.study.history.date_of(run.study.known):
        warn(
            f"The model was trained on days up to {run.summary['until']}, so it has seen some of those asked for."
        )
    return known, gap, days


def _named(places: Sequence[Place], chosen: Array) -> str:
    return listed(map(name_of, compress(places, chosen)), 5)


def _checked(output_file: str | PathLike[str] | None, overwrite: bool) -> Path | None:
    if output_file is None:
        return None
    check_table_name(Path(output_file))
    check_free(Path(output_file), overwrite)
    return Path(output_file)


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
    run, out, start = CovidRun.of(run), _checked(output_file, overwrite), as_date("--start_date", start_date)
    known, gap, days = morning_of(run, data, start, as_date("--end_date", end_date))
    plan, model = read_plan(interventions_plan), run.study.model
    if plan.span[1] < known.date_of(known.days + days - 1):
        say(f"{plan.what} ends on {plan.span[1]}, so its last levels are kept after that.")
    places = plan.places
    position = positions_of(places, known.places)
    found = (position >= 0) & (known.reported(model.outcome)[position] > 0)
    if not found.all():
        warn(f"Predicted 0, for want of a history: {_named(places, ~found)}.")
    names = [
        PREDICTED.replace("Cases", model.outcome.title()),
        *(f"WeeklyMeanP{each:02}" for each in PERCENTILES if bands),
    ]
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
    run, out, start = CovidRun.of(run), _checked(output_file, overwrite), as_date("--start_date", start_date)
    check_range("--count", count, 1, 100)
    front = (
        run.study.front
        if policy is None
        else GENOME.take(run.study.front, np.array([run.position_of(policy)]))
    )
    known, gap, days = morning_of(run, data, start, as_date("--end_date", end_date))
    past = read_plan(interventions_past)
    known = _standing_in(known, past.places)
    course = Epidemics(run.study.model, known, read_costs(intervention_costs, known.places), days)
    between = past.levels_after(known, gap)

    def rolled(first: int) -> tuple[Array, Array]:
        some = {name: layer[first : first + _BATCH] for name, layer in front.items()}

        def act(window: Window) -> Array:
            if window.step < gap:
                return np.tile(between[window.step], (len(window.trail), 1, 1))
            return choose_levels(SPACE, some, window)

        rollout = roll_out(course, act, len(some["hidden"]))
        levels, counts = rollout.actions[:, gap:], rollout.outcomes[:, gap:]
        return levels.astype(np.uint8), course.objectives(levels.mean(axis=1), counts.mean(axis=1))

    with use_threads(threads):
        parts = map_threads(rolled, range(0, len(front["hidden"]), _BATCH))
    schedules, objectives = (np.concatenate(side) for side in zip(*parts, strict=True))
    picks = np.array([_spread(own, 1 if policy else count) for own in objectives.transpose(2, 0, 1)]).T
    rows = pl.concat(
        as_rows(
            known.places, start, dict(zip(NAMES, schedules[own, :, :, np.arange(len(own))].T, strict=True))
        ).select(pl.lit(index).alias(INDEX), pl.all())
        for index, own in enumerate(picks)
    )
    if out:
        write_table(rows, out)
    return rows


def _spread(objectives: Array, count: int) -> Array:
    """`count` of one place's best policies, by stringency. Some repeat if it has fewer."""
    best = front_of(objectives, np.zeros(len(objectives)))
    best = np.resize(best[spread_evenly(objectives[best], count)], count)
    return best[np.argsort(objectives[best, 1])]


def _standing_in(history: History, places: Sequence[Place]) -> History:
    """A history for each place. An unknown region gets its country's, and an unknown country one without cases."""
    own = positions_of(places, history.places)
    position = np.where(own >= 0, own, positions_of([(country, "") for country, _ in places], history.places))
    for note, some in (("its country's", (own < 0) & (position >= 0)), ("one without cases", position < 0)):
        if some.any():
            warn(f"For want of a history, each of these gets {note}: {_named(places, some)}.")
    taken, found = history.take(position), position >= 0
    return History(
        places=tuple(places),
        first=taken.first,
        populations=taken.populations,
        totals=taken.totals * found,
        levels=taken.levels * found,
    )
