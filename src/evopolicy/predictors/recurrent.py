"""An LSTM read over a window, for 64 windows at once.

A layer is float32 (4 * units, inputs + units + 1): for each unit in turn its input, forget, cell and
output gates, on the inputs, then the hidden state, then the bias. `gradients.apply_lstm` is the
same pass in JAX; in a rollout this one is faster, since the gates never leave the registers.
"""

from typing import Any

import numpy as np

from evopolicy.compiled.kernel import inlined, kernel
from evopolicy.compiled.lanes import LANES, clip, load, splat, store
from evopolicy.compiled.layers import gather_block, new_block, scatter_block
from evopolicy.runs.record import Array
from evopolicy.threads import map_threads, thread_count

_MOST_BLOCKS = 6


def last_hidden(layer: Array, windows: Array) -> Array:
    """(units, rows) the hidden state after float32 windows (steps, inputs, rows), starting from zeros."""
    if layer.shape[1] != windows.shape[1] + len(layer) // 4 + 1:
        raise ValueError(f"a layer of shape {layer.shape} cannot read {windows.shape[1]} inputs")
    result = np.empty((len(layer) // 4, windows.shape[2]), np.float32)
    windows, rows = np.ascontiguousarray(windows, np.float32), windows.shape[2]
    # Short pieces, so that a thread whose core is shared does not hold up the others at every step.
    size = LANES * min(-(-rows // (LANES * thread_count())), _MOST_BLOCKS)
    map_threads(lambda row: _read(row, min(row + size, rows), layer, windows, result), range(0, rows, size))
    return result


@inlined
def _tanh(value: Any) -> Any:
    """Lambert's continued fraction, cut after nine terms: within 1e-5."""
    value = clip(value, -6.297, 6.297)
    square = value * value
    above = (((square + 990.0) * square + 135135.0) * square + 4729725.0) * square + 34459425.0
    below = (((square * 45.0 + 13860.0) * square + 945945.0) * square + 16216200.0) * square + 34459425.0
    return value * above / below


@inlined
def _sigmoid(value: Any) -> Any:
    return _tanh(value * 0.5) * 0.5 + 0.5


@inlined
def _advance(layer: Array, source: Array, used: int, cells: Array, hidden: Array) -> None:
    """One step on the first `used` units of `source`."""
    for unit in range(len(layer) // 4):
        row = 4 * unit
        input_gate, forget_gate = splat(layer[row, -1]), splat(layer[row + 1, -1])
        candidate, output_gate = splat(layer[row + 2, -1]), splat(layer[row + 3, -1])
        for index in range(used):
            value = load(source, index * LANES)
            input_gate = input_gate + value * layer[row, index]
            forget_gate = forget_gate + value * layer[row + 1, index]
            candidate = candidate + value * layer[row + 2, index]
            output_gate = output_gate + value * layer[row + 3, index]
        cell = _sigmoid(forget_gate) * load(cells, unit * LANES) + _sigmoid(input_gate) * _tanh(candidate)
        store(cells, unit * LANES, cell)
        store(hidden, unit * LANES, _sigmoid(output_gate) * _tanh(cell))


@kernel
def _read(start: int, stop: int, layer: Array, windows: Array, result: Array) -> None:
    inputs, units = windows.shape[1], len(result)
    source, target, cells = new_block(inputs + units), new_block(inputs + units), new_block(units)
    for first in range(start, stop, LANES):
        cells[:] = 0
        for step in range(len(windows)):
            gather_block(windows[step], first, source)
            _advance(layer, source, inputs + units * (step > 0), cells, target[inputs * LANES :])
            source, target = target, source
        scatter_block(source[inputs * LANES :], first, result)
