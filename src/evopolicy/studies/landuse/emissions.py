"""Predictors of emissions that can be trusted with a large change.

History changes a cell by a few thousandths a year, and a prescription by tenths. So the neural predictor
is not given the changes as inputs. It reads the cell and gives rates, in tC/ha for each use gained and
each use lost, and emissions are rates times changes, as in a bookkeeping model. The linear predictor is
the same with one set of rates for every cell.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evopolicy.predictors.perceptron import perceive
from evopolicy.runs.record import Array, Record
from evopolicy.studies.landuse.cells import CHANGES, CONTEXT, CONTEXTS, LAT, LON, SHARES, TIME, USES

RATE_SCALE, BASE_SCALE = 50.0, 0.02  # tC/ha for an output of 1
_WAVES = (2, 5, 11)  # around the globe


class CellFeatures(Record):
    """What networks see of a cell. A later year counts as the last one trained on."""

    years: tuple[float, float]

    def features(self, contexts: Array) -> Array:
        """float32 (features, rows) for contexts (context, rows)."""
        first, last = self.years
        shares, angles = contexts[SHARES], np.radians(contexts[[LAT, LON]]) * np.array([[2], [1]])
        year = (np.clip(contexts[TIME], first, last) - first) / max(last - first, 1) * 2 - 1
        waves = [wave(count * angles) for count in _WAVES for wave in (np.sin, np.cos)]
        area = contexts[CONTEXT.index("cell_area")] / 25_000 - 2
        features = [2 * shares - 0.25, 4 * shares.sum(axis=0) - 3.5, area, year, angles / 2, *waves]
        return np.vstack(features, dtype=np.float32)


@dataclass(frozen=True)
class Rates:
    """Arrays over rows, in NumPy or JAX."""

    base: Any  # emissions with no change
    mean: Any  # (uses, rows) the mean of the rates for gaining a use and for losing it
    gap: Any  # (uses, rows) gaining costs this much more than the mean, and losing saves this much less

    def emissions(self, changes: Any) -> Any:
        """(..., rows) in tC/ha for changes (..., uses, rows)."""
        return self.base + (self.mean * changes + self.gap * abs(changes)).sum(axis=-2)

    def of_uses(self, uses: list[int]) -> Rates:
        return Rates(self.base, self.mean[uses], self.gap[uses])


def adjusted_rates(coefficients: Any, outputs: Any) -> Rates:
    """The linear rates, with a network's outputs (2 * uses + 1, rows) added."""
    mean, gap = outputs[: len(USES)] * RATE_SCALE, outputs[len(USES) : -1] * RATE_SCALE
    return Rates(outputs[-1] * BASE_SCALE, coefficients[:, None] + mean, gap)


class Bookkeeper(Record):
    lens: CellFeatures
    intercept: float
    coefficients: Array  # (uses,) of least squares; only their differences mean anything
    layers: tuple[Array, ...] = ()  # none for the linear predictor

    def rates(self, contexts: Array) -> Rates:
        if self.layers:
            outputs = perceive(self.layers, self.lens.features(contexts).T)
            return adjusted_rates(self.coefficients, np.ascontiguousarray(outputs.T))
        mean = np.repeat(self.coefficients[:, None], contexts.shape[1], axis=1)
        return Rates(np.full(contexts.shape[1], self.intercept, np.float32), mean, np.zeros_like(mean))

    def predict(self, table: Array) -> Array:
        """(rows,) for a table that begins with the context and the changes, and has one more column."""
        return self.rates(table[CONTEXTS]).emissions(table[CHANGES])


def fit_linear(products: Array, lens: CellFeatures) -> Bookkeeper:
    """From the summed products of 1, the changes and ELUC. Changes add up to 0, so the rates are made to as well."""
    means = products[0, 1:] / products[0, 0]
    covariance = products[1:, 1:] / products[0, 0] - np.outer(means, means)
    centring = np.eye(len(USES)) - 1 / len(USES)
    gram, moment = centring @ covariance[:-1, :-1] @ centring, centring @ covariance[:-1, -1]
    rates = np.linalg.lstsq(gram, moment, rcond=1e-9)[0]
    intercept = means[-1] - rates @ means[:-1]
    return Bookkeeper(lens=lens, intercept=intercept, coefficients=rates.astype(np.float32))
