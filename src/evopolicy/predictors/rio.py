"""RIO (Qiu, Meyerson and Miikkulainen 2020): an interval for any predictor, which stays as it is.

A sparse Gaussian process is fitted to the predictor's residuals, with one kernel on its input and one
on its output. Here the residuals are those of held-out rows, and the interval's ends are quantiles of
their leave-one-out errors, so that skewed and heavy-tailed outcomes are covered as stated too.
"""

import numpy as np

from evopolicy.runs.record import Array, Record

COVERAGE = 0.9
_INDUCING = 48
_ROWS_FOR_SETTINGS, _MOST_ROWS = 1000, 20_000
_ROWS_A_BIN, _MOST_BINS = 400, 10


class Process(Record):
    """Points are (rows, inputs + 1), with the standardised prediction last."""

    inducing: Array
    settings: Array  # input variance, input length, output variance, output length, noise variance
    whitener: Array  # from kernel values to independent features
    weights: Array
    covariance: Array  # of the weights

    def features(self, points: Array) -> Array:
        return _kernel(_distances(points, self.inducing), self.settings) @ self.whitener

    def posterior(self, points: Array) -> tuple[Array, Array]:
        """The residuals' mean and standard deviation, noise included."""
        features = self.features(points)
        unexplained = np.maximum(self.settings[0] + self.settings[2] - np.square(features).sum(axis=1), 0)
        uncertain = np.sum((features @ self.covariance) * features, axis=1)
        return features @ self.weights, np.sqrt(unexplained + uncertain + self.settings[4])


class Residuals(Record):
    """A process on a predictor's residuals, and the units that it works in."""

    process: Process
    centre: float  # of the predictions
    spread: float
    scale: float  # of the residuals

    def posterior(self, inputs: Array, predicted: Array) -> tuple[Array, Array]:
        """The residuals' mean and standard deviation, in units of `scale`, for inputs (inputs, rows)."""
        return self.process.posterior(_points(inputs, (predicted - self.centre) / self.spread))


class Rio(Residuals):
    edges: Array  # between bins of predictions: errors often grow with them
    quantiles: Array  # (bins, 2) of errors in the process's standard deviations
    bounds: tuple[float, float]  # what the outcome cannot pass: 0 for amounts, 0 and 1 for events

    def intervals(self, inputs: Array, predicted: Array) -> Array:
        """(3, rows) the expected value and the interval's ends, for inputs (inputs, rows)."""
        mean, deviation = self.posterior(inputs, predicted)
        expected = predicted + self.scale * mean
        low, high = expected + self.scale * deviation * self.quantiles[self.edges.searchsorted(predicted)].T
        return np.clip([expected, np.minimum(low, expected), np.maximum(high, expected)], *self.bounds)


def fit_residuals(inputs: Array, predicted: Array, outcomes: Array) -> Residuals:
    """From rows, in random order, that the predictor was not trained on."""
    residuals = (outcomes - predicted)[:_MOST_ROWS]
    inputs, predicted = inputs[:, :_MOST_ROWS], predicted[:_MOST_ROWS]
    centre, spread, scale = predicted.mean(), predicted.std() or 1.0, residuals.std() or 1.0
    process = _fit_process(_points(inputs, (predicted - centre) / spread), residuals / scale)
    return Residuals(process=process, centre=centre, spread=spread, scale=scale)


def fit_rio(inputs: Array, predicted: Array, outcomes: Array, bounds: tuple[float, float]) -> Rio:
    inputs, predicted, outcomes = inputs[:, :_MOST_ROWS], predicted[:_MOST_ROWS], outcomes[:_MOST_ROWS]
    model = fit_residuals(inputs, predicted, outcomes)
    features = model.process.features(_points(inputs, (predicted - model.centre) / model.spread))
    leverage = np.sum((features @ model.process.covariance) * features, axis=1) / model.process.settings[4]
    mean, deviation = model.posterior(inputs, predicted)
    errors = ((outcomes - predicted) / model.scale - mean) / np.maximum(1 - leverage, 0.05) / deviation
    edges, binned = bin_errors(errors, predicted, _ROWS_A_BIN, _MOST_BINS)
    tails = (1 - COVERAGE) / 2, (1 + COVERAGE) / 2
    quantiles = np.array([np.quantile(part, tails, method="weibull") for part in binned])
    return Rio(**dict(model), edges=edges, quantiles=quantiles, bounds=bounds)


def bin_errors(errors: Array, by: Array, rows_a_bin: int, most: int) -> tuple[Array, list[Array]]:
    """The edges between quantile bins of `by`, and each bin's errors."""
    bins = int(np.clip(len(errors) // rows_a_bin, 1, most))
    edges = np.unique(np.quantile(by, np.arange(1, bins) / bins, method="lower"))
    edges = edges[edges < by.max()]
    return edges, [errors[edges.searchsorted(by) == index] for index in range(len(edges) + 1)]


def natural_bounds(outcomes: Array) -> tuple[float, float]:
    return (0.0 if outcomes.min() >= 0 else -np.inf, 1.0 if np.isin(outcomes, (0, 1)).all() else np.inf)


def _points(inputs: Array, outputs: Array) -> Array:
    return np.column_stack([inputs.T / np.sqrt(len(inputs)), outputs]).astype(float)


def _distances(points: Array, inducing: Array) -> tuple[Array, Array]:
    """Squared, between inputs and between outputs."""
    left, right = points[:, :-1], inducing[:, :-1]
    between = np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T
    return np.maximum(between, 0), np.square(points[:, -1:] - inducing[:, -1])


def _kernel(distances: tuple[Array, Array], settings: Array) -> Array:
    on_inputs = settings[0] * np.exp(distances[0] / (-2 * settings[1] ** 2))
    return on_inputs + settings[2] * np.exp(distances[1] / (-2 * settings[3] ** 2))


def _fit_process(points: Array, residuals: Array) -> Process:
    from scipy.cluster.vq import vq
    from scipy.optimize import minimize

    # Means of the rows nearest to a few of them, so that no row itself is kept.
    count = int(np.clip(len(points) // 8, 1, _INDUCING))
    nearest = vq(points, points[:count])[0]
    inducing = np.array([points[nearest == index].mean(axis=0) for index in np.unique(nearest)])
    among = _distances(inducing, inducing)

    def conditioned(settings: Array, distances: tuple[Array, Array], targets: Array) -> tuple[Process, float]:
        """The process, and minus Titsias's bound on the log marginal likelihood."""
        prior, noise = settings[0] + settings[2], settings[4]
        jitter = 1e-6 * prior * np.eye(len(inducing))
        whitener = np.linalg.inv(np.linalg.cholesky(_kernel(among, settings) + jitter)).T
        features = _kernel(distances, settings) @ whitener
        precision = np.eye(len(inducing)) + features.T @ features / noise
        covariance = np.linalg.inv(precision)
        weights = covariance @ (features.T @ targets) / noise
        misfit = targets @ (targets - features @ weights) + len(targets) * prior - np.square(features).sum()
        loss = (misfit / noise + np.linalg.slogdet(precision)[1]) / len(targets) + np.log(noise)
        process = Process(
            inducing=inducing, settings=settings, whitener=whitener, weights=weights, covariance=covariance
        )
        return process, loss

    sample = _distances(points[:_ROWS_FOR_SETTINGS], inducing), residuals[:_ROWS_FOR_SETTINGS]
    found = minimize(
        lambda logs: conditioned(np.exp(logs), *sample)[1],
        np.log([0.03, 1.0, 0.03, 1.0, 1.0]),
        method="L-BFGS-B",
        bounds=np.log([(1e-4, 10), (0.2, 10), (1e-4, 10), (0.3, 10), (1e-3, 10)]),
        options={"maxiter": 12, "ftol": 1e-4},
    )
    return conditioned(np.exp(found.x), _distances(points, inducing), residuals)[0]
