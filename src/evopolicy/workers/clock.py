"""The time limit on an evaluation. It runs outside the interpreter, so it also ends code stuck in a C library."""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_running: list[tuple[float, TextIO]] = []


@contextmanager
def limited(seconds: float | None, evaluations: int, notes: TextIO) -> Iterator[None]:
    """End this process if the block takes longer than its evaluations may, and note where it was."""
    if seconds is None:
        yield
        return
    _running.append((seconds, notes))
    faulthandler.dump_traceback_later(seconds * evaluations, exit=True, file=notes)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        _running.clear()


def next_evaluation() -> None:
    """Where they run one after another, each gets its own time and no more."""
    for seconds, notes in _running:
        faulthandler.dump_traceback_later(seconds, exit=True, file=notes)
