"""A run's problem as a client needs it to build a form, and contexts to start from."""

from contextlib import suppress
from datetime import datetime

import polars as pl

from evopolicy.errors import InputError
from evopolicy.results.table_run import TableRun
from evopolicy.runs.record import Record
from evopolicy.spaces import ActionKind, Label, ValueKind
from evopolicy.tables.cells import find_column, key_of
from evopolicy.tables.files import Table
from evopolicy.tables.lists import read_list
from evopolicy.tables.values import read_values


class ContextColumn(Record):
    name: str
    kind: ValueKind
    labels: tuple[str, ...]  # the common ones; any text is taken


class ActionColumn(Record):
    name: str
    kind: ActionKind
    low: float  # for a share, as a fraction of its mixture's total
    high: float
    labels: tuple[Label, ...]


class MixtureColumns(Record):
    members: list[str]
    total: float | str  # a number or a context column


class Example(Record):
    name: str
    context: dict[str, Label | None]
    actions: dict[str, Label] = {}  # noqa: RUF012  (those that the row records)


class ProblemForm(Record):
    context: list[ContextColumn]
    actions: list[ActionColumn]
    mixtures: list[MixtureColumns]
    requirements: tuple[str, ...]
    objectives: dict[str, str]  # by name: maximize or minimize
    policies: list[str]
    recommended: str | None
    examples: list[Example]  # groups' medians and commonest labels, not rows
    rows: int  # how many /api/rows has
    rows_from: str


class TableRows:
    """Rows to pick from: a user's table, with the actions that it records, or else the run's sample."""

    def __init__(self, run: TableRun, table: Table | None) -> None:
        self._harness = run.policies.harness
        readings, sample = self._harness.encoder.readings, run.provenance.sample
        if table is None:
            self.source, self._frame = "the run's sample", pl.DataFrame()
            self._values = sample.values()[list(readings)] if sample else pl.DataFrame()
        else:
            self.source, self._frame = "your table", read_list(table, readings).frame
            self._values = read_values(self._frame, readings)

    def __len__(self) -> int:
        return len(self._values)

    def example(self, number: int) -> Example:
        context = self._values.row(number - 1, named=True)
        for column in self._harness.encoder.columns:
            value = context[column.name]
            if isinstance(value, datetime):
                context[column.name] = value.isoformat(" ").removesuffix(" 00:00:00")
            elif column.kind == "label" and value in column.keys:
                context[column.name] = column.labels[column.keys.index(value)]
        actions: dict[str, Label] = {}
        for action in self._harness.space.actions:
            # The table need not have the column, and the cell may be empty or an unknown label.
            with suppress(InputError, KeyError, TypeError, ValueError):
                cell = self._frame[find_column(action.name, self._frame.columns)][number - 1]
                labels = {key_of(label): label for label in action.labels}
                actions[action.name] = labels[key_of(cell)] if labels else float(cell)
        return Example(name=f"Row {number:,}", context=context, actions=actions)


def describe_problem(run: TableRun, rows: TableRows) -> ProblemForm:
    harness = run.policies.harness
    space, encoder = harness.space, harness.encoder
    totals = [mixture.total for mixture in space.mixtures if isinstance(mixture.total, str)]
    typical = run.portraits.examples if run.portraits else {"Empty": dict.fromkeys(encoder.readings)}
    return ProblemForm(
        context=[
            ContextColumn(
                name=each.name,
                kind=encoder.readings[each.name].kind,
                labels=each.labels if each.kind == "label" else (),
            )
            for each in encoder.columns
        ],
        actions=[
            ActionColumn(**each.model_dump(include=set(ActionColumn.model_fields))) for each in space.actions
        ],
        mixtures=[
            MixtureColumns(members=[space.names[index] for index in each.members], total=each.total)
            for each in space.mixtures
        ],
        requirements=harness.requirements.conditions,
        objectives={each.name: each.sense for each in run.outlook.goals.objectives},
        policies=[policy["id"] for policy in run.summary["policies"]],
        recommended=run.recommended,
        examples=[
            Example(name=name, context=cells | {key: 1.0 for key in totals if cells.get(key, 0) is None})
            for name, cells in typical.items()
        ],
        rows=len(rows),
        rows_from=rows.source,
    )
