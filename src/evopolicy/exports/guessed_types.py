"""Undoing DuckDB's guess at a CSV's types, which it makes before a query sees a cell.

A label gets its spelling back where only one is possible. Where the text is gone, the query stops.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from evopolicy.exports.readers import as_moment, identifier, let, quoted
from evopolicy.policies.encoder import Encoding
from evopolicy.spaces import Reading
from evopolicy.tables.values import LOOSE_TRUTH, key_of

_MEND = "Read the file as text: CREATE VIEW contexts AS FROM read_csv('FILE', all_varchar = true)."
# A real DATE and a guessed one look alike, so only the catalog can tell.
_FROM_TEXT_FILE = r"EXISTS (FROM duckdb_views() WHERE regexp_matches(sql, '(?i)read_csv|\.[ct]sv\b'))"
_YEARS_AHEAD = 5  # how long after its training table a policy may meet new dates


def respelt(name: str, key: str, asked: Collection[str], encoding: Encoding | None) -> str:
    """The expression `key` for a text column, with the spelling that the `asked` keys need."""
    known = {*asked, *(encoding.keys if encoding and encoding.kind == "label" else ())}
    lost = f"error({quoted(f'Column {name!r} holds labels, but DuckDB read one as ')} || key || {quoted(f'. {_MEND}')})"
    typed, branches = f"typeof({identifier(name)})", []
    for types, compared, literals in (
        ("BOOLEAN", "key", _truths(known)),
        (".*INT(EGER)?|BIGNUM", "key", _integers(known)),
        ("DOUBLE|FLOAT|DECIMAL.*", "TRY_CAST(key AS DOUBLE)", _reals(known)),
    ):
        alike = defaultdict(list)
        for own, literal in sorted(literals.items()):
            alike[literal].append(own)
        cases = [
            f"WHEN {quoted(literal)} THEN {quoted(keys[0]) if len(keys) == 1 else lost}"
            for literal, keys in alike.items()
            if keys != [literal] and any(own in asked for own in keys)
        ]
        if cases:
            branches.append(
                f"WHEN {typed} SIMILAR TO '{types}' THEN CASE {compared} {' '.join(cases)} ELSE key END"
            )
    # Dates and times are printed in ISO form, whatever the file said.
    if any(
        re.search(r"\d[-/.]\d+[-/.]\d|\d:\d", own) and not re.fullmatch(r"\d{4}-\d\d-\d\d", own)
        for own in asked
    ):
        same = ", ".join(quoted(own) for own in sorted({"", *asked}) if not own or own[0].isdigit())
        branches.append(f"WHEN {typed} SIMILAR TO 'DATE|TIME.*' AND key NOT IN ({same}) THEN {lost}")
    return let("key", key, f"CASE {' '.join(branches)} ELSE key END") if branches else key


def _truths(keys: Iterable[str]) -> dict[str, str]:
    guessed = ("true", "false", "t", "f", "yes", "no")
    return {key: str(LOOSE_TRUTH[key]).lower() for key in keys if key in guessed}


def _integers(keys: Iterable[str]) -> dict[str, str]:
    return {key: str(int(key)) for key in keys if re.fullmatch(r"[+-]?[0-9]{1,99}", key)}


def _reals(keys: Iterable[str]) -> dict[str, str]:
    number = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?"
    return {key: key_of(float(key)) for key in keys if re.fullmatch(number, key)}


def type_check(name: str, reading: Reading, encoding: Encoding | None) -> str | None:
    """A condition that holds, or stops the query if DuckDB may have read the column's text in another way."""
    cell = identifier(name)
    if reading.kind == "number" and reading.decimal_comma:
        number = f"TRY_CAST({cell} AS DOUBLE)"
        types, why = "DOUBLE", "a point in it may part thousands"
        doubts = [f"bool_and(abs({number}) < 1000 AND round({number}, 3) = {number})"]
    elif reading.kind == "date":
        types, why = "DATE|TIMESTAMP.*", "its day, month, year or clock may have moved"
        doubts = [f"bool_or(typeof({cell}) LIKE '%TIME ZONE')", *_date_doubts(cell, reading, encoding)]
    else:
        return None
    complaint = quoted(f"DuckDB guessed the type of column {name!r}, and {why}. {_MEND}")
    return (
        f"(SELECT CASE WHEN ({' OR '.join(doubts)}) AND {_FROM_TEXT_FILE} THEN error({complaint}) ELSE TRUE END "
        f"FROM contexts WHERE typeof({cell}) SIMILAR TO '{types}')"
    )


def _date_doubts(cell: str, reading: Reading, encoding: Encoding | None) -> list[str]:
    """Of the orders that fit every cell, DuckDB takes year-month-day first, then day-month-year."""
    if reading.day_first is None:
        return []
    year, month, day = (f"{part}({as_moment(cell)})" for part in ("year", "month", "day"))
    first, last = 0, 31
    if encoding and encoding.kind == "number":
        ends = np.sinh(encoding.seen) if encoding.squashed else np.array(encoding.seen)
        days = (ends * encoding.scale + encoding.centre).astype("datetime64[D]")
        first, last = (days.astype("datetime64[Y]").astype(int) + 1970 - 2000).tolist()
    # 01/02/24 as 24 February 2001
    as_year = f"{year} BETWEEN 2001 AND {2031 if reading.day_first else 2012}"
    doubts = [f"bool_and({as_year} AND {day} BETWEEN {first - 1} AND {last + _YEARS_AHEAD})"]
    return doubts + [f"(bool_and({day} <= 12) AND bool_or({day} <> {month}))"] * (not reading.day_first)
