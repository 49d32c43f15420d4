"""Tables in and out: CSV, TSV, Parquet and xlsx files, and pandas and Polars frames.

A table comes in by four steps, whatever its size. Its source gives cells (`delimited`, `sheets`, `frames`),
`layout` finds the table among them, `values` types its columns, and `decisions` gives those their roles.
This module takes the first two, so cells of text files stay text, and `prescribe` returns them untouched.
"""

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.files import staged
from evopolicy.spaces import Reading
from evopolicy.tables.cells import as_text, for_csv
from evopolicy.tables.delimited import Malformed, read_delimited
from evopolicy.tables.encoding import EXAMPLES, decoded_parts
from evopolicy.tables.frames import PARQUET_ENDINGS, from_pandas, scanning
from evopolicy.tables.frames import is_pandas as is_pandas
from evopolicy.tables.layout import (
    Layout,
    check_length,
    check_width,
    tables_in,
    whole_table,
    without_subtotals,
)
from evopolicy.tables.sheet_writing import check_rows, sheet_columns, sheet_file
from evopolicy.tables.sheets import SHEET_ENDINGS, Sheet, as_shown, read_sheet, sheet_names, split_sheet

type Table = Any
"""A path, or a pandas or Polars frame."""

_WRITABLE = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_SMALL_BYTES, BATCH_ROWS = 32_000_000, 200_000  # a larger file is read in parts of this size


@dataclass(frozen=True)
class Opened:
    frame: pl.DataFrame
    layout: Layout  # for a sheet, its frame is text
    source: Literal["text", "typed"] | Sheet
    path: Path | None = None


def read_table(table: Table, drop_subtotals: bool = False) -> pl.DataFrame:
    """Subtotals go only from a table of decisions. Elsewhere a country's row may be the sum of its regions'."""
    frame = open_table(table).frame
    return without_subtotals(frame) if drop_subtotals else frame


def open_table(table: Table, context: Mapping[str, Reading] | None = None) -> Opened:
    """With `context`, a row that has one is never taken for a total or a note."""
    (opened,) = checked_parts(table, context or {}, streamed=False)
    return opened


def checked_parts(table: Table, context: Mapping[str, Reading], streamed: bool) -> Iterator[Opened]:
    """The table in one part or, if it is `streamed` from a large file, in several."""
    is_file, empty = isinstance(table, str | PathLike), True
    for part in _file_parts(Path(table), context, streamed) if is_file else [_frame_table(table)]:
        if not part.frame.is_empty():
            check_width(part.frame.width)
            empty = False
            yield part
    if empty:
        name = table if is_file else "The table"
        raise InputError(f"{name} has no rows. It needs a header and at least one row below it.")


def _frame_table(table: Table) -> Opened:
    if is_pandas(table) and table.ndim == 2:
        check_length(len(table))
        return _typed_table(from_pandas(table))
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _typed_table(_collected(table.lazy()).get_columns())
    raise InputError(f"A table is a file name or a pandas or Polars frame, not a {type(table).__name__}.")


def _file_parts(given: Path, context: Mapping[str, Reading], streamed: bool) -> Iterator[Opened]:
    """From a file to its cells, and from those to its table."""
    path, sheet_name = split_sheet(given)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    ending, in_parts = path.suffix.lower(), streamed and path.stat().st_size > _SMALL_BYTES
    with _refusing(path):
        if ending in PARQUET_ENDINGS:
            with scanning(path) as scan:
                for frame in scan.collect_batches(chunk_size=BATCH_ROWS) if in_parts else [_collected(scan)]:
                    yield _typed_table(frame.get_columns(), path)
        elif ending in SHEET_ENDINGS:
            sheet = read_sheet(path, sheet_name)
            (layout,) = tables_in([sheet.texts()], context)
            columns = map(as_shown, layout.among(sheet.values), layout.frame, strict=False)
            yield Opened(pl.DataFrame(list(columns)), layout, sheet, path)
        else:
            opener: Any = gzip.open if ending == ".gz" else open
            with opener(path, "rb") as file:
                # Polars gets the text and not the path, with which it would map the whole file into memory.
                texts = decoded_parts(file, _SMALL_BYTES if in_parts else None)
                cells, titled = read_delimited(next(texts, ""), context, texts)
                for layout in tables_in(cells, context):
                    yield Opened(
                        layout.frame, replace(layout, whole=False) if titled else layout, "text", path
                    )


def _typed_table(columns: list[pl.Series], path: Path | None = None) -> Opened:
    layout = whole_table(columns)
    return Opened(layout.frame, layout, "typed", path)


def _collected(table: pl.LazyFrame) -> pl.DataFrame:
    check_length(table.select(pl.len()).collect().item())
    return table.collect()


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a file becomes an `InputError` that names it."""
    try:
        yield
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
            draft.write_bytes(sheet_file(header, sheet_columns(frame, cells)))
        elif name.endswith(".parquet"):
            # Through memory, since the writer hides a full disk in an error of its own.
            frame = frame.with_columns(as_text(column) for column in frame if column.dtype == pl.Object)
            frame.write_parquet(file := BytesIO())
            draft.write_bytes(file.getbuffer())
        else:
            if renamed := header != frame.columns:
                frame = pl.DataFrame(
                    pl.Series(column.name, [title or None], pl.String).append(as_text(column))
                    for title, column in zip(header, frame, strict=True)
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
