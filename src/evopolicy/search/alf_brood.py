"""ALF's next generation: each species' leader, its tuned and its bred children, and any newcomers."""

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.search.alf_parts import AlfBrood, AlfState, Generation, GrowingGenome, Settings
from evopolicy.search.alf_selection import attainment, pairs, quotas, rank_appeal, standing
from evopolicy.search.parts import Population

_LEAST_CHILDREN, _LEAST_TUNED = 12, 5  # in a species, for its steps to have something to learn from
_MOST_FITNESS = 0.9  # by rank, so that the best parent's children still change
_MOST_HIDDEN = 16


def next_brood(
    genome: GrowingGenome, settings: Settings, target: float | None, state: AlfState, rng: Generator
) -> AlfBrood:
    parts, parents, draws = [], [], []
    if last := state.parents:
        fitness = _fitness(settings, target, state, last)
        children = _quotas(settings, state, last, fitness) - 1
        for index, species in enumerate(state.species):
            parts.append(species.leader)
            draws.append(np.empty((0, 0)))
            tuned = int(children[index] * settings.tuned)
            if species.tuning and tuned >= _LEAST_TUNED:
                draws[-1] = species.tuning.noise((tuned - 1) // 2, rng)
                parts.append(genome.reweighted(species.tuning.network, species.tuning.weights(draws[-1])))
            children[index] -= len(draws[-1])
        appeal = fitness if settings.selection == "proportional" else rank_appeal(standing(last.starts))
        chosen = pairs(appeal, last.starts, children, rng)
        bred, bred_parents = _bred(genome, state, last, chosen, fitness[chosen], rng)
        leaders = last.judged.ids[last.starts[:-1]].repeat([1 + len(noise) for noise in draws])
        parts.append(bred)
        parents = [np.column_stack([leaders, leaders]), bred_parents]
    if state.newcomers:
        parts.append(_newcomers(genome, settings, state, rng))
    lineage = np.concatenate([*parents, np.full((state.newcomers, 2), -1)])
    leaders_at = np.cumsum([0, *(1 + len(noise) for noise in draws)])
    return AlfBrood(population=genome.join(parts), parents=lineage, starts=leaders_at, draws=tuple(draws))


def _fitness(settings: Settings, target: float | None, state: AlfState, last: Generation) -> Array:
    """From 0 to 1: what Equation 1, the number of mutations and crossover go by."""
    if settings.selection == "proportional":
        return attainment(last.merit, state.worst, state.record if target is None else target)
    # Ranks say nothing of how near the goal is, so a species grows bolder the longer it is stuck.
    hope = [_MOST_FITNESS * max(0.0, 1 - species.stale / settings.patience) for species in state.species]
    return standing(last.starts) * np.repeat(hope, np.diff(last.starts))


def _quotas(settings: Settings, state: AlfState, last: Generation, fitness: Array) -> Array:
    total = state.size - state.newcomers
    if settings.selection == "proportional":
        return quotas(np.add.reduceat(fitness, last.starts[:-1]) / np.diff(last.starts), total, 1)
    places = np.argsort(-last.merit[last.starts[:-1]], kind="stable").argsort()
    return quotas(1 / (places + 1.0), total, _LEAST_CHILDREN)


def _bred(
    genome: GrowingGenome, state: AlfState, last: Generation, chosen: Array, fitness: Array, rng: Generator
) -> tuple[Population, Array]:
    pool = last.judged
    if state.front:
        # Every other child comes from the front, whose members selection by fitness would lose.
        chosen[::2] = len(pool.ids) + rng.integers(len(state.front.ids), size=(len(chosen[::2]), 1))
        pool = pool.join(genome, state.front)
    learned = genome.join(state.learned) if state.learned else None
    return genome.breed(pool.population, chosen, rng, fitness, learned), pool.ids[chosen]


def _newcomers(genome: GrowingGenome, settings: Settings, state: AlfState, rng: Generator) -> Population:
    hidden, feedback = settings.hidden, settings.feedback
    if state.extinctions and settings.varied_newcomers:
        feedback = feedback or (genome.recurrent and rng.random() < 0.5)
        extra = int(rng.integers(1 + min(2 + 2 * state.extinctions, _MOST_HIDDEN)))
        # With feedback the links grow with the square of the neurons.
        hidden += extra // 3 if feedback else extra
    return genome.create(state.newcomers, rng, hidden, feedback)
