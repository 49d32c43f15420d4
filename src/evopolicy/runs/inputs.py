"""What a checkpoint keeps of a command's tables and code: enough to find them again and see a change."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from evopolicy.errors import InputError
from evopolicy.runs.folder import SUMMARY
from evopolicy.runs.record import Record
from evopolicy.runs.user_code import names_code, read_code


class Input(Record):
    kind: Literal["word", "file", "code", "object"]  # the last two must be given again
    name: str  # for a file, its path from the run's folder
    part: str = ""  # the ":ID" of RUN:ID, or the ":NAME" of file.py:NAME
    digest: str | None = None

    @staticmethod
    def of(given: Any, folder: Path, may_be_file: bool) -> Input:
        if not isinstance(given, str | os.PathLike):
            name = getattr(given, "__name__", type(given).__name__)
            return Input(kind="object", name=str(name), digest=_digest_of_object(given))
        text = str(os.fspath(given))
        if names_code(text):
            if ".py:" in text:
                with suppress(InputError):  # the command itself says what is wrong with it
                    code = read_code(text.strip())[2]
                    file, colon, name = code.name.rpartition(":")
                    return Input(kind="code", name=file, part=colon + name, digest=code.sha256)
            return Input(kind="code", name=text)
        for file in (text, text.rpartition(":")[0]) if may_be_file else ():
            with suppress(OSError, ValueError):
                if file and ((path := Path(file)).is_file() or path.is_dir()):
                    place, part = _path_from(folder, path), text.removeprefix(file)
                    return Input(kind="file", name=place, part=part, digest=_digest_of_path(path))
        return Input(kind="word", name=text)

    def found(self, folder: Path, option: str) -> str:
        """What was given, where a checkpoint may say so. It never chooses code to run."""
        text = self.name
        if self.kind == "file":
            text = os.path.normpath(folder.resolve() / self.name)
            if not Path(text).exists():
                raise InputError(f"The run was made from {text}, which is gone. Give it again with {option}.")
        if self.kind in ("code", "object") or names_code(text + self.part):
            raise InputError(f"A run does not keep {self.name}{self.part}. Give it again with {option}.")
        return text + self.part


class Inputs(Record):
    """One argument: a single input, a list of them, or a dict."""

    shape: Literal["one", "list", "dict"]
    items: dict[str, Input]

    @staticmethod
    def of(given: Any, folder: Path, may_be_file: bool) -> Inputs:
        shape: Literal["one", "list", "dict"] = (
            "dict" if isinstance(given, Mapping) else "list" if isinstance(given, list | tuple) else "one"
        )
        named = given.items() if shape == "dict" else enumerate([given] if shape == "one" else given)
        return Inputs(shape=shape, items={str(key): Input.of(one, folder, may_be_file) for key, one in named})

    def found(self, folder: Path, option: str) -> Any:
        items = {key: item.found(folder, option) for key, item in self.items.items()}
        return items if self.shape == "dict" else [*items.values()] if self.shape == "list" else items["0"]

    def check_same(self, now: Inputs, option: str, changed_code: bool) -> None:
        """Scores from one table or task say nothing about another, and old test rows could be trained on."""
        if len(now.items) != len(self.items):
            raise InputError(f"The run was made with {len(self.items)} of {option}, not {len(now.items)}.")
        for before, item in zip(self.items.values(), now.items.values(), strict=True):
            if (before.digest or before.name, before.part) == (item.digest or item.name, item.part):
                continue
            if not (before.kind == item.kind == "code" and before.digest and before.part == item.part):
                raise InputError(
                    f"{option} {Path(item.name).name}{item.part} is not what the run was made from, or has changed "
                    "since. Give the original, or start a new run."
                )
            if not changed_code:
                raise InputError(
                    f"{item.name} has changed since the run was made. If its scores are still the same, "
                    "as after mending a crash, add --changed-code."
                )


def _path_from(folder: Path, path: Path) -> str:
    """Relative, so that a project can be moved as a whole and a shared run names no home folder."""
    whole = path.parent.resolve() / path.name
    return os.path.relpath(whole, folder.resolve()) if whole.drive == folder.resolve().drive else str(whole)


def _digest_of_path(path: Path) -> str:
    if (path / SUMMARY).is_file():  # a run, whose summary changes whenever it does
        path = path / SUMMARY
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    tables = (each for each in sorted(path.rglob("*")) if each.suffix.lower() in (".csv", ".parquet", ".pq"))
    return _digest([_digest_of_path(each) for each in tables if each.is_file()])


def _digest_of_object(given: Any) -> str | None:
    library = type(given).__module__.partition(".")[0]
    if library == "polars" and hasattr(given, "lazy"):
        import polars as pl

        rows = given.lazy().with_row_index("\nrow").select(pl.struct(pl.all()).hash().sum())
        with suppress(pl.exceptions.PolarsError):
            return _digest([given.collect_schema().names(), rows.collect(engine="streaming").item()])
    if library == "pandas" and hasattr(given, "columns"):
        from pandas.util import hash_pandas_object

        with suppress(TypeError):  # cells that are lists or dicts
            rows = hashlib.sha256(hash_pandas_object(given, index=False).to_numpy().tobytes())
            return _digest([[*given.columns], rows.hexdigest()])
    return _digest(given.summary) if library == "evopolicy" and hasattr(given, "summary") else None


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()
