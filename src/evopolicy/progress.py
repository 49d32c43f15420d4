"""Notes, warnings and progress bars: on standard error, and as records of the logger `evopolicy`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

# Markup is off because notes quote the user's own column names and labels.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_logger = logging.getLogger("evopolicy")


def _shown(level: int) -> bool:
    """Notes show until the user sets a level, for which the root logger's default does not count."""
    chosen = _logger.level != logging.NOTSET or _logger.getEffectiveLevel() != logging.WARNING
    return _logger.isEnabledFor(max(level, logging.NOTSET if chosen else logging.WARNING))


def _animated() -> bool:
    return _shown(logging.INFO) and (_console.is_terminal or _console.is_jupyter)


def _printed_by_a_handler(level: int) -> bool:
    handlers = _logger.handlers + (logging.root.handlers if _logger.propagate else [])
    return _logger.isEnabledFor(level) and any(
        handler.level <= level
        and (isinstance(handler, RichHandler) or getattr(handler, "stream", None) in (sys.stderr, sys.stdout))
        for handler in handlers
    )


def _log(level: int, text: str, prefix: str = "") -> None:
    if _logger.hasHandlers():  # with none, `logging` would print warnings itself, across the bar
        _logger.log(level, text, stacklevel=3)
    if _shown(level) and not _printed_by_a_handler(level):
        _console.print(prefix + text)


def say(note: str) -> None:
    _log(logging.INFO, note)


def warn(text: str) -> None:
    """Printed after "Warning: ", which `text` leaves out."""
    _log(logging.WARNING, text, "Warning: ")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """A bar with the time left. Yields `show(share_done, detail)`."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[detail]}", markup=False),
    )
    with Progress(*columns, console=_console, transient=True, disable=not _animated()) as bar:
        task = bar.add_task(title, total=1.0, detail="")
        yield lambda done, detail: bar.update(task, completed=done, detail=detail)


@contextmanager
def step(title: str) -> Iterator[None]:
    """A spinner for work whose length is not known."""
    with _console.status(title) if _animated() else nullcontext():
        yield
