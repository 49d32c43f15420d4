"""Declaring a command's options, and those that several commands share.

A command only hands its options on, as the keywords of the Python function of its name. So it takes `**given`,
and these decorators write the signature that Typer reads.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

type Command = Callable[..., None]
type Declaration = Callable[[Command], Command]
REQUIRED = Parameter.empty


def _declare(keyword: str, annotation: Any, default: object) -> Declaration:
    parameter = Parameter(keyword, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    def add(command: Command) -> Command:
        below = vars(command).get("__signature__", Signature()).parameters.values()
        vars(command)["__signature__"] = Signature([parameter, *below])
        return command

    return add


def argument(metavar: str, help: str, kind: Any = Path) -> Declaration:
    return _declare(metavar.lower(), Annotated[kind, Argument(metavar=metavar, help=help)], REQUIRED)


def option(
    usage: str, help: str, kind: Any = str, default: object = None, keyword: str = "", min: int | None = None
) -> Declaration:
    """`usage` is as in "--output_file -o FILE". The keyword is the first flag's, and a list's option repeats."""
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = next((word for word in usage.split() if word not in flags), None)
    keyword = keyword or flags[0].removeprefix("--").replace("-", "_")
    return _declare(keyword, Annotated[kind, Option(*flags, metavar=metavar, help=help, min=min)], default)


def switch(flag: str, help: str) -> Declaration:
    return option(flag, help, bool, False)


def shared(names: str) -> Declaration:
    """The parameters of `_SHARED` with these names."""

    def add(command: Command) -> Command:
        for name in reversed(names.split()):
            command = _SHARED[name](command)
        return command

    return add


_SHARED = {
    "RUN": argument("RUN", "The folder of a run."),
    "TABLE": argument("TABLE", "A CSV, TSV (also gzipped), Parquet or xlsx file."),
    "TASK": argument(
        "TASK", "xor, sine, cartpole, flappy, dpnv, snake, castle, gym:ID, gymnax:ID or file.py:NAME.", str
    ),
    "--out": option("--out RUN", "The folder to write the run to.", Path, REQUIRED),
    "--overwrite": switch("--overwrite", "Replace what is already at --out."),
    "--seed": option("--seed", "With a budget of generations, the seed fixes the result.", int, 0, min=0),
    "--seconds": option("--seconds", "A time budget for the search.", float),
    "--generations": option("--generations", "The most generations to search.", int),
    "--population": option("--population", "Individuals in a generation.", int),
    "--target": option("--target", "The mean return that solves it.  [default: the task's own]", float),
    "--steps": option("--steps", "The longest episode.", int),
    "--threads": option("--threads", "Threads to use.  [default: all cores]", int),
    "--encoding": option(
        "--encoding NAME", "Of text files that are not UTF-8 or UTF-16, as in windows-1252."
    ),
    "--cluster": option("--cluster ADDRESS", "A Dask scheduler, whose workers run your task or predictor."),
    "--timeout": option(
        "--timeout",
        "Seconds after which an episode or a call of your predictor is stopped.  [on a cluster: 600]",
        float,
    ),
    "--gaps": option("--gaps COL=zero|unknown", "What a blank means in this outcome.", list[str]),
    "--known-before": option(
        "--known-before COLS", "Context that was known before, though it foretells the outcome.", list[str]
    ),
    "--keep-extremes": option(
        "--keep-extremes COLS", "Outcomes or actions whose freak values are real.", list[str]
    ),
}
