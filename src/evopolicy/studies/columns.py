"""Reading the known columns of a published file."""

from collections.abc import Sequence
from os import PathLike

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.tables.files import Table
from evopolicy.tables.numbers import parse_numbers
from evopolicy.tables.values import FURTHER_GAPS, GAPS, key_of, keys_of


def label_of(table: Table, otherwise: str) -> str:
    return str(table) if isinstance(table, str | PathLike) else otherwise


def require_columns(present: Sequence[str], wanted: Sequence[str], what: str) -> dict[str, str]:
    """For each wanted name, the column that has it, whatever its case and spaces."""
    by_key = {key_of(name): name for name in present}
    if missing := [name for name in wanted if key_of(name) not in by_key]:
        raise InputError(f"{what} has no column {listed(missing)}. Its columns are {listed(present)}.")
    return {name: by_key[key_of(name)] for name in wanted}


def numbers_in(cells: pl.Series, what: str, decimal_comma: bool = False) -> pl.Series:
    """Float64 with null for a gap. Anything else that is no finite number is refused."""
    values = cells.cast(pl.Float64, strict=False).fill_nan(None)
    bad = values.is_infinite().fill_null(False)
    if values.null_count() > cells.null_count() and not cells.dtype.is_numeric():
        keys = keys_of(cells)
        values = parse_numbers(keys, decimal_comma)
        bad = values.is_null() & ~keys.is_in(GAPS + FURTHER_GAPS).fill_null(True)
    if bad.any():
        raise InputError(
            f"{what} holds {cells.filter(bad)[0]!r} in column {cells.name!r}, where a number belongs. "
            "Correct or empty that cell."
        )
    return values
