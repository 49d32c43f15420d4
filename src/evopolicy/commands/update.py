"""`update`: add the rows gathered since a run, refit, evolve on, and compare the old policy with the new."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np

from evopolicy.commands.fit import Texts, as_run
from evopolicy.compiled.kernel import compiling_announced
from evopolicy.errors import InputError
from evopolicy.experts.sources import Source
from evopolicy.predictors.user_model import resolve_predictor, wants_pandas
from evopolicy.progress import step, warn
from evopolicy.results.expert_sources import find_sources, run_source
from evopolicy.results.table_run import TableRun
from evopolicy.runs.driver import resumable
from evopolicy.runs.user_code import CodeReference
from evopolicy.search.settings import GenomeChoice, StrategyChoice
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.ledger import ROWS_FILE
from evopolicy.tables.problem import Problem
from evopolicy.tables.roles import with_statements
from evopolicy.tabular.comparison import compare, previous_name, withheld
from evopolicy.tabular.intake import take_in
from evopolicy.tabular.models import fit_models
from evopolicy.tabular.pipeline import find_policies, own_predictor
from evopolicy.tabular.pooling import learn_pooled, pool_rows
from evopolicy.tabular.schema import UpdateSummary, gain_summary
from evopolicy.tabular.settings import choose_settings
from evopolicy.threads import reproducible_threads
from evopolicy.workers.placement import Placement

_CARRIED = 8  # policies of the old front, evenly spaced along it
_SET_ASIDE = (
    "The rows without known chances disagree with the others about what the actions do, so they were not "
    "fitted on."
)


@resumable("update", files=("run", "table", "expert"), code=("predictor",))
@decodes
def update(
    run: TableRun | str | PathLike[str],
    table: Table,
    *,
    out: str | PathLike[str] | None = None,
    policy: str | None = None,
    propensity: str | None = None,
    randomized: bool = False,
    window: int | str | None = None,
    gaps: Texts = None,
    known_before: Texts = None,
    keep_extremes: Texts = None,
    predictor: Any = None,
    expert: Any = None,
    genome: GenomeChoice | None = None,
    strategy: StrategyChoice = None,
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
    """A new run from an old one and the rows gathered since, with the same problem. Only new rows test it.

    `policy` is the old policy to compare with. `propensity` names the new rows' logged chances, if the
    column is not `propensity`; `randomized` says that they are a randomized trial. `window` keeps only the
    latest rows: a number, or a span such as "90d". The other options are those of `fit`, and by default the
    old run's.
    """
    old = TableRun.of(run)
    if (ledger := old.ledger) is None:
        raise InputError(
            f"The run has no {ROWS_FILE}, so it cannot be updated. Run `evopolicy fit` on all rows."
        )
    before = old.provenance.settings
    if predictor is None and isinstance(before.predictor, CodeReference):
        raise InputError(
            f"This run was fitted with your own predictor, {before.predictor.name}. Give it again with "
            "--predictor, refitted if you like, but not on the new rows."
        )
    model, named = resolve_predictor(before.predictor if predictor is None else predictor)
    if generations is None and seconds is None:
        generations, seconds = before.generations, before.seconds
    size = before.population if population is None else population
    parts = (genome, strategy) if genome else (before.genome, strategy or before.strategy)
    settings = choose_settings(
        before.preset, *parts, named, size, generations, seconds, seed, before.conditions
    )
    deployed = old.policy_id(policy) if policy or old.recommended else None
    sources = [*_old_front(old, deployed), *find_sources(expert)]
    placement = Placement(cluster, timeout)
    said = Problem.model_validate(
        {"gaps": gaps or (), "known_before": known_before or (), "keep_extremes": keep_extremes or ()}
    )
    roles = with_statements(old.provenance.roles, said, old.provenance.roles.columns)
    pandas = wants_pandas(table) if old.outlook.pandas is None else old.outlook.pandas
    started = perf_counter()

    with reproducible_threads(threads), compiling_announced(), ExitStack() as stack:
        with step("Reading the new rows"):
            intake = take_in(
                read_table(table, drop_subtotals=True),
                ledger,
                roles,
                old.policies.harness.space,
                propensity,
                randomized,
            )
            pool = pool_rows(intake, roles, window)
        users = stack.enter_context(own_predictor(model, settings, pool.decisions, pandas, placement))
        with step("Learning what the actions do"):
            learn = partial(fit_models, settings=settings, users=users)
            evaluator, split, effect_errors, all_rows = learn_pooled(pool, learn)
        warnings = intake.warnings + [_SET_ASIDE] * (not all_rows)
        for warning in warnings:
            warn(warning)
        found = find_policies(evaluator, split, settings, sources, pandas)
        previous, over_first = compare(found, pool, deployed)
        found = replace(
            found, findings=withheld(found.findings, over_first, roles.goals.objectives[roles.goals.main])
        )
        facts = UpdateSummary(
            batches=[batch.rows for batch in pool.ledger.index.batches],
            window=window,
            fitted_on="all" if all_rows else "known-chances",
            effect_errors=effect_errors,
            chances_known=evaluator.data.decisions.roles.chances_known,
            previous=previous,
            first_practice=gain_summary(over_first),
        )
        return as_run(found, pool.ledger, roles, pandas, warnings, started, facts)


def _old_front(old: TableRun, deployed: str | None) -> list[Source]:
    """The encoding of contexts moves with the rows, so the old policies enter as experts do: distilled."""
    ids = [each["id"] for each in old.summary["policies"]]
    spaced = [ids[place] for place in np.linspace(0, len(ids) - 1, _CARRIED).round().astype(int)]
    chosen = dict.fromkeys([deployed, *spaced] if deployed else spaced)
    return [run_source(previous_name(policy), old, policy, unseen=True) for policy in chosen]
