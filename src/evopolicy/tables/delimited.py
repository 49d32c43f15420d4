"""The text of a CSV or TSV file as cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import polars as pl

from evopolicy.tables.layout import HEAD_ROWS, MOST_ROWS, check_length, check_width, header_position

_SEPARATORS = "\t;|,"  # the comma last, since it is also common within cells
_HEAD_CHARACTERS = 1 << 20
csv.field_size_limit(2**31 - 1)  # free text can be longer than the usual limit


def read_delimited(text: str) -> pl.DataFrame:
    """The header and the rows below it. A row that is wider than the header raises csv.Error."""
    start = text[:_HEAD_CHARACTERS]
    separator = separator_of(start)
    head = list(islice(_rows(start, separator), HEAD_ROWS))
    if not any(row for _, row in head):
        return pl.DataFrame()
    line, header = head[header_position([row for _, row in head])]
    check_width(len(header))
    if len(text) > MOST_ROWS:  # before parsing, which takes several times the memory
        check_length(text.count("\n") - line - 1)
    text = text.split("\n", line)[-1] if line else text
    schema = {f"column_{index}": pl.String for index in range(len(header))}

    def cells(content: str) -> pl.DataFrame:
        return pl.read_csv(
            content.encode(), separator=separator, has_header=False, schema=schema, missing_columns="insert"
        )

    # Polars is fast, but takes a quote after a space for text, refuses one within a cell, and names no line.
    if not re.search(rf'[{separator}] +"[^"{separator}\n]', start):
        with suppress(pl.exceptions.PolarsError):
            return cells(text)
    return cells(_requoted(text, separator, len(header), line))


def separator_of(start: str) -> str:
    """The separator under which the largest share of the first rows has one width above 1."""

    def agreeing(separator: str) -> float:
        widths = [len(row) for _, row in islice(_rows(start, separator), HEAD_ROWS) if row]
        return max(Counter(width for width in widths if width > 1).values(), default=0) / (len(widths) or 1)

    return max(_SEPARATORS, key=agreeing)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of lines above it."""
    reader, above = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 0
    for row in reader:
        yield above, row
        above = reader.line_num


def _requoted(text: str, separator: str, width: int, skipped: int) -> str:
    result = io.StringIO()
    writer = csv.writer(result, delimiter=separator, lineterminator="\n")
    # A quote that is never closed takes in all that follows, and so the empty line added here.
    for above, row in _rows(text + "\n\n", separator):
        if any(cell.strip() for cell in row[width:]):
            raise csv.Error(
                f"line {skipped + above + 1:,} has {len(row):,} cells, but the header has {width:,}. "
                f'Name every column, and put a cell that holds {separator!r} in "quotes"'
            )
        writer.writerow(row[:width])
    if row:
        raise csv.Error(f'a quote (") that opens in line {skipped + above + 1:,} is never closed. Close it')
    return result.getvalue()
