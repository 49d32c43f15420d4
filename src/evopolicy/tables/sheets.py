"""A workbook's table as cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed, unknown
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.cells import as_text, key_of
from evopolicy.tables.layout import HEAD_ROWS, check_width, header_position

SHEET_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOTHING = type(None)


@dataclass(frozen=True)
class Sheet:
    name: str
    corner: tuple[int, int]  # the row and the column, from 0, at which `values` begin
    values: Array  # Python objects: the header and the rows below it

    def texts(self) -> pl.DataFrame:
        return pl.DataFrame({str(place): _texts(column) for place, column in enumerate(self.values.T)})


def split_sheet(given: Path) -> tuple[Path, str | None]:
    """`book.xlsx:Sheet` as the file and the sheet."""
    book, _, sheet = given.name.rpartition(":")
    return (given.with_name(book), sheet) if book.lower().endswith(SHEET_ENDINGS) else (given, None)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise OSError(error) from error


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return book.sheet_names


def read_sheet(path: Path, name: str | None) -> Sheet:
    """Without a name, the largest visible one."""
    with _opened(path) as book:
        spelt = {key_of(title): title for title in book.sheet_names}
        if name is not None and key_of(name) not in spelt:
            raise unknown("sheet", name, book.sheet_names)
        sheet = _table_sheet(book, path) if name is None else _load(book, spelt[key_of(name)])
    check_width(sheet.width)
    values = np.array(sheet.to_python(preserve_errors=True, empty_as_none=True), object)
    top, (row, column) = header_position(_head(sheet)), sheet.start or (0, 0)
    return Sheet(sheet.name, (row + top, column), values.reshape(sheet.height, sheet.width)[top:])


def typed(values: Array, texts: pl.Series) -> pl.Series:
    """A column in the type that all its cells have. If they differ, it is their `texts`."""
    kinds = set(map(type, values)) - {_NOTHING}
    if kinds == {date, datetime}:  # a time of midnight is not told from none
        return pl.Series(texts.name, values.astype("M8[us]"))
    if kinds and kinds <= {int, float}:
        numbers = pl.Series(texts.name, values.astype(float), nan_to_null=True)
        return numbers.cast(pl.Int64) if ((numbers % 1 == 0) & (numbers.abs() <= 2**53)).all() else numbers
    if len(kinds) != 1 or str in kinds or is_error(kinds.pop()):
        return texts
    return pl.Series(texts.name, values.tolist())


def as_shown(values: Array, texts: pl.Series) -> pl.Series:
    """`typed`, for reckoning with: errors are gaps, and 0.1 + 0.2 is 0.3."""
    if (errors := texts.str.starts_with("#").fill_null(False).to_numpy(writable=True)).any():
        errors[errors] = [is_error(type(value)) for value in values[errors]]
        values, texts = np.where(errors, np.array(None), values), texts.set(pl.Series(errors), None)
    column = typed(values, texts)
    if column.dtype != pl.Float64:
        return column
    short = column.round(9)
    return short.zip_with(((short - column).abs() <= 1e-14 * column.abs()) & (column.abs() < 1e6), column)


def is_error(kind: type) -> bool:
    return kind.__name__ == "CellError"


def _texts(values: Array) -> pl.Series:
    kinds = np.fromiter(map(type, values), object)
    texts = pl.repeat(None, len(values), dtype=pl.String, eager=True)
    for kind in set(kinds) - {_NOTHING}:
        rows = np.flatnonzero(kinds == np.array(kind))
        cells = pl.Series([cell.value for cell in values[rows]] if is_error(kind) else values[rows].tolist())
        texts.scatter(rows, as_text(cells).str.strip_suffix(".0" if kind is float else ""))
    return texts


def _load(book: Any, name: str) -> Any:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _head(sheet: Any) -> list[list[str]]:
    return [[str(cell).removesuffix(".0") for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS)]


def _table_sheet(book: Any, path: Path) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    names = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
    sheets = {name: _load(book, name) for name in names or book.sheet_names[:1]}
    largest = max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    headers = {}
    for name, sheet in sheets.items():
        head = _head(sheet)
        headers[name] = {key_of(cell) for cell in head[header_position(head)] if cell} if head else set()
    main = headers[largest]
    alike = [name for name, keys in headers.items() if 2 * len(keys & main) > min(len(keys), len(main)) > 0]
    if len(alike) > 1:
        raise InputError(
            f"The sheets {listed(alike)} of {path} have columns in common. Name the one to read, as in "
            f"'{path}:{largest}'."
        )
    if len(book.sheet_names) > 1:
        say(f"Reading the sheet {largest!r} of {path}. For another, write {path.name}:SHEET.")
    return sheets[largest]
