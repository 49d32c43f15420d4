"""Tables in and out: CSV, TSV, Parquet and xlsx files, and pandas and Polars frames.

Cells of text files stay text here. `values` gives them types, and `prescribe` returns them untouched.
"""

import csv
import gzip
import io
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.files import staged

Table: TypeAlias = Any
"""A path, or a pandas or Polars frame."""

MOST_COLUMNS = 10_000
MOST_XLSX_ROWS = 1_048_575
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 60
_WRITABLE = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")


def read_table(table: Table) -> pl.DataFrame:
    if isinstance(table, str | PathLike):
        frame, name = _read_file(Path(table)), str(table)
    else:
        frame, name = _from_frame(table), "The table"
    if frame.is_empty():
        raise InputError(f"{name} has no rows. It needs a header and one row for each decision.")
    return frame


def is_pandas(table: Table) -> bool:
    return type(table).__module__.partition(".")[0] == "pandas"


def _from_frame(table: Table) -> pl.DataFrame:
    if is_pandas(table):
        _check_names([str(name) for name in table.columns])
        # A column of Python objects may mix numbers and text, which Arrow refuses.
        return pl.from_pandas(table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], "string")))
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    raise InputError(f"A table is a file name or a pandas or Polars frame, not a {type(table).__name__}.")


def _read_file(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pl.read_parquet(path, glob=False)
        return _read_sheet(path) if path.suffix.lower() in (".xlsx", ".xlsm", ".xls") else _read_text(path)
    except (pl.exceptions.PolarsError, OSError, EOFError, UnicodeError, csv.Error) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).splitlines()[0]}. Save it as UTF-8 CSV, Parquet or xlsx, "
            "with as many cells in each row as in the header."
        ) from error


def _read_sheet(path: Path) -> pl.DataFrame:
    import fastexcel

    try:
        cells = fastexcel.read_excel(path).load_sheet(0, header_row=None, dtypes="string").to_polars()
    except fastexcel.FastExcelError as error:
        raise OSError(error) from error
    head = [[cell or "" for cell in row] for row in cells.head(_HEAD_ROWS).rows()]
    header = _header_position(head)
    return _named(cells[header + 1 :], head[header]) if head else cells


def _read_text(path: Path) -> pl.DataFrame:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        start = file.read(_HEAD_BYTES)
    whole = len(start) < _HEAD_BYTES
    if not whole:
        # Cut after a line end, at an even length, so that no character is split.
        start = start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1 & ~1]
    match = charset_normalizer.from_bytes(
        start, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if match is None:
        raise UnicodeError("it is not text")
    text = str(match)
    separator, head = max(
        ((mark, _first_rows(text, mark)) for mark in _SEPARATORS), key=lambda pair: _fit(pair[1])
    )
    if not head:
        return pl.DataFrame()
    header = _header_position(head)
    source: Any = path
    if whole or match.encoding != "utf_8" or "\n" not in text:
        with opener(
            path, "rt", encoding="utf-8-sig" if match.encoding == "utf_8" else match.encoding
        ) as file:
            source = file.read().encode()
    width = max(map(len, head[header:]))
    cells = pl.read_csv(
        source,
        separator=separator,
        has_header=False,
        skip_rows=header,
        schema={f"column_{index}": pl.String for index in range(width)},
        missing_columns="insert",
        glob=False,
    )
    return _named(cells[1:], head[header] + [""] * (width - len(head[header])))


def _first_rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=separator)
    return [row for _, row in zip(range(_HEAD_ROWS), rows, strict=False)]


def _fit(rows: list[list[str]]) -> tuple[int, int]:
    """How well a separator explains the first rows: how many share one width above 1, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _header_position(rows: list[list[str]]) -> int:
    """The first row that fills more than half the width: titles and blank rows come before it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widest = max(filled, default=0)
    return next((index for index, count in enumerate(filled) if 2 * count > widest), 0)


def _named(cells: pl.DataFrame, header: list[str]) -> pl.DataFrame:
    """Give cells their header, without blank rows and without columns that have neither name nor content."""
    names = {
        column: name.strip() or f"column_{position + 1}"
        for position, (column, name) in enumerate(zip(cells.columns, header, strict=True))
        if name.strip() or cells[column].null_count() < len(cells)
    }
    _check_names(list(names.values()))
    cells = cells.select(pl.nth(cells.get_column_index(column)).alias(name) for column, name in names.items())
    if not cells.width:
        return cells
    # Only rows whose first cell is blank can be blank, and most tables have none.
    suspect = (cells.to_series().fill_null("").str.strip_chars() == "").any()
    return (
        cells.filter(pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")) if suspect else cells
    )


def _check_names(names: list[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise InputError(f"The table has {len(names):,} columns; the limit is {MOST_COLUMNS:,}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The header names {listed(repeated)} more than once. Rename all but one.")


def check_table_name(path: Path) -> None:
    if not path.name.lower().endswith(_WRITABLE):
        raise InputError(f"Cannot tell which format to write to {path}. End its name in {listed(_WRITABLE)}.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_table_name(path)
    name = path.name.lower()
    if name.endswith(".xlsx") and len(frame) > MOST_XLSX_ROWS:
        raise InputError(
            f"A sheet holds {MOST_XLSX_ROWS:,} rows, not {len(frame):,}. Write .csv or .parquet."
        )
    with staged(path) as draft:
        if name.endswith(".parquet"):
            frame.write_parquet(draft)
        elif name.endswith(".xlsx"):
            _write_sheet(frame, draft)
        else:
            frame.write_csv(
                draft,
                separator="\t" if name.removesuffix(".gz").endswith(".tsv") else ",",
                compression="gzip" if name.endswith(".gz") else "uncompressed",
            )


def _write_sheet(frame: pl.DataFrame, path: Path) -> None:
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(path, options | {"remove_timezone": True}) as workbook:
        frame.write_excel(workbook, dtype_formats={pl.Float64: "General", pl.Int64: "General"})
