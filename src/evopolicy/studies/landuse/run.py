"""A land-use run and what is asked of it: a policy's changes in the scratchpad's cells, or in new ones."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any, final

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from evopolicy.errors import InputError, check_range, listed
from evopolicy.genomes.dense import DenseGenome
from evopolicy.progress import say
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.studies.columns import label_of
from evopolicy.studies.landuse.cells import CONTEXT, DIFFS, LAT, LON, MOVABLE, MOVES, SIMULATED, numbers_of
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.studies.landuse.moves import OBJECTIVES, Landscape
from evopolicy.studies.study_run import StudyRun, StudySummary
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.tables.streams import check_stream_name, read_batches, write_batches
from evopolicy.threads import use_threads

_ADDED = (*(f"prescribed_{name}" for name in DIFFS), *(f"predicted_{name}" for name in OBJECTIVES))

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
        points = {policy["id"]: policy["predicted"] for policy in self.summary["policies"]}
        return min(points, key=lambda name: (max(points[name]["change"] - change, 0), points[name]["ELUC"]))

    def network(self, policy: str) -> Arrays:
        return DenseGenome.of(self.study.front).take(self.study.front, np.array([self.position_of(policy)]))

    def map_of(self, policy: str) -> dict[str, list[float]]:
        """What a policy does in each of the map's cells."""
        land = Landscape(self.study.model, self.study.cells)
        outcomes = land.outcomes(land.prescribe(self.network(policy)))[0].astype(float)
        return {"ELUC": outcomes[0].round(1).tolist(), "change": outcomes[1].round(2).tolist()}

    def _page(self, view: str, served: bool = False, **more: Any) -> Page:
        lat, lon = self.study.cells[[LAT, LON]].astype(float).round(3).tolist()
        data = {"run": self.summary, "lat": lat, "lon": lon, "usual": self.within(USUAL_CHANGE), **more}
        title = "Land use" + " (simulated data)" * self.summary["simulated"]
        return Page(title, f"{view}.html", ("land_plots.js", f"{view}.js"), data, ASSETS, served)

    def report(self) -> Page:
        policies = sorted(set(map(self.within, _MAPPED_CHANGES)))
        return self._page("land_report", maps={policy: self.map_of(policy) for policy in policies})

    def app(self) -> "FastAPI":
        from evopolicy.web.server import new_app

        app, one_at_a_time = new_app(self._page("land_scratchpad", served=True), self.report), Lock()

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
    prescribed = yours = land.prescribe(run.network(question.policy))[0]
    if question.shares is not None:
        if set(question.shares) != set(MOVABLE):
            raise InputError(
                f"Give a share for each of {listed(MOVABLE)}. Primary and urban land cannot change."
            )
        yours = np.array([[question.shares[use]] for use in MOVABLE]) - land.shares
        if abs(yours.sum()) > _SLACK:
            raise InputError(
                f"The shares must add up to {land.shares.sum():.5f}, as they do now: area is conserved."
            )

    def outcomes(changes: Array) -> dict[str, Any]:
        shares = dict(zip(MOVABLE, (land.shares + changes)[:, 0].tolist(), strict=True))
        return {"shares": shares, **dict(zip(OBJECTIVES, land.outcomes(changes)[:, 0].tolist(), strict=True))}

    return {
        "context": dict(zip(CONTEXT, context[:, 0].tolist(), strict=True)),
        "simulated": run.summary["simulated"],
        "prescribed": outcomes(prescribed),
        "yours": outcomes(yours),
    }


@decodes
def prescribe(
    run: LandRun | str | PathLike[str],
    cells: Table,
    *,
    out: str | PathLike[str] | None = None,
    policy: str | None = None,
    change: float | None = None,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame | None:
    """The rows of `cells`, in order, with prescribed changes and outcomes: written to `out`, or else returned.

    The policy is `policy`, or the best whose mean change is within `change`. A row with a gap gets empty cells.
    """
    run = LandRun.of(run)
    if policy is not None and change is not None:
        raise InputError("Give --policy or --change, not both.")
    policy = run.within(USUAL_CHANGE if change is None else change) if policy is None else policy
    if out is not None:
        check_stream_name(Path(out), overwrite)
    batches = _prescribed(run, cells, policy, threads)
    if out is None:
        return pl.concat(batches, how="diagonal_relaxed")
    rows = write_batches(batches, Path(out))
    source = f"policy {policy}" + ", trained on simulated data," * run.summary["simulated"]
    say(f"Wrote {rows:,} rows to {out}. They come from {source} and are a model's extrapolation.")
    return None


def _prescribed(run: LandRun, cells: Table, policy: str, threads: int | None) -> Iterator[pl.DataFrame]:
    network, what = run.network(policy), label_of(cells, "The table of cells")
    for batch in read_batches(cells):
        if taken := [name for name in _ADDED if name in batch.columns]:
            raise InputError(f"{what} already has {listed(taken, 3)}. Remove or rename those columns.")
        contexts = numbers_of(batch, CONTEXT, what)
        land = Landscape(run.study.model, np.nan_to_num(contexts), crop_change=True)
        added = np.zeros((len(_ADDED), len(batch)))
        with use_threads(threads):
            added[MOVES] = land.prescribe(network)[0]
        added[len(DIFFS) :] = land.outcomes(added[MOVES])
        added[:, np.isnan(contexts).any(axis=0)] = np.nan
        batch = batch.hstack(pl.DataFrame(added, _ADDED, orient="col", nan_to_null=True))
        yield batch.with_columns(pl.lit(True).alias(SIMULATED)) if run.summary["simulated"] else batch
