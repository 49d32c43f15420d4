"""Cells of any type as text that loses nothing, for formats that lack the type."""

import json

import polars as pl


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if cells.dtype == pl.Binary:
        return cells.bin.encode("hex")
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        return pl.Series(
            cells.name, [None if cell is None else _spelt(cell) for cell in cells.to_list()], pl.String
        )
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%F %T%.f%:z" if getattr(cells.dtype, "time_zone", None) else "%F %T%.f")
    return cells.dt.to_string("%T%.f") if cells.dtype == pl.Time else cells.cast(pl.String)


def for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        as_text(cells)
        for cells in frame
        if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary, pl.Object)
    )


def _spelt(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=_spelt)
    return cell.hex() if isinstance(cell, bytes) else str(cell)
