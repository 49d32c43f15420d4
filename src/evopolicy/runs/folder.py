"""A run on disk: `summary.json`, and a JSON and a safetensors file for each further part."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from evopolicy.errors import InputError
from evopolicy.runs.files import staged
from evopolicy.runs.record import AnyRecord, Record, pack, unpack

FORMAT = 1
SUMMARY = "summary.json"
_MANIFEST = "run.json"


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that a new run would destroy. Call it before the work, to fail early."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / _MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a run, so it is left alone. Choose another --out.")
    if not overwrite:
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")


def write_run(
    folder: Path,
    summary: Mapping[str, Any],
    parts: Mapping[str, Record],
    documents: Mapping[str, str | bytes] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a whole run or nothing. `summary["kind"]` says what opens it; `documents` are further files.

    Files that the user put into an overwritten run's folder stay there.
    """
    files = {SUMMARY: json.dumps({"format": FORMAT, **summary}, indent=2, allow_nan=False).encode()}
    for name, part in parts.items():
        files[f"{name}.json"], files[f"{name}.safetensors"] = pack(part)
    files |= {
        name: text.encode() if isinstance(text, str) else text for name, text in (documents or {}).items()
    }
    files[_MANIFEST] = json.dumps({"format": FORMAT, "files": sorted(files)}, indent=2).encode()

    check_destination(folder, overwrite)
    with staged(folder) as draft:
        draft.mkdir()
        if (folder / _MANIFEST).is_file():
            _carry_over_foreign_files(folder, draft, ours={*files, *_read_json(folder, _MANIFEST)["files"]})
        for name, content in files.items():
            (draft / name).write_bytes(content)


def _carry_over_foreign_files(folder: Path, draft: Path, ours: set[str]) -> None:
    def skipped(directory: str, names: list[str]) -> set[str]:
        return ours if Path(directory) == folder else set()

    shutil.copytree(folder, draft, symlinks=True, ignore=skipped, dirs_exist_ok=True)


def _damaged(folder: Path, name: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0]
    return InputError(f"The run in {folder} is damaged: cannot read {name} ({cause}). Restore or redo it.")


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(folder, name, error) from error


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} is not a run: it has no {SUMMARY}. Give the folder named by --out.")
    summary = _read_json(folder, SUMMARY)
    if summary.get("format") != FORMAT:
        raise InputError(
            f"The run in {folder} has format {summary.get('format')}, and this evopolicy reads format "
            f"{FORMAT}. Upgrade evopolicy."
        )
    return summary


def read_part(folder: Path, name: str, kind: type[AnyRecord]) -> AnyRecord:
    try:
        structure, arrays = ((folder / f"{name}.{suffix}").read_bytes() for suffix in ("json", "safetensors"))
        return unpack(kind, structure, arrays)
    except (OSError, SafetensorError, ValidationError) as error:
        raise _damaged(folder, name, error) from error
