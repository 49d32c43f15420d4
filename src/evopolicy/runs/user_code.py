"""The user's own Python, named as `file.py:NAME`. A run keeps its name and hash, never the code."""

import hashlib
import linecache
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Record


class CodeReference(Record):
    name: str
    sha256: str | None = None  # of the file, where the code was given as one


type Sources = dict[str, tuple[Path, bytes]]  # by reference, its file and that file's content

_loaded: dict[CodeReference, Sources] = {}
RECEIVED: Sources = {}  # in a worker, which may not see the user's files


def sources_of(code: CodeReference | None) -> Sources:
    """What a worker needs to load the same code, if it came from a file."""
    return _loaded.get(code, {}) if code else {}


def names_code(text: str) -> bool:
    """Whether using this as a task, predictor or expert would import something that it names."""
    return ".py:" in text or (text.strip().startswith("gym:") and text.count(":") > 1)


def users_place(stack: Sequence[tuple[str, Any, str]]) -> str:
    """Of (file, line, function) from the innermost out, the first that is in no library."""
    homes = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    libraries = (*homes, str(Path(__file__).parents[1]), "<frozen")
    file, line, function = next((frame for frame in stack if not frame[0].startswith(libraries)), stack[0])
    return f"in {function}, at {Path(file).name}, line {line}"


def read_code(reference: str) -> tuple[Path, bytes, CodeReference]:
    file, _, name = reference.rpartition(":")
    path = Path(file).absolute()
    if reference not in RECEIVED and (path.suffix != ".py" or not path.is_file()):
        raise InputError(f"Cannot find the Python file in {reference!r}. Write it as path/to/file.py:NAME.")
    path, source = RECEIVED.get(reference) or (path, path.read_bytes())
    return path, source, CodeReference(name=f"{path.name}:{name}", sha256=hashlib.sha256(source).hexdigest())


def load_code(reference: str) -> tuple[Any, CodeReference]:
    """Import the file of `file.py:NAME` and return NAME. Only ever called on what the user typed."""
    path, source, code = read_code(reference)
    _loaded[code], name = {reference: (path, source)}, reference.rpartition(":")[2]
    module = ModuleType(f"evopolicy_user_{code.sha256}"[:27])
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    try:
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[str(path)] = (len(source), None, lines, str(path))
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {path.name} failed: {type(error).__name__}: {error}") from error
    if name not in vars(module):
        raise unknown(f"name in {path.name} called", name, (key for key in vars(module) if key[0] != "_"))
    return vars(module)[name], code
