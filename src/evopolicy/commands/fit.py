"""`fit`: from a table of past decisions to a front of policies and a verdict."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from time import perf_counter
from typing import Any

from evopolicy.compiled.kernel import compiling_announced
from evopolicy.predictors.cloned import is_unfitted, with_estimated_propensities
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.user_model import resolve_predictor, wants_pandas
from evopolicy.progress import step, warn
from evopolicy.report.portraits import portray
from evopolicy.results.expert_sources import find_sources
from evopolicy.results.table_run import Policies, TableRun
from evopolicy.runs.driver import resumable
from evopolicy.runs.user_code import load_code
from evopolicy.search.settings import GenomeChoice, StrategyChoice
from evopolicy.tables.encoding import decodes, decoding
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.ledger import Ledger
from evopolicy.tables.problem import Problem, state_problem
from evopolicy.tables.roles import Roles, assign_roles
from evopolicy.tables.splitting import split_rows
from evopolicy.tabular.models import fit_models
from evopolicy.tabular.off_policy import OffPolicyEvaluator
from evopolicy.tabular.pipeline import Found, find_policies, own_predictor
from evopolicy.tabular.prescribing import Outlook
from evopolicy.tabular.provenance import Provenance
from evopolicy.tabular.schema import UpdateSummary
from evopolicy.tabular.settings import choose_settings
from evopolicy.tabular.summary import summarise
from evopolicy.tabular.vetting import read_decisions
from evopolicy.threads import reproducible_threads
from evopolicy.workers.placement import Placement

type Texts = str | Sequence[str] | None


@resumable("fit", files=("table", "spec", "expert"), code=("predictor", "propensity"))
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
    propensity: Any = None,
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
    genome: GenomeChoice = "dense",
    strategy: StrategyChoice = None,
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
    in `spec`. `predictor` is "linear", "forest", "lightgbm", "neural", "file.py:NAME", a fitted model or
    function of your own, or an unfitted scikit-learn estimator; by default, ours are stacked. `propensity` may be such
    an estimator too. `expert` is a policy to start from
    (a table, a rules file, a function or a run), or a list or dict of them. `conditions` bounds the size
    of rule sets; with 0, no rules are offered. Your own predictor is called on `cluster`, if that is given:
    a Dask scheduler's address, cluster or client. `genome` is "dense", "graph" or "rules", and `strategy`
    "nsga2" or, for graphs, "alf"; either may be a class of your own. Bad input raises InputError.
    """
    stated = {name: value for name, value in locals().items() if name in Problem.model_fields}
    estimator = (
        load_code(propensity)[0] if isinstance(propensity, str) and ".py:" in propensity else propensity
    )
    estimator = None if isinstance(estimator, str) else estimator
    problem = state_problem(spec, stated | {"propensity": propensity if estimator is None else None})
    model, named = resolve_predictor(predictor)
    settings = choose_settings(
        preset, genome, strategy, named, population, generations, seconds, seed, conditions
    )
    sources, placement = find_sources(expert), Placement(cluster, timeout)
    started = perf_counter()

    with reproducible_threads(threads), compiling_announced(), ExitStack() as stack:
        stack.enter_context(decoding(problem.encoding))
        with step("Reading the table"):
            frame = read_table(table, drop_subtotals=True)
            decisions, warnings = read_decisions(frame, assign_roles(problem, frame.columns))
            del frame
            if estimator is not None:
                decisions = with_estimated_propensities(estimator, decisions, wants_pandas(table))
            split = split_rows(
                decisions, forward=not settings.paper and (model is None or is_unfitted(model))
            )
        for warning in warnings:
            warn(warning)
        pandas = wants_pandas(table)
        users = stack.enter_context(own_predictor(model, settings, decisions, pandas, placement))
        with step("Learning what the actions do"):
            models = fit_models(decisions, split, settings, users)
        found = find_policies(OffPolicyEvaluator.of(models), split, settings, sources, pandas)
        return as_run(found, Ledger.of(decisions), decisions.roles, pandas, warnings, started)


def as_run(
    found: Found,
    ledger: Ledger,
    roles: Roles,
    pandas: bool,
    warnings: list[str],
    started: float,
    update: UpdateSummary | None = None,
) -> TableRun:
    """`roles` are as the user stated them."""
    models, proposal, distiller = found.evaluator.models, found.offer.proposal, found.distiller
    policies = {name: entry.policy for name, entry in {**proposal.front, **proposal.baselines}.items()}
    fitted = models.predictor if isinstance(models.predictor, FittedPredictor) else None
    outlook = Outlook(
        goals=roles.goals,
        predictor=fitted,
        inputs=models.learned.effects.whole.inputs.model_copy(update={"practice": None}),
        intervals=models.calibrate_intervals(),
        pandas=pandas,
    )
    provenance = Provenance(
        roles=roles,
        settings=found.settings,
        evolution=found.evolution,
        readings={name: models.data.decisions.readings[name] for name in (*roles.context, *roles.action)},
        sample=distiller.sample,
        rules=found.offer.rules,
        experts=found.panel.on_sample(distiller),
    )
    front = [policies[name] for name in proposal.front]
    portraits = portray(models.harness, front, models.contexts, models.data.rows.actions)
    return TableRun(
        summarise(found, warnings, perf_counter() - started, update),
        Policies(harness=models.harness, front=policies),
        outlook=outlook,
        provenance=provenance,
        own_predictor=models.predictor if fitted is None else None,
        ledger=ledger,
        portraits=portraits,
    )
