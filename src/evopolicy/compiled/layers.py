"""The dense forward pass on blocks of 64 rows, and the one activation function.

A block is a flat array that holds each unit's lanes in turn.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from evopolicy.compiled.kernel import inlined
from evopolicy.compiled.lanes import LANES, clip, load, splat, store
from evopolicy.runs.record import Array

SATURATION = np.float32(3.0)
_27, _9 = np.float32(27.0), np.float32(9.0)


@inlined
def new_block(units: int) -> Array:
    """Zeros that start on a cache line, since a load that straddles two takes twice as long."""
    padded = np.zeros(units * LANES + 16, np.float32)
    skip = np.int64((-np.int64(padded.ctypes.data) % 64) // 4)
    return padded[skip : skip + units * LANES]


@inlined
def gather_block(source: Array, first: int, block: Array) -> None:
    """Copy up to 64 rows of `source` (units, rows), from row `first`."""
    count = min(LANES, source.shape[1] - first)
    for unit in range(source.shape[0]):
        if count == LANES:
            store(block, unit * LANES, load(source, unit * source.shape[1] + first))
        else:
            for lane in range(count):
                block[unit * LANES + lane] = source[unit, first + lane]


@inlined
def scatter_block(block: Array, first: int, target: Array) -> None:
    count = min(LANES, target.shape[1] - first)
    for unit in range(target.shape[0]):
        if count == LANES:
            store(target, unit * target.shape[1] + first, load(block, unit * LANES))
        else:
            for lane in range(count):
                target[unit, first + lane] = block[unit * LANES + lane]


@inlined
def apply_layer(layer: Array, source: Array, target: Array) -> None:
    """target = layer @ [source, 1], for a `layer` (units, inputs + 1) whose last column is the bias."""
    units, inputs = layer.shape[0], layer.shape[1] - 1
    # Two units at a time share each load and hide the latency of the multiply-add.
    for unit in range(0, units, 2):
        partner = min(unit + 1, units - 1)
        total, partner_total = splat(layer[unit, inputs]), splat(layer[partner, inputs])
        for index in range(inputs):
            value = load(source, index * LANES)
            total = total + value * layer[unit, index]
            partner_total = partner_total + value * layer[partner, index]
        store(target, unit * LANES, total)
        store(target, partner * LANES, partner_total)


def rational_tanh(clipped: Any) -> Any:
    """Within 0.024 of tanh, and exactly 1 with slope 0 at SATURATION, to which callers clip first.

    Plain arithmetic, so it exports exactly, and serves scalars and lanes as well as NumPy and JAX arrays.
    """
    square = clipped * clipped
    return clipped * (square + _27) / (square * _9 + _27)


register_jitable(forceinline=True, error_model="numpy")(rational_tanh)


@inlined
def squash(value: Any) -> Any:
    return rational_tanh(clip(value, -SATURATION, SATURATION))
