"""What would come of an action in one context, beside the policy's action and current practice's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed, unknown
from evopolicy.policies.projection import INFEASIBLE, STATUSES
from evopolicy.policies.table_policy import decide
from evopolicy.predictors.predictor import Predictor
from evopolicy.predictors.user_model import knowing_labels
from evopolicy.results.table_run import TableRun
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Action, Label, Reading
from evopolicy.tables.actions import units, with_actions
from evopolicy.tables.cells import find_column, key_of
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.evaluation import holds
from evopolicy.tables.expressions import from_sql
from evopolicy.tables.values import read_values

type Cells = Mapping[str, Label | None]

_SLACK = 1e-6  # of an action's range: a typed or printed amount is rounded
_SUM_SLACK = 1e-3
_FARTHEST = 1e6  # ranges away


class Estimate(Record):
    """An expected value, with the interval that holds 90% of single outcomes."""

    value: float | None
    low: float | None
    high: float | None


class Scenario(Record):
    actions: dict[str, Label]
    outcomes: dict[str, Estimate]
    objectives: dict[str, float | None]
    untried: list[str]  # how it leaves what was tried in such contexts
    broken: list[str]  # the requirements that it breaks


class TriedRange(Record):
    """What was tried in contexts like this one: a range of amounts, or some labels."""

    low: float | None = None
    high: float | None = None
    labels: list[Label] | None = None


class WhatIf(Record):
    policy_id: str
    status: str
    unfamiliar: list[str]  # why the context is unlike those seen
    tried: dict[str, TriedRange]
    yours: Scenario
    policy: Scenario | None  # None where no action keeps the requirements
    practice: Scenario


def frame_of(rows: Sequence[Cells], readings: Mapping[str, Reading]) -> pl.DataFrame:
    """The context columns of JSON rows, in which one column may mix numbers and text."""
    spellings = {
        keys: {name: find_column(name, list(keys)) for name in readings} for keys in set(map(tuple, rows))
    }
    names = [spellings[tuple(row)] for row in rows]
    columns = []
    for name, reading in readings.items():
        cells = [row[spelt[name]] for row, spelt in zip(rows, names, strict=True)]
        if reading.kind == "number" and not any(isinstance(cell, str) for cell in cells):
            columns.append(pl.Series(name, cells, pl.Float64, strict=False))
        else:
            columns.append(pl.Series(name, [_as_text(cell, reading) for cell in cells], pl.String))
    return pl.DataFrame(columns)


def _as_text(cell: Label | None, reading: Reading) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if reading.kind != "number":
        return key_of(cell)
    return str(float(cell)).replace(".", "," if reading.decimal_comma else ".")


@dataclass(frozen=True)
class Scratchpad:
    run: TableRun
    predictor: Predictor

    def what_if(self, context: Cells, policy: str | None = None, changes: Cells | None = None) -> WhatIf:
        """Your scenario is the policy's action with `changes`, which are by action, in the table's units."""
        harness, name = self.run.policies.harness, self.run.policy_id(policy)
        space, readings = harness.space, harness.encoder.readings
        contexts = harness.encoder.encode(read_values(cells := frame_of([context], readings), readings))
        case = _Case(self.run, contexts)
        actions, statuses = decide(harness, [self.run.policies.front[name]], contexts)
        prescribed = actions[0, :, 0]
        yours = prescribed.copy()
        for given, cell in (changes or {}).items():
            if given not in space.names:
                raise unknown("action", given, space.names)
            index = space.names.index(given)
            yours[index] = _number_for(space.actions[index], cell, case.scale[index], yours[index])
        predictor = knowing_labels(self.predictor, cells, contexts.values)
        scenarios = case.scenarios(predictor, np.column_stack([yours, prescribed, case.usual()]))
        return WhatIf(
            policy_id=name,
            status=STATUSES[statuses[0, 0]],
            unfamiliar=case.unfamiliar(),
            tried=dict(zip(space.names, case.ranges, strict=True)),
            yours=scenarios[0],
            policy=None if statuses[0, 0] == INFEASIBLE else scenarios[1],
            practice=scenarios[2],
        )


class _Case:
    """One context, and what was tried in those like it. A point is (actions,) numbers as `spaces` has them."""

    def __init__(self, run: TableRun, contexts: Contexts) -> None:
        self.harness, self.outlook, self.contexts = run.policies.harness, run.outlook, contexts
        self.space = self.harness.space
        self.scale = units(self.space, contexts.values)[:, 0]
        if not np.all(self.scale >= 0):
            totals = [each.total for each in self.space.mixtures if isinstance(each.total, str)]
            raise InputError(f"The shares add up to {listed(totals)}, so give it a value of at least 0.")
        self.tried = self.harness.guard.tried(self.space, contexts)
        self.cell = self.tried.cell[0]
        self.boxes = self.tried.regions[self.tried.cell_regions[self.cell]]
        self.ranges = [self._range(index, action) for index, action in enumerate(self.space.actions)]

    def _range(self, index: int, action: Action) -> TriedRange:
        ends = self.boxes[:, :, index]
        low, high = max(self.tried.low[0, index], ends.min()), min(self.tried.high[0, index], ends.max())
        if action.discrete:
            taken = self.tried.cell_levels[self.cell, self.space.first_levels[index] :]
            levels = zip(action.labels, action.levels, taken, strict=False)
            return TriedRange(
                labels=[label for label, level, seen in levels if seen and low <= level <= high]
            )
        low, high = (np.ceil(low), np.floor(high)) if action.kind == "integer" else (low, high)
        return TriedRange(low=low * self.scale[index], high=high * self.scale[index])

    def usual(self) -> Array:
        """The point of practice: its mean amounts and likeliest levels."""
        space, guard, fitted = self.space, self.harness.guard, self.outlook.predictor
        if fitted is not None and fitted.inputs.practice is not None:
            usual = fitted.inputs.practice.propensities(space, self.contexts).usual()[:, 0]
        else:
            usual = guard.usual[self.cell] + guard.trend @ self.contexts.features[:, 0]
        usual = np.clip(usual, *guard.extent[self.cell])
        for mixture in space.mixtures:
            usual[list(mixture.members)] /= usual[list(mixture.members)].sum() or 1.0
        return np.where([action.kind == "integer" for action in space.actions], usual.round(), usual)

    def scenarios(self, predictor: Predictor, points: Array) -> list[Scenario]:
        """One for each column of `points`."""
        space, goals = self.space, self.outlook.goals
        contexts = self.contexts.take(np.zeros(points.shape[1], int))
        with np.errstate(all="ignore"):
            expected = self.outlook.expect(predictor, contexts, points)
        frame = with_actions(space, contexts.values, points[None], [*contexts.values.columns, *space.names])
        kept = {sql: holds(from_sql(sql), frame) for sql in self.harness.requirements.conditions}
        spelt = with_actions(space, contexts.values, points[None], space.names, spelt=True)

        def finite(name: str, row: int) -> float | None:
            return float(number) if np.isfinite(number := expected[f"expected_{name}"][row]) else None

        def estimate(name: str, row: int) -> Estimate:
            low, high = finite(f"{name}_low", row), finite(f"{name}_high", row)
            return Estimate(value=finite(name, row), low=low, high=high)

        return [
            Scenario(
                actions=spelt.row(row, named=True),
                outcomes={name: estimate(name, row) for name in goals.target_names.values()},
                objectives={name: finite(name, row) for name in goals.names},
                untried=self._untried(point),
                broken=[sql for sql in kept if not kept[sql][row]] + self._wrong_sums(point),
            )
            for row, point in enumerate(points.T)
        ]

    def _wrong_sums(self, point: Array) -> list[str]:
        names = self.space.names
        return [
            " + ".join(names[member] for member in each.members) + f" = {self.scale[each.members[0]]:g}"
            for each in self.space.mixtures
            if abs(point[list(each.members)].sum() - 1) > _SUM_SLACK
        ]

    def _untried(self, point: Array) -> list[str]:
        slack, reasons = _SLACK * np.ptp(self.space.bounds, axis=0), []
        for index, (action, tried) in enumerate(zip(self.space.actions, self.ranges, strict=True)):
            amount, margin = point[index] * self.scale[index], slack[index] * self.scale[index]
            if tried.labels is not None:
                if (label := action.labels[action.positions(point[index])]) not in tried.labels:
                    reasons.append(f"{action.name} was rarely or never {label} in contexts like this.")
            elif tried.low is not None and tried.high is not None:
                span = f"{tried.low:.4g} to {tried.high:.4g}"
                if not tried.low - margin <= amount <= tried.high + margin:
                    reasons.append(f"{action.name} is outside {span}, the range tried in contexts like this.")
        inside = (self.boxes[:, 0] - slack <= point) & (point <= self.boxes[:, 1] + slack)
        if reasons or inside.all(axis=1).any():
            return reasons
        return [
            f"This {'amount' if len(point) == 1 else 'combination'} lies in a gap between those that were tried."
        ]

    def unfamiliar(self) -> list[str]:
        if not self.contexts.unfamiliar[0]:
            return ["These values were never seen together."] if self.tried.unfamiliar[0] else []
        return [
            f"{column.name} is {'missing, which it never was' if values[0] is None else 'unlike any value seen'}."
            for column in self.harness.encoder.columns
            for values in [self.contexts.values[column.name]]
            if column.name not in self.harness.encoder.unread
            and column.encode(values, np.empty((column.width, 1), np.float32))[0]
        ]


def _number_for(action: Action, cell: Label | None, unit: float, otherwise: float) -> float:
    """The number that stands for an action's label or amount."""
    if action.discrete:
        for spellings in (action.labels, action.values):
            if (key := key_of(cell)) in (keys := [key_of(label) for label in spellings]):
                return action.levels[keys.index(key)]
        raise unknown(f"label of {action.name!r} called", str(cell), map(str, action.labels))
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        raise InputError(f"Action {action.name!r} takes a number, not {cell!r}.")
    if unit and not abs(cell / unit - action.low) <= _FARTHEST * (action.high - action.low):
        raise InputError(f"{cell:g} is too far from the range of {action.name!r} to say anything about.")
    if action.kind == "integer" and cell % 1:
        raise InputError(f"Action {action.name!r} takes whole numbers, not {cell:g}.")
    return cell / unit if unit else otherwise
