"""The problem as the user states it, in `problem.toml`, flags or keywords, and that file's template."""

import json
import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, model_validator

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Record
from evopolicy.spaces import Label, Reading
from evopolicy.tables.encoding import decoded
from evopolicy.tables.values import UNSTATED, infer_readings, read_values, spellings

type Sense = Literal["maximize", "minimize"]
type Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]

MOST_OBJECTIVES = 4
_ROWS = 100_000
_TEMPLATE = """\
# Fill in context, action and at least one objective, then run:
#     evopolicy fit TABLE --spec problem.toml --out runs/first

# What was known BEFORE each decision. A column recorded afterwards would leak the outcome.
context = [
{columns}
]

# What was decided. Text is a choice, up to 12 distinct numbers are ordered levels, more are amounts.
action = []

# One to four objectives: a column, or SQL with a name, as in "price * sales AS revenue".
# The first that holds an outcome is the one that the verdict is about.
maximize = []
minimize = []

# limit = ["cost <= 2.5"]                # bounds on an objective's mean
# require = ["age >= 18 OR dose = 0"]    # conditions on every prescribed row
# where = ["year >= 2020"]               # use only these rows

# randomized = true                      # the actions were drawn at random ...
# strata = ["site"]                      # ... within these columns
# propensity = "chance"                  # or: the logged probability of each row's actions
# group = ["customer"]                   # rows that belong together
# time = "date"                          # test on the latest rows

# encoding = "windows-1252"              # of a text file that is not UTF-8 or UTF-16

# choice = ["plan"]                      # state an action's kind; also: ordered, real

# [columns.dose]
# range = [0, 40]                        # what may be prescribed
# missing = [-1, 999]                    # codes that mean a gap
# merge = {{ H = "M" }}                    # labels that mean the same
# gaps = "zero"                          # what a blank outcome means; or "unknown"
# text = true                            # numbers that are really labels, such as a store's
# order = ["low", "medium", "high"]      # makes labels ordered

# [[mixtures]]
# columns = ["cement", "sand", "gravel"] # actions that are shares of a whole
# sum = 100                              # a number, or a context column
"""


class ColumnSpec(Record):
    """A `[columns.NAME]` section."""

    missing: tuple[Label, ...] = ()
    merge: dict[Label, Label] = {}  # noqa: RUF012
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    order: tuple[Label, ...] = ()
    text: bool = False
    day_first: bool | None = None
    decimal_comma: bool | None = None
    gaps: Literal["zero", "unknown"] | None = None  # what a blank outcome means
    known_before: bool = False  # though it all but gives an outcome away
    keep_extremes: bool = False
    reveal: bool = False  # though it identifies people


class MixtureSpec(Record):
    """A `[[mixtures]]` section, or `a,b,c=SUM`. Without a sum, the table's own constant sum is used."""

    columns: Texts
    sum: FiniteFloat | str | None = Field(default=None, union_mode="left_to_right")

    @model_validator(mode="before")
    @classmethod
    def _from_flag(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        columns, _, total = given.partition("=")
        return {"columns": columns, "sum": total.strip() or None}


class Problem(Record):
    context: Texts = ()
    action: Texts = ()
    maximize: Texts = ()
    minimize: Texts = ()
    first: Sense = "maximize"  # which of the two lists comes first
    limit: Texts = ()
    require: Texts = ()
    where: Texts = ()
    randomized: bool = False
    strata: Texts = ()
    propensity: str | None = None
    group: Texts = ()
    time: str | None = None
    split_seed: int = Field(default=0, ge=0)
    choice: Texts = ()
    ordered: Texts = ()
    real: Texts = ()
    gaps: Texts = ()  # each as COLUMN=zero or COLUMN=unknown
    known_before: Texts = ()
    keep_extremes: Texts = ()
    reveal: Texts = ()
    columns: dict[str, ColumnSpec] = {}  # noqa: RUF012
    mixtures: tuple[MixtureSpec, ...] = ()
    encoding: str | None = None

    @property
    def objectives(self) -> list[tuple[Sense, str]]:
        second: Sense = "minimize" if self.first == "maximize" else "maximize"
        return [(sense, text) for sense in (self.first, second) for text in getattr(self, sense)]


def state_problem(spec: str | PathLike[str] | None, given: Mapping[str, Any]) -> Problem:
    """The problem in the file `spec`, with any setting that is `given` in place of the file's."""
    settings = _read_spec(Path(spec)) if spec else {}
    if senses := [key for key in settings if key in ("maximize", "minimize")]:
        settings.setdefault("first", senses[0])
    settings |= {key: value for key, value in given.items() if value is not None}
    try:
        problem = Problem.model_validate(settings)
    except ValidationError as error:
        raise _explained(error, f"In {spec}: " if spec else "") from error
    _check_complete(problem)
    return problem


def _read_spec(path: Path) -> dict[str, Any]:
    try:
        text = decoded(path.read_bytes())
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. `evopolicy init TABLE` writes one."
        ) from error
    except UnicodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as plain text in UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_mend(text, str(error))}") from error


def _mend(text: str, complaint: str) -> str:
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if re.search("[\u2018\u2019\u201c-\u201e]", line):
        return "That line has curly quotes. Type straight ones (\"), with the editor's smart quotes off."
    if "\u00a0" in line:
        return "That line has a no-break space, as text pasted from a page does. Type its spaces again."
    if "overwrite" in complaint:
        return "That setting is given twice. Keep one."
    return 'Names go in quotes, as in context = ["age", "region"], and truths are true and false.'


def _explained(error: ValidationError, source: str) -> InputError:
    first = error.errors()[0]
    place = [str(part) for part in first["loc"]]
    if first["type"] == "extra_forbidden":
        sections: dict[str, type[Record]] = {"columns": ColumnSpec, "mixtures": MixtureSpec}
        settings = sections.get(place[0], Problem).model_fields
        return InputError(f"{source}{unknown('setting', place[-1], settings)}")
    message = first["msg"].replace("tuple", "list").lower()
    return InputError(f"{source}{'.'.join(place)} is {first['input']!r}, but the {message}.")


def _check_complete(problem: Problem) -> None:
    if not problem.context:
        raise InputError(
            "Name the columns known before each decision with --context. A guess could leak the outcome."
        )
    if not problem.action:
        raise InputError("Name the columns that were decided with --action.")
    if not 1 <= len(problem.objectives) <= MOST_OBJECTIVES:
        raise InputError(
            f"Give 1 to {MOST_OBJECTIVES} objectives with --maximize and --minimize, not {len(problem.objectives)}."
        )
    if problem.strata and not problem.randomized:
        raise InputError("--strata says within which columns actions were drawn at random. Add --randomized.")


def problem_template(frame: pl.DataFrame) -> str:
    frame = frame.head(_ROWS)
    try:
        readings = infer_readings(frame, dict.fromkeys(frame.columns, UNSTATED))
    except InputError:
        readings = {}  # each column then reports for itself
    names = [f"    # {_quoted(name)}," for name in frame.columns]
    width = min(max(map(len, names)), 40)
    lines = (
        f"{name:<{width}}  # {_describe(column, readings.get(column.name))}"
        for name, column in zip(names, frame, strict=True)
    )
    return _TEMPLATE.format(columns="\n".join(lines))


def _quoted(text: object) -> str:
    # A JSON string is a TOML string, and keeps a line break from ending the comment.
    return json.dumps(str(text), ensure_ascii=False).replace("\x7f", "\\u007f")


def _describe(cells: pl.Series, reading: Reading | None) -> str:
    frame = cells.to_frame()
    try:
        reading = reading or infer_readings(frame, {cells.name: UNSTATED})[cells.name]
        values = read_values(frame, {cells.name: reading}).to_series()
    except InputError as error:
        return " ".join(str(error).split())
    present = values.drop_nulls()
    gaps = f", {values.null_count() / len(values):.1%} empty" if values.null_count() else ""
    if present.is_empty():
        return "empty"
    if reading.kind == "text":
        if (count := present.n_unique()) > 6:
            return f"{count:,} labels{gaps}"
        return f"{count} labels: {', '.join(sorted(map(_quoted, spellings(cells, values).values())))}{gaps}"
    if reading.kind == "boolean":
        return f"true or false{gaps}"
    form = ".6g" if reading.kind == "number" else "%Y-%m-%d"
    distinct = present.unique().sort()
    return f"{len(distinct):,} {reading.kind}s from {distinct[0]:{form}} to {distinct[-1]:{form}}{gaps}"
