"""From a search's archive to a short front and one recommended policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evopolicy.errors import InputError
from evopolicy.evidence.candidates import Entry, best_within, dearer_than, means_and_margins, shortfalls
from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.findings import Proposal
from evopolicy.evidence.verdict import Baseline
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.judges.table import TableJudge, value_rows
from evopolicy.policies.requirements import Requirements
from evopolicy.policies.table_policy import (
    TablePolicy,
    constant_policies,
    decide,
    keeps_requirements,
    practice_policy,
)
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.search.parts import Genome, Population
from evopolicy.tables.contexts import chunks
from evopolicy.tables.objectives import Goals
from evopolicy.tabular.front_search import SEARCH_ROWS, EvolvedFront
from evopolicy.tabular.models import FittedModels
from evopolicy.tabular.off_policy import OffPolicyEvaluator

_SCORING_ROWS = 3 * SEARCH_ROWS
_MOST_RESCORED, _LISTED = 160, 96
_LOTTERIES = 10  # steps from the best untargeted action down to the cheapest


def propose(
    evaluator: OffPolicyEvaluator, chooser: Chooser, practice: Entry, entries: Sequence[Entry], marks: Array
) -> Proposal:
    """`marks` (points, objectives) are the experts' means: a policy that matches one is never thinned away."""
    models, now = evaluator.models, evaluator.data
    roles, goals = now.decisions.roles, chooser.goals
    entries = [each for each in entries if np.isfinite(each.means).all()]
    if not entries:
        raise InputError(
            "No policy gives every objective a finite value. Check them for a division by 0 or LN(0)."
        )
    practice, *entries = chooser.with_margins([practice, *entries])
    allowed = keeps_requirements(models.harness, now.rows.take(slice(SEARCH_ROWS)))
    best, baseline, untargeted = chooser.choose(entries, practice, allowed)
    constants = [entry for entry in entries if entry.kind == "constant"]
    if len(constants) == len(entries):
        entries += _lotteries(goals, constants)

    means = np.array([entry.means for entry in entries])
    front = front_of(means * goals.signs, goals.violation(means))
    shown = front[spread_evenly(means[front] * goals.signs, _LISTED)].tolist()
    for mark in marks:
        matching = front[((means[front] - mark) * goals.signs <= 0).all(axis=1)]
        shown += [] if np.isin(matching, shown).any() else matching[:1].tolist()
    # A lottery's members are listed too, where it cannot say in a line what they do.
    needed = [best, *(each for _, each in best.members if each.targeted)] if best else []
    others = (entries[index] for index in sorted(shown))
    listed = [
        *needed,
        *(each for each in others if not any(np.allclose(each.means, one.means, 1e-9, 0) for one in needed)),
    ]
    listed = sorted(
        (each for each in listed if each is not baseline or each is not best),
        key=lambda entry: -goals.signs[goals.main] * entry.means[goals.main],
    )
    ids = {entry: f"p{place + 1:02d}" for place, entry in enumerate(listed)}
    name: Baseline = "practice" if baseline is practice else "untargeted"
    proposal = Proposal(
        goals=goals,
        front={one: entry for entry, one in ids.items()},
        baselines={"practice": practice} | ({"untargeted": untargeted} if untargeted else {}),
        baseline=name,
        constants=constants,
        recommended=ids.get(best, name) if best else None,
        why_none="" if best else _why_none(goals, entries, practice.means),
        observed=np.average(models.data.observed_objectives(now.rows), axis=1, weights=now.rows.weights),
        chances_known=roles.chances_known,
    )
    return proposal.listing(proposal.recommended)


def practice_entry(evaluator: OffPolicyEvaluator) -> Entry:
    models, now, scored = evaluator.models, evaluator.data, slice(_SCORING_ROWS)
    harness = models.harness
    contexts, taken = (
        models.encode(replace(now.rows.take(scored), positions=None)),
        now.rows.actions[:, scored],
    )
    values = value_rows(now.decisions.roles.goals, harness.space, models.predictor, contexts, taken[None])
    weights = None if now.rows.weights is None else now.rows.weights[scored]
    return Entry(practice_policy(harness, contexts, taken, weights), "lottery", np.nanmean(values[0], axis=1))


def _lotteries(goals: Goals, constants: Sequence[Entry]) -> list[Entry]:
    """Where no policy uses context, these fill the front between the constant actions."""
    means = np.array([entry.means for entry in constants])
    ends = means[(means * goals.signs).argmin(axis=0)]
    steps = np.linspace(ends[goals.main], np.delete(ends, goals.main, axis=0), _LOTTERIES, endpoint=False)[1:]
    found = (
        best_within(goals, constants, dearer_than(goals, means, cost)) for costs in steps for cost in costs
    )
    return [entry for entry in found if entry and entry.members]


def rescored(models: FittedModels, genome: Genome, population: Population) -> Array:
    """Means on more rows than the search saw, so that luck on its sample does not count."""
    total, count = 0.0, min(len(models.contexts), _SCORING_ROWS)
    for rows in chunks(count, SEARCH_ROWS):
        goals, contexts = models.data.goals, models.contexts.take(rows)
        total += TableJudge(genome, models.harness, goals, models.predictor, contexts).means(
            population
        ) * len(contexts)
    return np.asarray(total) / count


def constant_entries(models: FittedModels, constants: Array) -> list[Entry]:
    policies = constant_policies(models.harness, constants)
    genome = policies[0].genome
    means = rescored(models, genome, genome.join([policy.individual for policy in policies]))
    return [
        Entry(policy, "constant", mean, constant=constant)
        for policy, mean, constant in zip(policies, means, constants, strict=True)
    ]


def evolved_entries(models: FittedModels, evolution: EvolvedFront) -> list[Entry]:
    """The seeded founders, experts first, and then the search's front, thinned."""
    genome, (population, ids) = evolution.genome, evolution.candidates(_MOST_RESCORED)
    rules = as_rules(genome)
    kept, sizes = (
        RulesGenome(vocabulary=rules.vocabulary.bare()) if rules else genome,
        genome.sizes(population),
    )
    entries = [
        Entry(
            TablePolicy(genome=kept, individual=genome.take(population, np.array([index]))),
            "rules" if rules else "network",
            means,
            int(ids[index]),
            int(sizes[index]) if rules else None,
        )
        for index, means in enumerate(rescored(models, genome, population))
    ]
    return entries if models.harness.encoder.visible else _as_constants(models, entries)


def _as_constants(models: FittedModels, entries: Sequence[Entry]) -> list[Entry]:
    """Networks that read nothing, as the actions that they ask for."""
    harness, space = models.harness, models.harness.space
    bare = harness.unguarded(space.bounds[0], Requirements())
    asked = decide(bare, [entry.policy for entry in entries], models.contexts.take(slice(1)))[0][:, :, 0]
    pairs = zip(entries, constant_entries(models, asked), strict=True)
    return [replace(constant, individual=entry.individual, size=entry.size) for entry, constant in pairs]


def _why_none(goals: Goals, entries: Sequence[Entry], practice: Array) -> str:
    means, margins = means_and_margins(goals, entries)
    at = shortfalls(goals, means, practice, margins).argmin()
    nearest = means[at]
    if goals.limits:
        missed = [
            pair
            for pair in zip(goals.limits, margins[at], strict=True)
            if pair[0].excess(nearest + pair[0].sign * pair[1])
        ]
        reached = " and ".join(
            f"{goals.names[limit.objective]} = {nearest[limit.objective]:.4g}"
            + (f", give or take {margin:.2g}" if margin else "")
            for limit, margin in missed
        )
        wanted = " and ".join(limit.text for limit in goals.limits)
        return f"No policy keeps the limit {wanted}, so none is recommended; the nearest miss has {reached}."
    worse = [index for index in np.flatnonzero((nearest - practice) * goals.signs > 0) if index != goals.main]
    reached = " and ".join(f"{goals.names[i]} = {nearest[i]:.4g} against {practice[i]:.4g}" for i in worse)
    return (
        "No policy is as good as current practice on the other objectives, so none is recommended; the nearest "
        f"miss has {reached}, which a --limit could allow."
    )
