"""Writing files so that a failure leaves what was there before."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evopolicy.errors import InputError


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse to write a file over something that exists, unless asked to."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk, or a place that cannot be written, as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file to; it becomes `path` if the block succeeds."""
    path = path.resolve()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch) / f"new{path.suffix}"
            yield draft
            keep_access(path, draft)
            draft.replace(path)


def keep_access(old: Path, new: Path) -> None:
    """A file that replaces another gets its mode and, as far as we may give them, its group and owner."""
    if not old.is_file():
        return
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    with suppress(PermissionError):  # some disks have no modes
        shutil.copymode(old, new)


def write_durably(path: Path, content: bytes) -> None:
    """Return only once the disk has it. A network disk may not admit that it is full before then."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
