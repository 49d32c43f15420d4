"""A neural predictor of two hidden layers. The context's share of the first is computed once."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from evopolicy.compiled.kernel import inlined, kernel
from evopolicy.compiled.lanes import LANES, load, store
from evopolicy.compiled.layers import apply_layer, gather_block, new_block, scatter_block, squash
from evopolicy.runs.record import Array, Record
from evopolicy.threads import spread


class Neural(Record):
    """Layers are float32 (units, inputs + 1) with the bias last. Each hidden unit is h + h * squash(h)."""

    kind: Literal["neural"] = "neural"
    context_weights: Array  # (units, context features)
    first: Array  # on the action columns
    second: Array
    output: Array

    def specialise(self, contexts: Array) -> Callable[[Array], Array]:
        shared = self.context_weights @ contexts

        def score(actions: Array) -> Array:
            result = np.empty((len(actions), 1, shared.shape[1]), np.float32)
            layers, actions = (self.first, self.second, self.output), np.ascontiguousarray(actions)
            spread(_forward, shared.shape[1], layers, shared, actions, result, grain=LANES)
            return result[:, 0]

        return score


@inlined
def _gated(value: Any) -> Any:
    return value + value * squash(value)


@kernel
def _forward(
    start: int, stop: int, layers: tuple[Array, ...], shared: Array, actions: Array, result: Array
) -> None:
    first_layer, second_layer, output_layer = layers
    context, inputs, output = new_block(len(shared)), new_block(actions.shape[1]), new_block(1)
    first, second = new_block(len(first_layer)), new_block(len(second_layer))
    for row in range(start, stop, LANES):
        gather_block(shared, row, context)
        for policy in range(len(actions)):
            gather_block(actions[policy], row, inputs)
            apply_layer(first_layer, inputs, first)
            for offset in range(0, len(first), LANES):
                store(first, offset, _gated(load(first, offset) + load(context, offset)))
            apply_layer(second_layer, first, second)
            for offset in range(0, len(second), LANES):
                store(second, offset, _gated(load(second, offset)))
            apply_layer(output_layer, second, output)
            scatter_block(output, row, result[policy])
