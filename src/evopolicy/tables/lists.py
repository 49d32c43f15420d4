"""A list to prescribe for: read whole, and handed back with columns added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.runs.files import staged
from evopolicy.spaces import Reading
from evopolicy.tables.cells import find_column
from evopolicy.tables.files import Opened, Table, is_workbook, open_table, write_table
from evopolicy.tables.frames import is_pandas, to_pandas
from evopolicy.tables.sheet_writing import cells_of_text, check_rows, sheet_columns
from evopolicy.tables.sheets import Sheet, typed


@dataclass(frozen=True)
class RowList:
    table: Table
    context: Mapping[str, Reading]
    opened: Opened

    @property
    def frame(self) -> pl.DataFrame:
        return self.opened.frame

    def hand_back(self, added: pl.DataFrame, out: str | PathLike[str] | None) -> Any:
        """The rows, repeated to the length of `added`, with those columns. Pandas if they came as pandas."""
        times = len(added) // len(self.frame)
        frame, layout, source = self.frame, self.opened.layout, self.opened.source
        if isinstance(source, Sheet):  # as stored, where `frame` has them as shown
            frame = pl.DataFrame(list(map(typed, layout.among(source.values), layout.frame, strict=False)))
        result = pl.concat([frame] * times).hstack(added)
        if out is not None:
            self._write(result, added, Path(out))
        if is_pandas(self.table):
            repeated = self.table.iloc[np.tile(np.arange(len(self.frame)), times)]
            return repeated.assign(**{name: column.array for name, column in to_pandas(added).items()})
        return result

    def _write(self, result: pl.DataFrame, added: pl.DataFrame, path: Path) -> None:
        layout, source, times = self.opened.layout, self.opened.source, len(added) // len(self.frame)
        if self.opened.path and path.exists() and path.samefile(self.opened.path):
            if isinstance(source, Sheet) and times == 1:
                self._add_to(source, added, path)
                return
            if isinstance(source, Sheet) or not layout.whole:
                raise InputError(
                    f"Writing these rows over {path} would lose what else it holds, such as titles, totals, "
                    "notes or formulas. Choose another --out."
                )
        cells: dict[str, Sequence[Any]] = {}
        if is_workbook(path):
            check_rows(len(result))
            cells = {name: list(column) * times for name, column in self._cells().items()}
            cells |= _added_cells(added)
        write_table(result, path, [*layout.header, *added.columns], cells)

    def _cells(self) -> dict[str, Sequence[Any]]:
        """For a sheet, where each cell has a type of its own."""
        source, names = self.opened.source, self.frame.columns
        if isinstance(source, Sheet):
            columns = self.opened.layout.among(source.values)
            return dict(zip(names, map(np.ndarray.tolist, columns), strict=True))
        known = {find_column(name, names): reading for name, reading in self.context.items()}
        return cells_of_text(self.frame, known) if source == "text" else {}

    def _add_to(self, sheet: Sheet, added: pl.DataFrame, path: Path) -> None:
        from evopolicy.tables.workbooks import with_cells

        top, left = sheet.corner
        rows = zip(*sheet_columns(added, _added_cells(added)), strict=True)
        by_row = {top: added.columns} | dict(zip((top + self.opened.layout.rows).tolist(), rows, strict=True))
        with staged(path) as draft:
            draft.write_bytes(with_cells(path, sheet.name, left + sheet.values.shape[1], by_row))


def read_list(table: Table, context: Mapping[str, Reading]) -> RowList:
    return RowList(table, context, open_table(table, context))


def _added_cells(added: pl.DataFrame) -> dict[str, Sequence[Any]]:
    """Levels that were fitted from a text file are spelt as text."""
    return cells_of_text(added.select(pl.col(pl.String)), {})
