"""The steps from fitted models to a verdict, which `fit` and `update` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.findings import Answered, Findings, examine
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.evidence.verdict import CAUTIOUS
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.sources import Source
from evopolicy.predictors.cloned import ClonedPredictor, is_unfitted
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.progress import say, step
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.decisions import FEWEST_ROWS, Decisions
from evopolicy.tables.splitting import Split
from evopolicy.tabular.caution import with_caution
from evopolicy.tabular.expert_review import Panel, review_experts
from evopolicy.tabular.forerunners import walk_forward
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
    evolution = evolve_front(models, settings, gathered.consulted)
    with step("Learning again on the earlier rows" if split.blocks is not None else "Scoring the front"):
        evolved, practice, forward = evolved_entries(models, evolution), practice_entry(evaluator), None
        panel = review_experts(models, gathered, evolved)
        if split.blocks is not None:
            forward = walk_forward(
                evaluator, split.blocks[: len(models.data.rows)], settings, practice.means, len(panel.copies)
            )
    with step("Choosing a policy"):
        wary = isinstance(models.predictor, UserPredictor)
        chooser = Chooser(models.data.goals, evaluator.known, forward, bool(models.modifiers), wary)
        entries = [*constant_entries(models, evolution.constants), *evolved, *panel.copies]
        proposal = propose(evaluator, chooser, practice, entries, panel.marks)
    with step("Finding rules for it"):
        distiller = distiller_of(models)
        offer = deployable(offer_rules(models, chooser, proposal, distiller, settings), distiller)
    with step("Judging"):
        test, experts, doubts = _test_rows(evaluator, split, panel)
        if (
            forward
            and models.data.decisions.roles.time
            and (tested := offer.proposal.front.get(offer.proposal.recommended or ""))
        ):
            forward = forward.minding_drift(tested, proposal.baselines[proposal.baseline])
        findings = examine(offer.proposal, test, forward, experts)
        proposal, findings = with_caution(models, offer.proposal, findings, test, forward)
    proposal = proposal.listing(findings.recommended)
    offer = Offer(proposal) if findings.recommended == CAUTIOUS else replace(offer, proposal=proposal)
    searched = (evaluator, split, settings, evolution, panel, distiller, chooser)
    return Found(*searched, offer, test, experts, findings, gathered.warnings + doubts)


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
) -> Iterator[UserPredictor | ClonedPredictor | None]:
    if placement.isolated and (model is None or is_unfitted(model)):
        say(
            "--cluster and --timeout are for a fitted --predictor of your own. Any other runs in this process."
        )
    if not isinstance(settings.predictor, CodeReference):
        yield None
        return
    roles = decisions.roles
    users = UserPredictor(
        model, decisions.space, roles.context, decisions.labels, roles.goals.target_names, pandas
    )
    if is_unfitted(model):
        yield ClonedPredictor(users)
        return
    with users.placed(placement, settings.predictor):
        yield users
