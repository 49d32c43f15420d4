"""Training either predictor, and asking it about fixed plans."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.runs.record import Array
from evopolicy.studies.covid.forecaster import Begin, Forecaster
from evopolicy.studies.covid.history import OUTCOMES, Outcome, Timeline, weekly_means
from evopolicy.studies.covid.lstm import TwoChannelLstm

type Model = Annotated[Forecaster | TwoChannelLstm, Field(discriminator="kind")]
PRESETS = ("default", "paper")
ROLLOUTS = 100
PERCENTILES = (5, 25, 75, 95)
_FEWEST_DAYS, _FEWEST_COUNTS = 42, 30


def check_training(outcome: str, window: int | None) -> Outcome:
    check_range("--window", window, _FEWEST_DAYS, 100_000)
    if outcome not in OUTCOMES:
        raise unknown("outcome", outcome, OUTCOMES)
    return outcome


def fit_model(history: Timeline, preset: str, outcome: Outcome, window: int | None, rng: Generator) -> Model:
    """On all of `history`, or on the mornings in its last `window` days."""
    first_day = max(history.days - window, 0) if window else 0
    counts = np.count_nonzero(history.daily(outcome)[max(first_day, 21) : -7])
    if history.days < _FEWEST_DAYS or counts < _FEWEST_COUNTS:
        raise InputError(
            f"There is too little to learn from before {history.date_of(history.days)}: {history.days} days, and "
            f"{counts} usable reports of new {outcome}. It takes {_FEWEST_DAYS} days and {_FEWEST_COUNTS} reports. "
            "Give a longer table or a later date."
        )
    if preset == "paper":
        from evopolicy.studies.covid.lstm_training import fit_lstm

        return fit_lstm(history, outcome, first_day, rng)
    from evopolicy.studies.covid.forecaster_training import fit_forecaster

    return fit_forecaster(history, outcome, first_day, rng)


def under_plans(begin: Begin, plans: Array, rng: Generator | None = None) -> Array:
    """(plans, days, places) new counts under plans (plans, days, interventions, places)."""
    step, days = begin(len(plans), rng), plans.swapaxes(0, 1)
    return np.stack([step(np.ascontiguousarray(levels, np.float32)) for levels in days], axis=1)


def smoothed(history: Timeline, outcome: Outcome, counts: Array) -> Array:
    """The weekly means of counts (..., days, places) that follow `history`, whose last days fill the first."""
    lead = np.broadcast_to(history.recent(outcome, 6), (*counts.shape[:-2], 6, counts.shape[-1]))
    return np.moveaxis(weekly_means(np.moveaxis(np.concatenate([lead, counts], axis=-2), -2, 0))[6:], 0, -2)


def forecast_band(model: Model, history: Timeline, plan: Array, rng: Generator) -> Array:
    """(percentiles, days, places) of the weekly mean, over repeated rollouts of one plan with RIO's errors."""
    plans = np.broadcast_to(plan, (ROLLOUTS, *plan.shape))
    counts = under_plans(model.outset(history, len(plan)), plans, rng)
    return np.percentile(smoothed(history, model.outcome, counts), PERCENTILES, axis=0)
