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
from evopolicy.studies.covid.history import WINDOW, Outcome, Timeline, last_days, weekly_means

MOST_RATIO = 2.0
_PLACES = 20


def worst_hit(history: Timeline) -> Array:
    """The places with most deaths, and then cases."""
    totals = (history.daily("cases").sum(axis=0), history.daily("deaths").sum(axis=0))
    return np.sort(np.lexsort(totals)[::-1][:_PLACES])


def growth_ratios(history: Timeline, outcome: Outcome) -> Array:
    """(days, places) each day's weekly mean over the day before's, per person not yet counted. Unclipped."""
    daily = history.recent(outcome, history.days)
    means = weekly_means(daily)
    before = last_days(means[:-1], len(means))
    left = 1 - (np.cumsum(daily, axis=0) - daily) / history.populations
    return np.divide(means, before, out=np.ones_like(means), where=before > 1e-6) / np.maximum(left, 1e-6)


class Channels(Record):
    context: Array  # the LSTM on ratios
    context_output: Array  # (1, units + 1), the bias last
    action: Array
    action_output: Array

    def read(self, ratios: Array, levels: Array) -> tuple[Array, Array, Array]:
        """The next ratio (rows,) and both hidden states, for windows (days, 1 or interventions, rows)."""
        context, action = last_hidden(self.context, ratios), last_hidden(self.action, levels)
        growth = np.logaddexp(0, self.context_output[0, :-1] @ context + self.context_output[0, -1])
        damping = expit(-self.action_output[0, :-1] @ action - self.action_output[0, -1])
        return growth * damping, context, action


class TwoChannelLstm(Record):
    kind: Literal["lstm"] = "lstm"
    outcome: Outcome
    channels: Channels
    errors: RioDraws  # of each day's ratio, on both hidden states

    def outset(self, history: Timeline, days: int) -> Begin:
        """Get ready to roll `days` on from the end of `history`."""
        past = np.ones((WINDOW, len(history.places)))
        past[-history.days :] = growth_ratios(history, self.outcome)[-WINDOW:].clip(0, MOST_RATIO)
        series = [
            np.pad(window.astype(np.float32), ((0, days), (0, 0), (0, 0)))
            for window in (past[:, None], last_days(history.levels, WINDOW))
        ]
        series += [history.recent(self.outcome, 7), history.populations, history.susceptible(self.outcome)]

        def begin(count: int, rng: Generator | None) -> Step:
            # Rollouts and places lie side by side in the last axis.
            ratios, plan, week, people, susceptible = (np.tile(part, count) for part in series)
            clock = iter(range(days))

            def step(levels: Array) -> Array:
                day = next(clock)
                plan[day + WINDOW] = levels.swapaxes(0, 1).reshape(levels.shape[1], -1)
                ratio, *states = self.channels.read(ratios[day:][:WINDOW], plan[day + 1 :][:WINDOW])
                if rng is not None:
                    ratio = self.errors.draw(np.concatenate(states), ratio, rng)
                ratios[day + WINDOW, 0] = ratio = ratio.clip(0, MOST_RATIO)
                rise = (ratio * susceptible / people - 1) * week.sum(axis=0)
                week[day % 7] = counted = np.clip(rise + week[day % 7], 0, susceptible)
                susceptible[:] -= counted
                return counted.reshape(count, -1)

            return step

        return begin
