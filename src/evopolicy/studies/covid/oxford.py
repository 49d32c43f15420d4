"""The study's files: the Oxford COVID-19 Government Response Tracker, in its legacy and final layouts,
and the plans, costs, predictions and prescriptions of the XPRIZE contest, which share its columns.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.studies.columns import as_tables, column_called, label_of, numbers_in, require_columns
from evopolicy.studies.covid.history import MAXIMA, NAMES, Place, Timeline, name_of
from evopolicy.tables.cells import GAPS, keys_of, loose_key, to_dates
from evopolicy.tables.files import Table, read_table

COUNTRY, REGION, DATE = "CountryName", "RegionName", "Date"
TOTALS = ("ConfirmedCases", "ConfirmedDeaths")
POPULATION = "Population"
MOST_DAYS = 3660
INDEX, PREDICTED = "PrescriptionIndex", "PredictedDailyNewCases"
MOST_PRESCRIPTIONS = 200


def read_rows(
    table: Table, what: str, numbers: Sequence[str], dated: bool = True, optional: Sequence[str] = ()
) -> pl.DataFrame:
    """A table's places, dates and `numbers`, under the contest's names."""
    frame = read_table(table)
    # The final layout marks the rule for the majority with M, and for travel with EV.
    renamed = {name: re.sub(r"(?i)^([CH]\d)(M|EV)[_ ]", r"\1_", name) for name in frame.columns}
    frame = frame.rename({old: new for old, new in renamed.items() if new not in frame.columns})
    if level := column_called("Jurisdiction", frame.columns):
        # Other rows hold one level of government's share of the rules, or a city's.
        frame = frame.filter(keys_of(frame[level]).is_in(["nat_total", "state_total"]).fill_null(True))
        if frame.is_empty():
            raise InputError(f"{what} has no rows whose Jurisdiction is NAT_TOTAL or STATE_TOTAL.")
    absent = [name for name in (REGION, *optional) if not column_called(name, frame.columns)]
    frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    found = require_columns(frame.columns, [COUNTRY, REGION, *[DATE] * dated, *numbers], what)
    rows = pl.DataFrame(
        {name: _place_names(frame[found[name]], name == REGION) for name in (COUNTRY, REGION)}
        | ({DATE: _dates(frame[found[DATE]], what)} if dated else {})
        | numbers_in(frame, {name: found[name] for name in numbers}, what, counts=(*TOTALS, POPULATION))
    )
    if (rows[COUNTRY] == "").any():
        raise InputError(f"{what} has a row without a {COUNTRY}. Fill it in or remove the row.")
    return rows


def _place_names(cells: pl.Series, may_be_absent: bool) -> pl.Series:
    """Each place in its commonest spelling. R writes NA for no region."""
    names = cells.cast(pl.String).fill_null("").str.strip_chars().alias("name")
    distinct = names.value_counts().sort("count", "name", descending=[True, False])["name"]
    usual = dict.fromkeys(GAPS if may_be_absent else (), "")
    return names.replace_strict(distinct, [usual.setdefault(loose_key(name), name) for name in distinct])


def _dates(cells: pl.Series, what: str) -> pl.Series:
    distinct = cells.unique()
    try:
        dates = to_dates(keys_of(distinct), None).dt.date()
    except InputError as error:
        raise InputError(
            f"The dates in {what} could have the day or the month first. Write them as YYYY-MM-DD or YYYYMMDD."
        ) from error
    if dates.has_nulls():
        bad = distinct.filter(dates.is_null())[0]
        has = f"a row without a {DATE}" if bad is None else f"the {DATE} {bad!r}"
        raise InputError(f"{what} has {has}. Write dates as YYYY-MM-DD or YYYYMMDD.")
    return cells.replace_strict(distinct, dates)


def key_of_place(place: Place) -> Place:
    return loose_key(place[0]), loose_key(place[1])


def positions_of(places: Sequence[Place], among: Sequence[Place]) -> Array:
    """Where each place is among the others, whatever its case and spaces; -1 if it is not."""
    known = {key_of_place(place): index for index, place in enumerate(among)}
    return np.array([known.get(key_of_place(place), -1) for place in places], np.int64)


def once_each(rows: pl.DataFrame, keys: Sequence[str], what: str) -> pl.DataFrame:
    """Drop repeated rows, and refuse rows that disagree."""
    if not rows.select(keys).is_duplicated().any():
        return rows
    rows = rows.unique(maintain_order=True)
    if len(twice := rows.filter(rows.select(keys).is_duplicated())):
        shown = ", ".join(str(cell) for cell in twice.select(keys).row(0) if cell != "")
        raise InputError(f"{what} has rows that disagree for {shown}. Keep one of them.")
    return rows


@dataclass(frozen=True)
class DailyRows:
    """A file with a row for each place and day."""

    what: str
    rows: pl.DataFrame

    @cached_property
    def places(self) -> list[Place]:
        return self.rows.select(COUNTRY, REGION).unique(maintain_order=True).rows()

    @property
    def span(self) -> tuple[date, date]:
        return self.rows.select(first=pl.min(DATE), last=pl.max(DATE)).row(0)

    def grid(self, columns: Sequence[str], places: Sequence[Place], first: date, days: int) -> Array:
        """(days, columns, places), NaN where the file says nothing."""
        positions = _place_rows(self.places).with_columns(place=positions_of(self.places, places))
        rows = self.rows.join(positions, on=[COUNTRY, REGION])
        rows = rows.with_columns(day=(pl.col(DATE) - first).dt.total_days())
        rows = rows.filter(pl.col("day").is_between(0, days - 1), pl.col("place") >= 0)
        grid = np.full((days, len(columns), len(places)), np.nan)
        grid[rows["day"].to_numpy(), :, rows["place"].to_numpy()] = rows.select(columns).to_numpy()
        return grid

    def levels_after(self, history: Timeline, days: int, first: date | None = None) -> Array:
        """(days, interventions, places) from the end of `history`, or read from `first`. Gaps repeat the day before."""
        grid = self.grid(NAMES, history.places, first or history.date_of(history.days), days)
        return _carried_forward(grid, history.levels[-1]).astype(np.float32)


def read_daily(
    table: Table, what: str, numbers: Sequence[str], keys: Sequence[str] = (), optional: Sequence[str] = ()
) -> DailyRows:
    """One row for each place, day and value of `keys`, with every intervention's level in its range."""
    what = label_of(table, what)
    rows = read_rows(table, what, [*keys, *numbers], optional=optional)
    rows = once_each(rows, [*keys, COUNTRY, REGION, DATE], what)
    for name, highest in zip(NAMES, MAXIMA, strict=True):
        if name in numbers and len(bad := rows.filter(~pl.col(name).is_between(0, float(highest)))):
            row = bad.row(0, named=True)
            raise InputError(
                f"{what} gives {name!r} the level {row[name]:g} for {name_of((row[COUNTRY], row[REGION]))} on "
                f"{row[DATE]}. Its levels run from 0 to {highest:g}."
            )
    return DailyRows(what, rows)


def _carried_forward(levels: Array, start: Array | float = 0.0) -> Array:
    """Fill each gap of (days, ...) with the day before, in place."""
    for day in levels:
        np.copyto(day, start, where=np.isnan(day))
        start = day
    return levels


def _by_region(frame: pl.DataFrame) -> pl.DataFrame:
    """The contest's tables of regions: `Brazil / Acre` in one column, or the US Census Bureau's estimates."""
    country = column_called(COUNTRY, frame.columns)
    estimates = sorted(name for name in frame.columns if re.fullmatch(r"(?i)POPESTIMATE\d{4}", name))
    if not country and estimates and (state := column_called("NAME", frame.columns)):
        regions = frame[state].cast(pl.String).replace("District of Columbia", "Washington DC")
        return pl.DataFrame({COUNTRY: "United States", REGION: regions, POPULATION: frame[estimates[-1]]})
    whole = column_called("GeoID", frame.columns) or country
    if whole is None or column_called(REGION, frame.columns):
        return frame
    split = frame[whole].cast(pl.String).str.replace("__", " / ").str.splitn(" / ", 2)
    places = split.struct.rename_fields([COUNTRY, REGION]).struct.unnest()
    return frame.drop(country or []).with_columns(places)


def read_populations(tables: Table | Sequence[Table]) -> dict[Place, float]:
    """By the keys of places. A later table outranks an earlier one."""
    people: dict[Place, float] = {}
    for table in as_tables(tables):
        what = label_of(table, "The table of populations")
        rows = read_rows(_by_region(read_table(table)), what, [POPULATION], dated=False).drop_nulls()
        for country, region, count in once_each(rows, [COUNTRY, REGION], what).rows():
            if count < 1:
                raise InputError(f"{what} gives {name_of((country, region))} {count:g} people. Correct it.")
            people[key_of_place((country, region))] = count
    return people


def read_history(data: Table, populations: Table | Sequence[Table] | dict[Place, float]) -> Timeline:
    """The places that have a population. The others are named in a note."""
    people = populations if isinstance(populations, dict) else read_populations(populations)
    table = read_daily(data, "The Oxford table", [*NAMES, *TOTALS])
    what, found = table.what, table.places
    places = sorted(place for place in found if key_of_place(place) in people)
    if not places:
        raise InputError(
            f"No place in {what} has a population: it has {listed(map(name_of, found), 3)}. Give --populations "
            f"a table with {COUNTRY}, Population and, for regions, {REGION}."
        )
    if left_out := [name_of(place) for place in found if key_of_place(place) not in people]:
        warn(f"Left out, for want of a population: {listed(left_out, 5)}.")
    first, last = table.span
    if (span := (last - first).days + 1) > MOST_DAYS:
        raise InputError(
            f"{what} runs from {first} to {last}; the limit is {MOST_DAYS:,} days. Check its dates."
        )
    return Timeline(
        places=tuple(places),
        first=first,
        populations=np.array([people[key_of_place(place)] for place in places]),
        totals=np.ascontiguousarray(table.grid(TOTALS, places, first, span).swapaxes(0, 1)),
        levels=_carried_forward(table.grid(NAMES, places, first, span)).round().astype(np.uint8),
    )


def read_plan(table: Table) -> DailyRows:
    plan = read_daily(table, "The plan", NAMES, optional=NAMES[-1:])  # the contest's first files had no H6
    if empty := [name for name in NAMES if not plan.rows[name].count()]:
        warn(f"{plan.what} says nothing of {listed(empty)}, so the last known levels are kept.")
    return plan


def read_prescriptions(table: Table) -> dict[int, DailyRows]:
    """By index."""
    whole = read_daily(table, "The prescriptions", NAMES, keys=[INDEX])
    indices = whole.rows[INDEX]
    if indices.has_nulls() or (indices % 1 != 0).any() or indices.n_unique() > MOST_PRESCRIPTIONS:
        raise InputError(
            f"Every row of {whole.what} needs a whole {INDEX}, with at most {MOST_PRESCRIPTIONS} in all."
        )
    parts = whole.rows.sort(INDEX, maintain_order=True).partition_by(INDEX)
    return {int(rows[INDEX][0]): DailyRows(whole.what, rows) for rows in parts}


def read_costs(table: Table, places: Sequence[Place], partial: bool = False) -> Array:
    """(interventions, places). Every place must be in the file, unless it may be `partial`."""
    what = label_of(table, "The table of costs")
    rows = once_each(read_rows(table, what, NAMES, dated=False), [COUNTRY, REGION], what)
    costs, priced = rows.select(NAMES).to_numpy().T, rows.select(COUNTRY, REGION).rows()
    if (bad := ~(costs >= 0).all(axis=0)).any():
        place = name_of(priced[bad.argmax()])
        raise InputError(f"{what} has an empty or negative cost for {place}. Correct it.")
    position = positions_of(places, priced)
    if missing := [name_of(place) for place, found in zip(places, position, strict=True) if found < 0]:
        if not partial or len(missing) == len(places):
            raise InputError(f"{what} has no costs for {listed(missing, 5)}. Add a row for each place.")
        warn(f"{what} has no costs for {listed(missing, 5)}, so each intervention costs 1 there.")
    return np.where(position >= 0, costs[:, position], 1).astype(np.float32)


def _place_rows(places: Sequence[Place]) -> pl.DataFrame:
    return pl.DataFrame(places, dict.fromkeys((COUNTRY, REGION), pl.String), orient="row")


def as_rows(places: Sequence[Place], first: date, columns: dict[str, Array]) -> pl.DataFrame:
    """Columns (days, places) in the contest's order: place by place, then day by day."""
    days = len(next(iter(columns.values())))
    where = _place_rows(places).with_columns(pl.col(REGION).replace("", None))
    when = pl.date_range(first, first + timedelta(days - 1), eager=True).to_frame(DATE)
    rows = where.join(when, how="cross", maintain_order="left_right")
    return rows.with_columns(pl.Series(name, values.T.ravel()) for name, values in columns.items())
