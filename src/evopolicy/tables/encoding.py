"""Bytes as text, for every text file that users bring.

No file says which code page it is in, and a wrong guess garbles its labels, so the user states it.
"""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from io import BufferedReader, TextIOWrapper
from math import inf
from typing import Any, cast

from charset_normalizer import from_bytes

from evopolicy.errors import InputError

EXAMPLES = "windows-1252 (Western Europe, the Americas), windows-1250 (Central Europe) or cp932 (Shift-JIS)"
_UNICODE = ("utf-8", "utf-16")
_PASS_FOR_UTF_8 = ("utf-7", "utf-16-", "utf-32", "iso2022", "hz")
_allowed: ContextVar[tuple[str, ...]] = ContextVar("encodings", default=_UNICODE)


@contextmanager
def decoding(encoding: str | None) -> Iterator[None]:
    """Within the block, files that are not Unicode are in this encoding."""
    allowed = _allowed.get()
    if encoding:
        try:
            name = codecs.lookup(encoding).name
        except LookupError as error:
            raise InputError(f"There is no encoding {encoding!r}. Give one such as {EXAMPLES}.") from error
        allowed = (name,) if name.startswith(_PASS_FOR_UTF_8) else (*_UNICODE, name)
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def decodes[Command: Callable[..., Any]](command: Command) -> Command:
    """Serve a command's keyword `encoding`, for every file that it reads."""

    @wraps(command)
    def start(*positional: Any, **keywords: Any) -> Any:
        with decoding(keywords.get("encoding")):
            return command(*positional, **keywords)

    return cast(Command, start)


def decoded(content: bytes) -> str:
    return _as_text(content).replace("\r\n", "\n").replace("\r", "\n")


def decoded_parts(file: BufferedReader, size: int | None) -> Iterator[str]:
    """Whole lines with their ends as written, about `size` bytes at a time or else all at once."""
    allowed = _allowed.get()
    if size is None:
        yield _as_text(file.read())
    elif len(allowed) == 1 or file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # In these, the byte of a line feed need not end a line.
        text = TextIOWrapper(file, allowed[0] if len(allowed) == 1 else "utf-16", newline="")
        while lines := text.read(size) + text.readline():
            yield lines.removeprefix("\ufeff")
    else:
        above = 0
        while content := file.read(size) + file.readline():
            yield _as_text(content, above)
            above += content.count(b"\n")


def _as_text(content: bytes, lines_above: int = 0) -> str:
    allowed = list(_allowed.get())
    # A sample of one character leaves the library nothing to guess from: what is valid Unicode is Unicode.
    match = from_bytes(
        content, steps=1, chunk_size=1, threshold=inf, cp_isolation=allowed, preemptive_behaviour=False
    ).best()
    if match is None:
        names = " or ".join(map(str.upper, dict.fromkeys(allowed)))
        raise UnicodeError(f"it is not text in {names}{_evidence(content, lines_above)}")
    return str(match)


def _evidence(content: bytes, lines_above: int) -> str:
    """For the message: where the first byte stands that UTF-8 cannot have."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = lines_above + content.count(b"\n", 0, error.start) + 1
        return f" (line {line:,} has {str(content[max(0, error.start - 6) : error.start + 6])[1:]})"
    return ""
