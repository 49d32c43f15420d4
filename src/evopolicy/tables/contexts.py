"""Rows' contexts, as values and as the numbers that models read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from evopolicy.runs.record import Array


@dataclass(frozen=True)
class Contexts:
    values: pl.DataFrame
    features: Array  # float32 (features, rows)
    unfamiliar: Array  # (rows,) whether some value is unlike any that the encoder saw
    visible: Array | None = None  # the features that a genome reads, if not all
    positions: Array | None = None  # among the rows that the models learned from, if these are some of them

    def __len__(self) -> int:
        return len(self.unfamiliar)

    def take(self, chosen: Array | slice) -> "Contexts":
        positions = None if self.positions is None else self.positions[chosen]
        taken = (self.values[chosen], self.features[:, chosen], self.unfamiliar[chosen])
        return Contexts(*taken, self.visible, positions)

    @property
    def observations(self) -> Array:
        """(inputs, rows) for a network. One that may read nothing gets a single 0."""
        if self.visible is None:
            return self.features
        return self.features[self.visible] if len(self.visible) else np.zeros((1, len(self)), np.float32)


def chunks(count: int, size: int = 4096) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
