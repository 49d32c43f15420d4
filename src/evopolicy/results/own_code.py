"""The user's predictor and experts, given to a finished run, are asked as they were when it was fitted."""

from typing import Any

from evopolicy.errors import InputError
from evopolicy.experts.answers import Language
from evopolicy.predictors.predictor import Predictor
from evopolicy.predictors.user_model import UserPredictor, resolve_predictor, wants_pandas
from evopolicy.results.table_run import TableRun
from evopolicy.runs.folder import read_part
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.files import Table
from evopolicy.tables.ledger import PART, Index


def language_of(run: TableRun, table: Table = "a file") -> Language:
    """`table` says which kind of frame to give only where the run does not."""
    harness, pandas = run.policies.harness, run.outlook.pandas
    readings = harness.encoder.readings
    # The encoder holds only the labels that a policy reads. The ledger's index outlasts its rows.
    labels: dict[str, dict[Any, Any]] = {
        each.name: dict(zip(each.keys, each.labels, strict=True))
        for each in harness.encoder.columns
        if each.kind == "label"
    }
    if run.folder and (run.folder / f"{PART}.json").is_file():
        spelt = read_part(run.folder, PART, Index).labels
    else:
        spelt = run.ledger.index.labels if run.ledger else {}
    for name in (name for name, reading in readings.items() if reading.kind == "text"):
        labels[name] = labels.get(name, {}) | dict(spelt.get(name, ()))
    pandas = wants_pandas(table) if pandas is None else pandas
    return Language(harness.space, tuple(readings), run.provenance.readings, labels, pandas)


def predictor_of(run: TableRun, given: Any, table: Table = "a file") -> Predictor:
    if run.outlook.predictor is not None:
        if given is not None:
            raise InputError(
                "This run has its own predictor, to which its intervals are calibrated. Drop --predictor."
            )
        return run.outlook.predictor
    used = run.summary["own_predictor"]
    if given is None and run.own_predictor is not None:
        return run.own_predictor
    model, named = resolve_predictor(given)
    if model is None or not isinstance(named, CodeReference):
        raise InputError(
            f"This run was fitted with your own predictor, {used['name']}. Give it again with --predictor."
        )
    if named.sha256 and used["sha256"] and named.sha256 != used["sha256"]:
        raise InputError(
            f"{named.name} has changed since the fit, so the intervals would be wrong. Fit again with it."
        )
    own = language_of(run, table)
    return UserPredictor(
        model, own.space, own.context, own.labels, run.outlook.goals.target_names, own.pandas
    )
