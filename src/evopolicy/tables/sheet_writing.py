"""Writing an xlsx file in which each cell keeps its value and, where a sheet has it, its type."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from io import BytesIO
from math import isfinite
from typing import Any

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.spaces import Reading
from evopolicy.tables.cells import FURTHER_GAPS, GAPS, PLAIN, as_text, keys_of
from evopolicy.tables.sheets import is_error
from evopolicy.tables.values import UNSTATED, infer_readings, read_values

MOST_ROWS, _MOST_CHARACTERS, _DIGITS = 1_048_575, 32_767, 15
_FIRST_DAY = date(1900, 3, 1)  # before it, spreadsheets disagree about dates
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_SPELT_PLAINLY = {
    "date": r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,3}0*)?)?)?$",
    "boolean": r"(?i)^(true|false)$",
}
_CODE = r"^\+|^-?0\d|^\d+[eE]\d+$"  # a telephone number, 007, or 12E4


class _InFull(float):
    """XlsxWriter would print 16 digits, and a double has up to 17."""

    def __format__(self, _: str) -> str:
        return repr(self).upper().removesuffix(".0")


def check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"A sheet holds {MOST_ROWS:,} rows, not {count:,}. Write .csv or .parquet.")


def sheet_columns(frame: pl.DataFrame, typed: Mapping[str, Sequence[Any]]) -> list[Sequence[Any]]:
    """A frame's columns as Python values. Those in `typed` are taken from there."""
    return [typed.get(column.name) or _sheet_cells(column) for column in frame]


def _sheet_cells(cells: pl.Series) -> list[Any]:
    """The column becomes text if a sheet would change any of its values."""
    if not _fits(cells):
        if cells.dtype.is_numeric() or cells.dtype.is_temporal():
            say(f"A sheet cannot hold all values of {cells.name!r} exactly, so they are written as text.")
        return as_text(cells).to_list()
    if cells.dtype in (pl.Float32, pl.Decimal):  # by way of text, the float32 nearest to 0.1 is 0.1
        cells = cells.cast(pl.String).cast(pl.Float64)
    return cells.to_list()


def _fits(cells: pl.Series) -> bool:
    if cells.dtype.is_integer() or cells.dtype == pl.Decimal:
        digits = cells.cast(pl.String).str.replace(r"\.0*$|(\.\d*?)0+$", "$1")
        return not _too_long(digits).any()
    if not cells.dtype.is_temporal():
        return cells.dtype.is_float() or cells.dtype in (pl.Boolean, pl.String, pl.Null)
    if cells.dtype == pl.Duration:
        in_milliseconds = cells.cast(pl.Duration("ms")).cast(cells.dtype)
        return bool(((cells >= timedelta(0)) & (cells == in_milliseconds)).all())
    if cells.dtype != pl.Date and (
        getattr(cells.dtype, "time_zone", None) or (cells.dt.nanosecond() % 1_000_000 > 0).any()
    ):
        return False
    return cells.dtype == pl.Time or bool(cells.cast(pl.Date).is_between(_FIRST_DAY, date.max).all())


def _too_long(numbers: pl.Series) -> pl.Series:
    return numbers.str.replace_all(r"\D", "").str.strip_chars_start("0").str.len_bytes() > _DIGITS


def cells_of_text(frame: pl.DataFrame, known: Mapping[str, Reading]) -> dict[str, Sequence[Any]]:
    """A text file's columns of numbers, ISO dates and booleans, as such. Codes and all else stay text."""
    readings = infer_readings(frame, {name: UNSTATED for name in frame.columns if name not in known})
    columns = {}
    for name, reading in (readings | dict(known)).items():
        if reading.kind != "text":
            with suppress(InputError):  # a column that can be read in two ways, or in none
                plain = reading.model_copy(update={"missing": (), "merge": {}})
                columns[name] = _typed(frame[name], read_values(frame, {name: plain}).to_series())
    return columns


def _typed(cells: pl.Series, values: pl.Series) -> Sequence[Any]:
    texts = cells.set(keys_of(cells).is_in(GAPS + FURTHER_GAPS).fill_null(False), None).str.strip_chars()
    if values.dtype == pl.Float64:
        whole = texts.filter(~texts.str.contains(r"[.,]\d*[1-9]|[eE]"))
        codes = texts.str.contains(_CODE).any() or _too_long(whole.str.replace(r"[.,]0+$", "")).any()
        plain = not codes and texts.str.contains(f"(?i){PLAIN[False]}|{PLAIN[True]}").all()
    else:
        plain = texts.str.contains(_SPELT_PLAINLY["boolean" if values.dtype == pl.Boolean else "date"]).all()
        if values.dtype == pl.Datetime and not texts.str.contains(":").any():
            values = values.dt.date()
    if not plain or not _fits(values):
        return cells.to_list()
    return [cell if value is None else value for cell, value in zip(cells, values, strict=True)]


def sheet_file(header: Sequence[str], columns: Sequence[Sequence[Any]]) -> bytes:
    import xlsxwriter

    # Through memory, since the library hides a full disk in an error of its own.
    with xlsxwriter.Workbook(file := BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": form}) for kind, form in _FORMATS.items()}
        sheet.set_row(0, None, book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        for place, (name, cells) in enumerate(zip(header, columns, strict=True)):
            if not _FORMATS.keys().isdisjoint(map(type, cells)):
                sheet.set_column(place, place, 19)  # a date in a narrow column shows as ####
            for row, cell in enumerate([name or None, *cells]):
                # Never `write`, which takes some text for a formula or a link.
                if isinstance(cell, str):
                    _check_length(cell, name, row)
                    _write_text(sheet, row, place, cell)
                elif isinstance(cell, bool):
                    sheet.write_boolean(row, place, cell)
                elif isinstance(cell, int | float) and isfinite(cell):
                    sheet.write_number(row, place, _InFull(cell))
                elif isinstance(cell, float):
                    sheet.write_string(row, place, str(cell))
                elif isinstance(cell, date | time | timedelta):
                    sheet.write_number(row, place, _InFull(_days(cell)), formats[type(cell)])
                elif cell is not None and is_error(type(cell)):
                    sheet.write_formula(row, place, f"={cell.value}", None, cell.value)
    return file.getvalue()


def _check_length(text: str, column: str, row: int) -> None:
    # A sheet counts in UTF-16, where some characters take two.
    if 2 * len(text) > _MOST_CHARACTERS and (length := len(text.encode("utf-16-le")) // 2) > _MOST_CHARACTERS:
        raise InputError(
            f"Column {listed([column[:60]])} has {length:,} characters in data row {row:,}, and a sheet's cell "
            f"holds {_MOST_CHARACTERS:,}. Write .csv or .parquet."
        )


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, column, text)


def _days(moment: date | time | timedelta) -> float:
    """As a sheet counts time."""
    if isinstance(moment, time):
        moment = datetime.combine(date.min, moment) - datetime.min
    if isinstance(moment, timedelta):
        return moment / timedelta(days=1)
    days = (np.datetime64(moment) - np.datetime64("1899-12-30")) / np.timedelta64(1, "D")
    return float(days - (days < 61))  # it has a 29 February 1900
