"""Draws from RIO, to feed back into a rollout: many rollouts then give a band."""

import numpy as np
from numpy.random import Generator

from evopolicy.predictors.rio import Residuals, bin_errors, fit_residuals
from evopolicy.runs.record import Array

_ROWS_A_BIN, _MOST_BINS, _KEPT = 800, 5, 200


class RioDraws(Residuals):
    """Errors are drawn from those that were seen, since they are seldom Gaussian.

    They are kept apart by the first input, which should be what their size depends on most.
    """

    edges: Array
    errors: Array  # (bins, quantiles), in the process's standard deviations

    def draw(self, inputs: Array, predicted: Array, rng: Generator) -> Array:
        """(rows,) a likely outcome for each row of inputs (inputs, rows)."""
        mean, deviation = self.posterior(inputs, predicted)
        errors = self.errors[np.searchsorted(self.edges, inputs[0]), rng.integers(_KEPT, size=len(predicted))]
        return predicted + self.scale * (mean + deviation * errors)


def fit_draws(inputs: Array, predicted: Array, outcomes: Array) -> RioDraws:
    """From rows, in random order, that the predictor was not trained on."""
    model = fit_residuals(inputs, predicted, outcomes)
    mean, deviation = model.posterior(inputs, predicted)
    errors = ((outcomes - predicted) / model.scale - mean) / deviation
    edges, binned = bin_errors(errors, inputs[0], _ROWS_A_BIN, _MOST_BINS)
    quantiles = np.array([np.quantile(part, (np.arange(_KEPT) + 0.5) / _KEPT) for part in binned])
    return RioDraws(**dict(model), edges=edges, errors=quantiles)
