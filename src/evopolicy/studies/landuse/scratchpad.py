"""The land-use scratchpad: a cell on the map, a policy's new shares for it, and your own."""

from threading import Lock
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from evopolicy.errors import InputError, check_range, listed
from evopolicy.report.shell import REPORT, Page
from evopolicy.studies.landuse.cells import CONTEXT, MOVABLE
from evopolicy.studies.landuse.moves import OBJECTIVES, Landscape
from evopolicy.studies.landuse.run import ASSETS, LandRun
from evopolicy.web.server import new_app

_SLACK = 1e-4


class Question(BaseModel, extra="forbid"):
    cell: int = Field(description="Its position among the map's cells.")
    policy: str = Field(max_length=100)
    shares: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        None, description="Your own new shares of the five movable uses. Their sum must stay as it is."
    )


def answer(run: LandRun, question: Question) -> dict[str, Any]:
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


def land_app(run: LandRun) -> FastAPI:
    scripts, one_at_a_time = ("land_plots.js", "land_scratchpad.js"), Lock()
    app = new_app(Page(run.title(), "land_scratchpad.html", scripts, run.page_data(), ASSETS, True))

    @app.get(f"/{REPORT}", include_in_schema=False)
    def report() -> HTMLResponse:
        return HTMLResponse(run.report().html())

    @app.get("/api/map/{policy}")
    def policy_map(policy: str) -> dict[str, Any]:
        """A policy's emissions and change in each of the map's cells."""
        with one_at_a_time:
            return run.map_of(policy) | {"simulated": run.summary["simulated"]}

    @app.post("/api/what-if")
    def what_if(question: Question) -> dict[str, Any]:
        """One cell's outcomes under a policy's new shares, and under your own."""
        with one_at_a_time:
            return answer(run, question)

    return app
