"""Children from pairs of parents: recombination of networks, crossover of weights, then mutation."""

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.compiled.lean import below, chance, draw_seeds, lean
from evopolicy.genomes.graph import gates, layout
from evopolicy.genomes.graph.layout import SOURCE, TARGET, compare, first_at_least, neuron_id
from evopolicy.genomes.graph.mutation import (
    END_OUTPUT,
    FIELDS,
    FIRST_OUTPUT,
    INPUTS,
    LINKS,
    MOST_ATTEMPTS,
    NETWORK,
    Draft,
    MutationSettings,
    attempt,
    attempts_at,
    revive,
    survey,
)
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.threads import spread

_GROWTH = MOST_ATTEMPTS * gates.MOST_LINKS
_Parents = tuple[Array, Array, Array, Array]  # starts, links, weights, dead


def breed(
    population: Population,
    parents: Array,
    fitness: Array,
    inputs: int,
    duties: Array,
    settings: MutationSettings,
    library: gates.Library,
    rng: Generator,
) -> Population:
    """A child for each row of `parents` (children, 2), whose `fitness` has the same shape.

    `duties` (networks, 2) is the range of outputs that each network of an individual serves.
    """
    lengths = layout.lengths_of(population)[parents]
    # With one network a child has the first parent's links; with more, any mix of both parents' networks.
    room = layout.blank((lengths.sum(axis=1) if len(duties) > 1 else lengths[:, 0]) + _GROWTH)
    stretches = np.empty((2, len(parents)), np.int64)
    spread(
        _breed,
        len(parents),
        (population["starts"], *layout.per_link(population)),
        np.ascontiguousarray(parents, np.int64),
        np.ascontiguousarray(fitness, np.float64),
        draw_seeds(len(parents), rng),
        inputs,
        duties,
        settings,
        library,
        (room["starts"], *layout.per_link(room)),
        stretches,
        grain=layout.grain_of(population),
    )
    return layout.gather(room, *stretches)


@kernel
def _breed(
    start: int,
    stop: int,
    population: _Parents,
    parents: Array,
    fitness: Array,
    seeds: Array,
    inputs: int,
    duties: Array,
    settings: MutationSettings,
    library: gates.Library,
    room: _Parents,
    stretches: Array,
) -> None:
    starts, links, weights, dead = room
    most = 0
    for child in range(start, stop):
        most = max(most, starts[child + 1] - starts[child])
    scratch = np.empty((4, most + duties[-1, 1] + FIELDS), np.int64)
    counts = scratch[3]
    counts[INPUTS] = inputs
    # Children follow one another closely, so the room that none needs is never touched.
    at = starts[start]
    for child in range(start, stop):
        rng, stretches[0, child] = seeds[child : child + 1], at
        both = fitness[child, 0] + fitness[child, 1]
        share = fitness[child, 0] / both if both > 0 else 0.5
        if not chance(rng, settings.crossover):
            share = 1.0
        level = share * fitness[child, 0] + (1.0 - share) * fitness[child, 1]
        # The attempts are dealt out to the networks in turn, from a random one.
        attempts, turn = attempts_at(level), below(rng, len(duties))
        for network in range(len(duties)):
            counts[NETWORK], counts[FIRST_OUTPUT], counts[END_OUTPUT] = (
                network,
                duties[network, 0],
                duties[network, 1],
            )
            draft = Draft(
                links[at:], weights[at:], dead[at:], scratch[0], scratch[1], scratch[2], counts, rng
            )
            _inherit(draft, population, parents[child], share, len(duties) > 1)
            place = (network + turn) % len(duties)
            own_attempts = (attempts - place + len(duties) - 1) // len(duties)
            _mutate(draft, settings, library, level, own_attempts, settings.varied and place == 0)
            at += counts[LINKS]
        stretches[1, child] = at - stretches[0, child]


@borrowing
def _links_of_network(population: _Parents, individual: int, network: int) -> tuple[int, int]:
    first, end = population[0][individual], population[0][individual + 1]
    targets = population[1][first:end, TARGET]
    return (
        first + first_at_least(targets, len(targets), neuron_id(network, 0, 0)),
        first + first_at_least(targets, len(targets), neuron_id(network + 1, 0, 0)),
    )


@lean
def _inherit(draft: Draft, population: _Parents, pair: Array, share: float, ensemble: bool) -> None:
    """Take the first parent's links, and each weight that both have from it with probability `share`.

    In an ensemble, half the networks instead come whole from one parent.
    """
    _, links, weights, dead = population
    giver = pair[0]
    if ensemble and chance(draft.rng, 0.5):
        giver, share = (pair[0] if chance(draft.rng, share) else pair[1]), 1.0
    first, end = _links_of_network(population, giver, draft.counts[NETWORK])
    other, other_end = _links_of_network(population, pair[1], draft.counts[NETWORK])
    for link in range(first, end):
        weight = weights[link]
        if share < 1.0:
            while other < other_end and compare(links, other, links, link) < 0:
                other += 1
            if other < other_end and compare(links, other, links, link) == 0 and not chance(draft.rng, share):
                weight = weights[other]
        place = link - first
        draft.links[place, TARGET], draft.links[place, SOURCE] = links[link, TARGET], links[link, SOURCE]
        draft.weights[place], draft.dead[place] = weight, dead[link]
    draft.counts[LINKS] = end - first


@borrowing
def _mutate(
    draft: Draft,
    settings: MutationSettings,
    library: gates.Library,
    fitness: float,
    attempts: int,
    insist: bool,
) -> None:
    survey(draft)
    if settings.living:
        revive(draft, settings, fitness)
    for index in range(attempts):
        if attempt(draft, settings, library, fitness, insist and index == attempts - 1):
            insist = False
    for link in range(draft.counts[LINKS]):
        draft.weights[link] = min(max(draft.weights[link], -settings.weight_limit), settings.weight_limit)
