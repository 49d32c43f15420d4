"""Putting a table's contexts to a black box, and reading its answers as actions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.predictors.fitted_model import call_model, owner_of
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace, Reading
from evopolicy.tables.actions import to_numbers
from evopolicy.tables.cells import key_of
from evopolicy.tables.files import read_table
from evopolicy.tables.frames import is_pandas
from evopolicy.tables.values import read_values

_ROWS_TO_TRY = 20


class Answers(NamedTuple):
    actions: Array  # (actions, rows), NaN on the rows that have no usable answer
    faults: tuple[str, ...] = ()

    @property
    def usable(self) -> Array:
        return ~np.isnan(self.actions.sum(axis=0))


@dataclass(frozen=True)
class Language:
    """How the table spells its contexts and actions, which is how experts see and give them."""

    space: ActionSpace
    context: tuple[str, ...]
    readings: Mapping[str, Reading]
    labels: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    pandas: bool = False  # whether a function of a whole frame is given a pandas one

    def spelt(self, values: pl.DataFrame) -> pl.DataFrame:
        columns = (values[name] for name in self.context)
        return pl.DataFrame(
            [own.replace(self.labels[own.name]) if own.name in self.labels else own for own in columns]
        )

    def action_values(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The columns may also be named as `prescribe` writes them, and those come first."""
        headers = {key_of(name): name for name in cells.columns}
        written = {name: headers.get(key_of(f"prescribed_{name}")) for name in self.space.names}
        renamed = [cells[own].alias(name) for name, own in written.items() if own]
        return read_values(
            cells.with_columns(renamed), {name: self.readings[name] for name in self.space.names}
        )

    def answers(self, values: pl.DataFrame, faults: tuple[str, ...] = ()) -> Answers:
        """From values of the actions. An amount out of range is moved to its end; an unknown label is no answer."""
        for action in self.space.actions:
            own = values[action.name]
            if action.kind == "ordered" and own.dtype == pl.Float64:
                beyond = own.filter(~own.is_between(action.values[0], action.values[-1]))
                nearest = np.abs(own.to_numpy()[:, None] - action.levels).argmin(axis=1)
                snapped = pl.Series(action.name, np.take(action.levels, nearest)).set(own.is_null(), None)
                values = values.with_columns(snapped)
                faults += _moved(action.name, beyond.to_numpy(), len(own), action.low, action.high)
            elif action.discrete and len(strange := own.filter(~own.is_in(list(action.values)))):
                faults += (
                    f"{len(strange) / len(own):.1%} of its {action.name} are {listed(strange.unique().sort(), 3)}, "
                    "which the table never has; those rows are left out",
                )
        return self.within_range(to_numbers(self.space, values), faults)

    def within_range(self, actions: Array, faults: tuple[str, ...] = ()) -> Answers:
        for action, own in zip(self.space.actions, actions, strict=True):
            if action.kind in ("real", "integer"):
                # A table's least and greatest amounts fall just short of the round ends that experts give.
                slack = 0.01 * (action.high - action.low)
                beyond = own[(own < action.low - slack) | (own > action.high + slack)]
                faults += _moved(action.name, beyond, len(own), action.low, action.high)
                own[:] = np.clip(own, action.low, action.high)
        return Answers(np.where(np.isnan(actions).any(axis=0), np.nan, actions), faults)


def _moved(name: str, beyond: Array, rows: int, low: float, high: float) -> tuple[str, ...]:
    if not len(beyond):
        return ()
    farthest = beyond[np.abs(beyond - (low + high) / 2).argmax()]
    return (
        f"{len(beyond) / rows:.1%} of its {name} are out of range, as far as {farthest:.6g}, and are moved "
        f"into {low:.6g} to {high:.6g}",
    )


def ask_function(function: Callable[..., Any], language: Language, values: pl.DataFrame) -> Answers:
    """It takes a row as a dict, or columns by name, or else a whole frame. Its errors become faults."""
    frame, names = language.spelt(values), language.space.names
    if not callable(getattr(function, "predict", function)):
        raise InputError(f"It is a {type(function).__name__}, not a function.")
    if hasattr(owner_of(function), "predict"):
        return _ask_whole(function, language, frame)
    wanted = list(inspect.signature(function).parameters)
    by_name = bool(wanted) and set(wanted) <= set(frame.columns)
    answers, errors = [], []
    for row in frame.iter_rows(named=True):
        try:
            given = function(**{name: row[name] for name in wanted}) if by_name else function(dict(row))
            answers.append(_as_cells(given, names))
        except (Exception, SystemExit) as error:
            answers.append([None] * len(names))
            errors.append(f"{type(error).__name__}: {error}")
            if len(errors) == len(answers) == min(_ROWS_TO_TRY, len(frame)):
                try:
                    return _ask_whole(function, language, frame)
                except InputError:
                    raise InputError(f"It fails with {errors[0]}") from error
    faults = (
        (f"it fails on {len(errors) / len(frame):.1%} of the rows, first with {errors[0]}",) if errors else ()
    )
    cells = (
        pl.Series(name, own, strict=False)
        for name, own in zip(names, zip(*answers, strict=True), strict=True)
    )
    return language.answers(language.action_values(pl.DataFrame(list(cells))), faults)


def _as_cells(given: Any, names: list[str]) -> list[Any]:
    if isinstance(given, Mapping):
        given = [given[name] for name in names]
    cells = list(given) if isinstance(given, list | tuple) else np.ravel(given).tolist()
    if len(cells) != len(names):
        raise ValueError(f"it gave {len(cells)} values for the actions {listed(names)}")
    return [np.asarray(cell).item() for cell in cells]


def _ask_whole(model: Any, language: Language, frame: pl.DataFrame) -> Answers:
    names = language.space.names
    try:
        given = call_model(model, frame, language.pandas)
    except InputError as error:
        raise InputError(f"It {error}") from error.__cause__
    try:
        if isinstance(given, Mapping):
            given = pl.DataFrame(
                {name: np.asarray(own).tolist() for name, own in given.items()}, strict=False
            )
        elif isinstance(given, pl.DataFrame) or (is_pandas(given) and given.ndim == 2):
            given = read_table(given)
        else:
            columns = np.asarray(given).reshape(-1, len(names)).T.tolist()
            given = pl.DataFrame(dict(zip(names, columns, strict=True)), strict=False)
    except Exception as error:
        raise InputError(f"It fails with {type(error).__name__}: {error}") from error
    if len(given) != len(frame):
        raise InputError(f"It answered {len(frame):,} rows with {len(given):,}.")
    return language.answers(language.action_values(given))
