"""Typed columns. A column's kind follows from what it holds, never from its dtype.

`infer_readings` settles each column's kind and spelling, and `read_values` converts its cells: to Float64,
Boolean, Datetime or, for text, keys. A gap is null.
"""

from collections.abc import Collection, Iterable, Mapping

import polars as pl

from evopolicy.errors import InputError
from evopolicy.spaces import Reading, ValueKind
from evopolicy.tables.cells import (
    FURTHER_GAPS,
    GAPS,
    LOOSE_TRUTH,
    TRUTH,
    TRUTH_AS_DIGITS,
    are_plain,
    day_order_evidence,
    decimal_mark_evidence,
    decimal_mark_habit,
    find_column,
    keys_of,
    parse_numbers,
    to_dates,
)
from evopolicy.threads import map_threads

MOST_SPELLINGS = 100_000
DTYPES = {"number": pl.Float64(), "date": pl.Datetime("us"), "boolean": pl.Boolean(), "text": pl.String()}
UNSTATED = Reading(kind="text")  # for `infer_readings`, where the user has said nothing of a column
_SAMPLE = 2000
_MOSTLY, _FEW = 0.5, 12  # the share of cells that makes a kind, given more distinct values than this


def infer_readings(
    frame: pl.DataFrame, stated: Mapping[str, Reading], texts: Collection[str] = ()
) -> dict[str, Reading]:
    """Each column's reading: what the user stated about it, with its kind and spellings filled in."""
    readings = {}
    for name, reading in stated.items():
        kind = "text" if name in texts else _kind_of(frame[name], reading)
        readings[name] = reading.model_copy(update={"kind": kind})
    return _with_spellings({name: frame[name] for name in stated}, readings, overrule=False)


def read_values(frame: pl.DataFrame, readings: Mapping[str, Reading]) -> pl.DataFrame:
    """The values of the columns in `readings`, under those names. The table may be spelt in another way."""
    header = frame.columns
    cells = {name: frame[find_column(name, header)].alias(name) for name in readings}
    as_spelt = _with_spellings(cells, readings, overrule=True)
    return pl.DataFrame(map_threads(lambda name: _column_values(cells[name], as_spelt[name]), readings))


def _with_spellings(
    cells: Mapping[str, pl.Series], readings: Mapping[str, Reading], overrule: bool
) -> dict[str, Reading]:
    """Fill in the decimal mark and the order of day and month, as the cells show them.

    A column that does not show them follows the others that were spelt like it so far. With `overrule`,
    the cells also outrank what a reading already says.
    """
    result = dict(readings)
    for kind, field, evidence in (
        ("number", "decimal_comma", decimal_mark_evidence),
        ("date", "day_first", day_order_evidence),
    ):
        for before in (None, False, True) if overrule else (None,):
            alike = [
                name
                for name, reading in readings.items()
                if reading.kind == kind and getattr(reading, field) is before and _is_text(cells[name])
            ]
            telling = {name: _telling_keys(cells[name], readings[name]) for name in alike}
            shown = {name: evidence(keys) for name, keys in telling.items() if keys.count()}
            usual = _majority(shown.values(), before)
            if usual is None and kind == "number":
                usual = _majority(decimal_mark_habit(telling[name]) for name in shown)
            for name in alike:
                spelling = usual if shown.get(name) is None else shown[name]
                result[name] = readings[name].model_copy(update={field: spelling})
    return result


def _telling_keys(cells: pl.Series, reading: Reading) -> pl.Series:
    """Those that could show how the column is spelt."""
    if reading.kind == "date":
        # One late day in a long column settles it, so all are looked at, but not their clocks.
        days = cells.cast(pl.String).str.extract(r"^\W*(?:[A-Za-z]+\W+)?(\d\d?\W+\d\d?\W+\d+)")
        return _keys(days.unique(), reading) if days.count() else days.clear()
    sample = _sample(cells).cast(pl.String)
    if not sample.str.contains("[.,]").any():
        return sample.clear()
    return sample if are_plain(sample) and not reading.missing else _keys(sample, reading)


def _majority(votes: Iterable[bool | None], otherwise: bool | None = None) -> bool | None:
    lead = sum(1 if vote else -1 for vote in votes if vote is not None)
    return lead > 0 if lead else otherwise


def spellings(cells: pl.Series, values: pl.Series) -> dict[object, object]:
    """For each value, the cell that most often spells it. Of an ID or free text, only for the commonest."""
    pairs = pl.DataFrame({"value": values, "cell": cells.cast(pl.String) if _is_text(cells) else cells})
    counted = pairs.drop_nulls().group_by("value", "cell").len()
    counted = counted.top_k(MOST_SPELLINGS, by=["len", "cell"], reverse=[False, True])
    if _is_text(cells):
        trimmed = counted.with_columns(pl.col("cell").str.strip_chars())
        counted = trimmed.group_by("value", "cell").agg(pl.sum("len"))
    return dict(counted.sort("len", "cell", descending=[False, True]).select("value", "cell").iter_rows())


def usual_decimal_mark(columns: Iterable[pl.Series]) -> bool | None:
    """What most of these columns of numbers show."""
    telling = (_telling_keys(cells, Reading(kind="number")) for cells in columns if _is_text(cells))
    return _majority(decimal_mark_evidence(keys) for keys in telling if keys.count())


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


def _kind_of(cells: pl.Series, reading: Reading) -> ValueKind:
    if not _is_text(cells):
        return _native_kind(cells)
    sample = _sample(cells).cast(pl.String)
    if are_plain(sample) and not reading.merge:
        return "number"
    keys = _without(_keys(sample, reading), FURTHER_GAPS).drop_nulls()
    if keys.is_empty():
        return "number"
    if keys.is_in(list(TRUTH)).all():
        return "boolean"

    # A few stray words do not make a column of numbers or dates text; they are reported when it is read.
    # Among a handful of numbers, a word is one more label: 1, 2, 3+.
    def mostly(parsed: pl.Series) -> bool:
        return parsed.count() >= len(keys) * (_MOSTLY if parsed.drop_nulls().n_unique() > _FEW else 1)

    if not keys.str.contains(r"\d").any():
        return "text"
    if any(mostly(parse_numbers(keys, mark)) for mark in (False, True)):
        return "number"
    if any(mostly(to_dates(keys, first)) for first in (False, True)):
        return "date"
    # Amounts with a unit would silently lose their order as labels. As numbers they are reported.
    units = keys.str.extract(r"^-?\d[\d.,]* ?([^\d\s.,]+)$")
    return "number" if not units.has_nulls() and units.n_unique() == 1 and keys.n_unique() > _FEW else "text"


def _without(keys: pl.Series, gaps: list[str]) -> pl.Series:
    return keys.set(keys.is_in(gaps).fill_null(False), None)


def _keys(cells: pl.Series, reading: Reading) -> pl.Series:
    keys = _without(keys_of(cells), [*GAPS, *reading.missing])
    return keys.replace(reading.merge) if reading.merge else keys


def _column_values(cells: pl.Series, reading: Reading) -> pl.Series:
    if not cells.count():  # whatever its dtype
        return _all_gaps(cells, reading)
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


def _all_gaps(cells: pl.Series, reading: Reading) -> pl.Series:
    return pl.repeat(None, len(cells), dtype=DTYPES[reading.kind], eager=True).alias(cells.name)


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
    if _is_text(cells):
        cells = cells.cast(pl.String)
    distinct = cells.unique(maintain_order=True).drop_nulls()
    keys = _keys(distinct, reading)
    if reading.kind != "text":
        keys = _without(keys, FURTHER_GAPS)
    if not keys.count():
        return _all_gaps(cells, reading)
    match reading.kind:
        case "text":
            values = keys
        case "boolean":
            values = keys.replace_strict(LOOSE_TRUTH, default=None, return_dtype=pl.Boolean)
        case "date":
            values = to_dates(keys, reading.day_first)
        case "number":
            values = parse_numbers(keys.replace(TRUTH_AS_DIGITS), reading.decimal_comma)
    failed = distinct.filter(values.is_null() & keys.is_not_null())
    if len(failed):
        raise _unreadable(cells, cells.is_in(failed.implode()), reading.kind)
    values = _recoded(values, reading) if reading.kind == "number" else values
    if len(distinct) == len(cells):
        return values
    return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def _unreadable(cells: pl.Series, bad: pl.Series, expected: str) -> InputError:
    row = bad.arg_true()[0]
    return InputError(
        f"Column {cells.name!r} holds {cells[row]!r} in data row {row + 1:,}, where a {expected} belongs. "
        "Correct or empty that cell or, for that column in problem.toml, list it under `missing` or set `text = true`."
    )
