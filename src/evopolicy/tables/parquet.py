"""Opening a Parquet file, whatever its time zones."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import polars as pl

from evopolicy.tables.layout import check_length
from evopolicy.tables.plain import as_text

PARQUET_ENDINGS = (".parquet", ".pq")
_OFFSET = r"([+-])(\d\d):(\d\d)"
_UNCHECKED = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def read_parquet(path: Path) -> pl.DataFrame:
    with scanning(path) as table:
        check_length(table.select(pl.len()).collect().item())
        return table.collect()


@contextmanager
def scanning(path: Path) -> Iterator[pl.LazyFrame]:
    """Polars panics at a zone that is a bare offset, as +05:30 is. Such times become text with that offset."""
    with path.open("rb") as file:
        schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    lenient = _UNCHECKED not in os.environ and re.search(f"\0{_OFFSET}\0".encode(), schema)
    if lenient:
        os.environ[_UNCHECKED] = "1"  # Polars has no other switch
    try:
        table = pl.scan_parquet(path, glob=False)
        yield table.with_columns(
            _with_offset(name, dtype, offset)
            for name, dtype in table.collect_schema().items()
            if isinstance(dtype, pl.Datetime) and (offset := re.fullmatch(_OFFSET, dtype.time_zone or ""))
        )
    finally:
        if lenient:
            os.environ.pop(_UNCHECKED, None)


def _with_offset(name: str, dtype: pl.Datetime, offset: re.Match[str]) -> pl.Expr:
    ahead = int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3]))
    clock = pl.col(name).to_physical().cast(pl.Datetime(dtype.time_unit)) + ahead
    return clock.map_batches(as_text, pl.String, is_elementwise=True) + offset[0]
