"""Tables larger than memory, read and written batch by batch."""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from evopolicy.errors import InputError
from evopolicy.runs.files import check_free, staged
from evopolicy.tables.cells import for_csv
from evopolicy.tables.files import BATCH_ROWS, Table, checked_parts
from evopolicy.tables.frames import PARQUET_ENDINGS


def read_batches(table: Table) -> Iterator[pl.DataFrame]:
    """`read_table` in bounded memory, for a frame, a file, or every CSV and Parquet file in a folder."""
    sources, endings = [table], (*PARQUET_ENDINGS, ".csv")
    if isinstance(table, str | PathLike) and (folder := Path(table)).is_dir():
        sources = sorted(path for path in folder.rglob("*") if path.suffix.lower() in endings)
        if not sources:
            raise InputError(f"The folder {folder} holds no CSV or Parquet file. Check its name.")
    for source in sources:
        for part in checked_parts(source, {}, streamed=True):
            yield from part.frame.iter_slices(BATCH_ROWS)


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
