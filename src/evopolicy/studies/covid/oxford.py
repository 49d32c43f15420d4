"""Reading the Oxford COVID-19 Government Response Tracker, in its legacy and final layouts."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.studies.columns import column_called, label_of, numbers_in, require_columns
from evopolicy.studies.covid.history import History, Place, name_of
from evopolicy.studies.covid.interventions import MAXIMA, NAMES
from evopolicy.tables.cells import GAPS, keys_of, loose_key, to_dates
from evopolicy.tables.files import Table, read_table

COUNTRY, REGION, DATE = "CountryName", "RegionName", "Date"
TOTALS = ("ConfirmedCases", "ConfirmedDeaths")
POPULATION = "Population"
MOST_DAYS = 3660


def as_tables(given: Table | Sequence[Table] | None) -> list[Table]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def read_rows(
    table: Table, what: str, numbers: Sequence[str], dated: bool = True, optional: Sequence[str] = ()
) -> pl.DataFrame:
    """A table's places, dates and `numbers`, under the contest's names."""
    frame, what = read_table(table), label_of(table, what)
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


def places_in(rows: pl.DataFrame) -> tuple[list[Place], Array]:
    """The places in order of appearance, and each row's position among them."""
    places = rows.select(COUNTRY, REGION).unique(maintain_order=True).with_row_index("place")
    positions = rows.join(places, on=[COUNTRY, REGION], maintain_order="left")["place"]
    return places.drop("place").rows(), positions.to_numpy().astype(np.int64)


def key_of_place(place: Place) -> Place:
    return loose_key(place[0]), loose_key(place[1])


def check_levels(rows: pl.DataFrame, what: str) -> None:
    for name, highest in zip(NAMES, MAXIMA, strict=True):
        if len(bad := rows.filter(~pl.col(name).is_between(0, float(highest)))):
            row = bad.row(0, named=True)
            raise InputError(
                f"{what} gives {name!r} the level {row[name]:g} for {name_of((row[COUNTRY], row[REGION]))} on "
                f"{row[DATE]}. Its levels run from 0 to {highest:g}."
            )


def once_each(rows: pl.DataFrame, keys: Sequence[str], what: str) -> pl.DataFrame:
    """Drop repeated rows, and refuse rows that disagree."""
    if not rows.select(keys).is_duplicated().any():
        return rows
    rows = rows.unique(maintain_order=True)
    if len(twice := rows.filter(rows.select(keys).is_duplicated())):
        shown = ", ".join(str(cell) for cell in twice.select(keys).row(0) if cell != "")
        raise InputError(f"{what} has rows that disagree for {shown}. Keep one of them.")
    return rows


def on_grid(
    rows: pl.DataFrame, columns: Sequence[str], days: Array, place: Array, shape: Sequence[int]
) -> Array:
    """(days, columns, places) for a `shape` (days, places), NaN where no row says."""
    grid = np.full((shape[0], len(columns), shape[1]), np.nan)
    inside = (days >= 0) & (days < shape[0]) & (place >= 0)
    grid[days[inside], :, place[inside]] = rows.select(columns).to_numpy()[inside]
    return grid


def carried_forward(levels: Array, start: Array | float = 0.0) -> Array:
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
        regions = (
            frame[state].cast(pl.String).replace("District of Columbia", "Washington DC")
        )  # as Oxford has it
        return pl.DataFrame({COUNTRY: "United States", REGION: regions, POPULATION: frame[estimates[-1]]})
    whole = column_called("GeoID", frame.columns) or country
    if whole is None or column_called(REGION, frame.columns):
        return frame
    places = frame[whole].cast(pl.String).str.replace("__", " / ").str.splitn(" / ", 2)
    return frame.drop(country or []).with_columns(
        places.struct.rename_fields([COUNTRY, REGION]).struct.unnest()
    )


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


def read_history(data: Table, populations: Table | Sequence[Table] | dict[Place, float]) -> History:
    """The places that have a population. The others are named in a note."""
    what = label_of(data, "The Oxford table")
    people = populations if isinstance(populations, dict) else read_populations(populations)
    rows = once_each(read_rows(data, what, [*NAMES, *TOTALS]), [COUNTRY, REGION, DATE], what)
    check_levels(rows, what)
    found, position = places_in(rows)
    places = sorted(place for place in found if key_of_place(place) in people)
    if not places:
        raise InputError(
            f"No place in {what} has a population: it has {listed(map(name_of, found), 3)}. Give --populations "
            f"a table with {COUNTRY}, Population and, for regions, {REGION}."
        )
    if left_out := [name_of(place) for place in found if key_of_place(place) not in people]:
        warn(f"Left out, for want of a population: {listed(left_out, 5)}.")
    first, last = rows.select(first=pl.min(DATE), last=pl.max(DATE)).row(0)
    if (span := (last - first).days + 1) > MOST_DAYS:
        raise InputError(
            f"{what} runs from {first} to {last}; the limit is {MOST_DAYS:,} days. Check its dates."
        )
    order = {place: index for index, place in enumerate(places)}
    position = np.array([order.get(place, -1) for place in found])[position]
    days, shape = (rows[DATE] - first).dt.total_days().to_numpy(), (span, len(places))
    return History(
        places=tuple(places),
        first=first,
        populations=np.array([people[key_of_place(place)] for place in places]),
        totals=np.ascontiguousarray(on_grid(rows, TOTALS, days, position, shape).swapaxes(0, 1)),
        levels=carried_forward(on_grid(rows, NAMES, days, position, shape)).round().astype(np.uint8),
    )
