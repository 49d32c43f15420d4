"""Numbers as people write them: 1,234.5 and 1.234,5, currency signs, percentages, (negatives)."""

import polars as pl

from evopolicy.errors import InputError

PLAIN = {
    False: r"^[+-]?(\d{1,3}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?(e[+-]?\d+)?$",
    True: r"^[+-]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?$",
}
_CODES = r"usd|eur|gbp|chf|jpy|cny|inr|brl|cad|aud|sek|nok|dkk|pln|czk|kr\.?|zł|kč"
CURRENCY_WORDS = rf"^(-?)(?:(?:{_CODES}) |(?:us|nz|hk|[acrs])\$)| (?:{_CODES})$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # as thousands, or with three decimals
_FEWEST_GROUPED, _FEWEST_WHOLE = 12, 4  # fewer whole numbers could be codes for a gap


def _bare(keys: pl.Series) -> pl.Series:
    return (
        keys.str.replace(CURRENCY_WORDS, "$1")
        .str.replace_all(r"\p{Sc}|%$", "")
        .str.strip_chars()
        .str.replace_all(r"[ '\u2019](\d{3})", "$1")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
        .str.replace(r"^[\u2212-] ?", "-")
    )


def are_plain(cells: pl.Series) -> bool:
    """Whether all are numbers as programs write them. Most columns are, and need no closer look."""
    return bool(cells.cast(pl.Float64, strict=False).is_finite().sum() == cells.count())


def decimal_mark_evidence(keys: pl.Series) -> bool | None:
    """True if the cells that can be read only one way have a decimal comma, False if a point."""
    if are_plain(keys):
        return False if (keys.str.contains(".", literal=True) & ~keys.str.contains(_GROUPED)).any() else None
    bare = _bare(keys)
    point, comma = (bare.str.contains(PLAIN[mark]) for mark in (False, True))
    # A thousands mark never follows a lone 0.
    for_point = (point & (~comma | bare.str.contains(r"^[+-]?0\."))).sum()
    for_comma = (comma & (~point | bare.str.contains(r"^[+-]?0,"))).sum()
    return None if for_point == for_comma else for_comma > for_point


def decimal_mark_habit(keys: pl.Series) -> bool | None:
    """What a whole column suggests, where no single cell can be read only one way."""
    if keys.str.contains(r"[$£¥] ?[1-9]\d{0,2},\d{3}\)?$").any():
        return False
    # Whoever writes 950 and 1.200 means thousands: decimals would be 950.000 and 1.200, or 950 and 1.2.
    bare = _bare(keys).drop_nulls().unique()
    grouped = bare.filter(bare.str.contains(_GROUPED))
    whole = bare.str.contains(r"^[+-]?[1-9]\d{0,2}$").sum() >= _FEWEST_WHOLE
    if whole and len(grouped) >= _FEWEST_GROUPED and grouped.str.ends_with("0").any():
        return bool(grouped.str.contains(".", literal=True).any())
    return None


def parse_numbers(keys: pl.Series, decimal_comma: bool | None) -> pl.Series:
    """Float64, null where a key is no number. The cells' own evidence outranks `decimal_comma`."""
    bare = _bare(keys)
    evidence = decimal_mark_evidence(keys)
    comma = decimal_comma if evidence is None else evidence
    if comma is None and (unclear := bare.str.contains(r"^[+-]?\d{1,3},\d{3}$")).any():
        raise InputError(
            f"In column {keys.name!r}, the comma in {keys.filter(unclear)[0]!r} could mark decimals or "
            "thousands. Save the numbers without thousands marks, or set `decimal_comma` for that column "
            "in problem.toml."
        )
    digits = (
        bare.str.replace_all(".", "", literal=True).str.replace(",", ".")
        if comma
        else bare.str.replace_all(",", "")
    )
    numbers = digits.cast(pl.Float64, strict=False).zip_with(
        bare.str.contains(PLAIN[bool(comma)]).fill_null(False), pl.Series([None], dtype=pl.Float64)
    )
    return numbers.zip_with(~keys.str.ends_with("%").fill_null(False), numbers / 100)
