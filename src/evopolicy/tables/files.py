"""Tables in and out: CSV, TSV, Parquet and xlsx files, and pandas and Polars frames.

Cells of text files stay text here. `values` gives them types, and `prescribe` returns them untouched.
"""

import gzip
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.files import staged
from evopolicy.spaces import Reading
from evopolicy.tables.delimited import Malformed, read_delimited
from evopolicy.tables.encoding import EXAMPLES, decoded
from evopolicy.tables.frames import from_pandas
from evopolicy.tables.frames import is_pandas as is_pandas
from evopolicy.tables.layout import Found, check_length, check_width, table_in, whole_table, without_subtotals
from evopolicy.tables.parquet import PARQUET_ENDINGS, read_parquet
from evopolicy.tables.plain import as_text, for_csv
from evopolicy.tables.sheet_writing import check_rows, sheet_cells, sheet_file
from evopolicy.tables.sheets import SHEET_ENDINGS, Sheet, as_shown, read_sheet, sheet_names, split_sheet

Table: TypeAlias = Any
"""A path, or a pandas or Polars frame."""

_WRITABLE = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Opened:
    frame: pl.DataFrame
    found: Found  # for a sheet, as text
    source: Literal["text", "typed"] | Sheet
    path: Path | None = None


def read_table(table: Table, drop_subtotals: bool = False) -> pl.DataFrame:
    """Subtotals go only from a table of decisions. Elsewhere a country's row may be the sum of its regions'."""
    frame = open_table(table).frame
    return without_subtotals(frame) if drop_subtotals else frame


def open_table(table: Table, context: Mapping[str, Reading] | None = None) -> Opened:
    """With `context`, a row that has one is never taken for a total or a note."""
    if isinstance(table, str | PathLike):
        opened, name = _open_file(Path(table), context or {}), str(table)
    else:
        found = _from_frame(table)
        opened, name = Opened(found.frame, found, "typed"), "The table"
    if opened.frame.is_empty():
        raise InputError(f"{name} has no rows. It needs a header and at least one row below it.")
    check_width(opened.frame.width)
    return opened


def _from_frame(table: Table) -> Found:
    if is_pandas(table) and table.ndim == 2:
        check_length(len(table))
        return whole_table(from_pandas(table))
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise InputError(f"A table is a file name or a pandas or Polars frame, not a {type(table).__name__}.")
    check_length(table.lazy().select(pl.len()).collect().item())
    return whole_table(table.lazy().collect().get_columns())


def _open_file(given: Path, context: Mapping[str, Reading]) -> Opened:
    path, name = split_sheet(given)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    ending = path.suffix.lower()
    try:
        if ending in PARQUET_ENDINGS:
            found = whole_table(read_parquet(path).get_columns())
            return Opened(found.frame, found, "typed", path)
        if ending in SHEET_ENDINGS:
            sheet = read_sheet(path, name)
            found = table_in(sheet.texts(), context)
            pairs = zip(found.among(sheet.values), found.frame, strict=True)
            return Opened(pl.DataFrame([as_shown(*pair) for pair in pairs]), found, sheet, path)
        opener: Any = gzip.open if ending == ".gz" else open
        with opener(path, "rb") as file:
            cells, titled = read_delimited(decoded(file.read(), keep_line_ends=True), context)
        found = table_in(cells, context)
        return Opened(found.frame, replace(found, whole=found.whole and not titled), "text", path)
    except Malformed as error:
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


def is_workbook(path: Path) -> bool:
    return path.name.lower().endswith(".xlsx")


def write_table(
    frame: pl.DataFrame,
    path: Path,
    header: Sequence[str] | None = None,
    cells: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """`header` may repeat a name or lack one, except in Parquet. `cells` stand for those columns in a sheet."""
    check_table_name(path)
    name, header, cells = path.name.lower(), list(header or frame.columns), cells or {}
    with staged(path) as draft:
        if is_workbook(path):
            check_rows(len(frame))
            _check_one_sheet(path)
            draft.write_bytes(sheet_file(header, [cells.get(own.name) or sheet_cells(own) for own in frame]))
        elif name.endswith(".parquet"):
            # Through memory, since the writer hides a full disk in an error of its own.
            frame.with_columns(as_text(own) for own in frame if own.dtype == pl.Object).write_parquet(
                file := BytesIO()
            )
            draft.write_bytes(file.getbuffer())
        else:
            if renamed := header != frame.columns:
                frame = pl.DataFrame(
                    pl.Series(own.name, [title or None], pl.String).append(as_text(own))
                    for title, own in zip(header, frame, strict=True)
                )
            for_csv(frame).write_csv(
                draft,
                include_header=not renamed,
                separator="\t" if name.removesuffix(".gz").endswith(".tsv") else ",",
                compression="gzip" if name.endswith(".gz") else "uncompressed",
            )


def _check_one_sheet(path: Path) -> None:
    with suppress(OSError):  # there is no workbook to lose
        if len(names := sheet_names(path)) > 1:
            raise InputError(
                f"{path} has the sheets {listed(names)}, which would all be lost. Choose another --out."
            )
