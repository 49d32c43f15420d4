"""Training the neural predictor with JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer, descend, new_layer, padded_width, squash, start_descent
from evopolicy.predictors.boosting import Examples
from evopolicy.predictors.neural import Neural
from evopolicy.runs.record import Array

_UNITS = (48, 32)
_BATCH, _STEPS_A_ROUND = 256, 50
_RATE = 6e-3
_AVERAGING = 0.3  # the newest round's weight in the average of the weights
_PATIENCE = 12
_SPARSITY = 0.25
_MOST_STOPPING_ROWS = 16_000


def fit_neural(training: Examples, stopping: Examples, contexts: int, rng: Generator) -> Neural:
    """Adam on a target of variance about 1. The running average of the weights that does best is kept."""
    width, rows = training.features.shape
    features = np.zeros((rows, padded_width(width)), np.float32)
    features[:, :width] = training.features.T
    target = training.target.astype(np.float32)
    weights = np.ones_like(target) if training.weights is None else training.weights.astype(np.float32)
    # Whole input columns are pulled to 0, the harder the fewer rows there are: most context is irrelevant.
    sparsity = np.zeros((_STEPS_A_ROUND, features.shape[1]), np.float32)
    sparsity[:, :contexts] = _SPARSITY / np.sqrt(rows)

    layers = [new_layer(_UNITS[0], features.shape[1], rng, 0.5), new_layer(_UNITS[1], _UNITS[0], rng)]
    layers.append(new_layer(1, _UNITS[1], rng, 0.1))
    moments, average = start_descent(layers), layers
    best = _as_model(average, contexts, width)
    least, best_round = _error(best, stopping, contexts), 0
    rates = np.full(_STEPS_A_ROUND, _RATE, np.float32)
    for number in range(int(np.clip(rows / 150, 40, 300))):
        chosen = rng.integers(rows, size=(_STEPS_A_ROUND, _BATCH))
        layers, moments = descend(
            _loss, layers, moments, (features[chosen], target[chosen], weights[chosen], sparsity), rates
        )
        # Later rounds are averaged for longer, which stands in for a falling rate.
        share = max(_AVERAGING / (1 + number / 20), 1 / (number + 1))
        average = [old + share * (np.asarray(new) - old) for old, new in zip(average, layers, strict=True)]
        model = _as_model(average, contexts, width)
        if (error := _error(model, stopping, contexts)) < least:
            best, least, best_round = model, error, number
        elif number - best_round >= max(_PATIENCE, best_round // 2):
            break
    return best


def _loss(
    layers: list[jax.Array], features: Array, target: Array, weights: Array, sparsity: Array
) -> jax.Array:
    values = jnp.asarray(features)
    for layer in layers[:-1]:
        values = apply_layer(layer, values)
        values += values * squash(values)
    error = jnp.mean(weights * (apply_layer(layers[-1], values)[:, 0] - target) ** 2)
    column_sizes = jnp.sqrt(jnp.sum(layers[0][:, :-1] ** 2, axis=0) + 1e-8)
    # Without this the later layers would grow to undo the pull on the first.
    growth = sum(jnp.sum(layer[:, :-1] ** 2) for layer in layers[1:])
    return error + sparsity @ column_sizes + 0.05 * sparsity[0] * growth


def _as_model(layers: list[Array], contexts: int, width: int) -> Neural:
    first, second, output = (np.asarray(layer, np.float32) for layer in layers)
    on_actions = np.ascontiguousarray(np.column_stack([first[:, contexts:width], first[:, -1]]))
    return Neural(context_weights=first[:, :contexts].copy(), first=on_actions, second=second, output=output)


def _error(model: Neural, examples: Examples, contexts: int) -> float:
    some = slice(_MOST_STOPPING_ROWS)
    predicted = model.specialise(examples.features[:contexts, some])(
        examples.features[None, contexts:, some]
    )[0]
    weights = None if examples.weights is None else examples.weights[some]
    return float(np.average((predicted - examples.target[some]) ** 2, weights=weights))
