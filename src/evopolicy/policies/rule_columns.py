"""A table's context columns as rules see them: in their own units, with no scaling or clipping."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from evopolicy.genomes.rules.grammar import Column, Vocabulary
from evopolicy.genomes.rules.program import Coverage
from evopolicy.genomes.rules.rounding import round_cuts
from evopolicy.policies.encoder import Encoder, as_numbers
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

_TRUTHS = ("false", "true")


def table_vocabulary(
    encoder: Encoder, space: ActionSpace, values: pl.DataFrame | None = None, without: Collection[str] = ()
) -> Vocabulary:
    """With some rows' `values`, it also has the thresholds that evolution draws on."""
    columns = []
    for encoding in (each for each in encoder.columns if each.name not in without):
        name, kind = encoding.name, encoder.readings[encoding.name].kind
        if encoding.kind == "label":
            column = Column(name=name, kind="label", keys=encoding.keys, labels=encoding.labels)
        elif kind == "boolean":
            column = Column(name=name, kind="boolean", keys=_TRUTHS, labels=_TRUTHS)
        else:
            column = Column(name=name, kind="date" if kind == "date" else "number")
            column = column if values is None else with_cuts(column, as_numbers(values[name]))
        columns.append(column.model_copy(update={"gaps": encoding.gaps}))
    return Vocabulary(columns=tuple(columns), space=space)


def with_cuts(column: Column, numbers: Array) -> Column:
    present = numbers[np.isfinite(numbers)]
    cuts = round_cuts(np.floor(present) if column.kind == "date" else present)[0]
    whole = column.kind == "number" and bool((present == np.round(present)).all())
    return column.model_copy(update={"cuts": tuple(cuts.tolist()), "whole": whole})


def rule_values(columns: Sequence[Column], values: pl.DataFrame) -> Array:
    """float64 (columns, rows)."""
    result = np.empty((len(columns), len(values)))
    for row, column in zip(result, columns, strict=True):
        cells = values[column.name]
        if column.kind == "label":
            row[:] = cells.cast(pl.Enum(column.keys), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
            row[cells.is_null().to_numpy()] = np.nan
        else:
            row[:] = as_numbers(cells)
    return result


def coverage_of(vocabulary: Vocabulary, values: pl.DataFrame) -> Coverage:
    return Coverage(vocabulary, rule_values(vocabulary.columns, values))
