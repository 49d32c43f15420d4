"""What a cell's text says: a label, a gap, a truth, a number or a date, in any common spelling.

These are pure functions on columns of cells, beneath every step of reading. Most take keys: text that is
trimmed and in lower case, so that labels which differ only in case or spaces are one label.
"""

import json
import unicodedata

import polars as pl

from evopolicy.errors import InputError, unknown

GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"]
# These can be labels, so they are gaps only among numbers, dates and booleans.
FURTHER_GAPS = ["none", "-", "--", "?", ".", "..", "\u2013", "\u2014", "n.a.", "\\n", "0000-00-00"]
FURTHER_GAPS += ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]  # as they are within a sheet
TRUTH = {"true": True, "false": False}
_OPPOSITES = {"1": "0", "1.0": "0.0", "yes": "no", "y": "n", "t": "f", "wahr": "falsch", "vrai": "faux"}
LOOSE_TRUTH = TRUTH | {word: word == yes for yes, no in _OPPOSITES.items() for word in (yes, no)}
TRUTH_AS_DIGITS = {"true": "1", "false": "0"}
# Numbers: 1,234.5 and 1.234,5 (by whether the decimal mark is a comma), currencies, percentages, (negatives).
PLAIN = {
    False: r"^[+-]?(\d{1,3}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?(e[+-]?\d+)?$",
    True: r"^[+-]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?$",
}
_CODES = r"usd|eur|gbp|chf|jpy|cny|inr|brl|cad|aud|sek|nok|dkk|pln|czk|kr\.?|zł|kč"
CURRENCY_WORDS = rf"^(-?)(?:(?:{_CODES}) |(?:us|nz|hk|[acrs])\$)| (?:{_CODES})$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # as thousands, or with three decimals
_FEWEST_GROUPED, _FEWEST_WHOLE = 12, 4  # fewer whole numbers could be codes for a gap
# Dates: the forms that can be read in one way, and the others by whether the day comes first.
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


def key_of(label: object) -> str:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", " ".join(str(label).split()).lower())


def loose_key(label: str) -> str:
    """Also the same for curly apostrophes, full-width letters and a closing full stop."""
    return key_of(unicodedata.normalize("NFKC", label)).replace("\u2019", "'").removesuffix(".")


def keys_of(cells: pl.Series) -> pl.Series:
    """`key_of` for a column."""
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        text = text.str.strip_suffix(".0")
    return (
        text.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars().str.to_lowercase().str.normalize("NFC")
    )


def find_column(name: str, columns: list[str]) -> str:
    """The column with that exact name, or else the only one that differs in case or spaces."""
    matches = [name] if name in columns else [column for column in columns if key_of(column) == key_of(name)]
    if len(matches) != 1:
        raise unknown("column", name, columns)
    return matches[0]


def _bare(keys: pl.Series) -> pl.Series:
    return (
        keys.str.replace(CURRENCY_WORDS, "$1")
        .str.replace_all(r"\p{Sc}|%$", "")
        .str.strip_chars()
        .str.replace_all(r"[ '\u2019](\d{3})", "$1")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
        .str.replace(r"^[\u2212-] ?", "-")
    )


def are_plain(cells: pl.Series) -> bool:
    """Whether all are numbers as programs write them. Most columns are, and need no closer look."""
    return bool(cells.cast(pl.Float64, strict=False).is_finite().sum() == cells.count())


def decimal_mark_evidence(keys: pl.Series) -> bool | None:
    """True if the cells that can be read only one way have a decimal comma, False if a point."""
    if are_plain(keys):
        return False if (keys.str.contains(".", literal=True) & ~keys.str.contains(_GROUPED)).any() else None
    bare = _bare(keys)
    point, comma = (bare.str.contains(PLAIN[mark]) for mark in (False, True))
    # A thousands mark never follows a lone 0.
    for_point = (point & (~comma | bare.str.contains(r"^[+-]?0\."))).sum()
    for_comma = (comma & (~point | bare.str.contains(r"^[+-]?0,"))).sum()
    return None if for_point == for_comma else for_comma > for_point


def decimal_mark_habit(keys: pl.Series) -> bool | None:
    """What a whole column suggests, where no single cell can be read only one way."""
    if keys.str.contains(r"[$£¥] ?[1-9]\d{0,2},\d{3}\)?$").any():
        return False
    # Whoever writes 950 and 1.200 means thousands: decimals would be 950.000 and 1.200, or 950 and 1.2.
    bare = _bare(keys).drop_nulls().unique()
    grouped = bare.filter(bare.str.contains(_GROUPED))
    whole = bare.str.contains(r"^[+-]?[1-9]\d{0,2}$").sum() >= _FEWEST_WHOLE
    if whole and len(grouped) >= _FEWEST_GROUPED and grouped.str.ends_with("0").any():
        return bool(grouped.str.contains(".", literal=True).any())
    return None


def parse_numbers(keys: pl.Series, decimal_comma: bool | None) -> pl.Series:
    """Float64, null where a key is no number. The cells' own evidence outranks `decimal_comma`."""
    bare = _bare(keys)
    evidence = decimal_mark_evidence(keys)
    comma = decimal_comma if evidence is None else evidence
    if comma is None and (unclear := bare.str.contains(r"^[+-]?\d{1,3},\d{3}$")).any():
        raise InputError(
            f"In column {keys.name!r}, the comma in {keys.filter(unclear)[0]!r} could mark decimals or "
            "thousands. Save the numbers without thousands marks, or set `decimal_comma` for that column "
            "in problem.toml."
        )
    digits = bare.str.replace_all("." if comma else ",", "", literal=True)
    digits = digits.str.replace(",", ".") if comma else digits
    numbers = digits.cast(pl.Float64, strict=False).zip_with(
        bare.str.contains(PLAIN[bool(comma)]).fill_null(False), pl.Series([None], dtype=pl.Float64)
    )
    return numbers.zip_with(~keys.str.ends_with("%").fill_null(False), numbers / 100)


def to_dates(keys: pl.Series, day_first: bool | None) -> pl.Series:
    """Datetimes on the clock as written, null where a key is none. The cells' own evidence outranks `day_first`."""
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
    return dates.alias(keys.name)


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


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if cells.dtype == pl.Binary:
        return cells.bin.encode("hex")
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        texts = [None if cell is None else _spelt(cell) for cell in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%F %T%.f%:z" if getattr(cells.dtype, "time_zone", None) else "%F %T%.f")
    return cells.dt.to_string("%T%.f") if cells.dtype == pl.Time else cells.cast(pl.String)


def for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        as_text(cells)
        for cells in frame
        if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary, pl.Object)
    )


def _spelt(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=_spelt)
    return cell.hex() if isinstance(cell, bytes) else str(cell)
