"""From a search's archive to a short front and one recommended policy, without the test rows."""

from collections.abc import Sequence

import numpy as np

from evopolicy.errors import InputError
from evopolicy.evidence.choice import recommend, shortfalls
from evopolicy.evidence.findings import Entry, Proposal
from evopolicy.evidence.gains import Valued
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.table import TableJudge, value_rows
from evopolicy.policies.table_policy import TablePolicy, decide
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.search.parts import Genome, Population
from evopolicy.tables.contexts import chunks
from evopolicy.tables.objectives import Goals
from evopolicy.workflows.fitting.evolution import SEARCH_ROWS, Evolution
from evopolicy.workflows.fitting.knowledge import Knowledge

_SCORING_ROWS = 6 * SEARCH_ROWS
_MOST_RESCORED = 160


def propose(knowledge: Knowledge, evolution: Evolution, evolved: Sequence[Entry], marks: Array) -> Proposal:
    """`marks` (points, objectives) are the experts' means: a policy that matches one is never thinned away."""
    roles, harness, training = knowledge.now.decisions.roles, knowledge.harness, knowledge.now.training
    goals, some = roles.goals, slice(_SCORING_ROWS)
    at_practice = value_rows(
        goals,
        harness.space,
        knowledge.predictor,
        knowledge.now.contexts.take(some),
        training.actions[None, :, some],
    )
    predicted_practice = np.nanmean(at_practice[0], axis=1)

    constants = _constants(knowledge, evolution)
    entries = [entry for entry in [*constants, *evolved] if np.isfinite(entry.means).all()]
    if not entries:
        raise InputError(
            "No policy gives every objective a finite value. Check them for a division by 0 or LN(0)."
        )
    means = np.array([entry.means for entry in entries])
    contexts = knowledge.encode(knowledge.validation)
    validation = knowledge.held_out(knowledge.validation, contexts)

    def value(chosen: Sequence[int]) -> list[Valued]:
        return validation.value(*decide(harness, [entries[index].policy for index in chosen], contexts))

    front = front_of(means * goals.signs, goals.violation(means))
    # A simple policy may be recommended though another is predicted to beat it.
    simple = [index for index, entry in enumerate(entries) if entry.kind != "network"]
    contenders = np.union1d(front, simple).astype(int)
    complexity = np.array([_complexity(entries[index]) for index in contenders])
    place = recommend(
        goals,
        means[contenders],
        predicted_practice,
        complexity,
        validation,
        lambda some: value(contenders[list(some)].tolist()),
    )
    best = None if place is None else int(contenders[place])

    shown = front[spread_evenly(means[front] * goals.signs, 50 if len(goals.names) <= 2 else 96)].tolist()
    for mark in marks:
        matching = front[((means[front] - mark) * goals.signs <= 0).all(axis=1)]
        shown += [] if np.isin(matching, shown).any() else matching[:1].tolist()
    listed = sorted(
        {*shown, *([] if best is None else [best])},
        key=lambda index: (-goals.signs[goals.main] * means[index, goals.main], index),
    )
    return Proposal(
        goals=goals,
        front=[entries[index] for index in listed],
        ids=[f"p{place + 1:02d}" for place in range(len(listed))],
        constants=[entry for entry in entries if entry.kind == "constant"],
        recommended=None if best is None else listed.index(best),
        why_none=_why_none(goals, means, predicted_practice) if best is None else "",
        practice=knowledge.observed_objectives(training).mean(axis=1),
        predicted_practice=predicted_practice,
        chances_known=roles.randomized or roles.propensity is not None,
    )


def _complexity(entry: Entry) -> float:
    return {"constant": 0.0, "rules": 1.0 + (entry.size or 0), "network": np.inf}[entry.kind]


def rescored(knowledge: Knowledge, genome: Genome, population: Population) -> Array:
    """Means on more rows than the search saw, so that luck on its sample does not count."""
    total, count = 0.0, min(len(knowledge.contexts), _SCORING_ROWS)
    for rows in chunks(count, SEARCH_ROWS):
        goals, contexts = knowledge.decisions.roles.goals, knowledge.contexts.take(rows)
        total += TableJudge(genome, knowledge.harness, goals, knowledge.predictor, contexts).means(
            population
        ) * len(contexts)
    return np.asarray(total) / count


def _constants(knowledge: Knowledge, evolution: Evolution) -> list[Entry]:
    genome = DenseGenome(inputs=knowledge.harness.encoder.inputs, outputs=evolution.genome.outputs, units=1)
    population = genome.constant(
        knowledge.harness.space.outputs_for(evolution.constants[:, :, None])[:, :, 0]
    )
    return [
        Entry(
            TablePolicy(genome=genome, individual=genome.take(population, np.array([index]))),
            "constant",
            means,
            constant=evolution.constants[index],
        )
        for index, means in enumerate(rescored(knowledge, genome, population))
    ]


def evolved_entries(knowledge: Knowledge, evolution: Evolution) -> list[Entry]:
    """The founders, experts first, which owe nothing to luck on the search's sample; then the archive, thinned."""
    genome, state = evolution.genome, evolution.search.state
    assert state.archive is not None
    archive = state.archive.take(
        genome, spread_evenly(np.nan_to_num(state.archive.objectives), _MOST_RESCORED)
    )
    seeded = np.flatnonzero(~np.isin(evolution.origins, ("constant", "random")))
    population = genome.join([genome.take(state.founders, seeded), archive.population])
    ids = np.concatenate([seeded, archive.ids])
    sizes = genome.sizes(population).tolist() if isinstance(genome, RulesGenome) else None
    kept = RulesGenome(vocabulary=genome.vocabulary.bare()) if isinstance(genome, RulesGenome) else genome
    return [
        Entry(
            TablePolicy(genome=kept, individual=genome.take(population, np.array([index]))),
            "rules" if sizes else "network",
            means,
            int(ids[index]),
            sizes[index] if sizes else None,
        )
        for index, means in enumerate(rescored(knowledge, genome, population))
    ]


def _why_none(goals: Goals, means: Array, practice: Array) -> str:
    nearest = means[shortfalls(goals, means, practice).argmin()]
    if goals.limits:
        broken = [limit for limit in goals.limits if limit.excess(nearest) > 0]
        reached = " and ".join(
            f"{goals.names[limit.objective]} = {nearest[limit.objective]:.4g}" for limit in broken
        )
        wanted = " and ".join(limit.text for limit in (goals.limits if len(goals.limits) > 1 else broken))
        return f"No policy keeps the limit {wanted}, so none is recommended; the nearest miss has {reached}."
    worse = [index for index in np.flatnonzero((nearest - practice) * goals.signs > 0) if index != goals.main]
    reached = " and ".join(f"{goals.names[i]} = {nearest[i]:.4g} against {practice[i]:.4g}" for i in worse)
    return (
        "No policy is as good as current practice on the other objectives, so none is recommended; the nearest "
        f"miss has {reached}, which a --limit could allow."
    )
