"""The LSTM of `recurrent` in JAX, for training."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer
from evopolicy.runs.record import Array


def new_lstm(units: int, inputs: int, rng: Generator) -> Array:
    """As Keras starts one: Glorot-uniform on the inputs, orthogonal on the state, and forget gates open."""
    on_inputs = rng.uniform(-1, 1, (4 * units, inputs)) * np.sqrt(6 / (inputs + 4 * units))
    on_state = np.linalg.qr(rng.standard_normal((4 * units, units)))[0]
    return np.column_stack([on_inputs, on_state, np.tile([0, 1, 0, 0], units)]).astype(np.float32)


def last_hidden(layer: jax.Array, windows: jax.Array) -> jax.Array:
    """(rows, units) for windows (steps, rows, inputs)."""
    units = len(layer) // 4
    by_gate = layer.reshape(units, 4, -1).swapaxes(0, 1).reshape(layer.shape)

    def advance(
        state: tuple[jax.Array, jax.Array], inputs: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        hidden, cells = state
        let_in, keep, offer, let_out = jnp.split(
            apply_layer(by_gate, jnp.hstack([inputs, hidden])), 4, axis=1
        )
        cells = jax.nn.sigmoid(keep) * cells + jax.nn.sigmoid(let_in) * jnp.tanh(offer)
        return (jax.nn.sigmoid(let_out) * jnp.tanh(cells), cells), None

    zeros = jnp.zeros((windows.shape[1], units))
    return jax.lax.scan(advance, (zeros, zeros), windows)[0][0]
