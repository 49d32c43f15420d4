"""The steps from fitted models to a verdict, which `fit` and `update` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.findings import Answered, Findings, examine
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.sources import Source
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.progress import say, step
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.decisions import FEWEST_ROWS, Decisions
from evopolicy.tables.splitting import Split
from evopolicy.tabular.expert_review import Panel, review_experts
from evopolicy.tabular.forerunners import refit_on, walk_forward
from evopolicy.tabular.front_search import EvolvedFront, evolve_front
from evopolicy.tabular.gathering import gather, seen_by
from evopolicy.tabular.off_policy import OffPolicyEvaluator
from evopolicy.tabular.proposal import constant_entries, evolved_entries, practice_entry, propose
from evopolicy.tabular.rules_offer import Offer, deployable, distiller_of, offer_rules
from evopolicy.tabular.settings import Settings
from evopolicy.workers.placement import Placement


@dataclass(frozen=True)
class Found:
    evaluator: OffPolicyEvaluator
    split: Split
    settings: Settings
    evolution: EvolvedFront
    panel: Panel
    distiller: TableDistiller
    chooser: Chooser
    offer: Offer
    test: HeldOutRows
    experts: Answered  # by name, their actions and statuses on the test rows
    findings: Findings
    warnings: list[str]


def find_policies(
    evaluator: OffPolicyEvaluator, split: Split, settings: Settings, sources: Sequence[Source], pandas: bool
) -> Found:
    with step("Asking the experts"):
        models, gathered = gather(sources, evaluator.models, pandas)
        evaluator = replace(evaluator, models=models)
    evolution, practice, forward = (
        evolve_front(models, settings, gathered.consulted),
        practice_entry(evaluator),
        None,
    )
    with step("Choosing a policy"):
        evolved = evolved_entries(models, evolution)
        panel = review_experts(models, gathered, evolved)
    if split.blocks is not None:
        with step("Learning again on the earlier rows"):
            refit = refit_on(models, settings.predictor if isinstance(settings.predictor, str) else None)
            forward = replace(
                walk_forward(evaluator, split.blocks, refit, practice.means), experts=len(panel.copies)
            )
    with step("Finding rules"):
        wary = not isinstance(models.predictor, FittedPredictor)
        chooser = Chooser(models.data.goals, evaluator.known, forward, bool(models.modifiers), wary)
        entries = [*constant_entries(models, evolution.constants), *evolved, *panel.copies]
        proposal, distiller = (
            propose(evaluator, chooser, practice, entries, panel.marks),
            distiller_of(models),
        )
        offer = deployable(offer_rules(models, chooser, proposal, distiller, settings), distiller)
    with step("Judging"):
        test, experts, doubts = _test_rows(evaluator, split, panel)
        findings = examine(offer.proposal, test, forward, experts)
    offer, warnings = (
        replace(offer, proposal=offer.proposal.listing(findings.recommended)),
        gathered.warnings + doubts,
    )
    return Found(
        evaluator,
        split,
        settings,
        evolution,
        panel,
        distiller,
        chooser,
        offer,
        test,
        experts,
        findings,
        warnings,
    )


def _test_rows(
    evaluator: OffPolicyEvaluator, split: Split, panel: Panel
) -> tuple[HeldOutRows, Answered, list[str]]:
    """The rows that judge, the experts' answers on them, and warnings about experts that have seen some."""
    rows, decisions = split.test.open(), evaluator.models.data.decisions
    seen = {each.source.name: seen_by(each, decisions, rows) for each in panel.gathered.consulted}
    if split.blocks is not None:  # no forerunner owes anything to an expert, so only its own gain is lost
        answers = panel.on_test_rows(evaluator.known.contexts)
        return evaluator.known, {name: said for name, said in answers.items() if not seen[name][0].any()}, []
    unseen = np.flatnonzero(
        ~np.any([np.zeros(len(rows), bool), *(found for found, _ in seen.values())], axis=0)
    )
    spent = len(unseen) < min(FEWEST_ROWS, len(rows))
    test = evaluator.on(rows if spent else rows.take(unseen), fit_to_judge=not spent)
    return (
        test,
        panel.on_test_rows(test.contexts),
        [warning for found, warning in seen.values() if found.any()],
    )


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
