"""A table of past decisions, checked against its problem and ready to learn from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionSpace, Mixture, Reading
from evopolicy.tables.actions import MOST_LEVELS, infer_action, infer_mixture, to_numbers
from evopolicy.tables.cells import key_of, keys_of, loose_key
from evopolicy.tables.evaluation import check_labels, holds, numbers
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.problem import ColumnSpec
from evopolicy.tables.roles import Roles
from evopolicy.tables.values import infer_readings, read_values, spellings

FEWEST_ROWS = 30
_MOST_COMPARED = 1000  # labels of one column
_MOST_ARM_CODES = 8
_NOTHING: dict[object, float | bool | str] = {pl.Float64: 0.0, pl.Boolean: False, pl.String: "none"}
# Columns of our own, which the checks may add. No table's header has a name with a line break before it.
WEIGHT, UNIT = "\nweight", "\nunit"
NO_OUTCOME = "without an outcome"
type Labels = dict[str, dict[Any, Any]]  # by column, each value's spelling


@dataclass(frozen=True)
class Rows:
    """Some of a table's usable rows."""

    values: pl.DataFrame
    actions: Array  # (actions, rows)
    targets: dict[str, Array]
    groups: Array  # a number from 0 for each row's group; without groups, each row is its own
    logged: Array | None  # the logged propensity of each row's actions, where given
    weights: Array | None = None  # inverse probability weights, which make up for rows without an outcome
    positions: Array | None = None  # among the rows that the models learned from, if these are some of them

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, chosen: Array | slice) -> Rows:
        targets = {target: values[chosen] for target, values in self.targets.items()}
        optional = (
            None if array is None else array[chosen] for array in (self.logged, self.weights, self.positions)
        )
        return Rows(self.values[chosen], self.actions[:, chosen], targets, self.groups[chosen], *optional)


@dataclass(frozen=True)
class Decisions:
    roles: Roles
    space: ActionSpace
    readings: dict[str, Reading]
    labels: Labels  # of the text columns
    rows: Rows
    left_out: dict[str, int]  # by reason

    def with_columns(self, *columns: pl.Series) -> Decisions:
        return replace(self, rows=rows_of(self.rows.values.with_columns(columns), self.roles, self.space))


class Selection(NamedTuple):
    """Masks of a table's rows."""

    usable: Array
    blank: Array  # those that lack only an outcome
    left_out: dict[str, int]  # by reason


def read_cells(
    frame: pl.DataFrame, roles: Roles, earlier: Mapping[str, Reading] | None = None
) -> tuple[dict[str, Reading], pl.DataFrame, Labels]:
    """How each column is read, its values, and their spellings. Columns keep their `earlier` kinds."""
    specs, earlier = {name: roles.spec_of(name) for name in roles.columns}, earlier or {}
    stated = {name: _stated_reading(spec) for name, spec in specs.items() if name not in earlier}
    texts = [name for name, spec in specs.items() if spec.text]
    texts += [name for name in (*roles.group, *roles.strata) if _holds_long_ids(frame[name])]
    readings = {**earlier, **infer_readings(frame, stated, texts)}
    values = read_values(frame, readings)
    labels = {
        name: _spelt(frame[name], values[name], specs[name])
        for name, reading in readings.items()
        if reading.kind == "text" or (name in roles.action and values[name].n_unique() <= MOST_LEVELS + 1)
    }
    for sql in () if earlier else roles.expressions:
        check_labels(from_sql(sql), _of_texts(labels, readings), values)
    zeroed = [name for name in specs if specs[name].gaps == "zero"]
    for name in (name for name in zeroed if name in labels):
        nothing = _NOTHING.get(values[name].dtype.base_type())
        labels[name].setdefault(nothing, nothing)
    filled = gaps_as_zero(values, zeroed)
    unknown = (
        filled[name].set(coded_gaps(frame[name], readings[name]), None)
        for name in zeroed
        if readings[name].missing
    )
    return readings, filled.with_columns(unknown), labels


def coded_gaps(cells: pl.Series, reading: Reading) -> pl.Series:
    """Which cells hold one of the codes that the user lists as `missing`. They are unknown, whatever a blank means."""
    keys, codes = keys_of(cells), pl.Series(reading.missing, dtype=pl.String)
    by_value = keys.cast(pl.Float64, strict=False).is_in(codes.cast(pl.Float64, strict=False).implode())
    return (keys.is_in(codes.implode()) | by_value).fill_null(False)


def gaps_as_zero(values: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    kinds = {name: values[name].dtype.base_type() for name in names}
    return values.with_columns(
        values[name].fill_null(_NOTHING[kind]) for name, kind in kinds.items() if kind in _NOTHING
    )


def _holds_long_ids(cells: pl.Series) -> bool:
    """As numbers, IDs that differ only beyond their 15th digit would be one."""
    digits = cells.dtype == pl.String or cells.dtype.is_integer()
    return digits and bool(cells.cast(pl.String).str.contains(r"^\s*-?\d{16,}\s*$").any())


def decisions_from(
    values: pl.DataFrame, roles: Roles, readings: dict[str, Reading], labels: Labels, left_out: dict[str, int]
) -> Decisions:
    """From the values of usable rows."""
    for kind in dict.fromkeys(readings[name].kind for name in roles.context):
        say(f"Context, {kind}: {listed(name for name in roles.context if readings[name].kind == kind)}")
    _name_lookalikes(texts := _of_texts(labels, readings))
    space = _action_space(values, roles, labels)
    if roles.time and values[roles.time].dtype not in (pl.Float64, pl.Datetime):
        raise InputError(f"--time {roles.time} must hold dates or numbers, not {values[roles.time][0]!r}.")
    return Decisions(roles, space, readings, texts, rows_of(values, roles, space), left_out)


def joined(parts: Sequence[Rows]) -> Rows:
    def all_of(arrays: Sequence[Array | None]) -> Array | None:
        given = [array for array in arrays if array is not None]
        return np.concatenate(given) if len(given) == len(arrays) else None

    return Rows(
        pl.concat(part.values for part in parts),
        np.hstack([part.actions for part in parts]),
        {target: np.concatenate([part.targets[target] for part in parts]) for target in parts[0].targets},
        np.concatenate([part.groups for part in parts]),
        all_of([part.logged for part in parts]),
        all_of([part.weights for part in parts]),
    )


def rows_of(values: pl.DataFrame, roles: Roles, space: ActionSpace) -> Rows:
    logged = check_propensities(values[roles.propensity], space).to_numpy() if roles.propensity else None
    groups = number_combinations(values, roles.group)
    if UNIT in values.columns:
        groups = np.unique(values[UNIT].fill_null(pl.Series(~groups)), return_inverse=True)[1]
    weights = values[WEIGHT].fill_null(1.0).to_numpy() if WEIGHT in values.columns else None
    return Rows(values, to_numbers(space, values), targets_of(values, roles), groups, logged, weights)


def _name_lookalikes(labels: Labels) -> None:
    """They may be meant to differ, so they are not merged unasked."""
    for name, spelt in labels.items():
        seen: dict[str, str] = {}
        for key in sorted(spelt) if len(spelt) <= _MOST_COMPARED else ():
            if (twin := seen.setdefault(loose_key(key), key)) != key:
                say(
                    f"In {name!r}, {spelt[twin]!r} and {spelt[key]!r} count as two labels. If they are one, "
                    "`merge` them in problem.toml."
                )
                break


def _of_texts(labels: Labels, readings: Mapping[str, Reading]) -> Labels:
    return {name: spelt for name, spelt in labels.items() if readings[name].kind == "text"}


def targets_of(values: pl.DataFrame, roles: Roles) -> dict[str, Array]:
    return {target: numbers(from_sql(target), values) for target in roles.goals.targets}


def number_combinations(values: pl.DataFrame, columns: Iterable[str]) -> Array:
    """A number from 0 for each combination of the columns' values; with no columns, for each row."""
    chosen = [values[name] for name in columns]
    if not chosen:
        return np.arange(len(values))
    if len(chosen) == 1 and not chosen[0].has_nulls():
        return chosen[0].rank("dense").to_numpy().astype(np.int64) - 1
    return pl.DataFrame(chosen).to_struct().rank("dense").to_numpy().astype(np.int64) - 1


def _stated_reading(spec: ColumnSpec) -> Reading:
    return Reading(
        kind="text",
        missing=tuple(map(key_of, spec.missing)),
        merge={key_of(old): key_of(new) for old, new in spec.merge.items()},
        day_first=spec.day_first,
        decimal_comma=spec.decimal_comma,
    )


def _spelt(cells: pl.Series, values: pl.Series, spec: ColumnSpec) -> dict[Any, Any]:
    """Each value's spelling. A label that others were merged into is spelt as the user wrote it."""
    merged = {key_of(new): str(new) for new in spec.merge.values()}
    spelt = spellings(cells, values)
    return {value: merged.get(key_of(value), cell) for value, cell in spelt.items()} if merged else spelt


def usable_rows(values: pl.DataFrame, roles: Roles, further: Mapping[str, Array] | None = None) -> Selection:
    """Which rows can be used, and why the others are left out. `further` rows to keep are by reason."""
    targets = targets_of(values, roles)

    def present(names: Iterable[str]) -> Array:
        return np.all([values[name].is_not_null().to_numpy() for name in names], axis=0)

    totals = [total for _, total in roles.mixtures if isinstance(total, str)]
    with np.errstate(invalid="ignore"):
        computable = [np.isfinite(goal.combine(values, targets)) for goal in roles.goals.objectives]
    conditions = {
        **(further or {}),
        "outside --where": np.all([holds(from_sql(sql), values) for sql in roles.where], axis=0),
        "without an action": present([*roles.action, *totals]),
        "without a time or propensity": present(filter(None, [roles.time, roles.propensity])),
        NO_OUTCOME: np.all([np.isfinite(found) for found in targets.values()], axis=0),
        "where an objective cannot be computed": np.all(computable, axis=0),
    }
    usable, left_out = np.ones(len(values), bool), {}
    for reason, kept in conditions.items():
        if lost := int((usable & ~kept).sum()):
            left_out[reason] = lost
        if reason == NO_OUTCOME:
            blank = usable & ~kept
        usable &= kept
    account = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"Only {usable.sum():,} of {len(values):,} rows are usable{f' (left out: {account})' if account else ''}. "
            f"Give a table with at least {FEWEST_ROWS}."
        )
    say(f"Using {usable.sum():,} of {len(values):,} rows." + (f" Left out: {account}." if account else ""))
    return Selection(usable, blank, left_out)


def _action_space(values: pl.DataFrame, roles: Roles, labels: Labels) -> ActionSpace:
    actions: dict[str, Action] = {}
    mixtures, specs = [], {name: roles.spec_of(name) for name in roles.action}
    for names, stated in roles.mixtures:
        amounts = [*names, stated] if isinstance(stated, str) else names
        if wrong := [name for name in amounts if values[name].dtype != pl.Float64]:
            raise InputError(f"A mixture is made of numbers, but {listed(wrong)} holds something else.")
        shares, total = infer_mixture(names, stated, values, specs)
        actions |= dict(zip(names, shares, strict=True))
        mixtures.append(Mixture(members=tuple(map(roles.action.index, names)), total=total))
    for name in roles.action:
        if name not in actions:
            kind = roles.kinds.get(name) or ("choice" if _holds_arm_codes(values[name], roles) else None)
            actions[name] = infer_action(values[name], labels.get(name, {}), kind, specs[name])
        say(f"Action {name}: {actions[name].describe()}")
    return ActionSpace(actions=tuple(actions[name] for name in roles.action), mixtures=tuple(mixtures))


def _holds_arm_codes(taken: pl.Series, roles: Roles) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ... may be mere names, unless the problem computes with them."""
    spec = roles.spec_of(taken.name)
    if taken.dtype != pl.Float64 or spec.range or spec.order or not 2 < taken.n_unique() <= _MOST_ARM_CODES:
        return False
    codes = taken.unique().sort().to_numpy()
    uses = (each for sql in roles.expressions for each in from_sql(sql).find_all(exp.Column))
    tests = [each.parent for each in uses if each.name == taken.name]
    compared = (isinstance(test, exp.Predicate) and len(columns_of(test)) == 1 for test in tests)
    return bool(codes[0] in (0, 1) and (np.diff(codes) == 1).all() and all(compared))


def check_propensities(logged: pl.Series, space: ActionSpace) -> pl.Series:
    most = np.inf if space.continuous else 1.0
    if logged.dtype != pl.Float64 or not logged.is_between(0, most, "right").all():
        raise InputError(
            f"--propensity {logged.name} must hold the chance of each row's own actions: above 0 and, "
            "unless it is a density of real actions, at most 1."
        )
    return logged
