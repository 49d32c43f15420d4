"""Cells as values, read the way `prescribe` reads them. Python exports hold a copy of this file."""

import math
import random
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any


def key_of(cell: object) -> str:
    """Text is compared trimmed and in lower case."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else unicodedata.normalize("NFC", " ".join(str(cell).split()).lower())


def read_cell(row: Mapping[Any, Any], name: str, how: Mapping[str, Any]) -> object:
    """A text's key; else a number, NaN for a gap. A date is microseconds since 1970."""
    names = [name] if name in row else [other for other in row if key_of(other) == key_of(name)]
    if len(names) != 1:
        raise KeyError(f"The row needs the column {name!r}. For a gap, give None.")
    cell, kind = row[names[0]], how["kind"]
    if kind == "number" and isinstance(cell, (int, float)) and not math.isinf(cell):
        return float(cell)
    key = key_of(cell)
    if kind == "text":
        return key
    key = how["words"].get(key, key)
    if not key:
        return math.nan
    if kind == "number" and not isinstance(cell, (str, date)):
        value = cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
    else:
        value = how["truth"].get(key) if kind == "boolean" else _PARSERS[kind](key, how)
    if value is None or math.isinf(value):
        raise ValueError(f"Column {name!r} holds {cell!r}, which is not clearly a {kind}.")
    return float(value)


def draw_lot() -> float:
    """For a lottery. `random.seed` makes its draws repeatable."""
    return random.random()


def _parse_number(key: str, how: Mapping[str, Any]) -> Any:
    bare = re.sub(how["currency"], r"\1", key, count=1).removesuffix("%")
    bare = "".join(letter for letter in bare if unicodedata.category(letter) != "Sc").strip()
    bare = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", re.sub("[ '\u2019](\\d{3})", r"\1", bare))
    bare = re.sub("^[\u2212-] ?", "-", bare)
    point, comma = (bool(re.match(pattern, bare)) for pattern in how["patterns"])
    if point and comma:
        comma = bool(re.match(r"[+-]?0,", bare) or (how["comma"] and not re.match(r"[+-]?0\.", bare)))
        if not comma and how["comma"] is None and "," in bare:
            return None
    with suppress(ValueError):
        if point or comma:
            number = float(bare.replace(".", "").replace(",", ".") if comma else bare.replace(",", ""))
            return number / 100 if key.endswith("%") else number
    return None


def _parse_date(key: str, how: Mapping[str, Any]) -> Any:
    for pattern, replacement in how["respellings"]:
        key = re.sub(pattern, replacement, key, count=1)
    parts = re.match(how["pattern"], key)
    if not parts:
        return None
    day = re.sub(r"[-/., ]+", "-", parts[1])
    clock = re.sub(r" ?([ap]m)", r" \1", re.sub(r"(\.\d{6})\d+", r"\1", parts[2] or "0:00"))
    first, second = (_moment(day, forms) for forms in how["days"])
    time = _moment(clock, how["times"])
    if not time or not (first or second) or (first and second and first != second and how["unsure"]):
        return None
    return (datetime.combine(first or second, time.time()) - datetime(1970, 1, 1)) / timedelta(microseconds=1)


def _moment(text: str, forms: list[str]) -> Any:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return None


_PARSERS = {"number": _parse_number, "date": _parse_date}
