"""What every model trained by gradient descent shares: layers in JAX, the Adam loop and early stopping."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from evopolicy.cache import cache_folder
from evopolicy.compiled.layers import SATURATION, rational_tanh
from evopolicy.runs.record import Array

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"

# JAX's settings belong to the whole process, so the first thread in changes them and the last out restores.
_turn, _inside = Lock(), 0
_theirs: dict[str, Any] = {}
Loss = Callable[..., jax.Array]

_MOMENTS = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


def squash(value: jax.Array) -> jax.Array:
    return rational_tanh(jnp.clip(value, -SATURATION, SATURATION))


def apply_layer(layer: jax.Array, source: jax.Array) -> jax.Array:
    """(rows, units) from `source` (rows, inputs) and a `layer` (units, inputs + 1) that ends in the bias."""
    return jnp.matmul(source, layer[:, :-1].T, precision="highest") + layer[:, -1]


def new_layer(units: int, inputs: int, rng: np.random.Generator, gain: float = 1.0) -> Array:
    return (rng.standard_normal((units, inputs + 1)) * gain / np.sqrt(inputs + 1)).astype(np.float32)


def new_lstm(units: int, inputs: int, rng: np.random.Generator) -> Array:
    """As Keras starts one: Glorot-uniform on the inputs, orthogonal on the state, and forget gates open."""
    on_inputs = rng.uniform(-1, 1, (4 * units, inputs)) * np.sqrt(6 / (inputs + 4 * units))
    on_state = np.linalg.qr(rng.standard_normal((4 * units, units)))[0]
    return np.column_stack([on_inputs, on_state, np.tile([0, 1, 0, 0], units)]).astype(np.float32)


def apply_lstm(layer: jax.Array, windows: jax.Array) -> jax.Array:
    """The last hidden state (rows, units) for windows (steps, rows, inputs). See `predictors.recurrent`."""
    units = len(layer) // 4
    by_gate = layer.reshape(units, 4, -1).swapaxes(0, 1).reshape(layer.shape)

    def advance(state: Any, inputs: jax.Array) -> Any:
        hidden, cells = state
        gates = apply_layer(by_gate, jnp.hstack([inputs, hidden]))
        input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=1)
        cells = jax.nn.sigmoid(forget_gate) * cells + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        return (jax.nn.sigmoid(output_gate) * jnp.tanh(cells), cells), None

    zeros = jnp.zeros((windows.shape[1], units))
    return jax.lax.scan(advance, (zeros, zeros), windows)[0][0]


def _configure(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX reads the folder only once


@contextmanager
def our_cache() -> Iterator[None]:
    """Keep what JAX compiles for us on disk, and then restore its settings. A user's own folder is kept."""
    global _inside
    with _turn:
        if not _inside and jax.config.values[_FOLDER] is None:
            _theirs.update({name: jax.config.values[name] for name in (_FOLDER, _LEAST_SECONDS)})
            _configure({_FOLDER: str(cache_folder("jax")), _LEAST_SECONDS: 0.1})
        _inside += 1
    try:
        yield
    finally:
        with _turn:
            _inside -= 1
            if _theirs and not _inside:
                _configure(_theirs)
                _theirs.clear()


def start_descent(parameters: Any) -> Any:
    """Adam's state before the first step, built without compiling anything."""
    shapes = jax.eval_shape(_MOMENTS.init, parameters)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@our_cache()
@partial(jax.jit, static_argnames="loss")
def descend(loss: Loss, parameters: Any, moments: Any, batches: Any, rates: Any) -> Any:
    """One Adam step on `loss(parameters, *batch)` for each batch and rate. Returns (parameters, moments).

    Batches come ready-made, so the compiled code does not depend on a table's length.
    """

    def step(carried: Any, given: Any) -> Any:
        (parameters, moments), (batch, rate) = carried, given
        direction, moments = _MOMENTS.update(jax.grad(loss)(parameters, *batch), moments)
        return (jax.tree.map(lambda value, move: value - rate * move, parameters, direction), moments), None

    return jax.lax.scan(step, (parameters, moments), (batches, rates))[0]


def training[Parameters](
    loss: Loss, parameters: Parameters, rates: Array, draw: Callable[[], Any]
) -> Iterator[Parameters]:
    """The parameters, as NumPy arrays, after each epoch of Adam at the learning `rates` (epochs, steps).

    `draw()` gives an epoch's batches: the further arguments of `loss`, each with a first axis of steps.
    """
    moments = start_descent(parameters)
    for epoch_rates in rates.astype(np.float32):
        parameters, moments = descend(loss, parameters, moments, draw(), epoch_rates)
        yield jax.tree.map(np.array, parameters)


def train[Parameters](
    loss: Loss, parameters: Parameters, rates: Array, draw: Callable[[], Any]
) -> Parameters:
    """The parameters after the last epoch of `training`."""
    return list(training(loss, parameters, rates, draw))[-1]


def stop_early[Model](
    scored: Iterable[tuple[Model, float]], patience: Callable[[int], int], start: tuple[Model, float]
) -> Model:
    """The model of least validation error, once `patience(its epoch)` further epochs have brought none better."""
    (best, least), best_epoch = start, 0
    for epoch, (model, error) in enumerate(scored):
        if error < least:
            best, least, best_epoch = model, error, epoch
        elif epoch - best_epoch >= patience(best_epoch):
            break
    return best


def cosine_rates(peak: float, epochs: int, steps: int) -> Array:
    """(epochs, steps) learning rates that fall from `peak` to 0."""
    angles = np.linspace(0, np.pi, epochs * steps).reshape(epochs, steps)
    return (peak / 2 * (1 + np.cos(angles))).astype(np.float32)


def padded_width(width: int) -> int:
    """Inputs are padded with zeros to a few standard widths, so that tables share compiled code."""
    return -(-width // 32) * 32
