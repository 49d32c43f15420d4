"""What each policy does, and for whom: means over groups of rows, so that no row itself is kept."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.genomes.rules.rounding import clean, round_step
from evopolicy.policies.encoder import MICROSECONDS_A_DAY, Encoding
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.policies.table_policy import Harness, Policy, decide
from evopolicy.report.shell import figure
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Action, Label
from evopolicy.tables.actions import units
from evopolicy.tables.contexts import Contexts

FEWEST_ROWS_A_GROUP = 10
_MOST_ROWS, _MOST_CELLS = 4096, 1 << 22
_MOST_COLUMNS, _MOST_LABELS, _MOST_LEVELS, _LEVELS_IN_ALL, _BINS = 8, 5, 7, 96, 20
_EDGE = 1e-4  # of a bin, so that an amount on an edge falls above it in float32 too
_COLUMNS_WITH_EXAMPLES = 3


class ActionPortrait(Record):
    """Arrays begin with (1 + policies): current practice, then the front."""

    name: str
    labels: tuple[str, ...]  # of the levels shown; none for an amount
    edges: tuple[float, ...]  # of an amount's bins
    shares: Array  # (1 + policies, levels or bins)
    by_group: Array  # (1 + policies, groups, levels or 1): shares of the levels, or the mean amount


class Portraits(Record):
    groups: tuple[tuple[str, str, float], ...]  # column, label and share of the rows; the first is everyone
    telling: dict[str, tuple[float, ...]]  # by column and policy: the share of its variation that it explains
    actions: tuple[ActionPortrait, ...]
    examples: dict[str, dict[str, Label | None]]  # by group: its medians, rounded, and commonest labels


class _Column(NamedTuple):
    """A context column as numbers: positions for labels, days for dates, NaN for gaps."""

    encoding: Encoding
    kind: str
    numbers: Array

    def cell(self, number: float) -> Label | None:
        if np.isnan(number):
            return None
        if self.encoding.kind == "label":
            return self.encoding.labels[int(number)] if number < len(self.encoding.labels) else None
        if self.kind == "date":
            return str(np.datetime64(int(number), "D"))
        return bool(number) if self.kind == "boolean" else float(number)

    def words(self, number: float) -> str:
        cell = self.cell(number)
        if self.kind == "number" and isinstance(cell, float):
            return f"{cell:.0f}" if 1000 <= cell < 10_000 else figure(cell)  # it may be a year
        return "other" if cell is None else str(cell).lower() if self.kind == "boolean" else str(cell)

    def rounded(self, numbers: Array) -> Array:
        """To about a hundredth of the column's spread."""
        if self.kind != "number" or self.encoding.kind == "label":
            return np.floor(numbers)
        return np.round(numbers, 1 - int(np.floor(np.log10(self.encoding.scale))))


def portray(harness: Harness, front: Sequence[Policy], contexts: Contexts, taken: Array) -> Portraits:
    """From rows in random order, and the actions (actions, rows) that were `taken` on them."""
    space = harness.space
    levels = int(np.clip(_LEVELS_IN_ALL // max(1, len(space.discrete)), 3, _MOST_LEVELS))
    width = (1 + len(front)) * sum(min(len(action.levels), levels) or 1 for action in space.actions)
    rows = slice(min(_MOST_ROWS, _MOST_CELLS // width))
    contexts, taken = contexts.take(rows), taken[:, rows]
    prescribed, statuses = decide(harness, front, contexts)
    # As in the evidence, a row for which nothing can be prescribed stays as it was.
    prescribed = np.where(statuses[:, None] == INFEASIBLE, taken, prescribed)
    amounts = np.nan_to_num(np.concatenate([taken[None], prescribed]) * units(space, contexts.values))
    measured = [_measure(action, amounts[:, index], levels) for index, action in enumerate(space.actions)]

    encoder = harness.encoder
    columns = [_column(harness, encoding, contexts.values[encoding.name]) for encoding in encoder.columns]
    visible = (column for column in columns if column.encoding.name not in encoder.hidden)
    grouped = {column.encoding.name: masks for column in visible if len(masks := _groups(column)) > 1}
    telling = _explained_variance(grouped, [measures[1:] for _, measures in measured])
    shown = sorted(telling, key=lambda name: -np.mean(telling[name]))[:_MOST_COLUMNS]
    groups = [("", "All rows", np.ones(len(contexts), bool))]
    groups += [(name, label, inside) for name in shown for label, inside in grouped[name].items()]
    weights = np.array([inside / inside.sum() for *_, inside in groups], np.float32)
    return Portraits(
        groups=tuple((name, label, float(inside.mean())) for name, label, inside in groups),
        telling={name: telling[name] for name in shown},
        actions=tuple(
            _portrait(action, labels, measures, weights)
            for action, (labels, measures) in zip(space.actions, measured, strict=True)
        ),
        examples={
            f"{name}: {label}" if name else label: _typical(columns, inside) | dict.fromkeys(encoder.private)
            for name, label, inside in groups
            if name in ("", *shown[:_COLUMNS_WITH_EXAMPLES])
        },
    )


def _measure(action: Action, amounts: Array, most: int) -> tuple[tuple[str, ...], Array]:
    """The levels shown, and (1 + policies, levels or 1, rows): marks of those levels, or the amounts."""
    if not action.discrete:
        return (), amounts[:, None].astype(np.float32)
    positions, labels = action.positions(amounts), tuple(map(str, action.labels))
    counts = np.bincount(positions[1:].ravel(), minlength=len(labels))
    if len(labels) > most or not counts.all():  # a level that no policy gives is not named
        commonest = np.sort(np.argsort(-counts, kind="stable")[: min(most - 1, np.count_nonzero(counts))])
        shown = np.isin(positions, commonest)
        positions = np.where(shown, np.searchsorted(commonest, positions), len(commonest))
        labels = (*(labels[position] for position in commonest), "other")
    return labels, (positions[:, None] == np.arange(len(labels))[:, None]).astype(np.float32)


def _portrait(action: Action, labels: tuple[str, ...], measures: Array, weights: Array) -> ActionPortrait:
    by_group = (measures @ weights.T).transpose(0, 2, 1)
    edges, shares = ((), by_group[:, 0]) if labels else _histogram(action, measures)
    return ActionPortrait(name=action.name, labels=labels, edges=edges, shares=shares, by_group=by_group)


def _histogram(action: Action, measures: Array) -> tuple[tuple[float, ...], Array]:
    # Edges are round, and the outer bins take in the far ends, so that no single row's amount is an edge.
    low, high = np.quantile(measures[:: max(1, len(measures) // 8)], [0.005, 0.995]).astype(float)
    step = round_step(max((high - low) / _BINS, action.kind == "integer") or 1.0)
    low = step * np.floor(low / step + _EDGE)
    count = int((high - low) / step + _EDGE) + 1
    bins = np.clip((measures[:, 0] - low) / step + _EDGE, 0, count - 1).astype(np.int64)
    shares = np.array([np.bincount(row, minlength=count) for row in bins]) / bins.shape[1]
    return tuple(clean(low + step * index) for index in range(count + 1)), shares


def _column(harness: Harness, encoding: Encoding, values: pl.Series) -> _Column:
    kind = harness.encoder.readings[encoding.name].kind
    if encoding.kind == "label":
        known = values.cast(pl.Enum(encoding.keys), strict=False).to_physical().cast(pl.Float64)
        positions = known.fill_null(len(encoding.keys)).to_numpy()
        return _Column(encoding, kind, np.where(values.is_null().to_numpy(), np.nan, positions))
    unit = MICROSECONDS_A_DAY if kind == "date" else 1
    return _Column(encoding, kind, values.to_physical().cast(pl.Float64).to_numpy() / unit)


def _groups(column: _Column) -> dict[str, Array]:
    """Masks by label: a column's commonest values or its quarters, and its gaps."""
    numbers, gaps = column.numbers, np.isnan(column.numbers)
    distinct, counts = np.unique(numbers[~gaps], return_counts=True)
    if column.kind == "text" or len(distinct) <= _MOST_LABELS:
        commonest = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LABELS]])
        groups = {column.words(top): numbers == top for top in commonest if column.cell(top) is not None}
        groups["(other)"] = ~gaps & ~np.any([gaps, *groups.values()], axis=0)
    else:
        cuts = np.unique(column.rounded(np.quantile(numbers[~gaps], [0.25, 0.5, 0.75], method="lower")))
        step = int(column.kind == "date" or np.all(distinct % 1 == 0))
        groups = {
            _stretch(column, low, high, step, distinct[0]): (numbers > low) & (numbers <= high)
            for low, high in pairwise([-np.inf, *cuts, np.inf])
        }
    groups["(missing)"] = gaps
    return {label: inside for label, inside in groups.items() if inside.sum() >= FEWEST_ROWS_A_GROUP}


def _stretch(column: _Column, above: float, last: float, step: int, least: float) -> str:
    """`step` is 1 for whole numbers and days, whose stretch can be named by its first member."""
    if last == np.inf:
        return f"{column.words(above + 1)} and up" if step else f"over {column.words(above)}"
    if last in (least, above + step):
        return column.words(last)
    return f"{'up' if above == -np.inf else column.words(above + step)} to {column.words(last)}"


def _explained_variance(
    grouped: dict[str, dict[str, Array]], measures: list[Array]
) -> dict[str, tuple[float, ...]]:
    """For each column and policy, the share of the actions' variance that lies between the column's groups."""
    centred = [each - each.mean(axis=2, keepdims=True) for each in measures]
    scaled = [each / (np.sqrt(np.square(each).sum(axis=(1, 2), keepdims=True)) + 1e-4) for each in centred]
    joined = np.concatenate(scaled, axis=1)
    flat, telling = joined.reshape(-1, joined.shape[2]), {}
    for name, groups in grouped.items():
        members = np.array([inside / np.sqrt(inside.sum()) for inside in groups.values()], np.float32)
        between = np.square(flat @ members.T).reshape(len(joined), -1).sum(axis=1, dtype=float)
        telling[name] = tuple((between / len(measures)).round(3).tolist())
    return telling


def _typical(columns: Sequence[_Column], inside: Array) -> dict[str, Label | None]:
    context = {}
    for column in columns:
        present = column.numbers[inside & ~np.isnan(column.numbers)]
        if len(present) < FEWEST_ROWS_A_GROUP:
            typical = np.nan
        elif column.kind == "text":
            typical = float(np.bincount(present.astype(int)).argmax())
        else:
            typical = float(column.rounded(np.sort(present)[len(present) // 2]))
        context[column.encoding.name] = column.cell(typical)
    return context
