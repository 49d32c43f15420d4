"""Sources whose columns come typed: pandas frames and Parquet files.

The converters of pandas and Polars need pyarrow, which pandas does without, so they are not used.
"""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evopolicy.tables.cells import as_text

# Of Python objects, as pandas calls them. Others, such as numbers mixed with text, become text.
_ONE_TYPE = ("boolean", "integer", "floating", "decimal", "date", "time", "bytes", "string")
PARQUET_ENDINGS = (".parquet", ".pq")
_OFFSET = r"([+-])(\d\d):(\d\d)"
_UNCHECKED = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def is_pandas(table: Any) -> bool:
    return type(table).__module__.partition(".")[0] == "pandas"


def from_pandas(table: Any) -> list[pl.Series]:
    """Its named index and its columns, whose names may repeat."""
    if levels := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(levels)
    return [_series(column).alias(str(name)) for name, column in table.items()]


def to_pandas(frame: pl.DataFrame) -> Any:
    import pandas as pd

    def converted(cells: pl.Series) -> Any:
        if isinstance(cells.dtype, pl.Enum):
            return pd.Categorical(cells.to_list(), cells.dtype.categories.to_list())
        values = cells.to_numpy(writable=True)
        return pd.Categorical(values) if cells.dtype == pl.Categorical else values

    return pd.DataFrame({cells.name: converted(cells) for cells in frame})


def _series(column: Any) -> pl.Series:
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        cells = _series(pd.Series(dtype.categories)).gather(codes)
        return cells.cast(pl.Categorical) if cells.dtype == pl.String else cells
    if isinstance(dtype, pd.SparseDtype):
        return _series(column.sparse.to_dense())
    if zone := getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None):
        instants = _series(column.dt.tz_convert("UTC").dt.tz_localize(None)).dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):
            return instants.dt.convert_time_zone(str(zone))
        return _as_text(column)  # Polars has no bare offsets, such as +05:30
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(pl.from_pandas(column))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        values = column.to_numpy()
        return pl.Series(values.astype(f"{dtype.kind}8[ms]") if np.datetime_data(dtype)[0] == "s" else values)
    gaps = column.isna().to_numpy()
    if dtype.kind in "biuf":
        values = column.to_numpy(getattr(dtype, "numpy_dtype", dtype), na_value=0)
        return pl.Series(values).scatter(np.flatnonzero(gaps), None)
    if pd.api.types.infer_dtype(column) in _ONE_TYPE:
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            cells = pl.Series(np.where(gaps, np.array(None), column.to_numpy(object)).tolist())
            if cells.dtype != pl.Object:
                return cells
    return _as_text(column)


def _as_text(column: Any) -> pl.Series:
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pl.Series([None if gap else str(cell) for cell, gap in cells], dtype=pl.String)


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
