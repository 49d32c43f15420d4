"""Ensembles of small networks, and their forward pass on 64 lanes."""

from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.compiled.lanes import LANES, load, store
from evopolicy.compiled.layers import apply_layer, gather_block, new_block, scatter_block, squash
from evopolicy.runs.record import Array

MEMBERS = 4
Layers = tuple[Array, Array, Array]
"""Each is (members, units, sources + 1), biases last. The third sees the inputs, then the second's units."""


def new_layers(inputs: int, units: int, outputs: int, rng: Generator) -> Layers:
    def layer(targets: int, sources: int, gain: float) -> Array:
        return (rng.standard_normal((MEMBERS, targets, sources + 1)) * gain / np.sqrt(sources + 1)).astype(
            "f"
        )

    return layer(units, inputs, 1.0), layer(units, units, 1.0), layer(outputs, inputs + units, 0.1)


@borrowing
def probability(half_logit: Any) -> Any:
    """The logistic function of twice the argument, but exactly 0 and 1 far out."""
    return squash(half_logit) * np.float32(0.5) + np.float32(0.5)


@borrowing
def _activate(block: Array, units: int) -> None:
    for offset in range(0, units * LANES, LANES):
        value = load(block, offset)
        store(block, offset, value * probability(value))


@borrowing
def respond(layers: Layers, member: int, inputs: Array, scratch: Array, outputs: Array) -> None:
    """`inputs` has room for the units after the inputs, and `scratch` for the units."""
    first, second, third = layers[0][member], layers[1][member], layers[2][member]
    last_hidden = inputs[(first.shape[1] - 1) * LANES :]
    apply_layer(first, inputs, scratch)
    _activate(scratch, len(first))
    apply_layer(second, scratch, last_hidden)
    _activate(last_hidden, len(second))
    apply_layer(third, inputs, outputs)


@kernel
def respond_to_rows(layers: Layers, rows: Array) -> Array:
    """(members, outputs, rows) for float32 `rows` (inputs, rows)."""
    members, units, count = len(layers[0]), layers[0].shape[1], layers[2].shape[1]
    inputs, scratch, outputs = new_block(len(rows) + units), new_block(units), new_block(count)
    result = np.empty((members, count, rows.shape[1]), np.float32)
    for first in range(0, rows.shape[1], LANES):
        gather_block(rows, first, inputs)
        for member in range(members):
            respond(layers, member, inputs, scratch, outputs)
            scatter_block(outputs, first, result[member])
    return result
