"""Tables too long for memory, read and written a batch at a time."""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from evopolicy.errors import InputError
from evopolicy.runs.files import check_free, staged
from evopolicy.tables.delimited import separator_of
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.parquet import PARQUET_ENDINGS, scanning
from evopolicy.tables.plain import for_csv

_SMALL_BYTES = 32_000_000
_BATCH_ROWS = 200_000


def read_batches(table: Table) -> Iterator[pl.DataFrame]:
    """A frame, a file, or every CSV and Parquet file in a folder. Cells of text files stay text.

    A small file may be in any form that `read_table` knows. A large one is Parquet or plain UTF-8 CSV.
    """
    if not isinstance(table, str | PathLike):
        yield from read_table(table).iter_slices(_BATCH_ROWS)
        return
    folder = Path(table)
    paths = [folder]
    if folder.is_dir():
        paths = sorted(
            path for path in folder.rglob("*") if path.suffix.lower() in (*PARQUET_ENDINGS, ".csv")
        )
        if not paths:
            raise InputError(f"The folder {folder} holds no CSV or Parquet file. Check its name.")
    for path in paths:
        suffix = path.suffix.lower()
        if path.is_file() and path.stat().st_size > _SMALL_BYTES and suffix in (*PARQUET_ENDINGS, ".csv"):
            yield from _scanned(path)
        else:
            yield from read_table(path).iter_slices(_BATCH_ROWS)


def _scanned(path: Path) -> Iterator[pl.DataFrame]:
    try:
        if path.suffix.lower() in PARQUET_ENDINGS:
            with scanning(path) as table:
                yield from table.collect_batches(chunk_size=_BATCH_ROWS)
            return
        # Given a path, Polars would map the whole file into memory.
        with path.open("rb") as file:
            header = file.readline()
            separator = separator_of(header.decode(errors="replace"))
            while block := file.read(_SMALL_BYTES) + file.readline():
                yield pl.read_csv(header + block, separator=separator, infer_schema=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).splitlines()[0]}. Save a table of this size as Parquet, or as "
            "UTF-8 CSV with the header first and one line a row."
        ) from error


def check_stream_name(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(
            f"Cannot tell which format to write to {path}. End its name in '.csv' or '.parquet'."
        )
    check_free(path, overwrite)


def write_batches(batches: Iterator[pl.DataFrame], path: Path) -> int:
    """Write all of at least one batch, or nothing. Returns the number of rows."""
    if is_csv := path.suffix.lower() == ".csv":
        batches = map(for_csv, batches)
    first, rows = next(batches), 0
    refusals: list[InputError] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        nonlocal rows
        try:
            for batch in chain([first], batches):
                if batch.schema != first.schema:
                    raise InputError(
                        "The files' columns differ in name, order or type. Give them one at a time."
                    )
                rows += len(batch)
                yield batch
        except InputError as error:
            refusals.append(error)  # Polars would wrap it in an error of its own

    frame = register_io_source(source, schema=first.schema)
    with staged(path) as draft:
        (frame.sink_csv if is_csv else frame.sink_parquet)(draft)
        if refusals:
            raise refusals[0]
    return rows
