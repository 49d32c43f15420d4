"""`covid score`: the contest's two scores, for files of predictions or of prescriptions."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import polars as pl
from scipy.stats import rankdata

from evopolicy.errors import InputError
from evopolicy.judges.rollout import following, roll_out
from evopolicy.runs.record import Array
from evopolicy.studies.covid.contest import (
    PREDICTED,
    DailyRows,
    positions_of,
    read_costs,
    read_predictions,
    read_prescriptions,
)
from evopolicy.studies.covid.course import Epidemics
from evopolicy.studies.covid.experts import GREEDY, blind_greedy
from evopolicy.studies.covid.history import PER, History, name_of
from evopolicy.studies.covid.interventions import MAXIMA, NAMES
from evopolicy.studies.covid.models import smoothed
from evopolicy.studies.covid.oxford import as_tables
from evopolicy.studies.covid.planning import history_of, morning_of
from evopolicy.studies.covid.run import CovidRun
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table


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
        return _score_predictions(history_of(run, data), list(map(read_predictions, predicted)))
    if intervention_costs is None:
        raise InputError("Prescriptions are scored on their costs. Give --intervention_costs.")
    return _score_prescriptions(
        run, data, [list(read_prescriptions(own).values()) for own in prescribed], intervention_costs
    )


def domination_points(entries: Sequence[Array]) -> list[int]:
    """For entries (prescriptions, 2, places): the rivals' prescriptions that one of its own beats strictly on both."""
    return [
        sum(
            int((own[:, None] < rival).all(axis=2).any(axis=0).sum()) for rival in entries if rival is not own
        )
        for own in entries
    ]


def _scored_places(history: History, rows: DailyRows) -> History:
    position = positions_of(rows.places, history.places)
    position = position[(position >= 0) & (history.reported("cases")[position] > 0)]
    if not len(position):
        raise InputError(f"The run has a history for no place in {rows.what}.")
    return history.take(position)


def _complete(rows: DailyRows, columns: Sequence[str], history: History, first: int, days: int) -> Array:
    grid = rows.grid(columns, history.places, history.date_of(first), days)
    if not (grid >= 0).all():
        day, _, place = np.argwhere(~(grid >= 0))[0]
        raise InputError(
            f"{rows.what} has a missing or negative value for {name_of(history.places[place])} on "
            f"{history.date_of(first + day)}. Every file needs every place and day of the first."
        )
    return grid


def _score_predictions(history: History, entries: Sequence[DailyRows]) -> pl.DataFrame:
    history = _scored_places(history, entries[0])
    first, last = map(history.day_of, entries[0].span)
    if first < 1 or last >= history.days:
        raise InputError(
            f"Predictions are scored against real days, from {history.date_of(1)} to "
            f"{history.date_of(history.days - 1)}; {entries[0].what} has others. Give newer days with --data."
        )
    counts = [_complete(rows, [PREDICTED], history, first, last + 1 - first)[:, 0] for rows in entries]
    actual, *means = smoothed(
        history.before(first), "cases", np.array([history.daily("cases")[first : last + 1], *counts])
    )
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

    greedy = np.array(
        [
            [blind_greedy(index, course.costs) * MAXIMA[:, None]] * (days - gap)
            for index in range(len(GREEDY))
        ],
        float,
    )
    plans = (
        np.array([_complete(rows, NAMES, known, known.days + gap, days - gap) for rows in own])
        for own in entries
    )
    points = domination_points([*map(judged, plans), judged(greedy)])
    return pl.DataFrame(
        {
            "entry": [*(own[0].what for own in entries), "blind greedy"],
            "places": len(known.places),
            "points": points,
        }
    )
