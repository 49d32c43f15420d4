"""The text of a CSV, TSV or space-separated file as cells."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any

import polars as pl

from evopolicy.tables.cells import key_of
from evopolicy.tables.layout import HEAD_ROWS, MOST_ROWS, check_length, check_width, header_position

_SEPARATORS = "\t;|,"  # the comma last, since it is also common within cells
_ONE_COLUMN = "\x1f"  # as a separator, it splits nothing
_HEAD_CHARACTERS = 1 << 20
_QUOTED_OR_LINE_END = re.compile(r'((?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|]))|\r\n?')
_QUOTED_AND_SPACED = re.compile(r'"[^"]*" +[^\s,;|]')
_NUMBER_WITH_COMMA = re.compile(r"[^\w,;|\t]*\d[\d. \u00a0\u202f]*,\d[\d,.]*(?:[eE][+-]?\d+)?[^\d,;|\t]{0,4}")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?|NA")


class Malformed(ValueError):
    """What is wrong with a line, and the mend."""


class _Unclosed(Malformed):
    def __init__(self, line: int) -> None:
        super().__init__(f'a quote (") that opens in line {line + 1:,} is never closed. Close it')
        self.line = line


def _private_csv() -> Any:
    """Free text can be longer than the `csv` module's limit, which is the whole process's. A copy has its own."""
    spec = find_spec("_csv")
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(2**31 - 1)
    return module


_csv = _private_csv()


@dataclass(frozen=True)
class _Dialect:
    """How a file is written, as its first rows show."""

    separator: str
    padded: bool  # whether spaces after a separator are layout
    width: int

    def cells(self, text: str, lines_above: int) -> pl.DataFrame:
        schema = {f"column_{index}": pl.String for index in range(self.width)}
        read = partial(pl.read_csv, separator=self.separator, has_header=False, missing_columns="insert")
        # Polars is fast, but takes a quote after a space for text, refuses one within a cell, and names no line.
        if not self.padded:
            with suppress(pl.exceptions.PolarsError):
                return read(text.encode(), schema=schema)
        return read(_requoted(text, self, lines_above).encode(), schema=schema)


def read_delimited(
    text: str, known: Collection[str] = (), following: Iterable[str] = ()
) -> tuple[Iterator[pl.DataFrame], bool]:
    """The header and the rows below it, and whether titles came first.

    `known` are names that it should have. A long file goes on in `following`, and its rows come in as many parts.
    """
    text = _with_line_feeds(text)
    separator = _separator_of(text[:_HEAD_CHARACTERS], known)
    text = _unescaped(text, separator)
    start = text[:_HEAD_CHARACTERS]
    padded = _is_padded(start, separator)
    head = list(islice(_rows(start, separator, padded), HEAD_ROWS))
    if not any(row for _, row in head):
        return iter([pl.DataFrame()]), False
    if _has_row_names(start, separator, [row for _, row in head[: -1 if len(start) < len(text) else None]]):
        return read_delimited(f'""{separator}{text}', known, following)
    place = header_position([row for _, row in head])
    (line, header), titled = head[place], any(any(row) for _, row in head[:place])
    check_width(len(header))
    if len(text) > MOST_ROWS:  # before parsing, which takes several times the memory
        check_length(text.count("\n") - line - 1)
    text = text.split("\n", line)[-1] if line else text
    return _in_parts(text, following, _Dialect(separator, padded, len(header)), line), titled


def _in_parts(text: str, following: Iterable[str], dialect: _Dialect, line: int) -> Iterator[pl.DataFrame]:
    for part in following:
        try:
            cells, rest = dialect.cells(text, line), ""
        except _Unclosed as error:  # the part may end within a cell, whose row then opens the next
            if error.line == line:
                raise
            rest = text.split("\n", error.line - line)[-1]
            text = text.removesuffix(rest)
            cells = dialect.cells(text, line)
        yield cells
        text, line = rest + _unescaped(_with_line_feeds(part), dialect.separator), line + text.count("\n")
    yield dialect.cells(text, line)


def _with_line_feeds(text: str) -> str:
    if "\r" in text and re.search("\r(?!\n)", text):
        return _QUOTED_OR_LINE_END.sub(lambda match: match[1] or "\n", text)
    return text


def _unescaped(text: str, separator: str) -> str:
    return text.replace('\\"', '""') if separator == " " else text  # as R writes a quote


def _separator_of(start: str, known: Collection[str] = ()) -> str:
    """The separator under which the largest share of the first rows has one width above 1."""

    def agreeing(separator: str) -> float:
        widths = [len(row) for _, row in islice(_rows(start, separator, True), HEAD_ROWS) if row]
        return max(Counter(width for width in widths if width > 1).values(), default=0) / (len(widths) or 1)

    lines = [line.strip() for line in islice(io.StringIO(start), HEAD_ROWS) if line.strip()]
    if 2 * sum(bool(_QUOTED_AND_SPACED.match(line)) for line in lines) > len(lines) or (
        lines and re.fullmatch(r'"[^"]*"( +"[^"]*")+', lines[0])
    ):
        return " "
    if lines and [key_of(lines[0].strip('"'))] == [key_of(name) for name in known]:
        return _ONE_COLUMN
    best = max(_SEPARATORS, key=agreeing)
    split = [line for line in lines if best in line]
    if split and best not in lines[0] and all(map(_NUMBER_WITH_COMMA.fullmatch, split)):
        return _ONE_COLUMN
    return " " if lines and best not in lines[0] and _is_spaced(lines) else best


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces alone cut these lines into a header and even rows, with a column of numbers."""
    lines = lines[:-1] if len(lines) > 3 else lines  # the last may be cut short
    for padded in (False, True):
        header, *rows = (row for _, row in _rows("\n".join(lines), " ", padded))
        widths = {len(row) for row in rows}
        if len(header) > 1 and widths in ({len(header)}, {len(header) + 1}):
            columns = zip(*(row[-len(header) :] for row in rows), strict=True)
            if any(all(map(_PLAIN_NUMBER.fullmatch, column)) for column in columns):
                return not any(_PLAIN_NUMBER.fullmatch(name) for name in header)
    return False


def _is_padded(start: str, separator: str) -> bool:
    """Whether spaces after a separator are layout. Otherwise they belong to the cell."""
    if separator != " ":
        return bool(re.search(rf'[{separator}] +"[^"{separator}\r\n]', start))
    rows = [row for _, row in islice(_rows(start, " ", False), HEAD_ROWS) if row]
    return "" in rows[0][1:] or len({len(row) for row in rows[1:-1]}) > 1


def _has_row_names(start: str, separator: str, rows: list[list[str]]) -> bool:
    """R gives their column no cell in the header. Between commas, a cell too many is more often a stray comma."""
    header, *rows = rows or [[]]
    rows = [row for row in rows if row]
    if not header or not header[0] or {len(row) for row in rows} != {len(header) + 1}:
        return False
    second = start.split("\n", 2)[1]
    if separator == " " and re.search(r"(^| )\d{4}-\d\d-\d\d \d\d:\d\d", second):
        return False  # a date and its time, without quotes
    spelt_so = separator in " \t" or re.match(r'"\d+"', second)
    return bool(spelt_so) and any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)


def _rows(text: str, separator: str, padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of lines above it."""
    reader = _csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=padded)
    above = 0
    for row in reader:
        yield above, row
        above = reader.line_num


def _requoted(text: str, dialect: _Dialect, skipped: int) -> str:
    result, separator, width = io.StringIO(), dialect.separator, dialect.width
    writer = _csv.writer(result, delimiter=separator, lineterminator="\r\n")
    # A quote that is never closed takes in all that follows, and so the empty line added here.
    for above, row in _rows(text + "\n\n", separator, dialect.padded):
        if any(cell.strip() for cell in row[width:]):
            raise Malformed(
                f"line {skipped + above + 1:,} has {len(row):,} cells, but the header has {width:,}. "
                f'Name every column, and put a cell that holds {separator!r} in "quotes"'
            )
        writer.writerow(row[:width])
    if row:
        raise _Unclosed(skipped + above)
    return result.getvalue()
