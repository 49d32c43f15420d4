"""From cells to values. A column's kind follows from what it holds, never from its dtype.

Values are Float64, Boolean, Datetime or, for text, keys: trimmed and in lower case, so that labels
that differ only in case or spaces are one label. A gap is null.
"""

import unicodedata
from collections.abc import Collection, Mapping

import polars as pl

from evopolicy.errors import InputError, unknown
from evopolicy.spaces import Reading, ValueKind
from evopolicy.tables.dates import parse_dates
from evopolicy.tables.numbers import decimal_mark_evidence, parse_numbers
from evopolicy.threads import map_threads

GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"]
# These can be labels, so they are gaps only among numbers, dates and booleans.
FURTHER_GAPS = ["none", "-", "--", "?", ".", "\u2013", "\u2014"]
_TRUTH = {"true": True, "false": False}
LOOSE_TRUTH = _TRUTH | {"1": True, "0": False, "yes": True, "no": False, "y": True, "n": False}
_SAMPLE = 2000
_MOSTLY = 0.5


def key_of(label: object) -> str:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", " ".join(str(label).split()).lower())


def keys_of(cells: pl.Series) -> pl.Series:
    """`key_of` for a column."""
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        text = text.str.strip_suffix(".0")
    return text.str.replace_all(r"\s+", " ").str.strip_chars().str.to_lowercase().str.normalize("NFC")


def find_column(name: str, columns: list[str]) -> str:
    """The column with that exact name, or else the only one that differs in case or spaces."""
    matches = [name] if name in columns else [column for column in columns if key_of(column) == key_of(name)]
    if len(matches) != 1:
        raise unknown("column", name, columns)
    return matches[0]


def infer_readings(
    frame: pl.DataFrame, stated: Mapping[str, Reading], texts: Collection[str] = ()
) -> dict[str, Reading]:
    """Each column's reading: what the user stated about it, with its kind and spellings filled in."""
    samples = {
        name: _keys(_sample(frame[name]), reading)
        for name, reading in stated.items()
        if _is_text(frame[name])
    }
    table_mark = decimal_mark_evidence(pl.concat([pl.Series(dtype=pl.String), *samples.values()]))
    readings = {}
    for name, reading in stated.items():
        if name in texts:
            readings[name] = reading.model_copy(update={"kind": "text"})
            continue
        if name not in samples:
            readings[name] = reading.model_copy(update={"kind": _native_kind(frame[name])})
            continue
        sample = _without(samples[name], FURTHER_GAPS).drop_nulls()
        marks = (reading.decimal_comma, decimal_mark_evidence(sample), table_mark)
        found = {"kind": _kind_of(sample), "decimal_comma": next((m for m in marks if m is not None), None)}
        if found["kind"] == "date" and reading.day_first is None:
            found["day_first"] = parse_dates(_keys(frame[name].unique(), reading), None)[1]
        readings[name] = reading.model_copy(update=found)
    return readings


def read_values(frame: pl.DataFrame, readings: Mapping[str, Reading]) -> pl.DataFrame:
    """The values of the columns in `readings`, under those names."""

    def read(name: str) -> pl.Series:
        return _column_values(frame[find_column(name, frame.columns)].alias(name), readings[name])

    return pl.DataFrame(map_threads(read, readings))


def spellings(cells: pl.Series, values: pl.Series) -> dict[object, object]:
    """For each value, the cell that most often spells it."""
    cells = cells.cast(pl.String).str.strip_chars() if _is_text(cells) else cells
    pairs = pl.DataFrame({"value": values, "cell": cells}).drop_nulls().group_by("value", "cell").len()
    return dict(pairs.sort("len", "cell", descending=[False, True]).select("value", "cell").iter_rows())


def _is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Time)


def _sample(cells: pl.Series) -> pl.Series:
    present = cells.drop_nulls()
    return present if len(present) <= _SAMPLE else present.sample(_SAMPLE, seed=0)


def _native_kind(cells: pl.Series) -> ValueKind:
    if cells.dtype == pl.Boolean:
        return "boolean"
    if cells.dtype in (pl.Date, pl.Datetime):
        return "date"
    if cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Duration):
        return "number"
    raise InputError(f"Column {cells.name!r} holds {cells.dtype}. Use numbers, text, booleans or dates.")


def _kind_of(keys: pl.Series) -> ValueKind:
    if keys.is_empty():
        return "number"
    if keys.is_in(list(_TRUTH)).all():
        return "boolean"

    # A few stray words do not make a column of numbers or dates text; they are reported when it is read.
    # Among a handful of numbers, a word is one more label: 1, 2, 3+.
    def mostly(parsed: pl.Series) -> bool:
        return parsed.count() >= len(keys) * (_MOSTLY if parsed.drop_nulls().n_unique() > 12 else 1)

    if not keys.str.contains(r"\d").any():
        return "text"
    if any(mostly(parse_numbers(keys, mark)) for mark in (False, True)):
        return "number"
    return "date" if any(mostly(parse_dates(keys, first)[0]) for first in (False, True)) else "text"


def _without(keys: pl.Series, gaps: list[str]) -> pl.Series:
    return keys.set(keys.is_in(gaps).fill_null(False), None)


def _keys(cells: pl.Series, reading: Reading) -> pl.Series:
    keys = _without(keys_of(cells), [*GAPS, *reading.missing])
    return keys.replace(reading.merge) if reading.merge else keys


def _column_values(cells: pl.Series, reading: Reading) -> pl.Series:
    if reading.kind == "date" and cells.dtype in (pl.Date, pl.Datetime) and not reading.missing:
        local = cells.dt.replace_time_zone(None) if cells.dtype == pl.Datetime else cells
        return local.cast(pl.Datetime("us"))
    if reading.kind != "number":
        return _from_keys(cells, reading)
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    if _is_text(cells) or _native_kind(cells) == "date":
        cells = cells.cast(pl.String)
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and (reading.decimal_comma or values.null_count() > cells.null_count()):
        values = _from_keys(cells, reading)
    else:
        values = _recoded(values.fill_nan(None), reading)
    if values.is_infinite().any():
        raise _unreadable(cells, values.is_infinite(), "finite number")
    return values


def _recoded(numbers: pl.Series, reading: Reading) -> pl.Series:
    """Apply the stated codes by value, so that the code 9 also matches a cell `9.0`."""
    codes = dict.fromkeys(reading.missing) | reading.merge
    old, new = (
        pl.Series(list(side), dtype=pl.String).cast(pl.Float64, strict=False)
        for side in (codes, codes.values())
    )
    return numbers.replace(old.drop_nulls(), new.filter(old.is_not_null())) if old.count() else numbers


def _from_keys(cells: pl.Series, reading: Reading) -> pl.Series:
    """The careful way, taken once for each distinct cell."""
    if cells.dtype == pl.Null or _is_text(cells):
        cells = cells.cast(pl.String)
    distinct = cells.unique().drop_nulls()
    keys = _keys(distinct, reading)
    if reading.kind != "text":
        keys = _without(keys, FURTHER_GAPS)
    match reading.kind:
        case "text":
            values = keys
        case "boolean":
            values = keys.replace_strict(LOOSE_TRUTH, default=None, return_dtype=pl.Boolean)
        case "date":
            values = parse_dates(keys, reading.day_first)[0]
        case "number":
            values = parse_numbers(keys, reading.decimal_comma)
    failed = distinct.filter(values.is_null() & keys.is_not_null())
    if len(failed):
        raise _unreadable(cells, cells.is_in(failed.implode()), reading.kind)
    values = _recoded(values, reading) if reading.kind == "number" else values
    return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def _unreadable(cells: pl.Series, bad: pl.Series, expected: str) -> InputError:
    row = bad.arg_true()[0]
    return InputError(
        f"Column {cells.name!r} holds {cells[row]!r} in data row {row + 1:,}, where a {expected} belongs. "
        "Correct or empty that cell or, for that column in problem.toml, list it under `missing` or set `text = true`."
    )
