"""What the runs of all studies share: one saved record, and a scratchpad."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self

from evopolicy.results.run import Run
from evopolicy.runs.folder import read_part
from evopolicy.runs.record import AnyRecord, Record

if TYPE_CHECKING:
    from fastapi import FastAPI

_PART = "study"


class StudyRun(Run[Any], Generic[AnyRecord]):
    """A subclass names its `kind`, which is also its command, and its `record`. It may give `summary` a type."""

    record: type[AnyRecord]

    def __init__(self, summary: Any, study: AnyRecord) -> None:
        self.summary, self.study = summary, study

    @abstractmethod
    def app(self) -> "FastAPI":
        """The scratchpad and its API, as `evopolicy serve` runs them."""

    @classmethod
    def open(cls, folder: Path, summary: Any) -> Self:
        return cls(summary, read_part(folder, _PART, cls.record))

    def parts(self) -> dict[str, Record]:
        return {_PART: self.study}
