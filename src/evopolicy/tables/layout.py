"""Finding the table among a file's cells: titles come above it, and totals and notes below."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from math import isclose
from typing import Any

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.tables.numbers import parse_numbers
from evopolicy.tables.values import FURTHER_GAPS, GAPS, key_of, keys_of

MOST_COLUMNS, MOST_ROWS = 10_000, 50_000_000
HEAD_ROWS = 200  # among which the header is looked for
_MOST_WIDE_TITLES, _FOOT_ROWS = 12, 12
_ROUNDING = 0.005
_FEWEST_SUMMED = 5  # rows, for their sums to be no coincidence
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_SUMMARY = re.compile(r"\b((sub)?tota(ls?|al|le|ux)|sum(me|a)?|gesamt\w*|ergebnis|average|avg|mean)\b")
_NOTE = re.compile(r"(sources?|notes?|generated|exported)\b.*[ :]|\(\d+ rows?\b|\* ?[^\W\d]|# |```|\x1a")


def check_length(rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"The table has {rows:,} rows; the limit is {MOST_ROWS:,}. Fit on a sample of a million, and "
            "prescribe in parts."
        )


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Save only those that you need."
        )


def header_position(rows: list[list[str]]) -> int:
    """The first row that fills more than half the width, unless the table clearly starts further down."""
    filled = [[column for column, cell in enumerate(row) if cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    # A first column of row names often has no name of its own.
    wide = [
        n for n, own in enumerate(filled) if own and (2 * len(own) > widest or own == [*range(1, widest)])
    ]
    if not wide:
        return 0
    first, usual = wide[0], Counter(filled[n][-1] for n in wide).most_common(1)[0][0]
    # In a narrow table, a title with a comma in it is wide too.
    for row, below in pairwise(wide[1:_MOST_WIDE_TITLES]):
        names = all(_is_name(rows[row][column]) for column in filled[row])
        if names and any(map(_NUMBER.fullmatch, rows[below])):
            set_off = rows[first][0].startswith("# ") or (not filled[row - 1] and below == row + 1)
            if filled[row][-1] >= usual and (filled[first][-1] < usual or set_off):
                return row
        if filled[row][-1] >= usual and filled[first][-1] >= usual:
            break
    return first


def _is_name(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and key_of(cell) not in GAPS + FURTHER_GAPS


def table_in(cells: pl.DataFrame) -> pl.DataFrame:
    """From a header and the rows below it, as text. Only rows of data and columns with a name or content stay."""
    if cells.is_empty():
        return cells
    header, cells = cells.row(0), cells[1:]
    kept = [
        (position, name, column)
        for position, (name, column) in enumerate(zip(header, cells, strict=True))
        if (name or "").strip() or column.count()
    ]
    if not kept or cells.is_empty():
        return pl.DataFrame()
    columns = [column for _, _, column in kept]
    names = _distinct(
        [(name or "").strip() or f"column_{position + 1}" for position, name, _ in kept], columns
    )
    cells = pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])
    blank = _rows_like(cells, [None] * len(kept))
    # Files that were joined repeat their header.
    dropped = blank | _rows_like(cells, [name for _, name, _ in kept]) if len(kept) > 1 else blank
    if len(kept) > 1 and all(not (cell or "").strip(" -=:") for cell in cells.row(0)):
        dropped = dropped.scatter(0, True)  # a ruled line
    end = _end_of_data(cells, blank) if len(kept) > 1 else len(cells)
    return cells[:end].filter(~dropped[:end]) if dropped.any() else cells[:end]


def _distinct(names: list[str], columns: list[pl.Series]) -> list[str]:
    """Columns that share a name are numbered, so that none is taken for another. Copies keep the name once."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[name].append(place)
    result = list(names)
    for name, (first, *others) in places.items():
        if others:
            copies = all(columns[first].equals(columns[other]) for other in others)
            free = (new for number in count(1 + copies) if (new := f"{name} ({number})") not in places)
            for place in others if copies else (first, *others):
                result[place] = next(free)
            say(
                f"Columns that share the name {name!r} are called {listed(result[n] for n in (first, *others))}."
            )
    return result


def _rows_like(cells: pl.DataFrame, wanted: Sequence[str | None]) -> pl.Series:
    """Most tables have no such row, which their first column shows."""
    alike = pl.repeat(True, len(cells), eager=True)
    for column, cell in zip(cells, wanted, strict=True):
        alike &= column.fill_null("").str.strip_chars() == (cell or "").strip()
        if not alike.any():
            break
    return alike


def _end_of_data(cells: pl.DataFrame, blank: pl.Series) -> int:
    """Where the totals and notes begin. They are named aloud."""
    last = (~blank).arg_true().tail(_FOOT_ROWS + 1).to_list()
    end, foot = len(cells), []
    for row in reversed(last[1:]):
        first, *rest = (key_of(cell or "") for cell in cells.row(row))
        worded = not _NUMBER.fullmatch(first) and " " in first
        is_note = not any(rest) and (_NOTE.match(first) or (worded and _set_off(cells, last, row)))
        if not (is_note or _is_summary(cells, row)):
            break
        end = row
        foot.append(next(cell.strip() for cell in cells.row(row) if cell and cell.strip()))
    if foot:
        say(f"Left out below the table, as totals or notes: {listed(foot[::-1])}.")
    return end


def _set_off(cells: pl.DataFrame, last: list[int], row: int) -> bool:
    """Whether a blank row lies between this row and the last one above that has a second cell."""
    above = [other for other in last if other < row and any(cells.row(other)[1:])]
    return bool(above) and row - above[-1] > last.index(row) - last.index(above[-1])


def _is_summary(cells: pl.DataFrame, row: int) -> bool:
    """A row that is called a total and has a sum or mean of those above it, or has nothing but their sums."""
    keys = [key_of(cell or "") for cell in cells.row(row)]
    numbers = [column for column, key in enumerate(keys) if _NUMBER.fullmatch(key)]
    labels = [column for column, key in enumerate(keys) if key and column not in numbers]
    if not labels:
        unnamed = not keys[0] and row >= _FEWEST_SUMMED and len(numbers) > 1
        return unnamed and all(_sums_up(cells.to_series(n)[: row + 1], (pl.Series.sum,)) for n in numbers)
    if not _SUMMARY.search(keys[labels[0]]):
        return False
    named = keys_of(cells.to_series(labels[0])[:row])
    if (named == keys[labels[0]]).any():
        return False
    # An average may follow a total, and a total its subtotals.
    data = (~named.str.contains(_SUMMARY.pattern).fill_null(False)).append(pl.Series([True]))
    ways = (pl.Series.sum, pl.Series.mean)
    return any(_sums_up(cells.to_series(n)[: row + 1].filter(data), ways) for n in numbers)


def _sums_up(cells: pl.Series, ways: Sequence[Callable[[pl.Series], Any]]) -> bool:
    """Whether the last cell follows from the others, as far as rounded figures can."""
    for decimal_comma in (False, True):
        numbers = parse_numbers(keys_of(cells), decimal_comma)
        found = [way(numbers[:-1]) for way in ways]
        if numbers[-1] and any(own and isclose(own, numbers[-1], rel_tol=_ROUNDING) for own in found):
            return True
    return False
