"""What a step brings, as ensembles of small networks learn it from real episodes, and their forward pass."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.compiled.lanes import LANES, load, store
from evopolicy.compiled.layers import apply_layer, gather_block, new_block, scatter_block, squash
from evopolicy.runs.record import Array, Record

MEMBERS = 4
Layers = tuple[Array, Array, Array]
"""Each is (members, units, sources + 1), biases last. The third sees the inputs, then the second's units."""
Kind = Literal["next-state", "return"]
# A step's change of state is a mixture, so that a jump (a new gate, a bounce) is drawn whole or not at
# all. Blurred into the usual dynamics, it would leave states that never occur.
MODES = 3
REWARD, END, FIRST_MODE = range(3)  # the outputs of `outcome`; each mode has a logit


class EpisodePredictor(Record, validate_by_name=True, serialize_by_alias=True):
    """Both ensembles see (observation features, action features), less `scaling[0]`, over `scaling[1]`."""

    kind: Kind
    scaling: Array  # (2, inputs)
    outcome: Layers
    # The centre and unit of REWARD: a step's reward, or its discounted return.
    reward_scale: Annotated[tuple[float, float], Field(alias="worth")]
    # The rest serves "next-state" alone: a mixture density network (Bishop 1994) of each feature's change.
    dynamics: Annotated[Layers, Field(alias="motion")]  # each mode's mean; later modes add to the first
    log_std: Annotated[Array, Field(alias="scatter")]  # (members, MODES, observation features)
    change: Array  # (2, observation features) the centre and unit of a change

    def expect(self, observations: Array, actions: Array) -> Array:
        """(rows,) the ensemble's mean reward or discounted return, for rows of features."""
        inputs = (np.hstack([observations, actions]) - self.scaling[0]) / self.scaling[1]
        answers = respond_to_rows(self.outcome, np.ascontiguousarray(inputs.T, np.float32))
        return self.reward_scale[0] + self.reward_scale[1] * answers[:, REWARD].mean(axis=0, dtype=np.float64)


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
