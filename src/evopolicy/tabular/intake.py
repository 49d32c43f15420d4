"""Reading the rows gathered since a run, and adding them to its ledger."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.evidence.outliers import set_outliers_aside
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace, Reading
from evopolicy.tables.cells import find_column, key_of
from evopolicy.tables.decisions import check_propensities, read_cells, usable_rows
from evopolicy.tables.ledger import Batch, Index, Ledger, marked, repeated_rows, without_propensity
from evopolicy.tables.roles import Roles
from evopolicy.tables.values import read_values
from evopolicy.tabular.prescribing import PROPENSITY

_ROUNDING = 0.01  # of an amount's range: a smaller step from the prescribed amount still follows it
_MOST_OVERRULED = 0.05


@dataclass(frozen=True)
class Intake:
    ledger: Ledger  # with the new batch last
    left_out: dict[str, int]
    warnings: list[str]
    blank: pl.DataFrame  # the values of new rows that lack only an outcome
    spare: pl.DataFrame  # the new batch's cells that the problem does not read
    logged: str | None  # the column that its chances came from


def take_in(
    frame: pl.DataFrame,
    old: Ledger,
    roles: Roles,
    space: ActionSpace,
    propensity: str | None,
    randomized: bool,
) -> Intake:
    logged = _propensity_column(frame, roles, propensity)
    roles, headers = without_propensity(roles), set(map(key_of, frame.columns))
    prescribed = {
        name: f"prescribed_{name}" for name in roles.action if key_of(f"prescribed_{name}") in headers
    }
    # A table without an action's own column did as was prescribed.
    frame = frame.with_columns(
        frame[find_column(column, frame.columns)].alias(name)
        for name, column in prescribed.items()
        if key_of(name) not in headers
    )
    if absent := [name for name in roles.columns if key_of(name) not in headers and name not in prescribed]:
        raise InputError(
            f"The new table lacks {listed(absent)}. It needs the context, the actions taken and their outcomes."
        )
    cells = frame.select(frame[find_column(name, frame.columns)].alias(name) for name in roles.columns)
    readings, values, labels = read_cells(cells, roles, old.index.readings)

    values, warnings = set_outliers_aside(values, roles)
    chances, overruled = None, np.zeros(len(values), bool)
    if logged:
        chances = _read_like(frame, logged, Reading(kind="number"))
        check_propensities(chances, space)
        overruled = _overruled(frame, values, prescribed, readings, space)
    if overruled.mean() > _MOST_OVERRULED:
        warnings.append(
            f"{overruled.mean():.0%} of the new rows did not get the prescribed action, so {logged!r} is not the "
            "chance of what they got. They all count as observational."
        )
        chances, overruled = None, np.zeros(len(values), bool)
    repeated = repeated_rows(values, old.values)
    if repeated.all():
        raise InputError("The run already holds every row of this table. Give the rows gathered since.")
    usable, blank, left_out = usable_rows(
        values, roles, {"already in the run": ~repeated, "not as prescribed": ~overruled}
    )

    new = marked(values, len(old.index.batches), chances).filter(usable)
    spellings = {
        name: tuple((spelt | dict(old.index.labels.get(name, ()))).items()) for name, spelt in labels.items()
    }
    index = Index(
        batches=(*old.index.batches, Batch(rows=len(new), randomized=randomized)),
        readings=old.index.readings,
        labels=old.index.labels | spellings,
    )
    ledger = Ledger(index, pl.concat([old.values, new], how="diagonal"))
    read = set(map(key_of, [*roles.columns, *prescribed.values(), logged]))
    spare = frame.filter(usable).drop(name for name in frame.columns if key_of(name) in read)
    return Intake(
        ledger, left_out, warnings, values.filter(blank), spare, None if chances is None else logged
    )


def _propensity_column(frame: pl.DataFrame, roles: Roles, given: str | None) -> str | None:
    if given:
        return find_column(given, frame.columns)
    # A column that has another part in the problem, such as a propensity to buy, is not a logged chance.
    taken, headers = without_propensity(roles).columns, {key_of(name): name for name in frame.columns}
    names = (key_of(name) for name in (PROPENSITY, roles.propensity) if name and name not in taken)
    return next((headers[name] for name in names if name in headers), None)


def _read_like(frame: pl.DataFrame, column: str, like: Reading) -> pl.Series:
    """`prescribe` writes its own columns with a decimal point, whatever the table's others have."""
    return read_values(frame, {column: like.model_copy(update={"decimal_comma": None})}).to_series()


def _overruled(
    frame: pl.DataFrame,
    values: pl.DataFrame,
    prescribed: Mapping[str, str],
    readings: Mapping[str, Reading],
    space: ActionSpace,
) -> Array:
    """Which rows got another action than the one whose chance was logged."""
    overruled = np.zeros(len(values), bool)
    for action in space.actions:
        if action.name in prescribed:
            taken, column = values[action.name], find_column(prescribed[action.name], frame.columns)
            wanted = _read_like(frame, column, readings[action.name])
            differs = taken != wanted
            if not action.discrete:
                differs = (taken - wanted).abs() > _ROUNDING * np.nan_to_num(
                    np.ptp(wanted.drop_nulls().to_numpy())
                )
            overruled |= differs.fill_null(False).to_numpy()
    return overruled
