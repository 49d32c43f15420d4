"""What every model trained by gradient descent shares: layers and an Adam loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from evopolicy.compiled.activation import SATURATION, rational_tanh
from evopolicy.compiled.jax_cache import our_cache
from evopolicy.runs.record import Array

_MOMENTS = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


def squash(value: jax.Array) -> jax.Array:
    return rational_tanh(jnp.clip(value, -SATURATION, SATURATION))


def apply_layer(layer: jax.Array, source: jax.Array) -> jax.Array:
    """(rows, units) from `source` (rows, inputs) and a `layer` (units, inputs + 1) that ends in the bias."""
    return jnp.matmul(source, layer[:, :-1].T, precision="highest") + layer[:, -1]


def new_layer(units: int, inputs: int, rng: np.random.Generator, gain: float = 1.0) -> Array:
    return (rng.standard_normal((units, inputs + 1)) * gain / np.sqrt(inputs + 1)).astype(np.float32)


def start_descent(parameters: Any) -> Any:
    """Adam's state before the first step, built without compiling anything."""
    shapes = jax.eval_shape(_MOMENTS.init, parameters)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@our_cache()
@partial(jax.jit, static_argnames="loss")
def descend(loss: Callable[..., jax.Array], parameters: Any, moments: Any, batches: Any, rates: Any) -> Any:
    """One Adam step on `loss(parameters, *batch)` for each batch and rate. Returns (parameters, moments).

    Batches come ready-made, so the compiled code does not depend on a table's length.
    """

    def step(carried: Any, given: Any) -> Any:
        (parameters, moments), (batch, rate) = carried, given
        direction, moments = _MOMENTS.update(jax.grad(loss)(parameters, *batch), moments)
        return (jax.tree.map(lambda value, move: value - rate * move, parameters, direction), moments), None

    return jax.lax.scan(step, (parameters, moments), (batches, rates))[0]


def cosine_rates(peak: float, rounds: int, steps: int) -> Array:
    """(rounds, steps) learning rates that fall from `peak` to 0."""
    return (
        (peak / 2 * (1 + np.cos(np.linspace(0, np.pi, rounds * steps))))
        .astype(np.float32)
        .reshape(rounds, steps)
    )


def padded_width(width: int) -> int:
    """Inputs are padded with zeros to a few standard widths, so that tables share compiled code."""
    return -(-width // 32) * 32
