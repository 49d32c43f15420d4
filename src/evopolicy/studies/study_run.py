"""What the runs of all studies share: one saved record, and a scratchpad."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from evopolicy.results.run import Run
from evopolicy.runs.folder import FORMAT, read_part
from evopolicy.runs.record import Record

if TYPE_CHECKING:
    from fastapi import FastAPI

_PART = "study"


class StudySummary(TypedDict):
    """The keys that every study's summary.json has."""

    format: int
    kind: str
    verdict: None
    caveat: str
    warnings: list[str]
    seed: int
    generations: int
    stopped: str | None
    seconds: float
    policies: list[dict[str, Any]]  # each has an `id`, and its `predicted` objectives
    methods: dict[str, dict[str, Any]]  # by name, a front's `points` and its metrics


class StudyRun[AnyRecord: Record](Run[Any]):
    """A subclass names its `kind`, which is also its command, and its `record`. It may give `summary` a type."""

    record: type[AnyRecord]

    def __init__(self, summary: Any, study: AnyRecord) -> None:
        self.summary, self.study = summary, study

    @abstractmethod
    def app(self) -> "FastAPI":
        """The scratchpad and its API, as `evopolicy serve` runs them."""

    @classmethod
    def finished(cls, study: AnyRecord, findings: dict[str, Any]) -> Self:
        return cls({"format": FORMAT, "kind": cls.kind, "verdict": None, **findings}, study)

    @classmethod
    def open(cls, folder: Path, summary: Any) -> Self:
        return cls(summary, read_part(folder, _PART, cls.record))

    def parts(self) -> dict[str, Record]:
        return {_PART: self.study}
