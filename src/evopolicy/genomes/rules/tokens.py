"""One line of a rules file as words, names, labels, numbers and symbols."""

import re
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from evopolicy.errors import InputError, unknown
from evopolicy.genomes.rules.text import KEYWORDS
from evopolicy.tables.values import key_of

MOST_CHARACTERS = 100_000  # of a line

# Word processors and spreadsheets put these in place of what was typed.
_TYPED = {"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "<>": "!=", "==": "=", "=>": ">=", "=<": "<="}
_TYPED |= {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "**": "^"}
_TOKEN = re.compile(
    r"""\s*(?:(?P<comment>\#.*|--\s.*|$)
    |'(?P<label>(?:[^']|'')*)'|[\u2018\u201a](?P<curly_label>[^\u2018\u201a]*?)[\u2018\u2019](?!\w)
    |"(?P<name>(?:[^"]|"")*)"|[\u201c\u201e](?P<curly_name>[^\u201c-\u201e]*)[\u201c\u201d]
    |(?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?!\w)
    |(?P<word>\w+)|(?P<symbol><=|>=|!=|<>|==|=>|=<|\*\*|\S))""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str  # label, name, number, word or symbol
    text: str


def plain(text: object) -> str:
    """What is left of a name or label when case, spacing, curly apostrophes and control characters are ignored."""
    return key_of("".join(each if each.isprintable() else " " for each in str(text)).replace("\u2019", "'"))


def finite(number: float) -> float:
    if not isfinite(number):
        raise InputError("A number is too large.")
    return number


class Tokens:
    def __init__(self, line: str) -> None:
        if len(line) > MOST_CHARACTERS:
            raise InputError(f"It has {len(line):,} characters; the limit is {MOST_CHARACTERS:,}.")
        self.rest: list[Token] = []
        for match in _TOKEN.finditer(line):
            kind = (match.lastgroup or "comment").removeprefix("curly_")
            if kind == "comment":
                break
            text = match[match.lastgroup or 0]
            if kind == "symbol" and text in "'\"":
                raise InputError(f"A quote {text} is not closed.")
            mark = {"label": "'", "name": '"'}.get(match.lastgroup or "")
            text = (
                text.replace(mark * 2, mark) if mark else _TYPED.get(text, text) if kind == "symbol" else text
            )
            self.rest.append(Token(kind, text))

    def accept(self, *words: str) -> bool:
        """Take these keywords or symbols if they come next."""
        ahead = [token.text.lower() for token in self.rest[: len(words)] if token.kind in ("word", "symbol")]
        if ahead != list(words):
            return False
        del self.rest[: len(words)]
        return True

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.unexpected(word.upper())

    def unexpected(self, wanted: str) -> InputError:
        found = repr(self.rest[0].text) if self.rest else "the end of the line"
        hint = " Write each alternative as a rule of its own." if self.accept("or") else ""
        return InputError(f"Expected {wanted}, but found {found}.{hint}")

    def next_is(self, *kinds: str) -> bool:
        return bool(self.rest) and self.rest[0].kind in kinds

    def number(self) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        if not self.next_is("number"):
            raise self.unexpected("a number")
        return finite(sign * float(self.rest.pop(0).text.replace(",", "")))

    def text(self, what: str) -> str:
        """Something quoted, or a number, or bare words up to the next keyword."""
        if self.next_is("label", "name"):
            return self.rest.pop(0).text
        words = ["-"] if self.accept("-") else []
        while self.next_is("word", "number") and self.rest[0].text.lower() not in KEYWORDS - {
            "true",
            "false",
        }:
            words.append(self.rest.pop(0).text)
        if not words:
            raise self.unexpected(what)
        return " ".join(words).replace("- ", "-")

    def one_of(self, what: str, names: Sequence[str]) -> int:
        return position(what, self.text(f"the name of a {what}".replace(" a a", " an a")), names)


def position(what: str, text: str, names: Sequence[str]) -> int:
    """An exact spelling wins."""
    if text in names:
        return names.index(text)
    if plain(text) in (known := [plain(name) for name in names]):
        return known.index(plain(text))
    raise unknown(what, text, names)
