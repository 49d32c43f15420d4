"""`export`: write a policy that runs without evopolicy."""

import re
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError, unknown
from evopolicy.exports.table_program import table_program
from evopolicy.exports.task_program import task_program
from evopolicy.progress import say
from evopolicy.results.run import Run, load
from evopolicy.runs.files import check_free, staged
from evopolicy.tables.cells import key_of

_FORMATS = {".py": "python", ".onnx": "onnx", ".sql": "sql"}


def export(
    run: Run[Any] | str | PathLike[str],
    out: str | PathLike[str],
    *,
    format: str | None = None,
    policy: str | None = None,
    lot: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one policy of a run, or of a run's folder, to the file `out`.

    `format` is "python", "onnx" or, for a table's policy, "sql"; by default the ending of `out` tells. After the
    verdict `worse`, `policy` must be named. A lottery draws its own random numbers, unless `lot` names a
    further column that gives each row one from 0 up to 1.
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
    opened: Any = load(run)  # its class is imported only for a run of that kind
    if (kind := opened.kind) not in ("table", "task"):
        raise InputError(
            f"A study's policies cannot be exported. Apply them with `evopolicy {kind} prescribe`."
        )
    if lot is not None and kind != "table":
        raise InputError("--lot is for a table's lottery, and this run is on a task. Drop it.")
    if kind == "task" and format == "sql":
        raise InputError(
            "SQL is for a table's policy, and this run is on a task. Use --format python or onnx."
        )
    write = getattr(import_module(f"evopolicy.exports.{format}"), f"{kind}_as_{format}")
    if kind == "table":
        name, harness = opened.deployed_id(policy), opened.policies.harness
        if lot is not None and key_of(lot) in ("", *map(key_of, harness.encoder.readings)):
            raise InputError(
                f"--lot needs a column of its own, not {lot!r}. Give a name that no context column has."
            )
        say(standing := _one_line(opened.standing(Path(name).name)))
        content = write(table_program(harness, opened.policies.front[name], lot), _plain(name), standing)
    else:
        content = write(task_program(opened.policy(policy)), _plain(policy or opened.policy_id()))
    with staged(out) as draft:
        draft.write_bytes(content)
    return out


def _one_line(text: str) -> str:
    """The verdict quotes the user's names, and a line break in one would end a comment."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _plain(policy: str) -> str:
    """An id goes into a comment, and it may be the name of a rules file."""
    return re.sub(r"[^\w.-]", "_", Path(policy).name)
