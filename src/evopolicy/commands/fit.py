"""`fit`: from a table of past decisions to a front of policies and a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from evopolicy.compiled.notice import compiling_announced
from evopolicy.evidence.findings import examine
from evopolicy.evidence.valuation import Evaluator
from evopolicy.experts.sources import Source, find_sources
from evopolicy.policies.table_policy import Lottery
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.user_model import UserPredictor, resolve_predictor, wants_pandas
from evopolicy.progress import say, step, warn
from evopolicy.report.portraits import portray
from evopolicy.results.table_run import Policies, TableRun
from evopolicy.runs.record import Array
from evopolicy.runs.resumable import resumable
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.decisions import FEWEST_ROWS, Decisions
from evopolicy.tables.encoding import decodes, decoding
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.ledger import Ledger
from evopolicy.tables.problem import Problem, state_problem
from evopolicy.tables.roles import Roles, assign_roles
from evopolicy.tables.splitting import Split, split_rows
from evopolicy.tabular.expert_review import review_experts
from evopolicy.tabular.front_search import evolve_front
from evopolicy.tabular.gathering import gather, seen_by_experts
from evopolicy.tabular.knowledge import Knowledge, learn_from
from evopolicy.tabular.outlook import Outlook
from evopolicy.tabular.proposal import evolved_entries, propose
from evopolicy.tabular.provenance import Provenance
from evopolicy.tabular.rules_offer import deployable, distiller_of, offer_rules
from evopolicy.tabular.settings import Settings, choose_settings
from evopolicy.tabular.summary import add_origins, add_rules, summarise
from evopolicy.tabular.vetting import read_decisions
from evopolicy.threads import use_threads
from evopolicy.workers.placement import Placement

Texts: TypeAlias = str | Sequence[str] | None


@resumable("fit", files=("table", "spec", "expert"), code=("predictor",))
@decodes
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
    gaps: Texts = None,
    known_before: Texts = None,
    keep_extremes: Texts = None,
    reveal: Texts = None,
    columns: Mapping[str, Mapping[str, Any]] | None = None,
    mixtures: Sequence[str | Mapping[str, Any]] | None = None,
    predictor: Any = None,
    expert: Any = None,
    genome: str = "dense",
    conditions: int | None = None,
    preset: str = "default",
    population: int | None = None,
    generations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    cluster: Any = None,
    timeout: float | None = None,
    overwrite: bool = False,
) -> TableRun:
    """Evolve policies for a file or a pandas or Polars frame, and save the run to `out` if that is given.

    The keywords from `context` to `mixtures`, and `encoding`, are settings of problem.toml and replace those
    in `spec`. `predictor` is "linear", "forest", "lightgbm", "neural", "file.py:NAME", or a fitted model or
    function of your own; by default it is chosen on validation rows. `expert` is a policy to start from
    (a table, a rules file, a function or a run), or a list or dict of them. `conditions` bounds the size
    of rule sets; with 0, no rules are offered. Your own predictor is called on `cluster`, if that is given:
    a Dask scheduler's address, cluster or client. Bad input raises InputError.
    """
    problem = state_problem(
        spec, {name: value for name, value in locals().items() if name in Problem.model_fields}
    )
    model, named = resolve_predictor(predictor)
    settings = choose_settings(preset, genome, named, population, generations, seconds, seed, conditions)
    sources, placement = find_sources(expert), Placement(cluster, timeout)
    started = perf_counter()

    # Our own threads fill the cores; a threaded BLAS would also make sums depend on their number.
    with use_threads(threads), threadpool_limits(1, "blas"), compiling_announced(), ExitStack() as stack:
        stack.enter_context(decoding(problem.encoding))
        with step("Reading the table"):
            frame = read_table(table, drop_subtotals=True)
            decisions, warnings = read_decisions(frame, assign_roles(problem, frame.columns))
            del frame
            split = split_rows(decisions)
        for warning in warnings:
            warn(warning)
        pandas = wants_pandas(table)
        users = stack.enter_context(own_predictor(model, settings, decisions, pandas, placement))
        with step("Learning what the actions do"):
            knowledge = learn_from(
                decisions, split, settings, users, decisions.roles.context if sources else ()
            )
        ledger = Ledger.of(decisions)
        run = find_policies(
            knowledge, split, settings, sources, warnings, pandas, ledger, decisions.roles
        ).run

    run.summary["seconds"] = perf_counter() - started
    return run


@contextmanager
def own_predictor(
    model: Any, settings: Settings, decisions: Decisions, pandas: bool, placement: Placement
) -> Iterator[UserPredictor | None]:
    if not isinstance(settings.predictor, CodeReference):
        if placement.isolated:
            say(
                "--cluster and --timeout are for a --predictor of your own. Built-in ones run in this process."
            )
        yield None
        return
    roles = decisions.roles
    users = UserPredictor(
        model, decisions.space, roles.context, decisions.labels, roles.goals.target_names, pandas
    )
    with users.placed(placement, settings.predictor):
        yield users


class Fitted(NamedTuple):
    """A run, and the test rows as it opened them."""

    run: TableRun
    test: Evaluator
    experts: dict[str, tuple[Array, Array]]  # by name, their actions and statuses


def find_policies(
    knowledge: Knowledge,
    split: Split,
    settings: Settings,
    sources: Sequence[Source],
    warnings: list[str],
    pandas: bool,
    ledger: Ledger,
    roles: Roles,
) -> Fitted:
    """The steps from a predictor to a verdict, which `update` shares. `roles` are as the user stated them."""
    with step("Asking the experts"):
        gathered = gather(sources, knowledge, pandas)
    evolution = evolve_front(knowledge, settings, gathered.consulted)
    with step("Choosing a policy"):
        evolved = evolved_entries(knowledge, evolution)
        panel = review_experts(knowledge, gathered, evolved)
        proposal = propose(knowledge, evolution, evolved, panel.marks)
        intervals = knowledge.calibrate_intervals()
    with step("Finding rules for it"):
        distiller = distiller_of(knowledge)
        offer = deployable(offer_rules(knowledge, proposal, distiller, settings), distiller)
    with step("Opening the test rows"):
        rows = split.test.open()
        seen, doubts = seen_by_experts(gathered, knowledge.decisions, rows)
        spent = seen.any() and np.sum(~seen) < FEWEST_ROWS
        test = knowledge.now.evaluator(
            rows if spent else rows.take(np.flatnonzero(~seen)), fit_to_judge=not spent
        )
        said = panel.on_test_rows(test.contexts)
        findings = examine(offer.proposal, test, said)
    offer = replace(offer, proposal=offer.proposal.listing(findings.recommended))
    summary = summarise(
        findings, knowledge, split, evolution, settings, warnings + gathered.warnings + doubts
    )
    practice = offer.proposal.baselines["practice"].policy
    if findings.recommended == "practice" and isinstance(practice, Lottery):
        summary["practice_imitable"] = knowledge.chooser.imitable(practice)
    add_origins(summary, offer, evolution, panel, findings)
    add_rules(summary, offer, distiller, settings.conditions)
    answers = panel.on_sample(distiller)

    front = {name: entry.policy for name, entry in offer.proposal.front.items()}
    baselines = {name: entry.policy for name, entry in offer.proposal.baselines.items()}
    fitted = knowledge.predictor if isinstance(knowledge.predictor, FittedPredictor) else None
    run = TableRun(
        summary,
        Policies(harness=knowledge.harness, front=front | baselines),
        Outlook(
            goals=roles.goals,
            predictor=fitted,
            inputs=knowledge.effects.inputs.model_copy(update={"practice": None}),
            intervals=intervals,
            pandas=pandas,
        ),
        Provenance(
            roles=roles,
            settings=settings,
            evolution=evolution,
            readings={name: knowledge.decisions.readings[name] for name in (*roles.context, *roles.action)},
            sample=distiller.sample,
            rules=offer.rules,
            experts=answers,
        ),
        knowledge.predictor if fitted is None else None,
        ledger=ledger,
        portraits=portray(
            knowledge.harness, [*front.values()], knowledge.contexts, knowledge.training.actions
        ),
    )
    return Fitted(run, test, said)
