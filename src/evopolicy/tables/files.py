"""Tables in and out: CSV, TSV, Parquet and xlsx files, and pandas and Polars frames.

Cells of text files stay text here. `values` gives them types, and `prescribe` returns them untouched.
"""

import csv
import gzip
import zlib
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.files import staged
from evopolicy.tables.delimited import read_delimited
from evopolicy.tables.encoding import EXAMPLES, decoded
from evopolicy.tables.frames import from_pandas
from evopolicy.tables.frames import is_pandas as is_pandas
from evopolicy.tables.layout import check_length, check_width, table_in
from evopolicy.tables.sheets import SHEET_ENDINGS, read_sheet, split_sheet, with_numbers

Table: TypeAlias = Any
"""A path, or a pandas or Polars frame."""

MOST_XLSX_ROWS = 1_048_575
_WRITABLE = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")


def read_table(table: Table, drop_subtotals: bool = False) -> pl.DataFrame:
    if isinstance(table, str | PathLike):
        frame, name = _read_file(Path(table)), str(table)
    else:
        frame, name = _from_frame(table), "The table"
    if frame.is_empty():
        raise InputError(f"{name} has no rows. It needs a header and at least one row below it.")
    check_width(frame.width)
    return frame


def _from_frame(table: Table) -> pl.DataFrame:
    if not (is_pandas(table) and table.ndim == 2) and not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise InputError(f"A table is a file name or a pandas or Polars frame, not a {type(table).__name__}.")
    if not is_pandas(table):
        return _collected(table.lazy())
    check_length(len(table))
    return from_pandas(table)


def _collected(table: pl.LazyFrame) -> pl.DataFrame:
    check_length(table.select(pl.len()).collect().item())
    return table.collect()


def _read_file(given: Path) -> pl.DataFrame:
    path, sheet = split_sheet(given)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    ending = path.suffix.lower()
    try:
        if ending in (".parquet", ".pq"):
            return _collected(pl.scan_parquet(path, glob=False))
        if ending in SHEET_ENDINGS:
            return with_numbers(table_in(read_sheet(path, sheet)))
        opener: Any = gzip.open if ending == ".gz" else open
        with opener(path, "rb") as file:
            return table_in(read_delimited(decoded(file.read())))
    except csv.Error as error:
        raise InputError(f"In {path}, {error}.") from error
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path}: {error}. Name its encoding with --encoding, such as {EXAMPLES}, or save it "
            "as UTF-8 CSV, Parquet or xlsx, under a name with that ending."
        ) from error
    except (pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).splitlines()[0]}. Save it as UTF-8 CSV, Parquet or xlsx, "
            "under a name with that ending."
        ) from error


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
        if name.endswith((".parquet", ".xlsx")):
            # Through memory, since their writers hide a full disk in errors of their own.
            (_write_sheet if name.endswith(".xlsx") else pl.DataFrame.write_parquet)(frame, file := BytesIO())
            draft.write_bytes(file.getbuffer())
        else:
            frame.write_csv(
                draft,
                separator="\t" if name.removesuffix(".gz").endswith(".tsv") else ",",
                compression="gzip" if name.endswith(".gz") else "uncompressed",
            )


def _write_sheet(frame: pl.DataFrame, file: BytesIO) -> None:
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(file, options | {"remove_timezone": True, "in_memory": True}) as workbook:
        frame.write_excel(workbook, dtype_formats={pl.Float64: "General", pl.Int64: "General"})
