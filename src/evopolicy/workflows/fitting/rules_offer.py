"""Rules for the recommended policy, offered as a policy in their own right."""

from dataclasses import dataclass, replace

import numpy as np

from evopolicy.evidence.choice import behind, shortfalls
from evopolicy.evidence.findings import Entry, Proposal
from evopolicy.experts.imitation.options import rounded
from evopolicy.experts.imitation.search import Effort, smallest_good
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.policies.table_policy import decide, rules_policy
from evopolicy.runs.record import Array
from evopolicy.workflows.fitting.knowledge import Knowledge
from evopolicy.workflows.fitting.proposal import rescored
from evopolicy.workflows.fitting.settings import Settings
from evopolicy.workflows.ruling.result import Rules, as_front
from evopolicy.workflows.ruling.sample import Sample
from evopolicy.workflows.ruling.table import Classroom

RULES_ID = "rules"
_CHILDREN = 1600
_MISSES = (
    "These rules miss a limit, or do worse than practice on another objective, so they are not recommended."
)


@dataclass(frozen=True)
class Offer:
    proposal: Proposal  # with the rules in its front, unless the recommended policy is rules itself
    rules: Rules | None = None
    policy: str | None = None  # the id under which they run


def classroom_of(knowledge: Knowledge) -> Classroom:
    values = knowledge.contexts.values
    sample = Sample.of(values, knowledge.validation.values[values.columns])
    return Classroom(knowledge.harness, knowledge.decisions.roles.goals, knowledge.predictor, sample)


def offer_rules(knowledge: Knowledge, proposal: Proposal, classroom: Classroom, settings: Settings) -> Offer:
    if proposal.recommended is None or not settings.conditions:
        return Offer(proposal)
    goals, teacher, name = (
        proposal.goals,
        proposal.front[proposal.recommended],
        proposal.ids[proposal.recommended],
    )
    wanted = decide(knowledge.harness, [teacher.policy], classroom.contexts)[0][0]
    if isinstance(teacher.policy.genome, RulesGenome):
        own = teacher.policy.genome.unpack(teacher.policy.individual)
        return Offer(proposal, classroom.measure(name, own, wanted), name)

    def shortfall(means: Array) -> Array:
        return shortfalls(goals, means, proposal.predicted_practice)

    front: list[RuleSet] = []
    if teacher.constant is not None:
        candidates = [
            rounded(teacher.constant, classroom.genome.vocabulary, parts) for parts in (100, 10_000)
        ]
    else:
        rng = np.random.default_rng([settings.seed, 1])
        imitators = classroom.imitate(wanted, settings.conditions, Effort(_CHILDREN), rng)
        front, good = [each.rule_set for each in imitators], smallest_good(imitators)
        candidates = [front[good], *classroom.tune([front[good]], wanted, teacher.means, shortfall, rng)]
    means = rescored(knowledge, classroom.genome, classroom.genome.pack(candidates))
    if not np.isfinite(means).all():
        return Offer(proposal)
    best = _best(means[:, goals.main] * goals.signs[goals.main], shortfall(means), teacher, proposal)
    rules = as_front(classroom.measure(name, [candidates[best], *front], wanted))
    entry = Entry(
        rules_policy(candidates[best], classroom.genome.vocabulary),
        "rules",
        means[best],
        size=size_of(candidates[best]),
    )
    recommended = name
    if shortfall(means)[best] > 0:
        rules = rules.model_copy(update={"notes": (_MISSES,)})
    elif teacher.kind != "constant" and _holds_its_own(knowledge, entry, teacher, proposal):
        recommended = RULES_ID
    named = [*zip(proposal.ids, proposal.front, strict=True), (RULES_ID, entry)]
    named.sort(key=lambda each: -goals.signs[goals.main] * each[1].means[goals.main])
    ids, entries = zip(*named, strict=True)
    return Offer(
        replace(proposal, front=entries, ids=ids, recommended=ids.index(recommended)), rules, RULES_ID
    )


def _best(losses: Array, shortfall: Array, teacher: Entry, proposal: Proposal) -> int:
    """The first has the roundest numbers, so another must keep the limits better or gain 1% more."""
    main = proposal.goals.main
    bonus = (
        0.01 * abs(teacher.means[main] - proposal.predicted_practice[main]) * (np.arange(len(losses)) == 0)
    )
    return int(np.lexsort((losses - bonus, shortfall))[0])


def _holds_its_own(knowledge: Knowledge, rules: Entry, network: Entry, proposal: Proposal) -> bool:
    contexts = knowledge.encode(knowledge.validation)
    validation = knowledge.held_out(knowledge.validation, contexts)
    own, other = validation.value(*decide(knowledge.harness, [rules.policy, network.policy], contexts))
    return behind(proposal.goals, validation, own, other) <= 1
