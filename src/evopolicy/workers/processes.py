"""Worker processes on one machine. One that hangs or crashes costs only its own job, and is replaced."""

import os
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from loky import ProcessPoolExecutor

from evopolicy.runs.user_code import users_place
from evopolicy.workers.child import Failure, Job, Work, begin, do

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 600  # then a process ends, until there is a job for it again


class _Process:
    def __init__(self, work: Work) -> None:
        handle, name = tempfile.mkstemp(prefix="evopolicy-worker-")
        os.close(handle)
        self.work, self.notes, self.closed = work, Path(name), False
        self._start()

    def _start(self) -> None:
        arguments = (self.work, self.notes, os.getpid())
        self.pool = ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=begin, initargs=arguments, env=_ONE_THREAD
        )
        self.pool.submit(do, None)

    def run(self, job: Job | None) -> object:
        try:
            return self.pool.submit(do, job).result()
        except BrokenExecutor as error:
            if self.closed:
                raise
            cause = _cause(self.notes.read_text(errors="replace"), str(error), self.work.timeout)
            self.pool.shutdown(kill_workers=True)
            self._start()
            return Failure(cause)

    def close(self) -> None:
        self.closed = True
        self.pool.shutdown(kill_workers=True)
        self.notes.unlink(missing_ok=True)


def _cause(notes: str, ending: str, timeout: float | None) -> str:
    """From what `faulthandler` wrote, which lists the main thread last, and how the process ended."""
    stack = re.findall(r'File "(.*)", line (\d+) in (.*)', notes.rpartition("most recent call first")[2])
    place = f" {users_place(stack)}" if stack else ""
    if notes.startswith("Timeout"):
        return f"took longer than --timeout {timeout:g}{place}"
    if fatal := re.search(r"Fatal Python error: (.*)", notes):
        return f"crashed ({fatal[1]}){place}"
    if "SIGKILL" in ending:
        return "was killed, perhaps for want of memory"
    status = re.search(r"exit codes of the workers are \{(.*?)\}", ending)
    return "ended its process" + (f" with {status[1]}" if status else "")


class Processes:
    """They start at once, and get ready in the background."""

    shares = 3  # jobs for each, so that a long one does not leave the others idle

    def __init__(self, work: Work, count: int) -> None:
        self.count, self._all = count, [_Process(work) for _ in range(count)]
        self._threads = ThreadPoolExecutor(count, "evopolicy-worker")
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        for process in self._all:
            self._idle.put(process)

    def run(self, job: Job | None) -> object:
        process = self._idle.get()
        try:
            return process.run(job)
        finally:
            self._idle.put(process)

    def map(self, jobs: Sequence[Job | None]) -> list[Any]:
        return list(self._threads.map(self.run, jobs))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._all:
            process.close()
