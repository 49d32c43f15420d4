"""Writing files and folders so that a failure leaves what was there before."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evopolicy.errors import InputError


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse to write a file over something that exists, unless asked to."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to; it becomes `path` if the block succeeds."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch) / f"new{path.suffix}"
            yield draft
            _move_into_place(draft, path, aside=Path(scratch) / "old")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _move_into_place(draft: Path, path: Path, aside: Path) -> None:
    if not path.is_dir():
        draft.replace(path)
        return
    # A folder cannot be replaced in one step.
    path.rename(aside)
    try:
        draft.rename(path)
    except BaseException:
        aside.rename(path)
        raise
