"""Dense networks that imitate given actions.

The imitators of one call share their hidden layer. That trains them all for the price of one, and
gives crossover parents whose hidden units mean the same.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import (
    apply_layer,
    cosine_rates,
    descend,
    new_layer,
    padded_width,
    squash,
    start_descent,
)
from evopolicy.genomes.dense import DenseGenome
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.spaces import ActionSpace

_BATCH, _STEPS_A_ROUND, _ROUNDS = 128, 50, 30
_RATE = 0.03


def distil(
    genome: DenseGenome,
    space: ActionSpace,
    features: Array,
    actions: Array,
    rng: Generator,
    stakes: Array | None = None,
    counts: Array | None = None,
) -> Population:
    """One network for each teacher's actions (teachers, actions, rows).

    `stakes` (teachers, rows) weighs each row's errors; `counts` (rows,) says how common each row is.
    """
    teachers, _, rows = actions.shape
    inputs = np.zeros((rows, padded_width(genome.inputs)), np.float32)
    inputs[:, : genome.inputs] = features.T
    wanted = np.ascontiguousarray(space.outputs_for(actions).transpose(2, 1, 0))
    stakes = np.ones((rows, teachers), np.float32) if stakes is None else stakes.T.astype(np.float32)
    # Past the most that was ever asked for, the guard or the range cuts an output off at no loss.
    ends = np.stack([wanted.min(axis=(0, 2)), wanted.max(axis=(0, 2))])[:, :, None]
    owners = np.repeat(range(len(space.actions)), [action.outputs for action in space.actions])
    choices = [index for index, action in enumerate(space.actions) if action.kind == "choice"]
    membership = (owners == np.array(choices)[:, None]).astype(np.float32)
    constants = tuple(np.broadcast_to(fixed, (_STEPS_A_ROUND, *fixed.shape)) for fixed in (ends, membership))

    layers = [
        new_layer(genome.units, inputs.shape[1], rng),
        new_layer(genome.outputs * teachers, genome.units, rng, 0.1),
    ]
    moments = start_descent(layers)
    chances = None if counts is None else counts / counts.sum()
    for rates in cosine_rates(_RATE, _ROUNDS, _STEPS_A_ROUND):
        chosen = rng.choice(rows, (_STEPS_A_ROUND, _BATCH), p=chances)
        layers, moments = descend(
            _loss, layers, moments, (inputs[chosen], wanted[chosen], stakes[chosen], *constants), rates
        )
    hidden, heads = map(np.asarray, layers)
    hidden = np.column_stack([hidden[:, : genome.inputs], hidden[:, -1]])
    return genome.from_layers(
        np.tile(hidden, (teachers, 1, 1)), heads.reshape(genome.outputs, teachers, -1).swapaxes(0, 1)
    )


def _loss(
    layers: list[jax.Array], inputs: Array, wanted: Array, stakes: Array, ends: Array, membership: Array
) -> jax.Array:
    """Huber's loss on amounts and cross-entropy on choices. Arrays are (rows, outputs, teachers)."""
    outputs = apply_layer(layers[1], squash(apply_layer(layers[0], jnp.asarray(inputs)))).reshape(
        wanted.shape
    )
    miss = outputs - wanted
    miss = jnp.where(((wanted <= ends[0]) & (miss < 0)) | ((wanted >= ends[1]) & (miss > 0)), 0, miss)
    is_choice = membership.sum(axis=0)[:, None]
    loss = jnp.sum((1 - is_choice) * jnp.sqrt(miss**2 + 0.1), axis=1)
    if len(membership):
        scores = 2 * outputs
        totals = jnp.einsum("co,rot->rct", membership, jnp.exp(jnp.clip(scores, -60, 60)))
        loss += jnp.log(totals).sum(axis=1) - jnp.sum(
            is_choice * (wanted > 0) * jnp.clip(scores, -60, 60), axis=1
        )
    return jnp.mean(stakes * loss) + 1e-5 * jnp.sum(layers[0][:, :-1] ** 2)
