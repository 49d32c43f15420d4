"""The default predictor: a forecast under unchanged rules, times the response to any change in them.

Small networks read a place's recent weeks once and give the whole curve of log cases. The plan enters
only through `Response`, whose weights and kernel are never negative. So a stricter plan cannot give
more cases up to any day, however long the rollout.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from evopolicy.judges.rollout import Step
from evopolicy.predictors.perceptron import perceive
from evopolicy.predictors.rio_draws import RioDraws
from evopolicy.runs.record import Array, Record
from evopolicy.studies.covid.history import PER, Outcome, Timeline, weekly_means
from evopolicy.studies.covid.response import Response

type Begin = Callable[[int, Generator | None], Step]
"""Starts that many rollouts from one morning. Given random numbers, each has its daily likely errors."""

KNOTS = (0, 7, 14, 21, 28, 42, 63, 91)  # days at which the curve bends; after the last it is flat
WEEKS = KNOTS[-1] // 7
_PAST = 70
_FLOOR = 0.1  # a day; keeps the logarithm of an empty week finite


def ramps(days: int) -> Array:
    """(knots, days) a level, then a rise between each pair of knots."""
    rises = (np.interp(np.arange(days), pair, (0, 1)) for pair in pairwise(KNOTS))
    return np.array([np.ones(days), *rises], np.float32)


def error_inputs(anchor: Array, week: Any, last: Array, so_far: Array) -> Array:
    """What RIO sees of a week's error: the size of the counts, how far ahead it is, and the errors before it."""
    return np.array(np.broadcast_arrays(np.log(anchor) / 3, np.log1p(week), 2 * last, so_far))


class Forecaster(Record):
    kind: Literal["forecaster"] = "forecaster"
    outcome: Outcome
    response: Response
    networks: tuple[tuple[Array, ...], ...]
    errors: RioDraws  # of each week's log growth

    def outset(self, history: Timeline, days: int) -> Begin:
        """Get ready to roll `days` on from the end of `history`."""
        pressure = self.response.pressure(history.levels)
        (features,), (anchor,) = recent_features(history, self.outcome, pressure, np.array([history.days]))
        knots = np.mean([perceive(layers, features) for layers in self.networks], axis=0)
        curve = np.clip(knots @ ramps(days), -8, 6).T
        spread, susceptible = self.response.spread_over(days), history.susceptible(self.outcome)
        per_susceptible = 1 / np.maximum(susceptible, 1)
        # Measured from no measures, pressure is never negative, and rounding cannot break the order of plans.
        unchecked = (np.log(anchor) + curve + spread.sum(axis=1)[:, None] * pressure[-1]).astype(np.float32)

        def begin(count: int, rng: Generator | None) -> Step:
            logs = unchecked[:, None] + (0 if rng is None else self._likely_errors(anchor, curve, count, rng))
            pressures = np.empty((days, count * len(anchor)), np.float32)
            (unbounded, counted), clock = np.zeros((2, count, len(anchor))), iter(range(days))

            def step(levels: Array) -> Array:
                nonlocal unbounded, counted
                day = next(clock)
                pressures[day] = self.response.pressure(levels).ravel()
                fall = (spread[day, : day + 1] @ pressures[: day + 1]).reshape(counted.shape)
                unbounded += np.exp(np.minimum(logs[day] - fall, 60))
                # The total bends towards the people who are left, and never passes them.
                before, counted = counted, susceptible * np.tanh(unbounded * per_susceptible)
                return np.maximum(counted - before, 0)

            return step

        return begin

    def _likely_errors(self, anchor: Array, curve: Array, count: int, rng: Generator) -> Array:
        """(days, count, places) in log cases. Each week's draw is fed back into the next week's."""
        days, places = curve.shape
        middles = np.arange(3, days + 7, 7)
        growths = np.diff(curve[np.minimum(middles, days - 1)], axis=0, prepend=0)
        last, so_far, weeks = np.zeros(count * places), np.zeros(count * places), []
        for week, growth in enumerate(np.tile(growths, count)):
            inputs = error_inputs(np.tile(anchor, count), min(week, WEEKS - 1), last, so_far)
            last = self.errors.draw(inputs, growth, rng) - growth
            weeks.append(so_far := np.clip(so_far + last, -6, 6))
        blend = np.array([np.interp(np.arange(days), middles, unit) for unit in np.eye(len(middles))])
        errors = (blend.T @ np.array(weeks)).reshape(days, count, places).astype(np.float32)
        # A slight bias in each week's draw would add up, and carry the band away from its forecast.
        return errors - np.median(errors, axis=1, keepdims=True)


def recent_features(
    history: Timeline, outcome: Outcome, pressure: Array, origins: Array
) -> tuple[Array, Array]:
    """Features (origins, places, features) and the daily count to grow from, on the mornings `origins`.

    Single days are given beside the weeks, so that a late or lumped report can be told from a trend.
    """
    daily = history.recent(outcome, history.days + _PAST)
    other = history.recent("deaths" if outcome == "cases" else "cases", history.days + _PAST)
    now, people = origins + _PAST - 1, history.populations / PER
    means = weekly_means(daily)
    anchor = 0.8 * means[now] + 0.2 * means[now - 7] + _FLOOR
    logs, other_logs, level = np.log(means + _FLOOR), np.log(weekly_means(other) + _FLOOR), np.log(anchor)

    def change(series: Array, back: int, span: int) -> Array:
        return np.clip(series[now - back] - series[now - back - span], -1.5, 1.5)

    def on_last_week(days: int) -> Array:
        late, early = (sum(daily[now - back - day] for day in range(days)) for back in (0, 7))
        return np.clip(np.log((late + 0.3 * anchor) / (early + 0.3 * anchor)), -1.5, 1.5)

    def largest_of(first: int, days: int) -> Array:
        largest = np.max([daily[now - first - day] for day in range(days)], axis=0)
        return np.sqrt(np.minimum(largest / anchor, 9)) - 1

    held = np.concatenate([np.zeros((_PAST, len(people))), pressure])
    held_means, so_far = weekly_means(held), np.cumsum(daily, axis=0)[now]
    # The constants bring each feature to about -1 to 1. A saved run's networks depend on them and on the order.
    growth = [
        *(2 * change(logs, back, 7) for back in (0, 3, 7, 14, 21, 28)),
        change(logs, 35, 21),
        *(2 * on_last_week(days) for days in (1, 2, 4)),
    ]
    lumps = [
        *(largest_of(back, 1) for back in range(7)),
        *(largest_of(back, 7) for back in (0, 7)),
        np.mean([daily[now - back] == 0 for back in range(14)], axis=0) * 2,
    ]
    size = [
        np.log(anchor / people + 0.01) / 2 - 1,
        np.minimum(anchor / people / 50, 4),
        level / 3 - 2,
        np.clip(level - np.maximum.accumulate(logs)[now], -6, 0) / 2,
        np.log(so_far / anchor + 1) / 2 - 2,
    ]
    other_outcome = [
        *(change(other_logs, back, 7) for back in (0, 7)),
        np.clip(other_logs[now] - level, -8, 8) / 2 + (2 if outcome == "cases" else -2),
    ]
    tightening = [20 * (held[now] - held_means[now - back]) for back in (0, 7, 21)]
    return np.stack(growth + lumps + size + other_outcome + tightening, axis=-1, dtype=np.float32), anchor
