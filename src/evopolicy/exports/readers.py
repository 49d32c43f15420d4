"""How a column is read: as plain data for a Python export, and as an expression for an SQL export.

DuckDB guesses a CSV's types before a query sees a cell. A label gets its spelling back where only one
is possible. Where the text is gone, the query stops.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from sqlglot import exp

from evopolicy.exports.contexts import words_of
from evopolicy.policies.encoder import Encoding
from evopolicy.spaces import Reading
from evopolicy.tables import cells

_DATE_PATTERN = cells.PARTS.replace("?<day>", "").replace("?<time>", "")
_MEND = "Read the file as text: CREATE VIEW contexts AS FROM read_csv('FILE', all_varchar = true)."
# A real DATE and a guessed one look alike, so only the catalog can tell.
_FROM_TEXT_FILE = r"EXISTS (FROM duckdb_views() WHERE regexp_matches(sql, '(?i)read_csv|\.[ct]sv\b'))"
_YEARS_AHEAD = 5  # how long after its training table a policy may meet new dates


def instructions(reading: Reading) -> dict[str, Any]:
    """What `exports.cells.read_cell` needs."""
    how: dict[str, Any] = {"kind": reading.kind, "words": words_of(reading)}
    match reading.kind:
        case "number":
            patterns = [cells.PLAIN[False], cells.PLAIN[True]]
            return dict(how, patterns=patterns, currency=cells.CURRENCY_WORDS, comma=reading.decimal_comma)
        case "boolean":
            return how | {"truth": cells.LOOSE_TRUTH}
        case "date":
            preferred, other = cells.BY_ORDER[bool(reading.day_first)], cells.BY_ORDER[not reading.day_first]
            days = [_for_strptime(cells.CLEAR + preferred), _for_strptime(other)]
            how |= {"pattern": _DATE_PATTERN, "days": days, "times": _for_strptime(cells.TIMES)}
            return how | {"unsure": reading.day_first is None, "respellings": cells.RESPELLINGS}
    return {"kind": "text"}


def _for_strptime(forms: Iterable[str]) -> list[str]:
    """Polars's %B also reads a short month, and its %.f an absent fraction."""
    spelt = ((form.replace("%.f", ".%f"), form.replace("%.f", "").replace("%B", "%b")) for form in forms)
    return list(dict.fromkeys(form for pair in spelt for form in pair))


def quoted(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")


def identifier(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def sql_reader(name: str, reading: Reading) -> str:
    """A text's key; else a DOUBLE, NaN for a gap. DuckDB settles each `typeof` before it reads a row."""
    cell = identifier(name)
    if reading.kind == "text":
        return _key(cell)
    how = instructions(reading)
    gaps = ", ".join(quoted(old) for old, new in how["words"].items() if not new)
    parsed = {"number": _number, "boolean": _truth, "date": _date}[reading.kind](how)
    if merges := [f"WHEN {quoted(old)} THEN {quoted(new)}" for old, new in how["words"].items() if new]:
        parsed = let("key", f"CASE key {' '.join(merges)} ELSE key END", parsed)
    complaint = f"{quoted(f'Column {name!r} holds ')} || key || ', which is not clearly a {reading.kind}.'"
    from_key = f"CASE WHEN key IN ({gaps}) THEN 'nan'::DOUBLE ELSE coalesce({parsed}, error({complaint})) END"
    return f"coalesce({_native(cell, reading)}, {let('key', _key(cell), from_key)})"


def _key(cell: str) -> str:
    text = (
        f"CASE WHEN typeof({cell}) IN ('DOUBLE', 'FLOAT') THEN regexp_replace({cell}::VARCHAR, '\\.0$', '') "
        f"ELSE {cell}::VARCHAR END"
    )
    # Python and Polars lower a dotted I and a final sigma by rules that DuckDB lacks.
    text = f"replace({text}, chr(304), 'i' || chr(775))"
    text = rf"regexp_replace({text}, '(\pL)\x{{3a3}}(\PL|$)', '\1' || chr(962) || '\2', 'g')"
    return rf"coalesce(nfc_normalize(lower(trim(regexp_replace({text}, '[\s\v\pZ\x85]+', ' ', 'g')))), '')"


def _native(cell: str, reading: Reading) -> str:
    """The quick way, or NULL where the cell must be read as text."""
    number = f"TRY_CAST({cell} AS DOUBLE)"
    if reading.kind == "boolean":
        return f"CASE WHEN typeof({cell}) = 'BOOLEAN' THEN {number} END"
    if reading.kind == "number":
        plain = f" AND typeof({cell}) <> 'VARCHAR'" if reading.decimal_comma else ""
        return f"CASE WHEN NOT isinf({number}){plain} THEN {number} END"
    dates = "" if reading.missing else "DATE|TIMESTAMP.*"
    moment = f"epoch_us({as_moment(cell)})::DOUBLE"
    return f"CASE WHEN typeof({cell}) SIMILAR TO '{dates}' THEN {moment} END"


def as_moment(cell: str) -> str:
    """DuckDB would move a bare cast into its CSV reader, which then forgets the dates' format."""
    return f"TRY_CAST([{cell}][1] AS TIMESTAMP)"


def let(name: str, value: str, body: str) -> str:
    """`body`, in which `name` stands for `value`."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def _truth(how: dict[str, Any]) -> str:
    cases = " ".join(f"WHEN '{key}' THEN {int(truth)}" for key, truth in how["truth"].items())
    return f"CASE key {cases} END"


def _number(how: dict[str, Any]) -> str:
    bare = f"regexp_replace(key, {quoted(how['currency'])}, '\\1')"
    bare = f"trim(regexp_replace({bare}, '\\p{{Sc}}|%$', '', 'g'))"
    for pattern, replacement in (
        ("[ '\\x{2019}](\\d{3})", "\\1"),
        ("^\\((.*)\\)$|^(.*\\d)-$", "-\\1\\2"),
        ("^[\\x{2212}-] ?", "-"),
    ):
        bare = f"regexp_replace({bare}, {quoted(pattern)}, '{replacement}', 'g')"
    point, comma = (f"regexp_matches(bare, '{pattern}')" for pattern in how["patterns"])
    prefers_comma = (
        "NOT regexp_matches(bare, '^[+-]?0\\.')" if how["comma"] else "regexp_matches(bare, '^[+-]?0,')"
    )
    unclear = f"WHEN {comma} AND contains(bare, ',') THEN NULL " if how["comma"] is None else ""
    digits = (
        f"CASE WHEN {comma} AND (NOT {point} OR {prefers_comma}) THEN replace(replace(bare, '.', ''), ',', '.') "
        f"{unclear}WHEN {point} THEN replace(bare, ',', '') END"
    )
    return f"TRY_CAST({let('bare', bare, digits)} AS DOUBLE) / CASE WHEN suffix(key, '%') THEN 100 ELSE 1 END"


def _date(how: dict[str, Any]) -> str:
    respelt = "key"
    for pattern, replacement in how["respellings"]:
        respelt = f"regexp_replace({respelt}, '{pattern}', '{replacement}')"
    day, clock = (f"regexp_extract(respelt, '{how['pattern']}', {part})" for part in (1, 2))
    day = f"regexp_replace({day}, '[-/., ]+', '-', 'g')"
    clock = rf"regexp_replace(coalesce(nullif({clock}, ''), '0:00'), ' ?([ap]m)', ' \1')"

    def read(forms: list[str]) -> str:
        # %Y would read the 24 of 01/02/24 as the year 24.
        readings = ", ".join(f"try_strptime(day, '{form}')" for form in forms)
        return f"list_filter([{readings}], lambda moment: year(moment) >= 1000)[1]"

    chosen = "coalesce(days[1], days[2])"
    chosen = f"CASE WHEN days[1] <> days[2] THEN NULL ELSE {chosen} END" if how["unsure"] else chosen
    date = let("days", let("day", day, f"[{', '.join(map(read, how['days']))}]"), chosen)
    moment = f"epoch_us({date}::DATE + try_strptime({clock}, {how['times']})::TIME)::DOUBLE"
    return let("respelt", respelt, moment)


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
        for label, literal in sorted(literals.items()):
            alike[literal].append(label)
        cases = [
            f"WHEN {quoted(literal)} THEN {quoted(keys[0]) if len(keys) == 1 else lost}"
            for literal, keys in alike.items()
            if keys != [literal] and any(label in asked for label in keys)
        ]
        if cases:
            spelt = f"CASE {compared} {' '.join(cases)} ELSE key END"
            branches.append(f"WHEN {typed} SIMILAR TO '{types}' THEN {spelt}")
    # Dates and times are printed in ISO form, whatever the file said.
    dated = [label for label in asked if re.search(r"\d[-/.]\d+[-/.]\d|\d:\d", label)]
    if not all(re.fullmatch(r"\d{4}-\d\d-\d\d", label) for label in dated):
        same = ", ".join(quoted(label) for label in sorted({"", *asked}) if not label or label[0].isdigit())
        branches.append(f"WHEN {typed} SIMILAR TO 'DATE|TIME.*' AND key NOT IN ({same}) THEN {lost}")
    return let("key", key, f"CASE {' '.join(branches)} ELSE key END") if branches else key


def _truths(keys: Iterable[str]) -> dict[str, str]:
    guessed = ("true", "false", "t", "f", "yes", "no")
    return {key: str(cells.LOOSE_TRUTH[key]).lower() for key in keys if key in guessed}


def _integers(keys: Iterable[str]) -> dict[str, str]:
    return {key: str(int(key)) for key in keys if re.fullmatch(r"[+-]?[0-9]{1,99}", key)}


def _reals(keys: Iterable[str]) -> dict[str, str]:
    number = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?"
    return {key: cells.key_of(float(key)) for key in keys if re.fullmatch(number, key)}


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
