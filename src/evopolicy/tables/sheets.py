"""A workbook's table as cells."""

from pathlib import Path
from typing import Any

import polars as pl

from evopolicy.errors import InputError, listed, unknown
from evopolicy.progress import say
from evopolicy.tables.layout import HEAD_ROWS, check_width, header_position
from evopolicy.tables.values import key_of

SHEET_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DIGITS = 15  # that a spreadsheet shows at most; beyond them, 0.1 + 0.2 is not 0.3
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?(e-\d+)?$"


def split_sheet(given: Path) -> tuple[Path, str | None]:
    """`book.xlsx:Sheet` as the file and the sheet."""
    book, _, sheet = given.name.rpartition(":")
    return (given.with_name(book), sheet) if book.lower().endswith(SHEET_ENDINGS) else (given, None)


def read_sheet(path: Path, name: str | None) -> pl.DataFrame:
    """The header and the rows below it, as text. Without a name, of the largest visible sheet."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        spelt = {key_of(own): own for own in book.sheet_names}
        if name is not None and key_of(name) not in spelt:
            raise unknown("sheet", name, book.sheet_names)
        name = _table_sheet(book, path) if name is None else spelt[key_of(name)]
        texts, numbers = (_load(book, name, dtype).to_polars() for dtype in ("string", "float"))
    except fastexcel.FastExcelError as error:
        raise OSError(error) from error
    check_width(texts.width)
    cells = pl.DataFrame([_in_full(*pair) for pair in zip(texts, numbers, strict=True)])
    return cells[header_position(_head(cells)) :]


def with_numbers(cells: pl.DataFrame) -> pl.DataFrame:
    """A sheet's numbers have no decimal mark to doubt, and are written back as numbers."""

    def typed(column: pl.Series) -> pl.Series:
        if not column.count() or not column.str.contains(_PLAIN_NUMBER).all():
            return column
        return column.cast(pl.Float64 if column.str.contains("[.e]").any() else pl.Int64)

    return pl.DataFrame([typed(column) for column in cells])


def _load(book: Any, name: str, dtype: str) -> Any:
    return book.load_sheet(name, header_row=None, dtypes=dtype)


def _head(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(HEAD_ROWS).rows()]


def _table_sheet(book: Any, path: Path) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sizes, headers = {}, {}
    for name in book.sheet_names:
        sheet = _load(book, name, "string")
        head = _head(sheet.to_polars()) if sheet.visible == "visible" else []
        sizes[name] = sheet.height * sheet.width * bool(head)
        headers[name] = {key_of(cell) for cell in head[header_position(head)] if cell} if head else set()
    largest = max(sizes, key=sizes.__getitem__)
    alike = [
        name
        for name, own in headers.items()
        if 2 * len(own & headers[largest]) > min(len(own), len(headers[largest])) > 0
    ]
    if len(alike) > 1:
        raise InputError(
            f"The sheets {listed(alike)} of {path} have columns in common. Name the one to read, as in "
            f"'{path}:{largest}'."
        )
    say(f"Reading the sheet {largest!r} of {path}. For another, write {path.name}:SHEET.")
    return largest


def _in_full(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, a number comes with nine decimals at most."""
    cut = ((texts.cast(pl.Float64, strict=False) - numbers).abs() > 1e-14 * numbers.abs()).arg_true()
    return texts.scatter(cut, [f"{number:.{_DIGITS}g}" for number in numbers[cut]]) if len(cut) else texts
