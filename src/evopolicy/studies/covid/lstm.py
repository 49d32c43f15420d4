"""The published predictor (Miikkulainen et al. 2021): tomorrow's growth ratio is h * (1 - g).

One LSTM reads 21 days of ratios and gives h. Another, whose weights are never negative, reads 21 days
of interventions and gives g, which therefore cannot fall when a level rises. That holds for one day:
the ratio feeds back through h, so over a rollout a stricter plan can give more cases.

The contest's code trains and rolls out on slightly different windows and clipping. Here they agree.
"""

from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from evopolicy.judges.rollout import Step
from evopolicy.predictors.recurrent import last_hidden
from evopolicy.predictors.rio_draws import RioDraws
from evopolicy.runs.record import Array, Record
from evopolicy.studies.covid.forecaster import Begin
from evopolicy.studies.covid.history import History, Outcome, last_days, weekly_means
from evopolicy.studies.covid.interventions import WINDOW

MOST_RATIO = 2.0
_PLACES = 20


def worst_hit(history: History) -> Array:
    """The places with most deaths, and then cases."""
    totals = (history.daily("cases").sum(axis=0), history.daily("deaths").sum(axis=0))
    return np.sort(np.lexsort(totals)[::-1][:_PLACES])


def growth_ratios(history: History, outcome: Outcome) -> Array:
    """(days, places) each day's weekly mean over the day before's, per person not yet counted. Unclipped."""
    daily = history.recent(outcome, history.days)
    means = weekly_means(daily)
    before = last_days(means[:-1], len(means))
    spared = 1 - (np.cumsum(daily, axis=0) - daily) / history.populations
    return np.divide(means, before, out=np.ones_like(means), where=before > 1e-6) / np.maximum(spared, 1e-6)


class Channels(Record):
    context: Array  # the LSTM on ratios
    context_output: Array  # (1, units + 1), the bias last
    action: Array
    action_output: Array

    def read(self, ratios: Array, levels: Array) -> tuple[Array, Array, Array]:
        """The next ratio (rows,) and both hidden states, for windows (days, 1 or interventions, rows)."""
        context, action = last_hidden(self.context, ratios), last_hidden(self.action, levels)
        growth = np.logaddexp(0, self.context_output[0, :-1] @ context + self.context_output[0, -1])
        return (
            growth * expit(-self.action_output[0, :-1] @ action - self.action_output[0, -1]),
            context,
            action,
        )


class TwoChannelLstm(Record):
    kind: Literal["lstm"] = "lstm"
    outcome: Outcome
    channels: Channels
    errors: RioDraws  # of each day's ratio, on both hidden states

    def outset(self, history: History, days: int) -> Begin:
        """Get ready to roll `days` on from the end of `history`."""
        ratios = np.ones((WINDOW, len(history.places)))
        ratios[-history.days :] = growth_ratios(history, self.outcome)[-WINDOW:].clip(0, MOST_RATIO)
        past = (ratios[:, None], last_days(history.levels, WINDOW), history.recent(self.outcome, 7))
        people = (history.populations, history.spared(self.outcome))

        def begin(count: int, rng: Generator | None) -> Step:
            return _Rolling(self, days, count, rng, *(np.tile(part, count) for part in (*past, *people))).step

        return begin


class _Rolling:
    """Rollouts and places lie side by side in the last axis."""

    def __init__(
        self, model: TwoChannelLstm, days: int, count: int, rng: Generator | None, *start: Array
    ) -> None:
        ratios, levels, self.week, self.people, self.spared = start
        self.model, self.count, self.rng, self.day = model, count, rng, 0
        self.ratios, self.levels = (
            np.pad(past.astype(np.float32), ((0, days), (0, 0), (0, 0))) for past in (ratios, levels)
        )

    def step(self, levels: Array) -> Array:
        day, self.day = self.day, self.day + 1
        self.levels[day + WINDOW] = levels.swapaxes(0, 1).reshape(levels.shape[1], -1)
        ratio, *states = self.model.channels.read(
            self.ratios[day : day + WINDOW], self.levels[day + 1 : day + 1 + WINDOW]
        )
        if self.rng is not None:
            ratio = self.model.errors.draw(np.concatenate(states), ratio, self.rng)
        self.ratios[day + WINDOW, 0] = ratio = ratio.clip(0, MOST_RATIO)
        rise = (ratio * self.spared / self.people - 1) * self.week.sum(axis=0)
        self.week[day % 7] = counted = np.clip(rise + self.week[day % 7], 0, self.spared)
        self.spared -= counted
        return counted.reshape(self.count, -1)
