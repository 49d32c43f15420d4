"""How a search keeps its state in the run's checkpoint, and finds it again after `resume`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from time import monotonic

from safetensors import SafetensorError

from evopolicy.runs.checkpoint import Checkpoint
from evopolicy.runs.folder import UNFINISHED, damaged
from evopolicy.runs.record import AnyRecord, Record, pack, unpack

LEAST_PAUSE = 1.0  # seconds between writes
_MOST_SHARE = 0.02  # of the time that may go on writing


class Journal:
    def __init__(self, folder: Path, checkpoint: Checkpoint) -> None:
        self.folder, self.checkpoint = folder, checkpoint
        self.unwritten: dict[str, tuple[Record, float]] = {}
        self.due = monotonic() + LEAST_PAUSE

    def write(self) -> None:
        started, request = monotonic(), self.checkpoint.request
        seconds = request.seconds | {name: spent for name, (_, spent) in self.unwritten.items()}
        stages = self.checkpoint.stages | {name: pack(record) for name, (record, _) in self.unwritten.items()}
        self.checkpoint = Checkpoint(request.model_copy(update={"seconds": seconds}), stages)
        self.checkpoint.write(self.folder)
        self.unwritten = {}
        self.due = monotonic() + max(LEAST_PAUSE, (monotonic() - started) / _MOST_SHARE)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def journaling(journal: Journal | None) -> Iterator[None]:
    """With None, as for a run that is not saved, the block's searches keep nothing."""
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)


def remember(stage: str, record: Record, seconds: float) -> None:
    """Offer a stage's whole state after `seconds` of search. It is written when a write is due."""
    if journal := _journal.get():
        journal.unwritten[stage] = record, seconds
        if monotonic() >= journal.due:
            journal.write()


def recall(stage: str, kind: type[AnyRecord]) -> AnyRecord | None:
    """What the stage remembered last, if this run is being resumed."""
    journal = _journal.get()
    if journal is None or stage not in journal.checkpoint.stages:
        return None
    try:
        return unpack(kind, *journal.checkpoint.stages[stage])
    except (SafetensorError, ValueError) as error:
        raise damaged(journal.folder, UNFINISHED, error) from error


def earlier_results() -> int:
    """How often this run was finished, and so shown to the user, before it was resumed."""
    journal = _journal.get()
    return journal.checkpoint.request.results if journal else 0
