"""Training the published predictor as published: 20 places, absolute error, Adam, early stopping."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import apply_layer, apply_lstm, new_layer, new_lstm, stop_early, training
from evopolicy.predictors.rio_draws import fit_draws
from evopolicy.runs.record import Array
from evopolicy.studies.covid.history import NAMES, WINDOW, Outcome, Timeline
from evopolicy.studies.covid.lstm import MOST_RATIO, Channels, TwoChannelLstm, growth_ratios, worst_hit

_UNITS, _BATCH, _RATE = 32, 32, 1e-3
# An epoch has a fixed length, about that of a year of data, so that one compiled loop serves any history.
_STEPS_AN_EPOCH, _MOST_EPOCHS, _PATIENCE = 200, 60, 8


def fit_lstm(
    history: Timeline, outcome: Outcome, first_day: int, rng: Generator, epochs: int = _MOST_EPOCHS
) -> TwoChannelLstm:
    history = history.take(worst_hit(history))
    unclipped, days = growth_ratios(history, outcome), np.arange(history.days)[:, None]
    ratios = unclipped.clip(0, MOST_RATIO).astype(np.float32)
    begun = np.cumsum(history.daily(outcome), axis=0) > 0
    usable = begun & (days >= max(first_day, WINDOW)) & (days < history.reported(outcome))
    day, place = rng.permutation(np.argwhere(usable)).T
    window = day + np.arange(-WINDOW, 0)[:, None]
    # (days, samples, inputs). The interventions' window ends on the day predicted.
    past = ratios[window, place][:, :, None], history.levels[window + 1, :, place].astype(np.float32)
    target, held = ratios[day, place], max(len(day) // 10, 1)
    checked = [np.ascontiguousarray(part[:, :held].swapaxes(1, 2)) for part in past]

    layers = [new_lstm(_UNITS, 1, rng), new_layer(1, _UNITS, rng), new_lstm(_UNITS, len(NAMES), rng)]
    layers.append(new_layer(1, _UNITS, rng))
    # All weights being positive, full-sized ones would start the action channel saturated.
    layers[2:] = [layer * np.float32(0.1) for layer in layers[2:]]

    def draw() -> tuple[Array, ...]:
        chosen = rng.integers(held, len(day), (_STEPS_AN_EPOCH, _BATCH))
        return *(part[:, chosen].swapaxes(0, 1) for part in past), target[chosen]

    trained = map(_as_channels, training(_loss, layers, np.full((epochs, _STEPS_AN_EPOCH), _RATE), draw))
    scored = ((model, np.abs(model.read(*checked)[0] - target[:held]).mean()) for model in trained)
    best = stop_early(scored, lambda _: _PATIENCE, (_as_channels(layers), np.inf))
    predicted, *states = best.read(*checked)
    plain = unclipped[day[:held], place[:held]] <= MOST_RATIO
    errors = fit_draws(np.concatenate(states)[:, plain], predicted[plain], target[:held][plain])
    return TwoChannelLstm(outcome=outcome, channels=best, errors=errors)


def _constrained(layers: list[jax.Array]) -> list[jax.Array]:
    """The action channel's weights count by their absolute values. Only its output's bias is free."""
    context, context_output, action, output = layers
    return [context, context_output, jnp.abs(action), jnp.hstack([jnp.abs(output[:, :-1]), output[:, -1:]])]


def next_ratio(layers: list[jax.Array], ratios: jax.Array, levels: jax.Array) -> jax.Array:
    """`Channels.read` in JAX, for windows (days, rows, inputs)."""
    context, context_output, action, action_output = layers
    growth = jax.nn.softplus(apply_layer(context_output, apply_lstm(context, ratios)))
    return (growth * (1 - jax.nn.sigmoid(apply_layer(action_output, apply_lstm(action, levels)))))[:, 0]


def _loss(layers: list[jax.Array], ratios: jax.Array, levels: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.mean(jnp.abs(next_ratio(_constrained(layers), ratios, levels) - target))


def _as_channels(layers: list[Array]) -> Channels:
    arrays = map(np.array, _constrained(list(map(jnp.asarray, layers))))
    return Channels(**dict(zip(Channels.model_fields, arrays, strict=True)))
