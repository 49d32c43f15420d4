"""Draws from RIO, to feed back into a rollout: many rollouts then give a band."""

import numpy as np
from numpy.random import Generator

from evopolicy.predictors.rio import Process, fit_rio, standard_points
from evopolicy.runs.record import Array, Record

_ROWS_A_BIN, _MOST_BINS, _KEPT = 800, 5, 200


class RioDraws(Record):
    """Errors are drawn from those that were seen, since they are seldom Gaussian.

    They are kept apart by the first input, which should be what their size depends on most.
    """

    process: Process
    centre: float
    spread: float
    scale: float
    edges: Array
    errors: Array  # (bins, quantiles), in the process's standard deviations

    def draw(self, inputs: Array, predicted: Array, rng: Generator) -> Array:
        """(rows,) a likely outcome for each row of inputs (inputs, rows)."""
        mean, variance = self.process.posterior(
            standard_points(inputs, (predicted - self.centre) / self.spread)
        )
        errors = self.errors[np.searchsorted(self.edges, inputs[0]), rng.integers(_KEPT, size=len(predicted))]
        return predicted + self.scale * (mean + np.sqrt(variance) * errors)


def fit_draws(inputs: Array, predicted: Array, outcomes: Array) -> RioDraws:
    """From rows, in random order, that the predictor was not trained on."""
    rio = fit_rio(inputs, predicted, outcomes, (-np.inf, np.inf))
    mean, variance = rio.process.posterior(standard_points(inputs, (predicted - rio.centre) / rio.spread))
    errors = ((outcomes - predicted) / rio.scale - mean) / np.sqrt(variance)
    bins = int(np.clip(len(errors) // _ROWS_A_BIN, 1, _MOST_BINS))
    edges = np.unique(np.quantile(inputs[0], np.arange(1, bins) / bins, method="lower"))
    edges = edges[edges < inputs[0].max()]
    place, chances = np.searchsorted(edges, inputs[0]), (np.arange(_KEPT) + 0.5) / _KEPT
    return RioDraws(
        process=rio.process,
        centre=rio.centre,
        spread=rio.spread,
        scale=rio.scale,
        edges=edges,
        errors=np.array([np.quantile(errors[place == index], chances) for index in range(len(edges) + 1)]),
    )
