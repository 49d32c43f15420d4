"""`fit`: from a table of past decisions to a front of policies and a verdict."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias

from threadpoolctl import threadpool_limits

from evopolicy.evidence.checks import find_leaks
from evopolicy.evidence.findings import examine
from evopolicy.policies.table_policy import decide
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.user_model import UserPredictor, resolve_predictor, wants_pandas
from evopolicy.progress import say, step
from evopolicy.runs.folder import check_destination
from evopolicy.tables.decisions import read_decisions
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.problem import Problem, state_problem
from evopolicy.tables.roles import assign_roles
from evopolicy.tables.splitting import split_rows
from evopolicy.threads import use_threads
from evopolicy.workflows.fitting.evolution import evolve_front
from evopolicy.workflows.fitting.knowledge import learn_from
from evopolicy.workflows.fitting.proposal import propose
from evopolicy.workflows.fitting.provenance import Provenance
from evopolicy.workflows.fitting.settings import choose_settings
from evopolicy.workflows.fitting.summary import summarise
from evopolicy.workflows.outlook import Outlook
from evopolicy.workflows.table_run import Policies, TableRun

Texts: TypeAlias = str | Sequence[str] | None


def fit(
    table: Table,
    *,
    out: str | PathLike[str] | None = None,
    spec: str | PathLike[str] | None = None,
    context: Texts = None,
    action: Texts = None,
    maximize: Texts = None,
    minimize: Texts = None,
    limit: Texts = None,
    require: Texts = None,
    where: Texts = None,
    randomized: bool | None = None,
    strata: Texts = None,
    propensity: str | None = None,
    group: Texts = None,
    time: str | None = None,
    split_seed: int | None = None,
    choice: Texts = None,
    ordered: Texts = None,
    real: Texts = None,
    columns: Mapping[str, Mapping[str, Any]] | None = None,
    mixtures: Sequence[str | Mapping[str, Any]] | None = None,
    predictor: Any = None,
    genome: str = "dense",
    preset: str = "default",
    population: int | None = None,
    generations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
) -> TableRun:
    """Evolve policies for a file or a pandas or Polars frame, and save the run to `out` if that is given.

    The keywords from `context` to `mixtures` are the settings of problem.toml, and replace those in
    `spec`. `predictor` is "linear", "forest", "lightgbm", "neural", "file.py:NAME", or a fitted model or
    function of your own; by default it is chosen on validation rows. Bad input raises InputError.
    """
    problem = state_problem(
        spec, {name: value for name, value in locals().items() if name in Problem.model_fields}
    )
    model, named = resolve_predictor(predictor)
    settings = choose_settings(preset, genome, named, population, generations, seconds, seed)
    if out is not None:
        check_destination(Path(out), overwrite)
    started = perf_counter()

    # Our own threads fill the cores; a threaded BLAS would also make sums depend on their number.
    with use_threads(threads), threadpool_limits(1, "blas"):
        with step("Reading the table"):
            frame = read_table(table)
            decisions = read_decisions(frame, assign_roles(problem, frame.columns))
            del frame
            split = split_rows(decisions)
        goals = decisions.roles.goals
        warnings = find_leaks(split.known, decisions.roles.context, goals.target_names)
        for warning in warnings:
            say(f"Warning: {warning}")

        users = (
            None
            if model is None
            else UserPredictor(
                model,
                decisions.space,
                decisions.roles.context,
                decisions.labels,
                goals.target_names,
                wants_pandas(table),
            )
        )
        with step("Learning what the actions do"):
            knowledge = learn_from(decisions, split, settings, users)
        evolution = evolve_front(knowledge, settings)
        with step("Choosing a policy"):
            proposal = propose(knowledge, evolution)
            intervals = knowledge.calibrate_intervals()
        with step("Opening the test rows"):
            test = split.test.open()
            contexts = knowledge.encode(test)
            findings = examine(
                proposal,
                knowledge.held_out(test, contexts),
                lambda some: decide(knowledge.harness, some, contexts),
            )

    front = {listed.id: entry.policy for listed, entry in zip(findings.policies, proposal.front, strict=True)}
    fitted = knowledge.predictor if isinstance(knowledge.predictor, FittedPredictor) else None
    run = TableRun(
        summarise(findings, knowledge, split, evolution, settings, warnings, perf_counter() - started),
        Policies(harness=knowledge.harness, front=front),
        Outlook(
            goals=goals,
            predictor=fitted,
            inputs=knowledge.effects.inputs.model_copy(update={"practice": None}),
            intervals=intervals,
        ),
        Provenance(roles=decisions.roles, settings=settings, evolution=evolution),
        users,
    )
    if out is not None:
        run.save(out, overwrite=overwrite)
    return run
