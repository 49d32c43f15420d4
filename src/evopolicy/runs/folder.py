"""A run on disk: `summary.json`, and a JSON and a safetensors file for each further part."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from evopolicy.errors import InputError
from evopolicy.runs.files import keep_access, write_durably, writing
from evopolicy.runs.record import Record, pack, unpack

FORMAT = 1
SUMMARY = "summary.json"
# The searches' state: of the run that is there, and of one that is still being made.
CHECKPOINT, UNFINISHED = "checkpoint.zip", "unfinished.zip"
_MANIFEST, _LOCK = "run.json", ".lock"
_DRAFTS, _READY = ".drafts", ".ready"  # the one is renamed to the other once it holds a whole run


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that a new run would destroy. Call it before the work, to fail early."""
    if not folder.exists() or _is_bare(folder):
        return
    if not _is_ours(folder):
        raise InputError(f"{folder} exists and is not a run, so it is left alone. Choose another --out.")
    if not overwrite and ((folder / _MANIFEST).is_file() or (folder / _READY).is_dir()):
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")


def _is_ours(folder: Path) -> bool:
    """Other programs write a `run.json` too, so what it holds decides."""
    if (folder / _MANIFEST).exists():
        try:
            return _is_manifest(_read_json(folder, _MANIFEST))
        except InputError:  # ours but damaged, if the summary is ours
            with suppress(InputError):
                summary = _read_json(folder, SUMMARY)
                return summary.get("format") == FORMAT and "kind" in summary
            return False
    if (folder / _READY / _MANIFEST).is_file():
        return True
    # A run that was never finished has no files of its own yet that a new one should replace.
    return (folder / UNFINISHED).is_file() and not (folder / SUMMARY).exists()


def _is_manifest(fields: dict[str, Any]) -> bool:
    files = fields.get("files")
    return isinstance(fields.get("format"), int) and isinstance(files, list) and SUMMARY in files


def _is_bare(folder: Path) -> bool:
    return folder.is_dir() and {path.name for path in folder.iterdir()} <= {_LOCK, _DRAFTS}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    is_new = not folder.exists()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.resolve() / _LOCK, blocking=False, is_singleton=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another evopolicy command is working on {folder}. Wait for it, or use another folder."
            ) from error
    try:
        with writing(folder):
            _settle(folder)
        yield
    finally:
        lock.release()
        if not lock.is_locked and _is_bare(folder):
            with suppress(OSError):
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty place for files that are not whole yet. Hold the lock."""
    drafts = folder / _DRAFTS
    shutil.rmtree(drafts, ignore_errors=True)  # what a killed process left
    try:
        with writing(folder):
            drafts.mkdir()
            yield drafts
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def write_run(
    folder: Path, summary: Mapping[str, Any], parts: Mapping[str, Record | bytes], overwrite: bool = False
) -> None:
    """Write a whole run or nothing. `summary["kind"]` says what opens it; a part of bytes is a file as it is.

    Files that the user put into an overwritten run's folder stay there.
    """
    files = {SUMMARY: json.dumps({"format": FORMAT, **summary}, indent=2, allow_nan=False).encode()}
    for name, part in parts.items():
        if isinstance(part, bytes):
            files[name] = part
        else:
            files[f"{name}.json"], files[f"{name}.safetensors"] = pack(part)
    files[_MANIFEST] = json.dumps({"format": FORMAT, "files": sorted(files)}, indent=2).encode()

    check_destination(folder, overwrite)
    with locked(folder), drafting(folder) as drafts:
        check_destination(folder, overwrite)  # another command may have just finished there
        for name, content in files.items():
            write_durably(drafts / name, content)
            keep_access(folder / name, drafts / name)
        drafts.rename(folder / _READY)
        _settle(folder)


def _settle(folder: Path) -> None:
    """Move a whole new run into its place. If that is cut off, whoever opens the folder next completes it."""
    ready = folder / _READY
    if not ready.is_dir() or ready.is_symlink():
        return
    if (ready / _MANIFEST).is_file():  # it moves first, so nothing has moved yet
        stale = {SUMMARY, CHECKPOINT}
        with suppress(InputError):
            stale |= set(_read_json(folder, _MANIFEST).get("files", ()))
        for path in folder.iterdir():
            if path.name in stale:
                path.unlink()
    for path in sorted(ready.iterdir(), key=lambda path: (path.name != _MANIFEST, path.name == SUMMARY)):
        path.replace(folder / path.name)
    ready.rmdir()


def damaged(folder: Path, name: str, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0] or type(error).__name__
    return InputError(f"The run in {folder} is damaged: cannot read {name} ({cause}). Restore or redo it.")


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise damaged(folder, name, error) from error


def read_summary(folder: Path) -> dict[str, Any]:
    moving = not (folder / SUMMARY).is_file() and (folder / _READY).is_dir()
    with locked(folder) if moving else nullcontext():
        if not (folder / SUMMARY).is_file():
            if (folder / UNFINISHED).is_file():
                raise InputError(
                    f"The run in {folder} is not finished. Wait for it or, if it was cut off, go on with "
                    "`evopolicy resume`."
                )
            if not (folder / _MANIFEST).is_file():
                raise InputError(
                    f"{folder} is not a run: it has no {SUMMARY}. Give the folder named by --out."
                )
        summary = _read_json(folder, SUMMARY)
    check_format(folder, summary.get("format"))
    return summary


def check_format(folder: Path, found: object) -> None:
    if found != FORMAT:
        raise InputError(
            f"The run in {folder} has format {found}, and this evopolicy reads format {FORMAT}. "
            "Upgrade evopolicy."
        )


def read_part[AnyRecord: Record](folder: Path, name: str, kind: type[AnyRecord]) -> AnyRecord:
    try:
        structure, arrays = ((folder / f"{name}.{suffix}").read_bytes() for suffix in ("json", "safetensors"))
        return unpack(kind, structure, arrays)
    except (OSError, SafetensorError, ValidationError) as error:
        raise damaged(folder, name, error) from error
