"""What `--expert` names: a table, a rules file, a function, or an earlier run, which is opened here."""

import re
from dataclasses import replace
from itertools import chain, count
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from evopolicy.errors import InputError, check_range
from evopolicy.experts.sources import EarlierRun, FittedRows, Source
from evopolicy.genomes.rules.parsing import MOST_BYTES
from evopolicy.results.table_run import TableRun
from evopolicy.tables.encoding import decoded
from evopolicy.tables.frames import is_pandas
from evopolicy.tables.sheets import split_sheet

MOST_EXPERTS = 256
_OPENS_RULES = re.compile(r"^[ \t]*(IF\s.*\sTHEN\s|(ALWAYS|OTHERWISE)\s.*=)", re.IGNORECASE | re.MULTILINE)


def find_sources(given: Any) -> list[Source]:
    """One expert, several, or a dict of them by name. One that is not there at all is refused at once."""
    several = [] if given is None else given if isinstance(given, list | tuple) else [given]
    named = given.items() if isinstance(given, dict) else [(None, expert) for expert in several]
    check_range("The number of experts", len(named), 0, MOST_EXPERTS)
    sources: dict[str, Source] = {}
    for name, expert in named:
        found = _source(expert)
        stem = str(name or found.name)
        numbered = (f"{stem} ({number})" for number in count(2))
        name = next(free for free in chain([stem], numbered) if free not in sources)
        sources[name] = replace(found, name=name)
    return list(sources.values())


def _source(given: Any) -> Source:
    if isinstance(given, TableRun):
        return run_source(given.folder.name if given.folder else "run", given)
    if isinstance(given, pl.DataFrame | pl.LazyFrame) or is_pandas(given):
        return Source("table", "table", given)
    if not isinstance(given, str | PathLike):
        return Source(getattr(given, "__name__", type(given).__name__), "function", given)
    path = Path(given)
    if path.is_dir():
        return run_source(path.resolve().name, path)
    if split_sheet(path)[0].is_file() and path.suffix != ".py":
        return Source(path.name, "rules" if _holds_rules(path) else "table", path)
    file_name, _, part = str(given).rpartition(":")
    if file_name and Path(file_name).is_dir():
        return run_source(f"{Path(file_name).resolve().name}:{part}", Path(file_name), part)
    if Path(file_name).is_file() and file_name.endswith(".py"):
        return Source(f"{Path(file_name).name}:{part}", "function", str(given))
    raise InputError(
        f"Cannot find the expert {str(given)!r}. Give a table, a rules file, file.py:function, or the folder "
        "of a run (RUN:ID for another policy than its recommended one)."
    )


def _holds_rules(path: Path) -> bool:
    if path.suffix.lower() == ".rules":
        return True
    try:
        return path.stat().st_size <= MOST_BYTES and bool(_OPENS_RULES.search(decoded(path.read_bytes())))
    except OSError, UnicodeError:
        return False


def run_source(name: str, given: TableRun | Path, policy: str | None = None, unseen: bool = False) -> Source:
    """A policy of an earlier run as an expert. `unseen` says that the run cannot have seen the test rows."""
    try:
        run = TableRun.of(given)
        chosen, rows = run.policies.front[run.policy_id(policy)], run.summary["rows"]
        fitted_on = None
        if not unseen:
            values = run.ledger.values if run.ledger else None
            groups = rows.get("groups", rows["used"])
            apart = "update" not in run.summary and rows["training"] < rows["used"]
            fitted_on = FittedRows(run.provenance.roles, rows["used"], groups, rows["test"] * apart, values)
        return Source(name, "run", EarlierRun(run.policies.harness, chosen, fitted_on))
    except InputError as error:  # it is left out with a warning, like any expert that cannot answer
        return Source(name, "run", error)
