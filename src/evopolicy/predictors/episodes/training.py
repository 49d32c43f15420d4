"""Fits a predictor to experience by gradient descent, going on from the last round's weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer, cosine_rates, new_layer, squash, train
from evopolicy.predictors.episodes import predictor
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.predictors.episodes.predictor import END, FIRST_MODE, MEMBERS, MODES, REWARD, EpisodePredictor
from evopolicy.runs.record import Array

DISCOUNT = 0.95
SURVIVAL = 0.01  # what a step survived earns where endings are failures, as a share of the largest reward
_BATCH, _STEPS_A_CALL, _RATE = 64, 200, 0.01
_CALLS = (3, 8)  # the fewest and most in a round
_ENDINGS, _RECENT = 0.08, 0.15  # the least shares of a batch: endings are rare, and new steps are news
_FIRST_STD, _LEAST_STD = (0.2, 0.5, 2.0), 0.02
_STD_PACE = 3.0  # it has further to go than a weight
_DECAY, _SPARSITY = 1e-5, 1e-3
# Unvisited states are taken to go on, with this weight. Left to itself a network spreads the few endings
# over all that it has not seen, and no policy then goes there to prove it wrong.
_OPTIMISM = 0.05


def survival_reward(experience: Experience) -> float:
    """Leads the search towards a first reward, where all that is known is that ending earns nothing."""
    return SURVIVAL * (float(experience.rewards.max()) or 1.0) if experience.rewards_survival else 0.0


def fit_predictor(
    kind: predictor.Kind, experience: Experience, earlier: EpisodePredictor | None, rng: Generator
) -> EpisodePredictor:
    inputs = np.hstack([experience.before, experience.actions])
    rewards = experience.rewards + survival_reward(experience)
    if kind == "return":
        rewards = experience.returns(rewards, DISCOUNT)
    changes, going = experience.after - experience.before, ~experience.ended
    # What is observed once an episode has ended need not mean anything.
    scales = [_scale(rows) for rows in (inputs, rewards, changes[going] if going.any() else changes)]
    scaled = [
        ((rows - centre) / unit).astype(np.float32)
        for rows, (centre, unit) in zip((inputs, rewards, changes), scales, strict=True)
    ]
    columns = [*scaled, experience.ended.astype(np.float32)]

    if earlier is None:
        parameters = _first_parameters(inputs.shape[1], changes.shape[1], rng)
    else:
        parameters = (earlier.outcome, earlier.dynamics, earlier.log_std / np.float32(_STD_PACE))
    loss = _next_state_loss if kind == "next-state" else _return_loss
    chances, calls = _sampling_weights(experience), int(np.clip(len(inputs) // 500, *_CALLS))

    def draw() -> list[Array]:
        rows = rng.choice(len(inputs), (_STEPS_A_CALL, MEMBERS, _BATCH), p=chances)
        return [column[rows] for column in columns]

    rates = cosine_rates(_RATE, calls * (1 if earlier else 2), _STEPS_A_CALL)
    outcome, dynamics, log_std = train(loss, parameters, rates, draw)
    return EpisodePredictor(
        kind=kind,
        scaling=scales[0],
        outcome=outcome,
        reward_scale=tuple(scales[1].tolist()),
        dynamics=dynamics,
        log_std=np.maximum(log_std * _STD_PACE, np.log(_LEAST_STD), dtype=np.float32),
        change=scales[2] * np.stack([np.ones(changes.shape[1]), np.ptp(changes, axis=0) > 0]).astype("f"),
    )


def _scale(rows: Array) -> Array:
    """The centre and unit of each column."""
    spread = rows.std(axis=0, dtype=np.float64)
    centre = rows.mean(axis=0, dtype=np.float64)
    return np.stack([centre, np.where(spread > 1e-6 * np.abs(centre), spread, 1.0)]).astype(np.float32)


def _first_parameters(inputs: int, features: int, rng: Generator) -> Any:
    units = 32 if inputs <= 12 else 64

    def ensemble(outputs: int) -> tuple[Array, ...]:
        shapes = ((units, inputs, 1.0), (units, units, 1.0), (outputs, inputs + units, 0.1))
        return tuple(np.stack([new_layer(n, m, rng, gain) for _ in range(MEMBERS)]) for n, m, gain in shapes)

    log_std = np.log(_FIRST_STD)[None, :, None] / _STD_PACE + np.zeros((MEMBERS, MODES, features))
    return ensemble(FIRST_MODE + MODES), ensemble(MODES * features), log_std.astype(np.float32)


def _sampling_weights(experience: Experience) -> Array:
    count = len(experience.ended)
    chances = np.ones(count)
    recent = np.arange(count) >= experience.firsts[-1 - len(experience.lengths) // 10]
    for favoured, share in ((experience.ended, _ENDINGS), (recent, _RECENT)):
        if favoured.any():
            chances[favoured] *= max(1.0, share * count / favoured.sum())
    return chances / chances.sum()


@jax.vmap
def _respond(layers: Any, inputs: jax.Array) -> jax.Array:
    """`predictor.respond`, for each member on its own rows."""
    hidden = inputs
    for layer in layers[:2]:
        hidden = apply_layer(layer, hidden)
        hidden *= squash(hidden) * 0.5 + 0.5
    return apply_layer(layers[2], jnp.concatenate([inputs, hidden], axis=1))


def _l2(layers: Any) -> jax.Array:
    return _DECAY * jnp.array([jnp.sum(layer**2) for layer in layers]).sum()


def _return_loss(parameters: Any, inputs: jax.Array, rewards: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.mean((_respond(parameters[0], inputs)[..., REWARD] - rewards) ** 2) + _l2(parameters[0])


def _next_state_loss(
    parameters: Any, inputs: jax.Array, rewards: jax.Array, changes: jax.Array, ended: jax.Array
) -> jax.Array:
    outcome, dynamics, log_std = parameters
    answers = _respond(outcome, inputs)
    parts = _respond(dynamics, inputs).reshape(*rewards.shape, MODES, -1)
    centres = parts + parts[:, :, :1] * (jnp.arange(MODES) > 0)[:, None]
    sd = jnp.hypot(jnp.exp(log_std * _STD_PACE), _LEAST_STD)[:, None]
    fit = -(0.5 * ((changes[:, :, None] - centres) / sd) ** 2 + jnp.log(sd)).sum(axis=-1)
    likelihood = jax.nn.logsumexp(fit + jax.nn.log_softmax(answers[..., FIRST_MODE:]), axis=-1)
    losses = (
        (answers[..., REWARD] - rewards) ** 2
        + optax.sigmoid_binary_cross_entropy(2 * answers[..., END], ended)
        - 0.1 * likelihood * (1 - ended)
    )
    unvisited = _respond(outcome, _nearby(inputs, changes.shape[-1]))[..., END]
    optimism = _OPTIMISM * jax.nn.softplus(2 * unvisited).mean()
    return losses.mean() + optimism + _l2(outcome) + _l2(dynamics) + _group_lasso(outcome)


def _nearby(inputs: jax.Array, features: int) -> jax.Array:
    """States that may never have occurred. Moving by other states' differences keeps linear relations."""
    first, second, third, _ = jnp.split(inputs, 4, axis=1)
    return first + (second - third) * (jnp.arange(inputs.shape[-1]) < features) * 0.7


def _group_lasso(layers: Any) -> jax.Array:
    """A cost for each input used. With few endings, any other feature would serve to memorise them by."""
    return _SPARSITY * jnp.sqrt(jnp.sum(layers[0][..., :-1] ** 2, axis=1) + 1e-6).sum() / MEMBERS
