"""Between a table's action columns and the numbers that stand for them inside."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionKind, ActionSpace, Label
from evopolicy.tables.cells import key_of
from evopolicy.tables.problem import ColumnSpec

MOST_ORDERED_INFERRED = 12
MOST_LEVELS = 200
_INNER_QUANTILES = (0.005, 0.995)  # the span reaches a quarter of their distance beyond them, not to outliers
_SUM_TOLERANCE = 0.02  # recorded shares are often rounded


def infer_action(
    values: pl.Series, spelt: Mapping[Any, Any], stated: ActionKind | None, spec: ColumnSpec
) -> Action:
    """An action from the values that it took. `spelt` gives the table's spelling of each, if they are few."""
    name, distinct = values.name, values.unique().sort()
    if len(distinct) < 2:
        raise InputError(
            f"Action {name!r} is {spelt.get(distinct[0], distinct[0])!r} in every usable row, so the table cannot "
            "show what another value would do. Drop it from --action, or add rows where it differs."
        )
    if values.dtype == pl.Datetime:
        raise InputError(f"Action {name!r} holds dates. Give it as a number, such as days from the decision.")
    numeric = values.dtype == pl.Float64
    if not numeric and (stated in ("real", "share") or spec.range):
        raise InputError(
            f"Action {name!r} holds labels such as {spelt.get(distinct[0])!r}, so it cannot be a number."
        )
    if spec.range and not spec.range[0] < spec.range[1]:
        raise InputError(
            f"The range of {name!r} must be [low, high] with low below high, not {list(spec.range)}."
        )
    kind = stated or ("ordered" if spec.order else _kind_of(distinct))
    if kind in ("ordered", "choice"):
        return _with_levels(name, kind, distinct.to_list(), spelt, spec)
    return _continuous(name, kind, values.to_numpy(), spec.range)


def _kind_of(distinct: pl.Series) -> ActionKind:
    if distinct.dtype != pl.Float64:
        return "choice"
    if len(distinct) <= MOST_ORDERED_INFERRED:
        return "ordered"
    return "integer" if (distinct == distinct.round()).all() else "real"


def _continuous(name: str, kind: ActionKind, taken: Array, stated: tuple[float, float] | None) -> Action:
    low, high = stated or (taken.min(), taken.max())
    inner_low, inner_high = np.clip(np.quantile(taken, _INNER_QUANTILES), low, high)
    reach = (inner_high - inner_low) / 4
    span = (max(low, inner_low - reach), min(high, inner_high + reach)) if reach else (low, high)
    return Action(name=name, kind=kind, low=low, high=high, span=span)


def _with_levels(
    name: str, kind: ActionKind, values: list[Any], spelt: Mapping[Any, Any], spec: ColumnSpec
) -> Action:
    if len(values) > MOST_LEVELS:
        raise InputError(
            f"Action {name!r} has {len(values):,} different labels; the limit is {MOST_LEVELS}. Merge rare ones "
            "in problem.toml, or check that it is not an ID."
        )
    numeric = isinstance(values[0], float)
    if kind == "ordered" and isinstance(values[0], str):
        order = [key_of(label) for label in spec.order]
        if unplaced := [spelt[value] for value in values if value not in order]:
            raise InputError(
                f"Action {name!r} is ordered, but the place of {listed(unplaced)} is not known. In problem.toml, "
                f"list all its labels from low to high as `order` under [columns.{name}]."
            )
        values.sort(key=order.index)
    by_value = numeric and kind == "ordered"
    levels = values if by_value else [float(position) for position in range(len(values))]
    if spec.range and not by_value:
        raise InputError(f"Action {name!r} is a choice, so it has no range.")
    low, high = spec.range or (levels[0], levels[-1])
    if not any(low <= level <= high for level in levels):
        raise InputError(
            f"No level of {name!r} lies in its range {[low, high]}. Widen it, or add --real {name}."
        )
    labels = _labels(values, [spelt[value] for value in values])
    return Action(
        name=name, kind=kind, low=low, high=high, span=(levels[0], levels[-1]),
        levels=tuple(levels), values=tuple(values), labels=tuple(labels),
    )  # fmt: skip


def _labels(values: list[Any], cells: list[Any]) -> list[Label]:
    """The table's own spelling, except that numbers are returned as numbers unless written like 007 or 10%."""
    if not isinstance(values[0], float):
        return cells
    plain = [int(value) for value in values] if all(value.is_integer() for value in values) else values
    decorated = any(re.search(r"^0\d|%$", str(cell)) for cell in cells)
    return cells if decorated else plain


def infer_mixture(
    names: Sequence[str], total: float | str | None, values: pl.DataFrame, specs: Mapping[str, ColumnSpec]
) -> tuple[list[Action], float | str]:
    """A mixture's shares as actions, and its total."""
    sums = values.select(pl.sum_horizontal(values[list(names)])).to_series().to_numpy()
    total = float(f"{np.median(sums):.9g}") if total is None else total
    totals = _totals(total, values)
    off = ~(np.abs(sums - totals) <= _SUM_TOLERANCE * np.abs(totals)) | (totals < 0)
    if off.any():
        row = off.argmax()
        raise InputError(
            f"The mixture {listed(names)} should add up to {total!r}, but {off.sum():,} rows do not: one has "
            f"{sums[row]:g} against {totals[row]:g}. State its `sum`, a number or a context column, or drop "
            "those rows with --where."
        )
    shares = []
    for name in names:
        stated = specs[name].range
        if stated and isinstance(total, float):
            stated = (stated[0] / total, stated[1] / total)
        fractions = pl.Series(name, _fractions(values[name].to_numpy(), sums, len(names)))
        shares.append(infer_action(fractions, {}, "share", ColumnSpec(range=stated)))
    return shares, total


def _totals(total: float | str, values: pl.DataFrame) -> Array:
    return values[total].to_numpy() if isinstance(total, str) else np.full(len(values), total)


def _fractions(amounts: Array, sums: Array, members: int) -> Array:
    return np.divide(amounts, sums, out=np.full(len(sums), 1 / members), where=sums != 0)


def units(space: ActionSpace, contexts: pl.DataFrame) -> Array:
    """(actions, rows) what 1 inside is in the table's units: a share's total, else 1."""
    scale = np.ones((len(space.actions), len(contexts)))
    for mixture in space.mixtures:
        scale[list(mixture.members)] = _totals(mixture.total, contexts)
    return scale


def to_numbers(space: ActionSpace, values: pl.DataFrame) -> Array:
    """(actions, rows) from the action columns' values."""
    result = np.empty((len(space.actions), len(values)))
    for index, action in enumerate(space.actions):
        column = values[action.name]
        if action.discrete:
            column = column.replace_strict(
                action.values, action.levels, default=None, return_dtype=pl.Float64
            )
        result[index] = column.to_numpy()
    for mixture in space.mixtures:
        shares = result[list(mixture.members)]
        result[list(mixture.members)] = [_fractions(each, shares.sum(axis=0), len(shares)) for each in shares]
    return result


def to_column(action: Action, amounts: Array, spelt: bool = False) -> pl.Series:
    """An action's amounts, in the table's units, as values or as the table spells them. NaN is a gap."""
    if action.discrete:
        options = pl.Series([*(action.labels if spelt else action.values), None], strict=False)
        return options.gather(action.positions(amounts)).alias(action.name)
    column = pl.Series(action.name, amounts, nan_to_null=True)
    return column.cast(pl.Int64) if spelt and action.kind == "integer" else column


def with_actions(
    space: ActionSpace, contexts: pl.DataFrame, actions: Array, needed: Sequence[str], spelt: bool = False
) -> pl.DataFrame:
    """The `needed` context and action columns for actions (policies, actions, rows), policy after policy."""
    scale = units(space, contexts)
    columns = [pl.concat([contexts[name]] * len(actions)) for name in needed if name not in space.names]
    columns += [
        to_column(action, (actions[:, index] * scale[index]).ravel(), spelt)
        for index, action in enumerate(space.actions)
        if action.name in needed
    ]
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=len(actions) * len(contexts))
