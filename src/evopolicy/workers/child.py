"""Inside a worker process: open the work once, do each job, and leave a note if one hangs or crashes."""

import faulthandler
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from evopolicy.errors import InputError
from evopolicy.runs.user_code import RECEIVED, Sources
from evopolicy.threads import use_threads

_SECONDS_TO_OPEN = 600.0  # at least, since it may compile


@dataclass(frozen=True)
class Work:
    name: str
    opener: bytes  # a pickled function that returns the function that does a job
    sources: Sources  # the user's files that it names
    timeout: float | None  # for one evaluation
    version: str


class Job(NamedTuple):
    arguments: tuple[Any, ...]
    evaluations: int = 1


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a job that hung or crashed."""

    cause: str


_work: Work
_notes: TextIO


def begin(work: Work, notes: Path, parent: int) -> None:
    global _work, _notes
    # Ctrl-C is for the parent, which then keeps the best so far.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _work, _notes = work, notes.open("w")
    faulthandler.enable(_notes)
    threading.Thread(target=_end_with, args=(parent, notes), daemon=True).start()


def _end_with(parent: int, notes: Path) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    notes.unlink(missing_ok=True)
    os._exit(1)


def do(job: Job | None) -> Any:
    """With None it only gets ready."""
    with use_threads(1):
        function = _opened()
        return job and _within(_work.timeout and _work.timeout * job.evaluations, function, *job.arguments)


@cache
def _opened() -> Callable[..., Any]:
    if (ours := version("evopolicy")) != _work.version:
        raise InputError(f"A worker has evopolicy {ours}, not {_work.version}. Install the same everywhere.")
    RECEIVED.update(_work.sources)
    try:
        return _within(_work.timeout and max(_work.timeout, _SECONDS_TO_OPEN), pickle.loads(_work.opener))
    except Exception as error:
        raise InputError(
            f"A worker cannot open {_work.name}: {error}. What it imports must be installed on the workers too."
        ) from error


def _within(seconds: float | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """This clock runs outside the interpreter, so it also ends code that is stuck in a C library."""
    if seconds is None:
        return function(*arguments)
    faulthandler.dump_traceback_later(seconds, exit=True, file=_notes)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
