"""The few contexts that a run keeps, so that `rules` needs no table. They hold no action or outcome."""

import numpy as np
import polars as pl

from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ValueKind

SAMPLE_ROWS = 4096
_MOST_CELLS = 400_000


class KeptColumn(Record):
    name: str
    kind: ValueKind
    keys: tuple[str, ...]  # of a text column, whose numbers are positions among them
    numbers: Array  # NaN for a gap; a date in microseconds

    @classmethod
    def of(cls, values: pl.Series) -> "KeptColumn":
        kinds: dict[object, ValueKind] = {pl.String: "text", pl.Boolean: "boolean", pl.Datetime: "date"}
        kind = kinds.get(values.dtype.base_type(), "number")
        keys = tuple(values.drop_nulls().unique().sort()) if kind == "text" else ()
        numbers = (values.cast(pl.Enum(keys)) if kind == "text" else values).to_physical().cast(pl.Float64)
        return cls(name=values.name, kind=kind, keys=keys, numbers=np.array(numbers.to_numpy()))

    def values(self) -> pl.Series:
        numbers = pl.Series(self.name, self.numbers, nan_to_null=True)
        if self.kind == "text":
            return pl.Series(self.name, self.keys, pl.String).gather(numbers.cast(pl.Int64))
        if self.kind == "date":
            return numbers.cast(pl.Int64).cast(pl.Datetime("us"))
        return numbers.cast(pl.Boolean) if self.kind == "boolean" else numbers


class Sample(Record):
    """Training rows, on which rules are evolved, and then validation rows, on which they are measured."""

    columns: tuple[KeptColumn, ...]
    training: int

    @classmethod
    def of(cls, training: pl.DataFrame, validation: pl.DataFrame) -> "Sample":
        rows = int(np.clip(_MOST_CELLS // training.width, SAMPLE_ROWS // 4, SAMPLE_ROWS))
        values = pl.concat([training.head(rows), validation.head(rows)])
        return cls(columns=tuple(map(KeptColumn.of, values.get_columns())), training=min(rows, len(training)))

    def values(self) -> pl.DataFrame:
        return pl.DataFrame([column.values() for column in self.columns])
