"""A commented problem.toml for a table, with no role guessed."""

import json

import polars as pl

from evopolicy.errors import InputError
from evopolicy.spaces import Reading
from evopolicy.tables.values import infer_readings, read_values, spellings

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


def problem_template(frame: pl.DataFrame) -> str:
    frame = frame.head(_ROWS)
    try:
        readings = infer_readings(frame, dict.fromkeys(frame.columns, Reading(kind="text")))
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
        reading = reading or infer_readings(frame, {cells.name: Reading(kind="text")})[cells.name]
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
