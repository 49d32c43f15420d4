"""A table of past decisions, checked against its problem and ready to learn from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionSpace, Mixture, Reading
from evopolicy.tables.actions import MOST_LEVELS, infer_action, infer_mixture, to_numbers
from evopolicy.tables.evaluation import check_labels, holds, numbers
from evopolicy.tables.expressions import from_sql
from evopolicy.tables.problem import ColumnSpec
from evopolicy.tables.roles import Roles
from evopolicy.tables.values import infer_readings, key_of, loose_key, read_values, spellings

FEWEST_ROWS = 30
_MOST_COMPARED = 1000  # labels of one column
Labels: TypeAlias = dict[str, dict[Any, Any]]  # by column, each value's spelling


@dataclass(frozen=True)
class Rows:
    """Some of a table's usable rows."""

    values: pl.DataFrame
    actions: Array  # (actions, rows)
    targets: dict[str, Array]
    groups: Array  # a number from 0 for each row's group; without groups, each row is its own
    logged: Array | None  # the chance of each row's actions, where given

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, chosen: Array | slice) -> "Rows":
        targets = {target: values[chosen] for target, values in self.targets.items()}
        logged = None if self.logged is None else self.logged[chosen]
        return Rows(self.values[chosen], self.actions[:, chosen], targets, self.groups[chosen], logged)


@dataclass(frozen=True)
class Decisions:
    roles: Roles
    space: ActionSpace
    readings: dict[str, Reading]
    labels: Labels  # of the text columns
    rows: Rows
    left_out: dict[str, int]  # by reason


def read_decisions(frame: pl.DataFrame, roles: Roles) -> Decisions:
    readings, values, labels = read_cells(frame, roles)
    for sql in roles.expressions:
        check_labels(from_sql(sql), _of_texts(labels, readings), values)
    usable, left_out = usable_rows(values, roles)
    return decisions_from(values.filter(usable), roles, readings, labels, left_out)


def read_cells(
    frame: pl.DataFrame, roles: Roles, earlier: Mapping[str, Reading] | None = None
) -> tuple[dict[str, Reading], pl.DataFrame, Labels]:
    """How each column is read, its values, and their spellings. Columns keep their `earlier` kinds."""
    specs, earlier = _specs(roles), earlier or {}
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
    return readings, values, labels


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
    _name_lookalikes(_of_texts(labels, readings))
    space = _action_space(values, roles, labels, _specs(roles))
    if roles.time and values[roles.time].dtype not in (pl.Float64, pl.Datetime):
        raise InputError(f"--time {roles.time} must hold dates or numbers, not {values[roles.time][0]!r}.")
    logged = check_chances(values[roles.propensity], space).to_numpy() if roles.propensity else None
    groups = number_combinations(values, roles.group)
    rows = Rows(values, to_numbers(space, values), _targets(values, roles), groups, logged)
    return Decisions(roles, space, readings, _of_texts(labels, readings), rows, left_out)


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


def _specs(roles: Roles) -> dict[str, ColumnSpec]:
    return {name: roles.specs.get(name, ColumnSpec()) for name in roles.columns}


def _of_texts(labels: Labels, readings: Mapping[str, Reading]) -> Labels:
    return {name: spelt for name, spelt in labels.items() if readings[name].kind == "text"}


def _targets(values: pl.DataFrame, roles: Roles) -> dict[str, Array]:
    return {target: numbers(from_sql(target), values) for target in roles.goals.targets}


def number_combinations(values: pl.DataFrame, columns: Iterable[str]) -> Array:
    """A number from 0 for each combination of the columns' values; with no columns, for each row."""
    chosen = [values[name] for name in columns]
    if not chosen:
        return np.arange(len(values))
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


def usable_rows(
    values: pl.DataFrame, roles: Roles, further: Mapping[str, Array] | None = None
) -> tuple[Array, dict[str, int]]:
    """Which rows can be used, and how many are left out for each reason. `further` rows to keep are by reason."""
    targets = _targets(values, roles)

    def present(names: Iterable[str]) -> Array:
        return np.all([values[name].is_not_null().to_numpy() for name in names], axis=0)

    totals = [total for _, total in roles.mixtures if isinstance(total, str)]
    with np.errstate(invalid="ignore"):
        computable = [np.isfinite(goal.combine(values, targets)) for goal in roles.goals.objectives]
    conditions = {
        **(further or {}),
        "outside --where": np.all([holds(from_sql(sql), values) for sql in roles.where], axis=0),
        "without an action": present([*roles.action, *totals]),
        "without an outcome": np.all([np.isfinite(found) for found in targets.values()], axis=0),
        "where an objective cannot be computed": np.all(computable, axis=0),
        "without a time or propensity": present(filter(None, [roles.time, roles.propensity])),
    }
    usable, left_out = np.ones(len(values), bool), {}
    for reason, kept in conditions.items():
        if lost := int((usable & ~kept).sum()):
            left_out[reason] = lost
        usable &= kept
    account = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"Only {usable.sum():,} of {len(values):,} rows are usable{f' (left out: {account})' if account else ''}. "
            f"Give a table with at least {FEWEST_ROWS}."
        )
    say(f"Using {usable.sum():,} of {len(values):,} rows." + (f" Left out: {account}." if account else ""))
    return usable, left_out


def _action_space(
    values: pl.DataFrame, roles: Roles, labels: Mapping[str, Any], specs: Mapping[str, ColumnSpec]
) -> ActionSpace:
    actions: dict[str, Action] = {}
    mixtures = []
    for names, stated in roles.mixtures:
        amounts = [*names, stated] if isinstance(stated, str) else names
        if wrong := [name for name in amounts if values[name].dtype != pl.Float64]:
            raise InputError(f"A mixture is made of numbers, but {listed(wrong)} holds something else.")
        shares, total = infer_mixture(names, stated, values, specs)
        actions |= dict(zip(names, shares, strict=True))
        mixtures.append(Mixture(members=tuple(map(roles.action.index, names)), total=total))
    for name in roles.action:
        if name not in actions:
            actions[name] = infer_action(
                values[name], labels.get(name, {}), roles.kinds.get(name), specs[name]
            )
        say(f"Action {name}: {actions[name].describe()}")
    return ActionSpace(actions=tuple(actions[name] for name in roles.action), mixtures=tuple(mixtures))


def check_chances(logged: pl.Series, space: ActionSpace) -> pl.Series:
    most = np.inf if space.continuous else 1.0
    if logged.dtype != pl.Float64 or not logged.is_between(0, most, "right").all():
        raise InputError(
            f"--propensity {logged.name} must hold the chance of each row's own actions: above 0 and, "
            "unless it is a density of real actions, at most 1."
        )
    return logged
