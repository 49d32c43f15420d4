"""What a prescriptor sees, and how it is judged: 21 days back, 90 days ahead, cases against stringency."""

import numpy as np

from evopolicy.genomes.dense import DenseGenome
from evopolicy.judges.rollout import Rollout, RolloutJudge, Step
from evopolicy.policies.timed_policy import Window
from evopolicy.runs.record import Array
from evopolicy.studies.covid.history import (
    HORIZON,
    MAXIMA,
    NAMES,
    PER,
    SPACE,
    WINDOW,
    Timeline,
    last_days,
    weekly_means,
)
from evopolicy.studies.covid.models import Model

# Inputs are, for each day, the burden and the strictness; then the place's costs.
BURDENS, STRICTNESS, COSTS = slice(0, 2 * WINDOW, 2), slice(1, 2 * WINDOW, 2), slice(2 * WINDOW, None)
GENOME = DenseGenome(inputs=2 * WINDOW + len(NAMES), outputs=len(NAMES))
_AS_CASES = {"cases": 1.0, "deaths": 50.0}  # puts either outcome on one scale
_HALF_STRICT = np.float32(MAXIMA.sum() / 2)


def burden_of(daily: Array | float) -> Array:
    """Daily cases per 100,000 as an input: 0 at about 7."""
    return np.log(np.add(daily, 0.1, dtype=np.float32)) / 2 - 1


def strictness_of(levels: Array) -> Array:
    """Levels (..., interventions, places) as an input, from -1 to 1."""
    return levels.sum(axis=-2, dtype=np.float32) / _HALF_STRICT - 1


class Epidemics:
    """The places of a history, from its end onwards. Outcomes are daily counts per 100,000."""

    def __init__(self, model: Model, history: Timeline, costs: Array, steps: int = HORIZON) -> None:
        self.steps, self.costs, self.history = steps, costs, history
        self._begin = model.outset(history, steps)
        self._per, self._as_cases = PER / history.populations, _AS_CASES[model.outcome]
        self._recent = history.recent(model.outcome, WINDOW + 6) * self._per
        burdens = burden_of(weekly_means(self._recent)[6:] * self._as_cases)
        self._past = np.stack([burdens, strictness_of(last_days(history.levels, WINDOW))], axis=1)
        self._relative_costs = costs / np.maximum(costs.mean(axis=0), 1e-9) - 1

    def start(self, individuals: int) -> tuple[Window, Step]:
        window = Window(self._past, self._relative_costs, individuals, self.steps)
        predict = self._begin(individuals, None)
        week = list(self._recent[-7:])
        total = np.tile(sum(week), (individuals, 1))

        def step(levels: Array) -> Array:
            week.append(predict(levels) * self._per)
            np.add(total, week[-1] - week.pop(0), out=total)
            window.push(burden_of(total * (self._as_cases / 7)), strictness_of(levels))
            return week[-1]

        return window, step

    def objectives(self, mean_levels: Array, mean_counts: Array) -> Array:
        """(individuals, 2, places) daily counts per 100,000, and daily stringency."""
        return np.stack([mean_counts, (mean_levels * self.costs).sum(axis=1)], axis=1)

    def judged(self, rollout: Rollout, first: int = 0) -> Array:
        """The `objectives` of a rollout's days from `first` on."""
        return self.objectives(
            *(part[:, first:].mean(axis=1) for part in (rollout.actions, rollout.outcomes))
        )

    @property
    def judge(self) -> RolloutJudge:
        return RolloutJudge(self, SPACE, self.objectives)
