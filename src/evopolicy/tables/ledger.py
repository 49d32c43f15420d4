"""The rows that a run keeps for `update`: every usable row so far, in the columns that the problem reads.

New rows may be old ones given again, perhaps rounded by a spreadsheet. Those must not become test rows.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.runs.folder import read_part
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Label, Reading
from evopolicy.tables.decisions import UNIT, WEIGHT, Decisions
from evopolicy.tables.roles import Roles

ROWS_FILE, PART = "rows.parquet", "ledger"
# More columns of our own.
BATCH, CHANCE = "\nbatch", "\nchance"
_SAMPLE, _MOST_ROUNDS = 2000, 50
# Digits that outlast any saving: of fractions in a float32, and of whole numbers in a sheet.
_FRACTION_DIGITS, _WHOLE_DIGITS = 6, 14
_CLOCKS = (86_400, 60, 1)  # seconds, to which times are cut
_ROUNDED_BY = 0.6  # of the last digit: a half, and a little for having been rounded twice


class Batch(Record):
    """The rows of one table: the first is `fit`'s, and each `update` adds one."""

    rows: int
    randomized: bool


class Index(Record):
    batches: tuple[Batch, ...]
    readings: dict[str, Reading]
    labels: dict[str, tuple[tuple[Label, Label], ...]]  # (value, spelling)


@dataclass(frozen=True)
class Ledger:
    index: Index
    values: pl.DataFrame  # with BATCH, CHANCE where it was logged, and WEIGHT and UNIT where they were needed

    @staticmethod
    def of(decisions: Decisions) -> Ledger:
        roles, values = decisions.roles, decisions.rows.values
        levels = {
            action.name: dict(zip(action.values, action.labels, strict=True))
            for action in decisions.space.actions
            if action.discrete
        }
        names = without_propensity(roles).columns
        index = Index(
            batches=(Batch(rows=len(values), randomized=roles.randomized),),
            readings={name: decisions.readings[name] for name in names},
            labels={name: tuple(spelt.items()) for name, spelt in (levels | decisions.labels).items()},
        )
        names += [name for name in (WEIGHT, UNIT) if name in values.columns]
        return Ledger(index, marked(values[names], 0, values[roles.propensity] if roles.propensity else None))

    @staticmethod
    def open(folder: Path) -> Ledger | None:
        if not (folder / ROWS_FILE).is_file():
            return None
        try:
            return Ledger(read_part(folder, PART, Index), pl.read_parquet(folder / ROWS_FILE, glob=False))
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(
                f"The run in {folder} is damaged: cannot read {ROWS_FILE}. Restore it, or fit the rows again."
            ) from error

    def parquet(self) -> bytes:
        self.values.write_parquet(file := io.BytesIO())
        return file.getvalue()


def without_propensity(roles: Roles) -> Roles:
    return roles.model_copy(update={"propensity": None})


def marked(values: pl.DataFrame, batch: int, chances: pl.Series | None) -> pl.DataFrame:
    return values.with_columns(
        pl.lit(batch, pl.Int32).alias(BATCH), pl.lit(chances, pl.Float64).alias(CHANCE)
    )


@dataclass(frozen=True)
class _Precision:
    """How finely a column is written, in the coarsest of the tables that hold it."""

    unit: float
    digits: int = _WHOLE_DIGITS
    cut: bool = False  # times are cut off, where numbers are rounded

    @staticmethod
    def of(parts: list[pl.Series]) -> _Precision:
        sampled = (_numbers(part.gather_every(len(part) // _SAMPLE + 1)) for part in parts)
        samples = [sample for numbers in sampled if (sample := numbers[np.isfinite(numbers)]).any()]

        def coarsest(units: Iterable[float], otherwise: float) -> float:
            return next((unit for unit in units if any(_on_grid(each, unit) for each in samples)), otherwise)

        if parts[0].dtype == pl.Datetime:
            return _Precision(coarsest(_CLOCKS, 1), cut=True)
        unit = coarsest((10.0**-places for places in range(16)), 1e-300)
        if all((sample % 1 == 0).all() for sample in samples):
            return _Precision(unit)
        for digits in range(2, _FRACTION_DIGITS):
            if any(_on_grid(sample, _digit(sample, digits)) for sample in samples):
                return _Precision(unit, digits)
        return _Precision(unit, _FRACTION_DIGITS)

    def units(self, numbers: Array) -> Array:
        return np.maximum(self.unit, _digit(numbers, self.digits))

    def rounded(self, numbers: Array) -> pl.Series:
        steps = numbers / (units := self.units(numbers))
        whole = np.floor(steps + 1e-3 / units) if self.cut else np.round(steps)
        return pl.Series(whole * units + 0.0, nan_to_null=True)

    def slack(self, numbers: Array) -> Array:
        return self.unit - 1e-4 + 0 * numbers if self.cut else _ROUNDED_BY * self.units(numbers)


def _numbers(values: pl.Series) -> Array:
    return values.dt.epoch("us").to_numpy() / 1e6 if values.dtype == pl.Datetime else values.to_numpy()


def _digit(numbers: Array, place: int) -> Array:
    """The place value of each number's significant digit at that place."""
    return 10.0 ** (np.floor(np.log10(np.abs(numbers) + 1e-280)) + 1 - place)


def _on_grid(numbers: Array, units: Array | float) -> bool:
    steps = numbers / units
    return bool(np.all(np.abs(steps - steps.round()) <= 1e-13 * np.abs(steps)))


def repeated_rows(new: pl.DataFrame, ledger: pl.DataFrame) -> Array:
    """Both hold values. Each row of the ledger accounts for at most one new row."""
    old, firsts = ledger[new.columns], np.flatnonzero(np.diff(ledger[BATCH].to_numpy(), prepend=-1))
    exact, _ = _given_again(_hashes(new, {}), _hashes(old, {}), firsts)
    if exact.sum() == len(old):
        return exact
    parts = [new.head(len(old)), new.tail(len(old)), *ledger.partition_by(BATCH)]
    precisions = {
        name: _Precision.of([part[name] for part in parts])
        for name, dtype in new.schema.items()
        if dtype in (pl.Float64, pl.Datetime)
    }
    repeated, found = _given_again(_hashes(new, precisions), _hashes(old, precisions), firsts)
    if repeated.any():
        _add_near_misses(new, old, repeated, found, precisions)
    else:
        repeated = _opening(new, old, firsts, precisions)
    return repeated if repeated.sum() > exact.sum() else exact


def _hashes(rows: pl.DataFrame, precisions: dict[str, _Precision]) -> Array:
    rounded = (precision.rounded(_numbers(rows[name])).alias(name) for name, precision in precisions.items())
    return rows.with_columns(rounded).hash_rows().to_numpy()


def _given_again(theirs: Array, ours: Array, firsts: Array) -> tuple[Array, Array]:
    """From their hashes: the new rows that are old ones, and the old ones that need no more search.

    Equal rows are common where columns have few values, so an old table counts as given again only if it
    opens the new one in order, or if far more of the rows that occur once in it recur than chance explains.
    """
    kinds, counts = np.unique(ours, return_counts=True)
    recurring = np.isin(kinds[counts == 1], theirs).sum()
    by_chance = 2 * (np.sum(counts == 2) + 1) * len(theirs) / len(ours)  # Good and Turing's estimate
    if recurring > 2 * by_chance + 5:
        return _paired(theirs, ours), _paired(ours, theirs)
    known = np.flatnonzero(np.isin(theirs, kinds))
    repeated = np.zeros(len(theirs), bool)
    for first in firsts:
        if np.array_equal(theirs[known[: len(ours) - first]], ours[first:]):
            repeated[known[: len(ours) - first]] = True
            break
    return repeated, np.ones(len(ours), bool)


def _paired(rows: Array, others: Array) -> Array:
    """Of each kind of row, as many of the first as there are among the others."""
    others = np.sort(others)
    turn = pl.DataFrame({"row": rows}).select(pl.int_range(pl.len()).over("row")).to_series().to_numpy()
    return turn < np.searchsorted(others, rows, "right") - np.searchsorted(others, rows)


def _alike(new: pl.DataFrame, old: pl.DataFrame, precisions: dict[str, _Precision]) -> Array:
    """Row by row, but for rounding."""
    alike = np.ones(len(new), bool)
    for name in new.columns:
        same = new[name].eq_missing(old[name]).to_numpy()
        if name in precisions:
            theirs, ours = _numbers(new[name]), _numbers(old[name])
            same = same | (np.abs(theirs - ours) <= precisions[name].slack(np.fmax(abs(theirs), abs(ours))))
        alike &= same
    return alike


def _opening(new: pl.DataFrame, old: pl.DataFrame, firsts: Array, precisions: dict[str, _Precision]) -> Array:
    """The rows with which the old table opens the new one, if it does."""
    for count in len(old) - firsts:
        if count <= len(new) and _alike(new.head(count), old.tail(count), precisions).all():
            return np.arange(len(new)) < count
    return np.zeros(len(new), bool)


def _add_near_misses(
    new: pl.DataFrame, old: pl.DataFrame, repeated: Array, found: Array, precisions: dict[str, _Precision]
) -> None:
    """Programs round 2.675 either way, so the old rows that are left look for the nearest new ones."""
    for _ in range(_MOST_ROUNDS):
        theirs, ours = np.flatnonzero(~repeated), np.flatnonzero(~found)
        if not len(theirs) or not len(ours):
            break
        places = []
        for column in pl.concat([new[theirs], old[ours]]):
            if column.name in precisions:
                numbers = _numbers(column)
                place = numbers / np.nanmax(precisions[column.name].slack(numbers), initial=1e-300)
            else:
                place = 2.0 * column.rank("dense").to_numpy()
            places.append(np.nan_to_num(place, nan=np.nanmin(place, initial=0) - 2))
        new_points, old_points = np.split(np.column_stack(places), [len(theirs)])
        from scipy.spatial import KDTree  # slow to load, and `prescribe` opens this module

        _, nearest = KDTree(new_points).query(old_points, p=np.inf, distance_upper_bound=1)
        ours, nearest = ours[nearest < len(theirs)], theirs[nearest[nearest < len(theirs)]]
        alike = _alike(new[nearest], old[ours], precisions)
        nearest, firsts = np.unique(nearest[alike], return_index=True)
        repeated[nearest] = found[ours[alike][firsts]] = True
        if len(nearest) == alike.sum():  # no two wanted the same row
            break
