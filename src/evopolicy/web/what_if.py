"""What would come of an action in one context, beside the policy's action and current practice's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed, unknown
from evopolicy.policies.guard import Tried
from evopolicy.policies.projection import INFEASIBLE, STATUSES
from evopolicy.policies.table_policy import decide
from evopolicy.predictors.predictor import Predictor
from evopolicy.predictors.user_model import knowing_labels
from evopolicy.results.table_run import TableRun
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Action, Label, Reading
from evopolicy.tables.actions import to_column, units, with_actions
from evopolicy.tables.cells import find_column, key_of
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.evaluation import holds
from evopolicy.tables.expressions import from_sql
from evopolicy.tables.values import read_values

Cells: TypeAlias = Mapping[str, Label | None]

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
        cells = [row[own[name]] for row, own in zip(rows, names, strict=True)]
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
        tried, scale = harness.guard.tried(space, contexts), units(space, contexts.values)[:, 0]
        if not np.all(scale >= 0):
            totals = [each.total for each in space.mixtures if isinstance(each.total, str)]
            raise InputError(f"The shares add up to {listed(totals)}, so give it a value of at least 0.")
        actions, statuses = decide(harness, [self.run.policies.front[name]], contexts)
        prescribed = actions[0, :, 0]
        yours = prescribed.copy()
        for given, cell in (changes or {}).items():
            if given not in space.names:
                raise unknown("action", given, space.names)
            index = space.names.index(given)
            yours[index] = _number_for(space.actions[index], cell, scale[index], yours[index])
        points = np.column_stack([yours, prescribed, self._usual(contexts, tried)])
        knowing = replace(self, predictor=knowing_labels(self.predictor, cells, contexts.values))
        scenarios = knowing._scenarios(contexts.take(np.zeros(3, int)), tried, points, scale)
        return WhatIf(
            policy_id=name,
            status=STATUSES[statuses[0, 0]],
            unfamiliar=self._unfamiliar(contexts, tried),
            tried={each.name: self._range(index, tried, scale) for index, each in enumerate(space.actions)},
            yours=scenarios[0],
            policy=None if statuses[0, 0] == INFEASIBLE else scenarios[1],
            practice=scenarios[2],
        )

    def _usual(self, contexts: Contexts, tried: Tried) -> Array:
        """(actions,) the mean amounts and likeliest levels of practice in this context."""
        harness, fitted = self.run.policies.harness, self.run.outlook.predictor
        space, guard = harness.space, harness.guard
        if fitted is not None and fitted.inputs.practice is not None:
            usual = fitted.inputs.practice.propensities(space, contexts).usual()[:, 0]
        else:
            usual = guard.usual[tried.cell[0]] + guard.trend @ contexts.features[:, 0]
        usual = np.clip(usual, *guard.extent[tried.cell[0]])
        for mixture in space.mixtures:
            usual[list(mixture.members)] /= usual[list(mixture.members)].sum() or 1.0
        return np.where([action.kind == "integer" for action in space.actions], usual.round(), usual)

    def _scenarios(self, contexts: Contexts, tried: Tried, points: Array, scale: Array) -> list[Scenario]:
        harness, outlook = self.run.policies.harness, self.run.outlook
        space, conditions = harness.space, harness.requirements.conditions
        with np.errstate(all="ignore"):
            expected = outlook.expect(self.predictor, contexts, points)
        frame = with_actions(space, contexts.values, points[None], [*contexts.values.columns, *space.names])
        kept = {sql: holds(from_sql(sql), frame) for sql in conditions}
        spelt = [to_column(each, points[at] * scale[at], spelt=True) for at, each in enumerate(space.actions)]

        def finite(name: str, row: int) -> float | None:
            return float(number) if np.isfinite(number := expected[f"expected_{name}"][row]) else None

        return [
            Scenario(
                actions={column.name: column[row] for column in spelt},
                outcomes={
                    name: Estimate(
                        value=finite(name, row),
                        low=finite(f"{name}_low", row),
                        high=finite(f"{name}_high", row),
                    )
                    for name in outlook.goals.target_names.values()
                },
                objectives={name: finite(name, row) for name in outlook.goals.names},
                untried=self._untried(tried, point, scale),
                broken=[sql for sql in conditions if not kept[sql][row]] + self._wrong_sums(point, scale),
            )
            for row, point in enumerate(points.T)
        ]

    def _wrong_sums(self, point: Array, scale: Array) -> list[str]:
        space = self.run.policies.harness.space
        return [
            " + ".join(space.names[member] for member in each.members) + f" = {scale[each.members[0]]:g}"
            for each in space.mixtures
            if abs(point[list(each.members)].sum() - 1) > _SUM_SLACK
        ]

    def _range(self, index: int, tried: Tried, scale: Array) -> TriedRange:
        space = self.run.policies.harness.space
        action, ends = space.actions[index], tried.regions[tried.cell_regions[tried.cell[0]], :, index]
        low, high = max(tried.low[0, index], ends.min()), min(tried.high[0, index], ends.max())
        if action.discrete:
            taken = tried.cell_levels[tried.cell[0], space.first_levels[index] :]
            levels = zip(action.labels, action.levels, taken, strict=False)
            return TriedRange(labels=[label for label, level, own in levels if own and low <= level <= high])
        low, high = (np.ceil(low), np.floor(high)) if action.kind == "integer" else (low, high)
        return TriedRange(low=low * scale[index], high=high * scale[index])

    def _untried(self, tried: Tried, point: Array, scale: Array) -> list[str]:
        space = self.run.policies.harness.space
        slack, reasons = _SLACK * np.ptp(space.bounds, axis=0), []
        for index, action in enumerate(space.actions):
            own, amount = self._range(index, tried, scale), point[index] * scale[index]
            if own.labels is not None:
                if (label := action.labels[action.positions(point[index])]) not in own.labels:
                    reasons.append(f"{action.name} was rarely or never {label} in contexts like this.")
            elif own.low is not None and own.high is not None:
                margin = slack[index] * scale[index]
                if not own.low - margin <= amount <= own.high + margin:
                    reasons.append(
                        f"{action.name} is outside {own.low:.4g} to {own.high:.4g}, the range tried in contexts "
                        "like this."
                    )
        boxes = tried.regions[tried.cell_regions[tried.cell[0]]]
        together = np.all((boxes[:, 0] - slack <= point) & (point <= boxes[:, 1] + slack), axis=1).any()
        what = "amount" if len(point) == 1 else "combination"
        return reasons or ([] if together else [f"This {what} lies in a gap between those that were tried."])

    def _unfamiliar(self, contexts: Contexts, tried: Tried) -> list[str]:
        if not contexts.unfamiliar[0]:
            return ["These values were never seen together."] if tried.unfamiliar[0] else []
        return [
            f"{column.name} is {'missing, which it never was' if values[0] is None else 'unlike any value seen'}."
            for column in self.run.policies.harness.encoder.columns
            for values in [contexts.values[column.name]]
            if column.name not in self.run.policies.harness.encoder.unread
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
