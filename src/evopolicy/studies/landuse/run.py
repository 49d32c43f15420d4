"""A saved land-use run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evopolicy.errors import check_range
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.studies.landuse.cells import LAT, LON
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.studies.landuse.moves import Landscape
from evopolicy.studies.study_run import StudyRun

if TYPE_CHECKING:
    from fastapi import FastAPI

ASSETS = Path(__file__).parent / "assets"
CAVEAT = (
    "These results are a model's extrapolation, not evidence. A prescription changes tenths of a cell, and a year "
    "of history thousandths, so the test error says little about it. There is no verdict."
)
USUAL_CHANGE = 0.2
_MAPPED_CHANGES = (0.02, 0.05, 0.1, 0.15, USUAL_CHANGE, 0.3, 1.0)


class LandStudy(Record):
    model: Bookkeeper
    front: Arrays  # dense networks, least change first
    cells: Array  # (context, cells) a sample of the test years' cells, for the map


class LandRun(StudyRun[LandStudy]):
    kind, record = "landuse", LandStudy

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
        from evopolicy.studies.landuse.scratchpad import land_app

        return land_app(self)
