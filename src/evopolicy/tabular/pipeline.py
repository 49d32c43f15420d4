"""The steps from fitted models to a verdict, which `fit` and `update` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evopolicy.evidence.findings import Findings, examine
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.sources import Source
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.progress import say, step
from evopolicy.runs.record import Array
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.decisions import FEWEST_ROWS, Decisions
from evopolicy.tables.splitting import Split
from evopolicy.tabular.expert_review import Panel, review_experts
from evopolicy.tabular.front_search import EvolvedFront, evolve_front
from evopolicy.tabular.gathering import gather, seen_by_experts
from evopolicy.tabular.off_policy import OffPolicyEvaluator
from evopolicy.tabular.proposal import evolved_entries, propose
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
    offer: Offer
    test: HeldOutRows
    experts: dict[str, tuple[Array, Array]]  # by name, their actions and statuses on the test rows
    findings: Findings
    warnings: list[str]


def find_policies(
    evaluator: OffPolicyEvaluator, split: Split, settings: Settings, sources: Sequence[Source], pandas: bool
) -> Found:
    models = evaluator.models
    with step("Asking the experts"):
        gathered = gather(sources, models, pandas)
    evolution = evolve_front(models, settings, gathered.consulted)
    with step("Choosing a policy"):
        evolved = evolved_entries(models, evolution)
        panel = review_experts(models, gathered, evolved)
        proposal = propose(evaluator, evolution, evolved, panel.marks)
    with step("Finding rules for it"):
        distiller = distiller_of(models)
        offer = deployable(offer_rules(evaluator, proposal, distiller, settings), distiller)
    with step("Opening the test rows"):
        rows = split.test.open()
        seen, doubts = seen_by_experts(gathered, models.data.decisions, rows)
        spent = seen.any() and np.sum(~seen) < FEWEST_ROWS
        test = evaluator.on(rows if spent else rows.take(np.flatnonzero(~seen)), fit_to_judge=not spent)
        experts = panel.on_test_rows(test.contexts)
        findings = examine(offer.proposal, test, experts)
    offer, warnings = (
        replace(offer, proposal=offer.proposal.listing(findings.recommended)),
        gathered.warnings + doubts,
    )
    return Found(
        evaluator, split, settings, evolution, panel, distiller, offer, test, experts, findings, warnings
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
