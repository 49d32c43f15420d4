"""Dates as people write them."""

import polars as pl

from evopolicy.errors import InputError

CLEAR = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y")
BY_ORDER = {True: ("%d-%m-%Y", "%d-%m-%y"), False: ("%m-%d-%Y", "%m-%d-%y")}
TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
PARTS = (
    r"^(?<day>\w+[-/. ]+\w+[-/., ]+\d+)"
    r"(?:[t ,]+(?<time>\d+:[\d:.]+(?: ?[ap]m)?) ?(?:z|utc|[a-z]{2,3}t)? ?(?:[+-]\d\d?(?::?\d\d)?)?)?$"
)
# Patterns and replacements that bring further spellings into those forms. A month stands for its first day.
RESPELLINGS = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", ""),
    (r"(\d)(?:st|nd|rd|th)(?: of)?\b", r"\1"),
    (r"\bsept\b", "sep"),
    (r"^(\d\d?)([a-z]{3})(\d\d)", r"\1-\2-\3"),
    (r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1-\2-\3"),
    (r"^(\d{4}-\d\d)$", r"\1-01"),
    (r"^([a-z]{3,9})[-. ]+(\d{4})$", r"1-\1-\2"),
)


def parse_dates(keys: pl.Series, day_first: bool | None) -> tuple[pl.Series, bool | None]:
    """Datetimes on the clock as written, null where a key is none, and whether days came first.

    The cells' own evidence outranks `day_first`.
    """
    by_day, by_month, clock = _both_ways(keys)
    if by_day.count() != by_month.count():
        day_first = by_day.count() > by_month.count()
    elif day_first is None and (differs := by_day != by_month).any():
        raise InputError(
            f"In column {keys.name!r}, {keys.filter(differs).sort()[0]!r} could have the day or the month first. "
            "Write dates as YYYY-MM-DD, or for that column in problem.toml set `day_first`, or `text` if it "
            "holds no dates."
        )
    clock = clock.fill_null("0:00").str.replace(r" ?([ap]m)", " $1")
    time = pl.coalesce(clock.str.to_time(form, strict=False) for form in TIMES)
    dates = pl.select(pl.lit(by_day if day_first else by_month).dt.combine(time, "us")).to_series()
    return dates.alias(keys.name), day_first


def day_order_evidence(keys: pl.Series) -> bool | None:
    """True if more of the cells are dates with the day first, False if with the month first."""
    by_day, by_month, _ = _both_ways(keys)
    return None if by_day.count() == by_month.count() else by_day.count() > by_month.count()


def _both_ways(keys: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The dates with the day first, those with the month first, and the clock as text."""
    usual = keys.str.contains(r"^\d+[-/.]\d+[-/.]\d+").all()
    for pattern, replacement in () if usual else RESPELLINGS:
        keys = keys.str.replace(pattern, replacement.replace("\\", "$"))
    parts = keys.str.extract_groups(PARTS).struct.unnest()
    days = parts["day"].str.replace_all(r"[-/., ]+", "-")
    distinct = days.unique()
    by_day, by_month = (
        days.replace_strict(distinct, _parse_days(distinct, CLEAR + BY_ORDER[order]), return_dtype=pl.Date)
        for order in (True, False)
    )
    return by_day, by_month, parts["time"]


def _parse_days(days: pl.Series, forms: tuple[str, ...]) -> pl.Series:
    def parsed(form: str) -> pl.Expr:
        # %Y would read the 24 of 01/02/24 as the year 24.
        dates = pl.lit(days.str.to_date(form, strict=False))
        return pl.when(dates.dt.year() >= 1000).then(dates)

    return pl.select(pl.coalesce(map(parsed, forms))).to_series()
