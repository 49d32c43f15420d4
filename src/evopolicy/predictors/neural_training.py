"""Training the neural predictor with JAX."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import new_layer, padded_width, stop_early, training
from evopolicy.predictors.neural import Neural
from evopolicy.predictors.perceptron import perceive
from evopolicy.predictors.trees import Examples
from evopolicy.runs.record import Array

_UNITS = (48, 32)
_BATCH, _STEPS = 256, 50
_RATE = 0.012
_AVERAGING = 0.3  # the newest epoch's weight in the average of the weights
_PATIENCE = 12
_SPARSITY, _EXACT_SPARSITY = 0.6, 0.12
_DROPPED, _FEWEST_DROPPED = 0.2, 8  # of the largest column's weights; columns
_MOST_STOPPING_ROWS = 16_000


def fit_neural(
    examples: Examples, stopping: Examples, contexts: int, rng: Generator, exact: bool = False
) -> Neural:
    """For a target of variance about 1. An `exact` one, another model's predictions, has no noise to guard against.

    Where the lasso all but drops most columns, a second network learns without them (the relaxed lasso).
    """
    model, error = _trained(examples, stopping, contexts, rng, exact)
    sizes = np.linalg.norm(model.context_weights, axis=0) * examples.features[
        :contexts, :_MOST_STOPPING_ROWS
    ].std(axis=1)
    kept = np.flatnonzero(sizes > _DROPPED * sizes.max(initial=0))
    if exact or not 0 < len(kept) <= min(contexts / 2, contexts - _FEWEST_DROPPED):
        return model
    features = np.append(kept, range(contexts, len(examples.features)))
    learn, check = (replace(side, features=side.features[features]) for side in (examples, stopping))
    relaxed, relaxed_error = _trained(learn, check, len(kept), rng, exact)
    weights = np.zeros_like(model.context_weights)
    weights[:, kept] = relaxed.context_weights
    return relaxed.model_copy(update={"context_weights": weights}) if relaxed_error < error else model


def _trained(
    examples: Examples, stopping: Examples, contexts: int, rng: Generator, exact: bool
) -> tuple[Neural, float]:
    """Adam. The running average of the weights that does best is kept, and comes with its error."""
    (width, rows), stopping = examples.features.shape, stopping.take(slice(_MOST_STOPPING_ROWS))
    features = np.zeros((rows, padded_width(width)), np.float32)
    features[:, :width] = examples.features.T
    target = examples.target.astype(np.float32)
    weights = np.ones_like(target) if examples.weights is None else examples.weights.astype(np.float32)
    # A group lasso on the context's columns, the harder the fewer rows there are: most context is irrelevant.
    sparsity = np.zeros((_STEPS, features.shape[1]), np.float32)
    sparsity[:, :contexts] = _SPARSITY / np.sqrt(rows) * (_EXACT_SPARSITY if exact else 1)

    layers = [new_layer(_UNITS[0], features.shape[1], rng, 0.5), new_layer(_UNITS[1], _UNITS[0], rng)]
    layers.append(new_layer(1, _UNITS[1], rng, 0.1))

    def draw() -> tuple[Array, ...]:
        chosen = rng.integers(rows, size=(_STEPS, _BATCH))
        return features[chosen], target[chosen], weights[chosen], sparsity

    def error_of(model: Neural) -> float:
        predicted = model.specialise(stopping.features[:contexts])(stopping.features[None, contexts:])[0]
        return float(np.average((predicted - stopping.target) ** 2, weights=stopping.weights))

    def scored(layers: list[Array]) -> tuple[Neural, float]:
        return (model := _as_model(layers, contexts, width)), error_of(model)

    rates = np.full((int(np.clip(rows / (1000 if exact else 150), 40, 300)), _STEPS), _RATE)
    averages = _averaged(layers, training(_loss, layers, rates, draw))
    best = stop_early(map(scored, averages), lambda epoch: max(_PATIENCE, epoch // 2), scored(layers))
    return best, error_of(best)


def _averaged(average: list[Array], iterates: Iterable[list[Array]]) -> Iterator[list[Array]]:
    """Polyak averaging. Later epochs are averaged for longer, which stands in for a falling rate."""
    for epoch, layers in enumerate(iterates):
        share = max(_AVERAGING / (1 + epoch / 20), 1 / (epoch + 1))
        average = [old + share * (new - old) for old, new in zip(average, layers, strict=True)]
        yield average


def _loss(
    layers: list[jax.Array], features: Array, target: Array, weights: Array, sparsity: Array
) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        error = jnp.mean(weights * (perceive(layers, features)[:, 0] - target) ** 2)
    column_sizes = jnp.sqrt(jnp.sum(layers[0][:, :-1] ** 2, axis=0) + 1e-8)
    # Without this the later layers would grow to undo the pull on the first.
    growth = sum(jnp.sum(layer[:, :-1] ** 2) for layer in layers[1:])
    return error + sparsity @ column_sizes + 0.05 * sparsity[0] * growth


def _as_model(layers: list[Array], contexts: int, width: int) -> Neural:
    first, second, output = layers
    on_actions = np.ascontiguousarray(np.column_stack([first[:, contexts:width], first[:, -1]]))
    return Neural(context_weights=first[:, :contexts].copy(), first=on_actions, second=second, output=output)
