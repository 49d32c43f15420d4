"""Open a saved run, whichever command wrote it."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError
from evopolicy.runs.folder import read_summary

# By the summary's "kind". Imported on demand, so a task's run loads no table library.
_RUN_CLASSES = {
    "table": ("results.table_run", "TableRun"),
    "task": ("results.task_run", "TaskRun"),
    "covid": ("studies.covid.run", "CovidRun"),
    "landuse": ("studies.landuse.run", "LandRun"),
}


def load(run: str | PathLike[str]) -> Any:
    """The run saved in a folder. Opening it executes nothing from it."""
    folder = Path(run)
    summary = read_summary(folder)
    if (kind := summary.get("kind")) in ("learner", "evolution"):
        raise InputError(f"{folder} holds a search in progress. Open it with evopolicy.{kind.title()}.open.")
    if kind not in _RUN_CLASSES:
        raise InputError(f"The run in {folder} is of the unknown kind {kind!r}.")
    module, name = _RUN_CLASSES[kind]
    return getattr(import_module(f"evopolicy.{module}"), name).open(folder, summary)
