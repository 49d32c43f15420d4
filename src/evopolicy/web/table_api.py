"""The JSON API of a table's run. The what-if page uses nothing else."""

import csv
import io
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from fastapi import Body, FastAPI, Response
from pydantic import ConfigDict, Field, FiniteFloat, StrictBool, StringConstraints

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.report.shell import Page
from evopolicy.report.table_report import front_data
from evopolicy.results.run import Run
from evopolicy.results.table_run import TableRun
from evopolicy.runs.record import Record
from evopolicy.tables.files import Table
from evopolicy.web.form import Example, ProblemForm, TableRows, describe_problem
from evopolicy.web.server import new_app
from evopolicy.web.what_if import Scratchpad, WhatIf, frame_of

MOST_ROWS, MOST_ROWS_ANSWERED, MOST_SCENARIOS = 10_000, 100_000, 100
_FORMULA_STARTS = ("=", "+", "-", "@")
_SCRIPTS = ("front.js", "controls.js", "scratchpad.js")
_ASSETS = Path(__file__).parent / "assets"

type Text = Annotated[str, StringConstraints(max_length=10_000)]
type Whole = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]
type Row = Annotated[dict[Text, StrictBool | Whole | FiniteFloat | Text | None], Field(max_length=5000)]


class _Body(Record):
    # FastAPI silences pydantic's complaint about a body's alias only while the route is being declared.
    model_config = ConfigDict(defer_build=False)


class Question(_Body):
    context: Row = Field(description="Every context column; null for a gap.")
    policy: Text | None = Field(default=None, description="By default, the recommended one.")
    actions: Row = Field(default={}, description="Your changes to the policy's actions.")


class Pinned(Question):
    name: Text


class PrescribeRequest(_Body):
    rows: list[Row] = Field(min_length=1, max_length=MOST_ROWS)
    policy: Text | None = Field(default=None, description='An id or "all"; by default, the recommended one.')
    outcomes: bool = Field(default=False, description="Add expected outcomes with 90% intervals.")


class PrescribedRows(Record):
    rows: list[dict[str, Any]] = Field(
        description="For each row, in order, the columns that `prescribe` adds."
    )


def table_app(
    run: Run[Any] | str | PathLike[str], table: Table | None = None, predictor: Any = None
) -> FastAPI:
    run = TableRun.of(run)
    readings = run.policies.harness.encoder.readings
    scratchpad = Scratchpad(run, run.predictor(predictor, Path() if table is None else table))
    rows = TableRows(run, table)
    problem = describe_problem(run, rows)
    example = {"context": problem.examples[0].context, "policy": run.recommended or problem.policies[-1]}
    scratchpad.what_if(example["context"], example["policy"])  # type: ignore[arg-type]  # loads the kernels
    data = {**front_data(run.summary, run.provenance.roles), "problem": problem.model_dump()}
    app = new_app(Page("What if…", "scratchpad.html", _SCRIPTS, data, _ASSETS, served=True), run.report)
    turn = Lock()  # the user's own predictor may not be safe to call from two threads

    def listed(policy: str | None) -> str | None:
        """Elsewhere the name of a rules file serves as an id, but a request must not name files."""
        if policy is not None and policy not in problem.policies:
            raise unknown("policy", policy, problem.policies)
        return policy

    @app.get("/api/problem")
    def get_problem() -> ProblemForm:
        """The context columns, actions, objectives and policies, and some typical contexts."""
        return problem

    @app.get("/api/summary")
    def get_summary() -> dict[str, Any]:
        """The run's summary.json: the verdict, and each policy's predicted means and held-out gains."""
        return dict(run.summary)

    @app.get("/api/rows/{number}")
    def get_row(number: int) -> Example:
        """A row of the table given with --table, or else of the run's sample, counted from 1."""
        if not len(rows):
            raise InputError("There is no table to pick from. Start evopolicy serve with --table FILE.")
        check_range("The row", number, 1, len(rows))
        return rows.example(number)

    @app.post("/api/what-if")
    def what_if(question: Annotated[Question, Body(examples=[example])]) -> WhatIf:
        """Expected outcomes of your actions in one context, beside the policy's and current practice's."""
        with turn:
            return scratchpad.what_if(question.context, listed(question.policy), question.actions)

    @app.post("/api/prescribe")
    def prescribe_rows(
        batch: Annotated[PrescribeRequest, Body(examples=[{"rows": [example["context"]]}])],
    ) -> PrescribedRows:
        """Apply a policy to new rows."""
        policy = "all" if batch.policy == "all" else listed(batch.policy)
        repeats = len(problem.policies) if batch.policy == "all" else 1
        check_range("Rows times policies", len(batch.rows) * repeats, 1, MOST_ROWS_ANSWERED)
        frame = frame_of(batch.rows, readings)
        with turn:
            result = run.prescribe(frame, policy=policy, outcomes=batch.outcomes, predictor=predictor)
        return PrescribedRows(rows=result[:, frame.width :].to_dicts())

    @app.post("/api/scenarios.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def download(
        scenarios: Annotated[list[Pinned], Body(min_length=1, max_length=MOST_SCENARIOS)],
    ) -> Response:
        """Scenarios with their expected outcomes, one a line, safe to open in a spreadsheet."""
        contexts = frame_of([each.context for each in scenarios], readings)
        lines = [
            _scenario_cells(scenario.name, context, what_if(scenario))
            for scenario, context in zip(scenarios, contexts.iter_rows(named=True), strict=True)
        ]
        disposition = {"Content-Disposition": 'attachment; filename="scenarios.csv"'}
        return Response(_spreadsheet_csv(lines), media_type="text/csv", headers=disposition)

    return app


def _scenario_cells(name: str, context: dict[str, Any], answer: WhatIf) -> list[tuple[str, Any]]:
    """(heading, cell) pairs, since a user's column may share its name with one of ours."""
    yours = answer.yours
    expected = {f"expected_{objective}": value for objective, value in yours.objectives.items()}
    for outcome, estimate in yours.outcomes.items():
        ends = {"": estimate.value, "_low": estimate.low, "_high": estimate.high}
        expected |= {f"expected_{outcome}{end}": value for end, value in ends.items()}
    cautions = " ".join([*answer.unfamiliar, *yours.untried, *(f"Breaks {sql}." for sql in yours.broken)])
    cells = [*context.items(), *yours.actions.items(), *expected.items()]
    return [("scenario", name), ("policy", answer.policy_id), *cells, ("cautions", cautions)]


def _spreadsheet_csv(lines: list[list[tuple[str, Any]]]) -> bytes:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell

    writer = csv.writer(text := io.StringIO())
    writer.writerow(inert(heading) for heading, _ in lines[0])
    writer.writerows((inert(cell) for _, cell in line) for line in lines)
    return text.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding
