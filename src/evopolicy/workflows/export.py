"""`export`: write a policy that runs without evopolicy."""

import re
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError, unknown
from evopolicy.runs.files import check_free, staged
from evopolicy.workflows.load import load

_FORMATS = {".py": "python", ".onnx": "onnx", ".sql": "sql"}


def export(
    run: Any,
    out: str | PathLike[str],
    *,
    format: str | None = None,
    policy: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one policy of a run, or of a run's folder, to the file `out`.

    `format` is "python", "onnx" or, for a table's policy, "sql"; by default the ending of `out` tells.
    """
    out = Path(out)
    format = _FORMATS.get(out.suffix.lower()) if format is None else format.lower()
    if format is None:
        raise InputError(f"Cannot tell which format to write to {out}. Add --format python, onnx or sql.")
    if format not in _FORMATS.values():
        raise unknown("format", format, _FORMATS.values())
    if format == "onnx" and not find_spec("onnx"):
        raise InputError("Writing ONNX needs the onnx package. Install it with: pip install onnx")
    check_free(out, overwrite)
    run = load(run) if isinstance(run, str | PathLike) else run
    if (kind := run.summary["kind"]) in ("covid", "landuse"):
        raise InputError(
            f"A study's policies cannot be exported. Apply them with `evopolicy {kind} prescribe`."
        )
    content = (_table_policy if run.summary["kind"] == "table" else _task_policy)(run, format, policy)
    with staged(out) as draft:
        draft.write_bytes(content)
    return out


def _table_policy(run: Any, format: str, policy: str | None) -> bytes:
    from evopolicy.exports.table_program import table_program

    name = run.policy_id(policy)
    write = getattr(import_module(f"evopolicy.exports.{format}"), f"table_as_{format}")
    return write(table_program(run.policies.harness, run.policies.front[name]), _plain(name))


def _task_policy(run: Any, format: str, policy: str | None) -> bytes:
    from evopolicy.exports.task_program import task_program

    if format == "sql":
        raise InputError(
            "SQL is for a table's policy, and this run is on a task. Use --format python or onnx."
        )
    write = getattr(import_module(f"evopolicy.exports.task_{format}"), f"task_as_{format}")
    return write(task_program(run.policy(policy)), _plain(policy or run.policy_id()))


def _plain(policy: str) -> str:
    """An id goes into a comment, and it may be the name of a rules file."""
    return re.sub(r"[^\w.-]", "_", Path(policy).name)
