"""The default predictor: a forecast under unchanged rules, times the response to any change in them.

Small networks read a place's recent weeks once and give the whole curve of log cases. The plan enters
only through `Response`, whose weights and kernel are never negative. So a stricter plan cannot give
more cases up to any day, however long the rollout.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from evopolicy.judges.rollout import Step
from evopolicy.predictors.perceptron import perceive
from evopolicy.predictors.rio_draws import RioDraws
from evopolicy.runs.record import Array, Record
from evopolicy.studies.covid.history import History, Outcome
from evopolicy.studies.covid.response import Response
from evopolicy.studies.covid.signs import read_signs

Begin: TypeAlias = Callable[[int, Generator | None], Step]
"""Starts that many rollouts from one morning. Given random numbers, each has its own likely errors."""

KNOTS = (0, 7, 14, 21, 28, 42, 63, 91)  # days at which the curve bends; after the last it is flat
WEEKS = KNOTS[-1] // 7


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

    def outset(self, history: History, days: int) -> Begin:
        """Get ready to roll `days` on from the end of `history`."""
        pressure = self.response.pressure(history.levels)
        signs, anchor = (
            part[0] for part in read_signs(history, self.outcome, pressure, np.array([history.days]))
        )
        knots = np.mean([perceive(layers, signs) for layers in self.networks], axis=0)
        curve = np.clip(knots @ ramps(days), -8, 6).T
        spread, spared = self.response.spread_over(days), history.spared(self.outcome)
        # Measured from no measures, pressure is never negative, and rounding cannot break the order of plans.
        unchecked = (np.log(anchor) + curve + spread.sum(axis=1)[:, None] * pressure[-1]).astype(np.float32)

        def begin(count: int, rng: Generator | None) -> Step:
            logs = unchecked[:, None] + (0 if rng is None else self._likely_errors(anchor, curve, count, rng))
            return _Rolling(self.response, spread, logs, spared, count).step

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
        blend = np.array([np.interp(np.arange(days), middles, own) for own in np.eye(len(middles))])
        errors = (blend.T @ np.array(weeks)).reshape(days, count, places).astype(np.float32)
        # A slight bias in each week's draw would add up, and carry the band away from its forecast.
        return errors - np.median(errors, axis=1, keepdims=True)


class _Rolling:
    def __init__(self, response: Response, spread: Array, logs: Array, spared: Array, count: int) -> None:
        self.response, self.spread, self.logs = response, spread, logs
        self.spared, self.per_spared = spared, 1 / np.maximum(spared, 1)
        self.pressures = np.empty((len(spread), count * len(spared)), np.float32)
        self.day, self.unbounded, self.counted = (
            0,
            np.zeros((count, len(spared))),
            np.zeros((count, len(spared))),
        )

    def step(self, levels: Array) -> Array:
        day, self.day = self.day, self.day + 1
        self.pressures[day] = self.response.pressure(levels).ravel()
        fall = (self.spread[day, : self.day] @ self.pressures[: self.day]).reshape(self.counted.shape)
        self.unbounded += np.exp(np.minimum(self.logs[day] - fall, 60))
        # The total bends towards the people who are left, and never passes them.
        before, self.counted = self.counted, self.spared * np.tanh(self.unbounded * self.per_spared)
        return np.maximum(self.counted - before, 0)
