"""What all finished runs share: a summary, saved parts and a report. `load` opens a run of any kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from evopolicy.errors import InputError, unknown
from evopolicy.report.shell import REPORT, Page
from evopolicy.runs.folder import read_summary, write_run
from evopolicy.runs.record import Record

# By the summary's "kind". Imported on demand, so a task's run loads no table library.
KINDS = {
    "table": "evopolicy.results.table_run:TableRun",
    "task": "evopolicy.results.task_run:TaskRun",
    "covid": "evopolicy.studies.covid.run:CovidRun",
    "landuse": "evopolicy.studies.landuse.run:LandRun",
}


class Run[Summary: Mapping[str, Any]](ABC):
    """A finished run, in memory or opened from its folder. `summary` is the content of summary.json."""

    kind: ClassVar[str]
    summary: Summary

    @classmethod
    @abstractmethod
    def open(cls, folder: Path, summary: Any) -> Self:
        """The run in a folder whose summary has been read."""

    @abstractmethod
    def parts(self) -> Mapping[str, Record | bytes]:
        """What is saved beside the summary and the report: records by name, and other files by theirs."""

    @abstractmethod
    def report(self) -> Page: ...

    @classmethod
    def of(cls, run: Run[Any] | str | PathLike[str]) -> Self:
        """The run itself, or the one in that folder. A run of another kind is refused."""
        if isinstance(run, cls):
            return run
        if not isinstance(run, Run | str | PathLike):
            raise InputError(f"Give a run or its folder, not a {type(run).__name__}.")
        summary = run.summary if isinstance(run, Run) else read_summary(Path(run))
        if isinstance(run, Run) or summary.get("kind") != cls.kind:
            command = {"table": "fit", "task": "evolve"}.get(cls.kind, f"{cls.kind} fit")
            subject = "That is" if isinstance(run, Run) else f"{run} holds"
            raise InputError(f"{subject} a {summary.get('kind')} run. Give one from `evopolicy {command}`.")
        return cls.open(Path(run), summary)

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        parts = {REPORT: self.report().html().encode(), **self.parts()}
        write_run(Path(out), self.summary, parts, overwrite=overwrite)

    def with_summary(self, summary: Summary) -> Self:
        """A copy with another summary. A run's own summary never changes."""
        other = copy(self)
        vars(other)["summary"] = summary
        return other

    @property
    def ids(self) -> list[str]:
        """Those of the policies that the summary lists, in its order."""
        return [policy["id"] for policy in self.summary["policies"]]

    def position_of(self, policy: str) -> int:
        if policy not in self.ids:
            raise unknown("policy", policy, self.ids)
        return self.ids.index(policy)

    def _repr_html_(self) -> str:
        return self.report().in_notebook()


def load(run: Run[Any] | str | PathLike[str]) -> Run[Any]:
    """The run saved in a folder. Opening it executes nothing from it.

    A run is returned as it is. Where the kind is known, `TableRun.of` or `TaskRun.of` tells a type checker too.
    """
    if isinstance(run, Run):
        return run
    summary = read_summary(folder := Path(run))
    if (kind := summary.get("kind")) in ("learner", "evolution"):
        raise InputError(f"{folder} holds a search in progress. Open it with evopolicy.{kind.title()}.open.")
    if kind not in KINDS:
        raise InputError(f"The run in {folder} is of the unknown kind {kind!r}.")
    return resolve_name(KINDS[kind]).open(folder, summary)
