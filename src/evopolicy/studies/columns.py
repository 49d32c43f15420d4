"""What the studies' files share: known columns, found by name and read as numbers."""

import re
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.files import check_free
from evopolicy.tables.cells import FURTHER_GAPS, GAPS, key_of, keys_of, parse_numbers
from evopolicy.tables.files import Table, check_table_name
from evopolicy.tables.values import usual_decimal_mark


def as_tables(given: Table | Sequence[Table] | None) -> list[Table]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def label_of(table: Table, otherwise: str) -> str:
    return str(table) if isinstance(table, str | PathLike) else otherwise


def table_to_write(out: str | PathLike[str] | None, overwrite: bool) -> Path | None:
    """Refuse a bad destination before the work, not after it."""
    if out is None:
        return None
    check_table_name(path := Path(out))
    check_free(path, overwrite)
    return path


def name_key(name: str) -> str:
    """Published names are matched by their letters and digits: `Country Name` is `CountryName`."""
    return re.sub(r"[\W_]", "", key_of(name))


def column_called(name: str, present: Sequence[str]) -> str | None:
    alike = (column for column in present if name_key(column) == name_key(name))
    return name if name in present else next(alike, None)


def require_columns(present: Sequence[str], wanted: Sequence[str], what: str) -> dict[str, str]:
    """For each wanted name, the column that has it."""
    found = {name: column for name in wanted if (column := column_called(name, present))}
    if missing := [name for name in wanted if name not in found]:
        raise InputError(f"{what} has no column {listed(missing)}. Its columns are {listed(present)}.")
    return found


def numbers_in(
    frame: pl.DataFrame, columns: Mapping[str, str], what: str, counts: Collection[str] = ()
) -> dict[str, pl.Series]:
    """Float64 with null for a gap, by wanted name. Anything else that is no finite number is refused.

    `counts` hold whole numbers, so a mark before three digits is one of thousands.
    """
    comma = usual_decimal_mark(frame[found] for name, found in columns.items() if name not in counts)
    return {name: _numbers(frame[found], what, comma, name in counts) for name, found in columns.items()}


def _numbers(cells: pl.Series, what: str, decimal_comma: bool | None, whole: bool) -> pl.Series:
    if not cells.dtype.is_numeric():
        cells = cells.cast(pl.String)
        cells = cells.str.replace(r"^\s*([1-9]\d{0,2})[.,](\d{3})\s*$", "$1$2") if whole else cells
    values = cells.cast(pl.Float64, strict=False).fill_nan(None)
    bad = values.is_infinite().fill_null(False)
    if cells.dtype == pl.String and (decimal_comma or values.null_count() > cells.null_count()):
        keys = keys_of(cells)
        try:
            values = parse_numbers(keys, decimal_comma)
        except InputError as error:
            raise InputError(
                f"In {what}, the commas in column {cells.name!r} could mark decimals or thousands. Save it "
                "with decimal points and without thousands marks."
            ) from error
        bad = values.is_infinite().fill_null(~keys.is_in(GAPS + FURTHER_GAPS).fill_null(True))
    if bad.any():
        raise InputError(
            f"{what} holds {cells.filter(bad)[0]!r} in column {cells.name!r}, where a number belongs. "
            "Correct or empty that cell."
        )
    return values
