"""What the runs of all studies share: a summary, one saved record, a report and a scratchpad."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

from evopolicy.errors import InputError, unknown
from evopolicy.report.shell import REPORT, Page
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import AnyRecord

if TYPE_CHECKING:
    from fastapi import FastAPI

_PART = "study"


class StudyRun(ABC, Generic[AnyRecord]):
    kind: ClassVar[str]  # the summary's "kind", and the study's command
    record: type[AnyRecord]

    def __init__(self, summary: dict[str, Any], study: AnyRecord) -> None:
        self.summary, self.study = summary, study

    @abstractmethod
    def report(self) -> Page: ...

    @abstractmethod
    def app(self) -> "FastAPI":
        """The scratchpad and its API, as `evopolicy serve` runs them."""

    @classmethod
    def open(cls, folder: Path, summary: dict[str, Any]) -> Self:
        return cls(summary, read_part(folder, _PART, cls.record))

    @classmethod
    def of(cls, run: Self | str | PathLike[str]) -> Self:
        """The run itself, or the one in that folder."""
        if not isinstance(run, str | PathLike):
            return run
        summary = read_summary(Path(run))
        if summary.get("kind") != cls.kind:
            raise InputError(
                f"{run} holds a {summary.get('kind')} run. Give one from `evopolicy {cls.kind} fit`."
            )
        return cls.open(Path(run), summary)

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        write_run(Path(out), self.summary, {_PART: self.study}, {REPORT: self.report().html()}, overwrite)

    def position_of(self, policy: str) -> int:
        """Where a policy is in the saved front."""
        ids = [each["id"] for each in self.summary["policies"]]
        if policy not in ids:
            raise unknown("policy", policy, ids)
        return ids.index(policy)

    def _repr_html_(self) -> str:
        return self.report().in_notebook()
