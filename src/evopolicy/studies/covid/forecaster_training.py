"""Training the default predictor.

The response is fitted first. The networks then learn the rest of what followed each past morning: the
response to the rules that really came is part of their loss, so they do not count it a second time.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import cosine_rates, new_layer, train
from evopolicy.predictors.perceptron import perceive
from evopolicy.predictors.rio_draws import RioDraws, fit_draws
from evopolicy.runs.record import Array
from evopolicy.studies.covid.forecaster import KNOTS, WEEKS, Forecaster, error_inputs, ramps, recent_features
from evopolicy.studies.covid.history import PER, Outcome, Timeline, weekly_means
from evopolicy.studies.covid.response import Response, fit_response

_NETWORKS, _UNITS = 5, 32
_STEPS, _BATCH, _RATE, _DECAY = 1000, 128, 6e-3, 1e-3
_NEAR = 4  # weeks judged on their running total; later ones are judged singly, on a log scale
_FAR_WEIGHT = 0.04
_AMPLE = {"cases": 50.0, "deaths": 2.0}  # a day; mornings with fewer count for less
_FLOOR = 0.05  # of the count grown from; keeps an empty week's logarithm finite
_RIO_MORNINGS = 240  # for each network
_DAYS = 7 * WEEKS


class _Mornings:
    """Every (origin, place) with at least a week after it, flattened."""

    def __init__(self, history: Timeline, outcome: Outcome, response: Response, first_day: int) -> None:
        origins, pressure = np.arange(max(first_day, 14), history.days - 6), response.pressure(history.levels)
        features, anchor = recent_features(history, outcome, pressure, origins)
        self.features, self.anchor = features.reshape(anchor.size, -1), anchor.ravel()
        self.origin, self.place = map(np.ravel, np.meshgrid(origins, range(anchor.shape[1]), indexing="ij"))
        reported = np.arange(history.days)[:, None] < history.reported(outcome)
        self.ample = (np.minimum(anchor / _AMPLE[outcome], 1) * reported[origins + 6]).ravel()
        self.means = np.where(reported, weekly_means(history.daily(outcome)), np.nan)  # (days, places)
        self.pressure = np.pad(pressure.T, ((0, 0), (0, _DAYS)), mode="edge")  # (places, days + _DAYS)
        self.spread = response.spread_over(_DAYS)

    def examples(self, chosen: Array) -> tuple[Array, Array, Array, Array]:
        """Features, the response's fall by day, each week's mean over the anchor, and which weeks are known."""
        origin, place = self.origin[chosen], self.place[chosen]
        ends = origin[:, None] + 7 * np.arange(1, WEEKS + 1) - 1
        weeks = self.means[np.minimum(ends, len(self.means) - 1), place[:, None]] / self.anchor[chosen, None]
        known = (ends < len(self.means)) & ~np.isnan(weeks)
        held = np.lib.stride_tricks.sliding_window_view(self.pressure, _DAYS + 1, axis=1)[place, origin - 1]
        falls = (held[:, 1:] - held[:, :1]) @ self.spread.T
        return self.features[chosen], falls, np.nan_to_num(weeks).astype(np.float32), known.astype(np.float32)


def fit_forecaster(history: Timeline, outcome: Outcome, first_day: int, rng: Generator) -> Forecaster:
    response = fit_response(history, outcome, first_day)
    mornings = _Mornings(history, outcome, response, first_day)
    # Errors count per person, so the worst-hit matter most; the root keeps them from being all that does.
    chances = np.sqrt(mornings.anchor / history.populations[mornings.place] * PER) * mornings.ample
    # Each network is kept from a fifth of the places, quarter by quarter: its errors there are RIO's data.
    fold = (mornings.place + mornings.origin // _DAYS) % _NETWORKS
    networks, unseen = [], []
    for number in range(_NETWORKS):
        seen, kept_back = np.where(fold != number, 1, 1e-9), np.where(fold == number, 1, 1e-9)
        networks.append(_train(mornings, _draw(chances * seen, _STEPS * _BATCH, rng), rng))
        unseen.append(_draw(mornings.ample * kept_back, _RIO_MORNINGS, rng))
    errors = _fit_errors(mornings, networks, unseen, rng)
    return Forecaster(outcome=outcome, response=response, networks=tuple(networks), errors=errors)


def _draw(weights: Array, count: int, rng: Generator) -> Array:
    return rng.choice(len(weights), count, p=weights / weights.sum())


def _train(mornings: _Mornings, chosen: Array, rng: Generator) -> tuple[Array, ...]:
    batches = [part.reshape(_STEPS, _BATCH, -1) for part in mornings.examples(chosen)]
    layers = [new_layer(_UNITS, mornings.features.shape[1], rng), new_layer(_UNITS, _UNITS, rng)]
    layers.append(new_layer(len(KNOTS), _UNITS, rng, 0.1))
    return tuple(train(_loss, layers, cosine_rates(_RATE, 1, _STEPS), lambda: batches))


def _loss(layers: list[jax.Array], features: Array, falls: Array, weeks: Array, known: Array) -> jax.Array:
    days = jnp.exp(jnp.clip(perceive(layers, features) @ ramps(_DAYS) - falls, -8, 6))
    predicted = days @ np.repeat(np.eye(WEEKS, dtype=np.float32), 7, axis=0) / 7
    near = jnp.abs(jnp.cumsum((predicted - weeks)[:, :_NEAR], axis=1)) / np.arange(1, _NEAR + 1)
    far = jnp.abs(jnp.log((predicted + _FLOOR) / (weeks + _FLOOR)))[:, _NEAR:]
    error = jnp.mean(known[:, :_NEAR] * near) + _FAR_WEIGHT * jnp.mean(known[:, _NEAR:] * far)
    return error + _DECAY * sum(jnp.sum(layer[:, :-1] ** 2) for layer in layers)


def _fit_errors(
    mornings: _Mornings, networks: list[tuple[Array, ...]], unseen: list[Array], rng: Generator
) -> RioDraws:
    rows = []
    for layers, chosen in zip(networks, unseen, strict=True):
        features, falls, weeks, known = mornings.examples(chosen)
        curve = np.clip(perceive(layers, features) @ ramps(_DAYS), -8, 6)
        predicted = np.exp(curve - falls).reshape(-1, WEEKS, 7).mean(axis=2)
        so_far = np.pad(np.log((weeks + _FLOOR) / (predicted + _FLOOR)), ((0, 0), (2, 0)))
        steps, growths = np.diff(so_far, axis=1), np.diff(curve[:, 3::7], axis=1, prepend=0)
        inputs = error_inputs(mornings.anchor[chosen, None], np.arange(WEEKS), steps[:, :-1], so_far[:, 1:-1])
        rows.append(np.array([*inputs, growths, growths + steps[:, 1:]])[:, known > 0])
    table = rng.permutation(np.concatenate(rows, axis=1), axis=1)
    return fit_draws(table[:-2], table[-2], table[-1])
