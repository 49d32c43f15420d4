"""A list to prescribe for: read whole, and handed back with columns added."""

from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evopolicy.tables.files import Table, is_pandas, read_table, write_table
from evopolicy.tables.frames import to_pandas


@dataclass(frozen=True)
class RowList:
    table: Table
    frame: pl.DataFrame

    def hand_back(self, added: pl.DataFrame, out: str | PathLike[str] | None) -> Any:
        """The rows, repeated to the length of `added`, with those columns. Pandas if they came as pandas."""
        times = len(added) // len(self.frame)
        result = pl.concat([self.frame] * times).hstack(added)
        if out is not None:
            write_table(result, Path(out))
        if is_pandas(self.table):
            repeated = self.table.iloc[np.tile(np.arange(len(self.frame)), times)]
            return repeated.assign(**{name: column.array for name, column in to_pandas(added).items()})
        return result


def read_list(table: Table, context: Collection[str]) -> RowList:
    return RowList(table, read_table(table))
