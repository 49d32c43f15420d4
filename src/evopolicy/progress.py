"""Notes and progress bars, on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

# Markup is off because notes quote the user's own column names and labels.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_logger = logging.getLogger("evopolicy")


def _wanted() -> bool:
    """`logging.getLogger("evopolicy").setLevel("WARNING")` silences notes and bars."""
    return _logger.level <= logging.INFO


def _animated() -> bool:
    return _wanted() and (_console.is_terminal or _console.is_jupyter)


def say(note: str) -> None:
    if _wanted():
        _console.print(note)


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
