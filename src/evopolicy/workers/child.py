"""Inside a worker process: open the work once, do each job, and leave a note if one hangs or crashes."""

import faulthandler
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any, NamedTuple, TextIO

from evopolicy.errors import InputError
from evopolicy.runs.user_code import RECEIVED, Sources
from evopolicy.threads import use_threads

_SECONDS_TO_OPEN = 600.0  # at least, since it may compile
# Once the worker or its parent is gone, this ends the worker and whatever it started. A thread could not,
# since a simulator may hold the GIL and a crash leaves no thread.
_REAPER = 'while kill -0 $1 && kill -0 $2; do sleep 0.5; done; kill -0 $1 || rm -f "$3"; kill -9 0'
_running: list[tuple[float, TextIO]] = []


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
_reapers: list[Popen[bytes]] = []


def begin(work: Work, notes: Path, parent: int) -> None:
    global _work, _notes
    # Ctrl-C is for the parent, which then keeps the best so far.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _work, _notes = work, notes.open("w")
    faulthandler.enable(_notes, c_stack=False)
    if os.name == "posix":
        os.setpgrp()
        words = ["/bin/sh", "-c", _REAPER, "evopolicy-reaper", str(parent), str(os.getpid()), str(notes)]
        _reapers.append(Popen(words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL))


def do(job: Job | None) -> object:
    """With None it only gets ready."""
    with use_threads(1):
        function = _opened()
        if job is None:
            return None
        with limited(_work.timeout, job.evaluations, _notes):
            return function(*job.arguments)


@cache
def _opened() -> Callable[..., Any]:
    if (ours := version("evopolicy")) != _work.version:
        raise InputError(f"A worker has evopolicy {ours}, not {_work.version}. Install the same everywhere.")
    RECEIVED.update(_work.sources)
    try:
        with limited(_work.timeout and max(_work.timeout, _SECONDS_TO_OPEN), 1, _notes):
            return pickle.loads(_work.opener)()
    except Exception as error:
        raise InputError(
            f"A worker cannot open {_work.name}: {error}. What it imports must be installed on the workers too."
        ) from error


@contextmanager
def limited(seconds: float | None, evaluations: int, notes: TextIO) -> Iterator[None]:
    """End this process if the block takes longer than its evaluations may, and note where it was.

    The clock runs outside the interpreter, so it also ends code that is stuck in a C library.
    """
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
