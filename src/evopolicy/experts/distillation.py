"""Distillation into dense networks, by behaviour cloning: weighted cross-entropy and Charbonnier losses.

The imitators of one call share their hidden layer. That trains them all for the price of one, and
gives crossover parents whose hidden units mean the same.
"""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer, cosine_rates, new_layer, padded_width, squash, train
from evopolicy.genomes.dense import DenseGenome
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.spaces import ActionSpace

_BATCH, _STEPS_AN_EPOCH, _EPOCHS = 128, 50, 24
_RATE = 0.03
_SOFTNESS = 0.1  # errors count squared below about its root, and linearly above
_DECAY = 1e-4


def distil(
    genome: DenseGenome,
    space: ActionSpace,
    features: Array,
    actions: Array,
    rng: Generator,
    stakes: Array | None = None,
    counts: Array | None = None,
    faithfully: bool = False,
) -> Population:
    """One network for each teacher's actions (teachers, actions, rows).

    `stakes` (teachers, rows) weighs each row's errors; `counts` (rows,) says how common each row is.
    `faithfully` trains longer, and lets an output overshoot only the ends of its action's range.
    """
    teachers, _, rows = actions.shape
    inputs = np.zeros((rows, padded_width(genome.inputs)), np.float32)
    inputs[:, : genome.inputs] = features.T
    wanted = np.ascontiguousarray(space.outputs_for(actions).transpose(2, 1, 0))
    weights = np.ones((rows, teachers), np.float32) if stakes is None else stakes.T.astype(np.float32)
    # Past the most that was ever asked for, the guard or the range cuts an output off at no loss.
    ends = np.stack([wanted.min(axis=(0, 2)), wanted.max(axis=(0, 2))])[:, :, None]
    ends = space.outputs_for(space.bounds[:, :, None]) if faithfully else ends
    ends = np.broadcast_to(ends, (_STEPS_AN_EPOCH, *ends.shape))
    loss = _loss_for(tuple((action.kind == "choice", action.outputs) for action in space.actions))
    chances = None if counts is None else counts / counts.sum()

    def batches() -> tuple[Array, ...]:
        chosen = rng.choice(rows, (_STEPS_AN_EPOCH, _BATCH), p=chances)
        return inputs[chosen], wanted[chosen], weights[chosen], ends

    hidden = new_layer(genome.units, inputs.shape[1], rng)
    heads = new_layer(genome.outputs * teachers, genome.units, rng, 0.1)
    rates = cosine_rates(_RATE, _EPOCHS * (3 if faithfully else 1), _STEPS_AN_EPOCH)
    hidden, heads = train(loss, [hidden, heads], rates, batches)
    hidden = np.column_stack([hidden[:, : genome.inputs], hidden[:, -1]])
    heads = heads.reshape(genome.outputs, teachers, -1).swapaxes(0, 1)
    return genome.from_layers(np.tile(hidden, (teachers, 1, 1)), heads)


@cache
def _loss_for(shape: tuple[tuple[bool, int], ...]) -> Callable[..., jax.Array]:
    """The loss for actions given as (whether a choice, outputs). Arrays are (rows, outputs, teachers)."""

    def loss(
        layers: list[jax.Array], inputs: jax.Array, wanted: jax.Array, stakes: jax.Array, ends: jax.Array
    ) -> jax.Array:
        outputs = apply_layer(layers[1], squash(apply_layer(layers[0], inputs))).reshape(wanted.shape)
        miss = outputs - wanted
        miss = jnp.where(((wanted <= ends[0]) & (miss < 0)) | ((wanted >= ends[1]) & (miss > 0)), 0, miss)
        total, first = jnp.zeros_like(stakes), 0
        for is_choice, count in shape:
            given, asked = outputs[:, first : first + count], wanted[:, first : first + count]
            if is_choice:
                total -= jnp.sum((asked > 0) * jax.nn.log_softmax(2 * given, axis=1), axis=1)
            elif count == 1:
                total += jnp.sqrt(miss[:, first] ** 2 + _SOFTNESS)
            else:
                # Behind a closed gate the amount is free. A gate's error counts by the jump that it causes.
                jump = jax.lax.stop_gradient(jnp.clip(given[:, 0] + 1, 0.1, 2))
                total += (asked[:, 1] > 0) * jnp.sqrt(miss[:, first] ** 2 + _SOFTNESS)
                total += jump * jax.nn.softplus(-4 * asked[:, 1] * given[:, 1]) / 2
            first += count
        return jnp.mean(stakes * total) + _DECAY * jnp.sum(layers[0][:, :-1] ** 2)

    return loss
