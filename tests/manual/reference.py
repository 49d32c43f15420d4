"""Writes docs/reference.md from the command's help and the functions' docstrings.

Run `python tests/manual/reference.py` after changing either.
"""

import inspect
import re
from collections import Counter
from pathlib import Path

from typer.main import get_command

import evopolicy
from evopolicy.cli.main import app
from evopolicy.studies import covid, landuse

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
_HEAD = """\
# Reference

<!-- Written by `python tests/manual/reference.py`. Change the help or the docstring, then run it again. -->

`evopolicy COMMAND --help` prints the same options. Results go to standard output and progress to standard error.
Bad input exits with status 2. `EVOPOLICY_CACHE` names the folder for compiled code, which is otherwise the user's
cache folder.
"""
_PYTHON = """\
## Python

Each command is the function of the same name, and its options are keywords: `--split-seed` is `split_seed`. A table
can be a file, or a pandas or Polars frame, and a run can be its folder. Bad input raises `evopolicy.InputError`.
Below, `...` stands for the command's options. The objects that they return are described under [tables](tables.md),
[evolve](evolve.md#the-run) and [rules](rules.md#getting-rules), and `Task` under [writing a
task](tasks.md#writing-a-compiled-task).

| Function | Does |
|---|---|"""
_TYPES = """
| Class | Is |
|---|---|"""
_ASK_AND_TELL = ("Evolution", "Learner")
_SHARED_BY = 4  # commands, for an option to be described once


def commands(group=None, prefix=""):
    """By the words that name them, as in "covid fit"."""
    found = {}
    for name, command in (group or get_command(app)).commands.items():
        nested = hasattr(command, "commands")
        found |= commands(command, f"{name} ") if nested else {prefix + name: command}
    return found


def _row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _is_option(parameter):
    return parameter.opts[0].startswith("-")


def _spelling(parameter):
    if not _is_option(parameter):
        return parameter.metavar
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    return f"{flags} {parameter.metavar}" if parameter.metavar else flags


def _described(parameter):
    meaning, stated = re.fullmatch(r"(.*?)(?:\[default: (.*)\])?", parameter.help or "", re.DOTALL).groups()
    default = "" if parameter.default is None or parameter.default is False else str(parameter.default)
    return _row(f"`{_spelling(parameter)}`", meaning, "required" if parameter.required else stated or default)


def _command_section(name, command, shared):
    usage = [each.metavar for each in command.params if not _is_option(each)]
    own = [_described(each) for each in command.params if _described(each) not in shared]
    common = [
        f"`{each.opts[0]}`" for each in command.params if _is_option(each) and _described(each) in shared
    ]
    lines = [f"### `{' '.join(['evopolicy', name, *usage])}`", "", " ".join(command.help.split())]
    lines[-1] += f" It also takes {', '.join(common)}." if common else ""
    return [*lines, "", *(["| Option | Meaning | Default |", "|---|---|---|", *own, ""] if own else [])]


def _function_row(name, function, command):
    """Keywords that the command lacks are spelled out."""
    options = {each.name for each in command.params} if command else set()
    words, parameters = [], inspect.signature(function).parameters.values()
    more = any(each.kind is each.VAR_KEYWORD or each.name in options for each in parameters)
    for each in parameters:
        if each.kind is each.VAR_KEYWORD:
            continue
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.default is each.empty:
            words.append(each.name)
        elif each.name not in options:
            words.append(f"{each.name}={each.default!r}")
    call = ", ".join([*words, *["..."] * more]).replace("*, ...", "...")
    return _row(f"`{name}({call})`", inspect.getdoc(function).split("\n\n")[0])


def reference():
    everything = commands()
    uses = Counter(_described(each) for command in everything.values() for each in command.params)
    shared = [row for row, count in uses.items() if count >= _SHARED_BY]
    lines = [_HEAD, "## Shared options", "", "| Option | Meaning | Default |", "|---|---|---|", *shared]
    lines += ["", "## Commands", ""]
    for name, command in everything.items():
        lines += _command_section(name, command, shared)
    lines.append(_PYTHON)
    for module, prefix in ((evopolicy, ""), (covid, "covid "), (landuse, "landuse ")):
        for name in module.__all__:
            if name.islower() or name in _ASK_AND_TELL:
                command = everything.get(prefix + name)
                lines.append(_function_row(f"{module.__name__}.{name}", getattr(module, name), command))
    lines.append(_TYPES)
    for name in evopolicy.__all__:
        if inspect.isclass(kind := getattr(evopolicy, name)) and name not in _ASK_AND_TELL:
            lines.append(_row(f"`evopolicy.{name}`", (kind.__doc__ or "").split("\n\n")[0]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
