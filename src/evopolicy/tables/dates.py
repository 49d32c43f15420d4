"""Dates as people write them."""

import polars as pl

from evopolicy.errors import InputError

CLEAR = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y")
BY_ORDER = {True: ("%d-%m-%Y", "%d-%m-%y"), False: ("%m-%d-%Y", "%m-%d-%y")}
TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
PARTS = (
    r"^(?<day>\w+[-/. ]+\w+[-/., ]+\d+)"
    r"(?:[t ,]+(?<time>\d+:[\d:.]+(?: ?[ap]m)?) ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?$"
)


def parse_dates(keys: pl.Series, day_first: bool | None) -> tuple[pl.Series, bool | None]:
    """Datetimes on the clock as written, null where a key is none, and whether days came first.

    The cells' own evidence outranks `day_first`.
    """
    parts = keys.str.extract_groups(PARTS).struct.unnest()
    days = parts["day"].str.replace_all(r"[-/., ]+", "-")
    by_day, by_month = (_parse_days(days, CLEAR + BY_ORDER[order]) for order in (True, False))
    if by_day.count() != by_month.count():
        day_first = by_day.count() > by_month.count()
    elif day_first is None and (differs := by_day != by_month).any():
        raise InputError(
            f"In column {keys.name!r}, {keys.filter(differs).sort()[0]!r} could have the day or the month first. "
            "Write dates as YYYY-MM-DD, or set `day_first` for that column in problem.toml."
        )
    clock = parts["time"].fill_null("0:00").str.replace(r" ?([ap]m)", " $1")
    time = pl.coalesce(clock.str.to_time(form, strict=False) for form in TIMES)
    dates = pl.select(pl.lit(by_day if day_first else by_month).dt.combine(time, "us")).to_series()
    return dates.alias(keys.name), day_first


def _parse_days(days: pl.Series, forms: tuple[str, ...]) -> pl.Series:
    def parsed(form: str) -> pl.Expr:
        # %Y would read the 24 of 01/02/24 as the year 24.
        dates = pl.lit(days.str.to_date(form, strict=False))
        return pl.when(dates.dt.year() >= 1000).then(dates)

    return pl.select(pl.coalesce(map(parsed, forms))).to_series()
