"""The files of the XPRIZE Pandemic Response Challenge: plans, costs, predictions and prescriptions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.studies.columns import label_of
from evopolicy.studies.covid.history import History, Place, name_of
from evopolicy.studies.covid.interventions import NAMES
from evopolicy.studies.covid.oxford import (
    COUNTRY,
    DATE,
    REGION,
    carried_forward,
    check_levels,
    key_of_place,
    on_grid,
    once_each,
    places_in,
    read_rows,
)
from evopolicy.tables.files import Table

INDEX, PREDICTED = "PrescriptionIndex", "PredictedDailyNewCases"
MOST_PRESCRIPTIONS = 200


def positions_of(places: Sequence[Place], among: Sequence[Place]) -> Array:
    """Where each place is among the others, whatever its case and spaces; -1 if it is not."""
    known = {key_of_place(place): index for index, place in enumerate(among)}
    return np.array([known.get(key_of_place(place), -1) for place in places], np.int64)


@dataclass(frozen=True)
class DailyRows:
    """A file with a row for each place and day."""

    what: str
    rows: pl.DataFrame

    @property
    def places(self) -> list[Place]:
        return places_in(self.rows)[0]

    @property
    def span(self) -> tuple[date, date]:
        return self.rows.select(first=pl.min(DATE), last=pl.max(DATE)).row(0)

    def grid(self, columns: Sequence[str], places: Sequence[Place], first: date, days: int) -> Array:
        """(days, columns, places), NaN where the file says nothing."""
        own, position = places_in(self.rows)
        offsets = (self.rows[DATE] - first).dt.total_days().to_numpy()
        return on_grid(self.rows, columns, offsets, positions_of(own, places)[position], (days, len(places)))

    def levels_after(self, history: History, days: int, first: date | None = None) -> Array:
        """(days, interventions, places) from the end of `history`, or read from `first`. Gaps repeat the day before."""
        grid = self.grid(NAMES, history.places, first or history.date_of(history.days), days)
        return carried_forward(grid, history.levels[-1]).astype(np.float32)


def read_plan(table: Table) -> DailyRows:
    what = label_of(table, "The plan")
    # The contest's first files had no H6.
    rows = once_each(read_rows(table, what, NAMES, optional=NAMES[-1:]), [COUNTRY, REGION, DATE], what)
    check_levels(rows, what)
    if empty := [name for name in NAMES if not rows[name].count()]:
        warn(f"{what} says nothing of {listed(empty)}, so the last known levels are kept.")
    return DailyRows(what, rows)


def read_prescriptions(table: Table) -> dict[int, DailyRows]:
    """By index."""
    what = label_of(table, "The prescriptions")
    rows = once_each(read_rows(table, what, [INDEX, *NAMES]), [INDEX, COUNTRY, REGION, DATE], what)
    check_levels(rows, what)
    if rows[INDEX].has_nulls() or (rows[INDEX] % 1 != 0).any() or rows[INDEX].n_unique() > MOST_PRESCRIPTIONS:
        raise InputError(
            f"Every row of {what} needs a whole {INDEX}, with at most {MOST_PRESCRIPTIONS} in all."
        )
    return {
        int(own[INDEX][0]): DailyRows(what, own)
        for own in rows.sort(INDEX, maintain_order=True).partition_by(INDEX)
    }


def read_predictions(table: Table) -> DailyRows:
    what = label_of(table, "The predictions")
    return DailyRows(what, once_each(read_rows(table, what, [PREDICTED]), [COUNTRY, REGION, DATE], what))


def read_costs(table: Table, places: Sequence[Place], otherwise: Array | None = None) -> Array:
    """(interventions, places). Without `otherwise`, of that shape, every place must be in the file."""
    what = label_of(table, "The table of costs")
    rows = once_each(read_rows(table, what, NAMES, dated=False), [COUNTRY, REGION], what)
    costs, own = rows.select(NAMES).to_numpy().T, rows.select(COUNTRY, REGION).rows()
    if not (valid := (costs >= 0).all(axis=0)).all():
        raise InputError(
            f"{what} has an empty or negative cost for {name_of(own[valid.argmin()])}. Correct it."
        )
    position = positions_of(places, own)
    if missing := [name_of(place) for place, found in zip(places, position, strict=True) if found < 0]:
        if otherwise is None or len(missing) == len(places):
            raise InputError(f"{what} has no costs for {listed(missing, 5)}. Add a row for each place.")
        warn(f"{what} has no costs for {listed(missing, 5)}, so each intervention costs 1 there.")
    return np.where(position >= 0, costs[:, position], 0 if otherwise is None else otherwise).astype(
        np.float32
    )


def as_rows(places: Sequence[Place], first: date, columns: dict[str, Array]) -> pl.DataFrame:
    """Columns (days, places) in the contest's order: place by place, then day by day."""
    days = len(next(iter(columns.values())))
    where = pl.DataFrame(
        [(country, region or None) for country, region in places],
        dict.fromkeys((COUNTRY, REGION), pl.String),
        orient="row",
    )
    when = pl.date_range(first, first + timedelta(days - 1), eager=True).to_frame(DATE)
    rows = where.join(when, how="cross", maintain_order="left_right")
    return rows.with_columns(pl.Series(name, values.T.ravel()) for name, values in columns.items())
