"""The rows that a run keeps for `update`: every usable row so far, in the columns that the problem reads."""

import io
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from evopolicy.errors import InputError
from evopolicy.runs.folder import read_part
from evopolicy.runs.record import Record
from evopolicy.spaces import Label, Reading
from evopolicy.tables.decisions import UNIT, WEIGHT, Decisions
from evopolicy.tables.roles import Roles

ROWS_FILE, PART = "rows.parquet", "ledger"
# More columns of our own.
BATCH, CHANCE = "\nbatch", "\nchance"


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
    def of(decisions: Decisions) -> "Ledger":
        roles, values = decisions.roles, decisions.rows.values
        levels = {
            action.name: dict(zip(action.values, action.labels, strict=True))
            for action in decisions.space.actions
            if action.discrete
        }
        names = without_chances(roles).columns
        index = Index(
            batches=(Batch(rows=len(values), randomized=roles.randomized),),
            readings={name: decisions.readings[name] for name in names},
            labels={name: tuple(spelt.items()) for name, spelt in (levels | decisions.labels).items()},
        )
        names += [name for name in (WEIGHT, UNIT) if name in values.columns]
        return Ledger(index, marked(values[names], 0, values[roles.propensity] if roles.propensity else None))

    @staticmethod
    def open(folder: Path) -> "Ledger | None":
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


def without_chances(roles: Roles) -> Roles:
    return roles.model_copy(update={"propensity": None})


def marked(values: pl.DataFrame, batch: int, chances: pl.Series | None) -> pl.DataFrame:
    return values.with_columns(
        pl.lit(batch, pl.Int32).alias(BATCH), pl.lit(chances, pl.Float64).alias(CHANCE)
    )
