"""Finding the table among a file's cells: titles come above it, and totals within and below it, and notes last."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.spaces import Reading
from evopolicy.tables.cells import FURTHER_GAPS, GAPS, key_of
from evopolicy.tables.totals import Totals

MOST_COLUMNS, MOST_ROWS = 10_000, 50_000_000
HEAD_ROWS = 200  # among which the header is looked for
_MOST_WIDE_TITLES, _FOOT_ROWS = 12, 12
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_NOTE = re.compile(r"(sources?|notes?|generated|exported)\b.*[ :]|\(\d+ rows?\b|\* ?[^\W\d]|# |```|\x1a")


@dataclass(frozen=True)
class Layout:
    """A table, and where it stands among the cells that begin with its header."""

    frame: pl.DataFrame
    header: Sequence[str]  # as written
    rows: Array
    columns: Sequence[int]
    whole: bool = True  # whether no totals or notes were left out

    def among(self, cells: Array) -> list[Array]:
        return [cells[self.rows, column] for column in self.columns]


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
        n for n, used in enumerate(filled) if used and (2 * len(used) > widest or used == [*range(1, widest)])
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


def whole_table(columns: list[pl.Series]) -> Layout:
    """From a frame's columns."""
    header = [column.name for column in columns]
    frame = pl.DataFrame(list(map(pl.Series.alias, columns, _distinct(header, columns), strict=False)))
    return Layout(frame, header, np.arange(1, len(frame) + 1), range(frame.width))


def tables_in(parts: Iterable[pl.DataFrame], context: Mapping[str, Reading]) -> Iterator[Layout]:
    """From a header and the rows below it, as text, in one part or several.

    Only rows of data stay, and columns that have a name or may have content.
    """
    top = None
    for cells, is_last in _marking_the_last(parts):
        ruled = False
        if top is None:
            top = _below_header(cells, keep_empty=not is_last)
            if top.frame.is_empty():
                yield top
                return
            cells = top.frame
            ruled = all(not (cell or "").strip(" -=:") for cell in cells.row(0))
        else:
            cells = cells.rename(dict(zip(cells.columns, top.frame.columns, strict=True)))
        dropped = _rows_like(cells, [None] * cells.width)
        if cells.width > 1:
            dropped |= _rows_like(cells, top.header)  # files that were joined repeat their header
            dropped = dropped.scatter(0, True) if ruled else dropped
        rows = np.flatnonzero(~dropped.to_numpy())
        cells = cells.filter(~dropped) if dropped.any() else cells
        end = _end_of_data(cells, rows, context) if is_last and cells.width > 1 else len(cells)
        yield Layout(cells[:end], top.header, rows[:end] + 1, top.columns, end == len(cells))


def _marking_the_last(parts: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, bool]]:
    """A short part joins the one before it, so that the last holds the table's whole foot."""
    held = next(parts := iter(parts))
    for part in parts:
        if min(len(held), len(part)) > 2 * _FOOT_ROWS:
            yield held, False
            held = part
        else:
            held = held.vstack(part)
    yield held, True


def _below_header(cells: pl.DataFrame, keep_empty: bool) -> Layout:
    if len(cells) < 2:
        return whole_table([])
    header, body = [name or "" for name in cells.row(0)], cells[1:].get_columns()
    kept = [place for place, name in enumerate(header) if keep_empty or name.strip() or body[place].count()]
    named = whole_table([body[place].alias(header[place].strip() or f"column_{place + 1}") for place in kept])
    return replace(named, header=[header[place] for place in kept], columns=kept)


def _end_of_data(cells: pl.DataFrame, lines: Array, context: Mapping[str, Reading]) -> int:
    kinds = {key_of(name): reading.kind for name, reading in context.items()}
    roles = [kinds.get(key_of(name)) for name in cells.columns]
    end = _end_of_totals(cells[: _end_of_notes(cells, lines, roles[0] == "text")], roles)
    if foot := [next(filter(None, (cell and cell.strip() for cell in row))) for row in cells[end:].rows()]:
        say(f"Left out below the table, as totals or notes: {listed(foot)}.")
    return end


def without_subtotals(frame: pl.DataFrame) -> pl.DataFrame:
    totals = Totals(frame)
    if frame.width == 1 or not len(rows := totals.everywhere()):
        return frame
    examples = listed(dict.fromkeys(map(totals.label, rows[:3])))
    say(f"Left out as totals or subtotals: {len(rows):,} of the rows, such as {examples}.")
    return frame.filter(pl.repeat(True, len(frame), eager=True).scatter(rows, False))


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


def _end_of_notes(cells: pl.DataFrame, lines: Array, first_is_label: bool) -> int:
    """A note fills only the first column. If that is a context's label, no name may pass for a note."""
    start = end = len(cells)
    while start > max(1, end - _FOOT_ROWS) and not any(map(key_of, filter(None, cells.row(start - 1)[1:]))):
        start -= 1
    while end > start:
        first = key_of(cells[end - 1, 0])
        if first_is_label:
            is_note = bool(_NOTE.match(first)) and (":" in first or not first[0].isalpha())
        else:
            set_off = lines[end - 1] - lines[start - 1] > end - start  # by a blank row
            is_note = bool(_NOTE.match(first)) or (set_off and " " in first and not _NUMBER.fullmatch(first))
        if not is_note:
            break
        end -= 1
    return end


def _end_of_totals(cells: pl.DataFrame, roles: Sequence[str | None]) -> int:
    """`roles` has the kind of each column that is a context. A row with a context is no total."""
    if cells.is_empty():
        return 0
    totals, end = Totals(cells), len(cells)
    for row in totals.at_the_foot()[::-1]:
        known = [(cell or "").strip() for cell, role in zip(cells.row(int(row)), roles, strict=True) if role]
        # A total's label and sums may stand in those columns, but are not a whole context.
        explained = totals.label(row) in known or not all(known)
        if any(known) and not (explained and len(totals.called(np.array([row])))):
            break
        end = int(row)
    return end
