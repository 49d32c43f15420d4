"""A COVID-19 run, and its scratchpad: a place, a past day and a schedule's forecast beside what happened."""

from datetime import date
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any, final

import numpy as np
from pydantic import BaseModel, Field

from evopolicy.errors import InputError
from evopolicy.judges.rollout import Rollout, deciding, roll_out
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.studies.covid.course import Epidemics
from evopolicy.studies.covid.history import (
    HORIZON,
    MAXIMA,
    NAMES,
    PER,
    SPACE,
    WINDOW,
    Timeline,
    stringency,
    weekly_means,
)
from evopolicy.studies.covid.models import Model, forecast_band, smoothed, under_plans
from evopolicy.studies.study_run import StudyRun, StudySummary

if TYPE_CHECKING:
    from fastapi import FastAPI

ASSETS = Path(__file__).parent / "assets"
CAVEAT = (
    "These results are a model's extrapolation, not evidence. No government chose its measures at random, and "
    "many of these schedules were never tried. There is no verdict."
)
_TITLE = "COVID-19 interventions"
_SHOWN_BEFORE = 56  # days

Level = Annotated[int, Field(ge=0, le=4)]
Levels = Annotated[list[Level], Field(min_length=len(NAMES), max_length=len(NAMES))]
Schedule = Annotated[list[Levels], Field(min_length=HORIZON, max_length=HORIZON)]


class CovidQuestion(BaseModel, extra="forbid"):
    place: str = Field(max_length=1000, description='A country, or "country / region".')
    start: date
    policy: str | None = Field(None, max_length=100, description="By default, the schedule really followed.")
    schedule: Schedule | None = Field(None, description="Your own levels for each day; it outranks `policy`.")


class CovidStudy(Record):
    history: Timeline  # the whole table, for comparing with what really happened
    known: int  # the model was trained on this many of its days
    model: Model
    costs: Array  # (interventions, places)
    front: Arrays  # dense networks, least stringent first


class CovidSummary(StudySummary):
    outcome: str
    preset: str
    until: str
    window: int | None
    places: list[str]
    costs: str
    real_schedules_from: str
    effect: dict[str, float]  # daily counts per 100,000 under `none` and `all` of the interventions
    interventions: list[dict[str, Any]]
    schedules: dict[str, dict[str, float]]
    experts: list[dict[str, Any]]
    greedy_dominated: int


@final
class CovidRun(StudyRun[CovidStudy]):
    kind, record = "covid", CovidStudy
    summary: CovidSummary

    def report(self) -> Page:
        data = {"run": self.summary, "maxima": MAXIMA.tolist()}
        return Page(_TITLE, "covid_report.html", ("covid_report.js",), data, ASSETS)

    def app(self) -> "FastAPI":
        from evopolicy.web.server import new_app

        history, scratchpad, one_at_a_time = self.study.history, CovidScratchpad(self), Lock()
        counts = history.before(self.study.known).recent(self.study.model.outcome, 28).sum(axis=0)
        data = {
            "run": self.summary,
            "places": history.names,
            "place": history.names[counts.argmax()],
            "dates": [str(history.date_of(day)) for day in (WINDOW, self.study.known, history.days)],
            "maxima": MAXIMA.tolist(),
        }
        page = Page(_TITLE, "covid_scratchpad.html", ("covid_scratchpad.js",), data, ASSETS, served=True)
        app = new_app(page, self.report)

        @app.post("/api/what-if")
        def what_if(question: CovidQuestion) -> dict[str, Any]:
            """A schedule's forecast with its band, the real schedule's, and what happened."""
            with one_at_a_time:
                return scratchpad.answer(question)

        return app


class CovidScratchpad:
    def __init__(self, run: CovidRun) -> None:
        self.run, self._front_at = run, lru_cache(32)(self._roll_front)

    def _roll_front(self, place: int, day: int) -> tuple[Epidemics, Rollout]:
        study, chosen = self.run.study, np.array([place])
        course = Epidemics(study.model, study.history.take(chosen).before(day), study.costs[:, chosen])
        return course, roll_out(course, deciding(SPACE, study.front), len(self.run.ids))

    def answer(self, question: CovidQuestion) -> dict[str, Any]:
        """Curves are weekly means of daily counts. `actual` begins on `first`, before the start."""
        study, model = self.run.study, self.run.study.model
        place, day = study.history.find(question.place), study.history.day_of(question.start)
        history = study.history.take(np.array([place]))
        if not WINDOW <= day <= history.days:
            earliest, latest = history.date_of(WINDOW), history.date_of(history.days)
            raise InputError(f"Choose a start from {earliest} to {latest}.")
        course, front = self._front_at(place, day)
        # Past the table's end, its last levels stay.
        real = history.levels[np.minimum(np.arange(day, day + HORIZON), history.days - 1)]
        if question.schedule is not None:
            plan = _checked(np.array(question.schedule))[:, :, None]
        else:
            plan = real if question.policy is None else front.actions[self.run.position_of(question.policy)]
        plans = np.array([plan, real], np.float32)
        counts = under_plans(model.outset(course.history, HORIZON), plans)
        curves, per = smoothed(course.history, model.outcome, counts)[:, :, 0], PER / history.populations[0]
        band = forecast_band(model, course.history, plans[0], np.random.default_rng(0))[:, :, 0]
        first = max(day - _SHOWN_BEFORE, 0)
        daily = history.daily(model.outcome)[: history.reported(model.outcome)[0]]
        points = course.judged(front)[:, :, 0]
        yours, theirs = (
            {"schedule": plan[..., 0].astype(int).tolist(), "forecast": curve.tolist(), "total": float(total)}
            | {"daily": float(total * per / HORIZON), "stringency": float(stringency(plan, course.costs)[0])}
            for plan, curve, total in zip(plans, curves, counts.sum(axis=(1, 2)), strict=True)
        )
        return {
            "chosen": yours | {"band": band.tolist()},
            "real": theirs,
            "first": history.date_of(first),
            "actual": weekly_means(daily)[first : day + HORIZON, 0].tolist(),
            "actual_total": float(daily[day : day + HORIZON].sum()) if len(daily) >= day + HORIZON else None,
            "front": [{"daily": daily, "stringency": cost} for daily, cost in points.tolist()],
            "costs": course.costs[:, 0].tolist(),
            "seen_in_training": day < study.known,
        }


def _checked(schedule: Array) -> Array:
    if (too_high := (schedule > MAXIMA).any(axis=0)).any():
        index = too_high.argmax()
        raise InputError(f"The levels of {NAMES[index]!r} run from 0 to {MAXIMA[index]:g}.")
    return schedule
