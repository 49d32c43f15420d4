"""A small network's forward pass, written once for training in JAX and for predicting in NumPy."""

from typing import Any

from evopolicy.compiled.layers import SATURATION, rational_tanh


def perceive(layers: Any, values: Any) -> Any:
    """(rows, outputs) for values (rows, inputs). Layers and units are those of `Neural`."""
    for layer in layers[:-1]:
        values = values @ layer[:, :-1].T + layer[:, -1]
        values = values + values * rational_tanh(values.clip(-SATURATION, SATURATION))
    return values @ layers[-1][:, :-1].T + layers[-1][:, -1]
