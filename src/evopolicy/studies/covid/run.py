"""A saved COVID-19 run."""

from pathlib import Path
from typing import TYPE_CHECKING

from evopolicy.report.shell import Page
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.studies.covid.history import History
from evopolicy.studies.covid.interventions import MAXIMA
from evopolicy.studies.covid.models import Model
from evopolicy.studies.study_run import StudyRun

if TYPE_CHECKING:
    from fastapi import FastAPI

ASSETS = Path(__file__).parent / "assets"
CAVEAT = (
    "These results are a model's extrapolation, not evidence. No government chose its measures at random, and "
    "many of these schedules were never tried. There is no verdict."
)


class CovidStudy(Record):
    history: History  # the whole table, for comparing with what really happened
    known: int  # the model was trained on this many of its days
    model: Model
    costs: Array  # (interventions, places)
    front: Arrays  # dense networks, least stringent first


class CovidRun(StudyRun[CovidStudy]):
    kind, record = "covid", CovidStudy

    def report(self) -> Page:
        data = {"run": self.summary, "maxima": MAXIMA.tolist()}
        return Page("COVID-19 interventions", "covid_report.html", ("covid_report.js",), data, ASSETS)

    def app(self) -> "FastAPI":
        from evopolicy.studies.covid.scratchpad import covid_app

        return covid_app(self)
