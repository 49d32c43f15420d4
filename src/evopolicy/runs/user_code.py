"""The user's own Python, named as `file.py:NAME`. A run keeps its name and hash, never the code."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Record


class CodeReference(Record):
    name: str
    sha256: str | None = None  # of the file, where the code was given as one


def load_code(reference: str) -> tuple[Any, CodeReference]:
    """Import the file of `file.py:NAME` and return NAME. Only ever called on what the user typed."""
    file, _, name = reference.rpartition(":")
    path = Path(file)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"Cannot find the Python file in {reference!r}. Write it as path/to/file.py:NAME.")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    spec = importlib.util.spec_from_file_location(f"evopolicy_user_{digest[:12]}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"Importing {path} failed: {type(error).__name__}: {error}") from error
    if name not in vars(module):
        raise unknown(f"name in {path} called", name, (key for key in vars(module) if key[0] != "_"))
    return vars(module)[name], CodeReference(name=f"{path.name}:{name}", sha256=digest)
