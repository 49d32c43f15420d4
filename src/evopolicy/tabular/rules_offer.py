"""Rules for the recommended policy, offered as a policy in their own right."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from evopolicy.evidence.candidates import Entry, shortfalls
from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.findings import Proposal
from evopolicy.experts.imitation.consequents import rounded
from evopolicy.experts.imitation.result import Rules, as_front
from evopolicy.experts.imitation.search import SearchEffort, smallest_good
from evopolicy.experts.imitation.table_distiller import ContextSample, TableDistiller
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.policies.table_policy import TablePolicy, decide, rules_policy
from evopolicy.runs.record import Array
from evopolicy.tabular.models import MODEL_SEED, FittedModels
from evopolicy.tabular.proposal import rescored
from evopolicy.tabular.settings import Settings

RULES_ID = "rules"
_CHILDREN = 1600
_WORTH_UNROUNDING = 0.01  # of the policy's predicted gain
_MISSES = (
    "These rules miss a limit, or do worse than practice on another objective, so they are not recommended."
)


@dataclass(frozen=True)
class Offer:
    proposal: Proposal  # with the rules in its front, unless the recommended policy is rules itself
    rules: Rules | None = None
    policy: str | None = None  # the id under which they run


def distiller_of(models: FittedModels) -> TableDistiller:
    values, cut = models.contexts.values, models.data.cut
    sample = ContextSample.of(values[:cut], values[cut:])
    return TableDistiller(models.harness, models.data.goals, models.predictor, sample)


def offer_rules(
    models: FittedModels, chooser: Chooser, proposal: Proposal, distiller: TableDistiller, settings: Settings
) -> Offer:
    if proposal.recommended is None or not settings.conditions:
        return Offer(proposal)
    goals, leader = proposal.goals, proposal.front[proposal.recommended]
    teacher = next((each for _, each in leader.members if each.targeted), leader)
    if not isinstance(teacher.policy, TablePolicy):  # a lottery of constants says itself what it does
        return Offer(proposal)
    name = next(name for name, entry in proposal.front.items() if entry is teacher)
    practice = proposal.baselines["practice"].means
    wanted = decide(distiller.harness, [teacher.policy], distiller.contexts)[0][0]
    if teacher.kind == "rules":
        return Offer(proposal, distiller.measure(name, [teacher.rule_set], wanted), name)

    def shortfall(means: Array) -> Array:
        return shortfalls(goals, means, practice, leader.margins)

    front: list[RuleSet] = []
    if teacher.constant is not None:
        candidates = [
            rounded(teacher.constant, distiller.genome.vocabulary, parts) for parts in (100, 10_000)
        ]
    else:
        rng = np.random.default_rng([MODEL_SEED, 1])
        imitators = distiller.imitate(wanted, settings.conditions, SearchEffort(_CHILDREN), rng)
        front, good = [each.rule_set for each in imitators], smallest_good(imitators)
        candidates = [front[good]]
        if teacher is leader:  # a lottery's member need not keep the limits by itself
            candidates += distiller.tune(candidates, wanted, teacher.means, shortfall, rng)
    means = rescored(models, distiller.genome, distiller.genome.pack(candidates))
    if not np.isfinite(means).all():
        return Offer(proposal)
    best = _best(means[:, goals.main] * goals.signs[goals.main], shortfall(means), teacher, proposal)
    rules = as_front(distiller.measure(name, [candidates[best], *front], wanted))
    entry = Entry(
        rules_policy(candidates[best], distiller.genome.vocabulary),
        "rules",
        means[best],
        size=size_of(candidates[best]),
    )
    (entry,) = chooser.with_margins([entry])
    if shortfalls(goals, entry.means[None], practice, entry.margins)[0] > 0:
        rules = rules.model_copy(update={"notes": (_MISSES,)})
    elif (
        leader.targeted
        and not leader.expert
        and chooser.costs_little(
            entry, leader, proposal.baselines.get("untargeted", proposal.baselines["practice"])
        )
    ):
        proposal = replace(proposal, recommended=RULES_ID)
    return Offer(proposal.listing(RULES_ID, entry), rules, RULES_ID)


def exact_text(entry: Entry, distiller: TableDistiller, conditions: int) -> str | None:
    """Rules that do on every validation row what a network does, if there are any."""
    wanted = decide(distiller.harness, [entry.policy], distiller.contexts)[0][0]
    closest = distiller.imitate(
        wanted, conditions, SearchEffort(_CHILDREN), np.random.default_rng([MODEL_SEED, 1])
    )[-1]
    rules = distiller.measure("", [closest.rule_set], wanted)
    return rules.text if rules.best.fidelity == 1 else None


def deployable(offer: Offer, distiller: TableDistiller) -> Offer:
    """With each policy as it will be tested, prescribed and exported."""

    @cache
    def final(entry: Entry) -> Entry:
        members = tuple((share, final(member)) for share, member in entry.members)
        return replace(entry, policy=distiller.deployable(entry.policy), members=members)

    front, baselines = (
        {name: final(entry) for name, entry in entries.items()}
        for entries in (offer.proposal.front, offer.proposal.baselines)
    )
    return replace(offer, proposal=replace(offer.proposal, front=front, baselines=baselines))


def _best(losses: Array, shortfall: Array, teacher: Entry, proposal: Proposal) -> int:
    """The first has the roundest numbers, so another must keep the limits better or gain more."""
    main = proposal.goals.main
    bonus = (
        _WORTH_UNROUNDING
        * abs(teacher.means[main] - proposal.baselines["practice"].means[main])
        * (np.arange(len(losses)) == 0)
    )
    return int(np.lexsort((losses - bonus, shortfall))[0])
