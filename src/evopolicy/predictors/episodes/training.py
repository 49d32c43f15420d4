"""Fits a predictor to experience by gradient descent, going on from the last round's weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer, cosine_rates, descend, squash, start_descent
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.predictors.episodes.networks import MEMBERS, new_layers
from evopolicy.predictors.episodes.predictor import END, FIRST_MODE, MODES, WORTH, EpisodePredictor, Kind
from evopolicy.runs.record import Array

DISCOUNT = 0.95
SURVIVAL = 0.01  # what a step survived earns where endings are failures, as a share of the largest reward
_BATCH, _STEPS_A_CALL, _RATE = 64, 200, 0.01
_CALLS = (3, 8)  # the fewest and most in a round
_ENDINGS, _RECENT = 0.08, 0.15  # the least shares of a batch: endings are rare, and new steps are news
_FIRST_SCATTER, _LEAST_SCATTER = (0.2, 0.5, 2.0), 0.02
_SCATTER_PACE = 3.0  # it has further to go than a weight
_DECAY, _SPARSITY = 1e-5, 1e-3
# Unvisited states are taken to go on, with this weight. Left to itself a network spreads the few endings
# over all that it has not seen, and no policy then goes there to prove it wrong.
_HOPE = 0.05


def survival_reward(experience: Experience) -> float:
    """Leads the search towards a first reward, where all that is known is that ending earns nothing."""
    return SURVIVAL * (float(experience.rewards.max()) or 1.0) if experience.rewards_survival else 0.0


def fit_predictor(
    kind: Kind, experience: Experience, earlier: EpisodePredictor | None, rng: Generator
) -> EpisodePredictor:
    inputs = np.hstack([experience.before, experience.actions])
    worth = experience.rewards + survival_reward(experience)
    if kind == "return":
        worth = experience.returns(worth, DISCOUNT)
    changes, going = experience.after - experience.before, ~experience.ended
    # What is observed once an episode has ended need not mean anything.
    scales = [_scale(rows) for rows in (inputs, worth, changes[going] if going.any() else changes)]
    scaled = [
        ((rows - centre) / unit).astype(np.float32)
        for rows, (centre, unit) in zip((inputs, worth, changes), scales, strict=True)
    ]
    columns = [*scaled, experience.ended.astype(np.float32)]

    if earlier is None:
        parameters = _first_parameters(inputs.shape[1], changes.shape[1], rng)
    else:
        parameters = (earlier.outcome, earlier.motion, earlier.scatter / np.float32(_SCATTER_PACE))
    loss = _next_state_loss if kind == "next-state" else _return_loss
    moments, chances = start_descent(parameters), _chances(experience)
    calls = int(np.clip(len(inputs) // 500, *_CALLS)) * (1 if earlier else 2)
    for rates in cosine_rates(_RATE, calls, _STEPS_A_CALL):
        rows = rng.choice(len(inputs), (_STEPS_A_CALL, MEMBERS, _BATCH), p=chances)
        parameters, moments = descend(loss, parameters, moments, [column[rows] for column in columns], rates)
    outcome, motion, scatter = jax.tree.map(np.array, parameters)
    return EpisodePredictor(
        kind=kind,
        scaling=scales[0],
        outcome=outcome,
        worth=tuple(scales[1].tolist()),
        motion=motion,
        scatter=np.maximum(scatter * _SCATTER_PACE, np.log(_LEAST_SCATTER), dtype=np.float32),
        change=scales[2] * np.stack([np.ones(changes.shape[1]), np.ptp(changes, axis=0) > 0]).astype("f"),
    )


def _scale(rows: Array) -> Array:
    """The centre and unit of each column."""
    spread = rows.std(axis=0, dtype=np.float64)
    centre = rows.mean(axis=0, dtype=np.float64)
    return np.stack([centre, np.where(spread > 1e-6 * np.abs(centre), spread, 1.0)]).astype(np.float32)


def _first_parameters(inputs: int, features: int, rng: Generator) -> Any:
    units = 32 if inputs <= 12 else 64
    scatter = np.log(_FIRST_SCATTER)[None, :, None] / _SCATTER_PACE + np.zeros((MEMBERS, MODES, features))
    return (
        new_layers(inputs, units, FIRST_MODE + MODES, rng),
        new_layers(inputs, units, MODES * features, rng),
        scatter.astype(np.float32),
    )


def _chances(experience: Experience) -> Array:
    count = len(experience.ended)
    chances = np.ones(count)
    recent = np.arange(count) >= experience.firsts[-1 - len(experience.lengths) // 10]
    for favoured, share in ((experience.ended, _ENDINGS), (recent, _RECENT)):
        if favoured.any():
            chances[favoured] *= max(1.0, share * count / favoured.sum())
    return chances / chances.sum()


@jax.vmap
def _respond(layers: Any, inputs: jax.Array) -> jax.Array:
    """`networks.respond`, for each member on its own rows."""
    hidden = inputs
    for layer in layers[:2]:
        hidden = apply_layer(layer, hidden)
        hidden *= squash(hidden) * 0.5 + 0.5
    return apply_layer(layers[2], jnp.concatenate([inputs, hidden], axis=1))


def _size(layers: Any) -> jax.Array:
    return _DECAY * jnp.array([jnp.sum(layer**2) for layer in layers]).sum()


def _return_loss(parameters: Any, inputs: jax.Array, worth: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.mean((_respond(parameters[0], inputs)[..., WORTH] - worth) ** 2) + _size(parameters[0])


def _next_state_loss(
    parameters: Any, inputs: jax.Array, worth: jax.Array, changes: jax.Array, ended: jax.Array
) -> jax.Array:
    outcome, motion, scatter = parameters
    answers = _respond(outcome, inputs)
    parts = _respond(motion, inputs).reshape(*worth.shape, MODES, -1)
    centres = parts + parts[:, :, :1] * (jnp.arange(MODES) > 0)[:, None]
    sd = jnp.hypot(jnp.exp(scatter * _SCATTER_PACE), _LEAST_SCATTER)[:, None]
    fit = -(0.5 * ((changes[:, :, None] - centres) / sd) ** 2 + jnp.log(sd)).sum(axis=-1)
    likelihood = jax.nn.logsumexp(fit + jax.nn.log_softmax(answers[..., FIRST_MODE:]), axis=-1)
    losses = (
        (answers[..., WORTH] - worth) ** 2
        + optax.sigmoid_binary_cross_entropy(2 * answers[..., END], ended)
        - 0.1 * likelihood * (1 - ended)
    )
    unvisited = _respond(outcome, _nearby(inputs, changes.shape[-1]))[..., END]
    hope = _HOPE * jax.nn.softplus(2 * unvisited).mean()
    return losses.mean() + hope + _size(outcome) + _size(motion) + _reliance(outcome)


def _nearby(inputs: jax.Array, features: int) -> jax.Array:
    """States that may never have occurred. Moving by other states' differences keeps linear relations."""
    first, second, third, _ = jnp.split(inputs, 4, axis=1)
    return first + (second - third) * (jnp.arange(inputs.shape[-1]) < features) * 0.7


def _reliance(layers: Any) -> jax.Array:
    """A cost for each input used. With few endings, any other feature would serve to memorise them by."""
    return _SPARSITY * jnp.sqrt(jnp.sum(layers[0][..., :-1] ** 2, axis=1) + 1e-6).sum() / MEMBERS
