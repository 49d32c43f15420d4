"""A land-use run, and its scratchpad: a cell on the map, a policy's new shares for it, and your own."""

from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any, final

import numpy as np
from pydantic import BaseModel, Field

from evopolicy.errors import InputError, check_range, listed
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.studies.landuse.cells import CONTEXT, LAT, LON, MOVABLE
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.studies.landuse.moves import OBJECTIVES, Landscape
from evopolicy.studies.study_run import StudyRun, StudySummary

if TYPE_CHECKING:
    from fastapi import FastAPI

ASSETS = Path(__file__).parent / "assets"
CAVEAT = (
    "These results are a model's extrapolation, not evidence. A prescription changes tenths of a cell, and a year "
    "of history thousandths, so the test error says little about it. There is no verdict."
)
USUAL_CHANGE = 0.2
_MAPPED_CHANGES = (0.02, 0.05, 0.1, 0.15, USUAL_CHANGE, 0.3, 1.0)
_SLACK = 1e-4


class LandQuestion(BaseModel, extra="forbid"):
    cell: int = Field(description="Its position among the map's cells.")
    policy: str = Field(max_length=100)
    shares: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        None, description="Your own new shares of the five movable uses. Their sum must stay as it is."
    )


class LandStudy(Record):
    model: Bookkeeper
    front: Arrays  # dense networks, least change first
    cells: Array  # (context, cells) a sample of the test years' cells, for the map


class LandSummary(StudySummary):
    simulated: bool
    rows: dict[str, int]
    test_from: int
    predictor: str
    errors: list[dict[str, Any]]
    conversions: list[dict[str, Any]]
    objectives: list[str]


@final
class LandRun(StudyRun[LandStudy]):
    kind, record = "landuse", LandStudy
    summary: LandSummary

    def within(self, change: float) -> str:
        """The policy that emits least of those whose mean change on the test years is at most `change`."""
        check_range("--change", change, 0, 1)
        return min(
            self.summary["policies"],
            key=lambda own: (max(own["predicted"]["change"] - change, 0), own["predicted"]["ELUC"]),
        )["id"]

    def network(self, policy: str) -> Arrays:
        return {name: layer[[self.position_of(policy)]] for name, layer in self.study.front.items()}

    def map_of(self, policy: str) -> dict[str, list[float]]:
        """What a policy does in each of the map's cells."""
        land = Landscape(self.study.model, self.study.cells)
        outcomes = land.outcomes(land.prescribe(self.network(policy)))[0].astype(float)
        return {"ELUC": outcomes[0].round(1).tolist(), "change": outcomes[1].round(2).tolist()}

    def page_data(self) -> dict[str, Any]:
        lat, lon = self.study.cells[[LAT, LON]].astype(float).round(3).tolist()
        return {"run": self.summary, "lat": lat, "lon": lon, "usual": self.within(USUAL_CHANGE)}

    def title(self) -> str:
        return "Land use" + " (simulated data)" * self.summary["simulated"]

    def report(self) -> Page:
        maps = {
            policy: self.map_of(policy)
            for policy in np.unique(list(map(self.within, _MAPPED_CHANGES))).tolist()
        }
        scripts = ("land_plots.js", "land_report.js")
        return Page(self.title(), "land_report.html", scripts, self.page_data() | {"maps": maps}, ASSETS)

    def app(self) -> "FastAPI":
        from evopolicy.web.server import new_app

        scripts, one_at_a_time = ("land_plots.js", "land_scratchpad.js"), Lock()
        app = new_app(
            Page(self.title(), "land_scratchpad.html", scripts, self.page_data(), ASSETS, True), self.report
        )

        @app.get("/api/map/{policy}")
        def policy_map(policy: str) -> dict[str, Any]:
            """A policy's emissions and change in each of the map's cells."""
            with one_at_a_time:
                return self.map_of(policy) | {"simulated": self.summary["simulated"]}

        @app.post("/api/what-if")
        def what_if(question: LandQuestion) -> dict[str, Any]:
            """One cell's outcomes under a policy's new shares, and under your own."""
            with one_at_a_time:
                return answer(self, question)

        return app


def answer(run: LandRun, question: LandQuestion) -> dict[str, Any]:
    check_range("cell", question.cell, 0, run.study.cells.shape[1] - 1)
    context = run.study.cells[:, [question.cell]].astype(float)
    land = Landscape(run.study.model, context, True)
    prescribed = own = land.prescribe(run.network(question.policy))[0]
    if question.shares is not None:
        if set(question.shares) != set(MOVABLE):
            raise InputError(
                f"Give a share for each of {listed(MOVABLE)}. Primary and urban land cannot change."
            )
        own = np.array([[question.shares[use]] for use in MOVABLE]) - land.shares
        if abs(own.sum()) > _SLACK:
            raise InputError(
                f"The shares must add up to {land.shares.sum():.5f}, as they do now: area is conserved."
            )
    return {
        "context": dict(zip(CONTEXT, context[:, 0].tolist(), strict=True)),
        "simulated": run.summary["simulated"],
    } | {
        name: {"shares": dict(zip(MOVABLE, (land.shares + changes)[:, 0].tolist(), strict=True))}
        | dict(zip(OBJECTIVES, land.outcomes(changes)[:, 0].tolist(), strict=True))
        for name, changes in (("prescribed", prescribed), ("yours", own))
    }
