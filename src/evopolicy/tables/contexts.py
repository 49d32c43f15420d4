"""Rows' contexts, as values and as the numbers that models read."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from evopolicy.runs.record import Array


@dataclass(frozen=True)
class Contexts:
    values: pl.DataFrame
    features: Array  # float32 (features, rows)
    unfamiliar: Array  # (rows,) whether some value is unlike any that the encoder saw

    def __len__(self) -> int:
        return len(self.unfamiliar)

    def take(self, chosen: Array | slice) -> "Contexts":
        return Contexts(self.values[chosen], self.features[:, chosen], self.unfamiliar[chosen])


def chunks(count: int, size: int = 4096) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
