"""ALF's variation operators: recombination of networks, crossover of weights, then mutation.

After Krauss, Zielasko and Drechsler, "Large-Scale Evolutionary Optimization of Artificial Neural
Networks Using Adaptive Mutations". `fitness` is the parents' share of the target, from 0 to 1.
"""

import math
from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel, lean
from evopolicy.compiled.splitmix import below, chance, normal, uniform
from evopolicy.genomes.graph import layout
from evopolicy.genomes.graph.gates import MOST_LINKS, MOST_PORTS, Library
from evopolicy.genomes.graph.layout import BIAS, OUTPUT_DEPTH, SOURCE, TARGET, compare, depth_of, neuron_id
from evopolicy.runs.record import Array

# The fields of `Draft.counts`.
LINKS, NEURONS, LAYERS, NETWORK, INPUTS, FIRST_OUTPUT, END_OUTPUT, FIELDS = range(8)
_FED, _FEEDS = 1, 2
MOST_ATTEMPTS = 8  # at mutating one child, which a parent of fitness 0 gets
MOST_GROWTH = MOST_ATTEMPTS * MOST_LINKS
_CONSTANT_CHANCE = 0.5
# The shares of the kinds, as running totals; the rest add a layer.
_WEIGHTS, _CONNECTION, _NEW_BIAS, _NEW_NEURON = 0.6, 0.8, 0.87, 0.97
_GATE_SHARE, _PRUNE_SHARE = 0.1, 0.2  # of the structural mutations
_QUIET = 0.1  # the sd of a new part's outgoing weight, so that the parent's behaviour survives


class Mutations(NamedTuple):
    """Which mechanisms are on. The first three are the paper's adaptive mutations."""

    layer_bias: bool = True  # Equation 1
    living: bool = True  # Living Neuron
    gates: bool = True  # Structural Learning
    alpha: float = 1.0
    beta: float = 1.0
    floor: float = 0.05  # Equation 1 reaches 0 at the target, which would freeze the nearly solved
    prune: bool = True
    varied: bool = True  # steps of many sizes, relative to the weight; and no child is a mere copy
    crossover: float = 0.25  # the share of children that have two parents
    weight_limit: float = 1000.0


class Draft(NamedTuple):
    """One network of a child while it is being bred. Every edit keeps its links sorted."""

    links: Array
    weights: Array
    dead: Array
    neurons: Array  # ascending ids
    layers: Array  # where each layer after the inputs starts in `neurons`, and where the last ends
    marks: Array  # scratch, one for each neuron
    counts: Array
    rng: Array
    recurrent: bool  # whether new links may carry the previous step's value


@lean
def survey(draft: Draft) -> None:
    """List the neurons and layers again, after the links have changed."""
    counts, neurons = draft.counts, draft.neurons
    found = 0
    for link in range(counts[LINKS]):
        target = draft.links[link, TARGET]
        if depth_of(target) < OUTPUT_DEPTH and (found == 0 or neurons[found - 1] != target):
            neurons[found] = target
            found += 1
    for output in range(counts[FIRST_OUTPUT], counts[END_OUTPUT]):
        neurons[found] = neuron_id(counts[NETWORK], OUTPUT_DEPTH, output)
        found += 1
    layers = 0
    for index in range(found):
        if index == 0 or depth_of(neurons[index]) != depth_of(neurons[index - 1]):
            draft.layers[layers] = index
            layers += 1
    draft.layers[layers], counts[NEURONS], counts[LAYERS] = found, found, layers


@borrowing
def layer_depth(draft: Draft, layer: int) -> int:
    """Layer 0 is the first after the inputs, which are layer -1."""
    return depth_of(draft.neurons[draft.layers[layer]]) if layer >= 0 else 0


@borrowing
def any_neuron(draft: Draft, first_layer: int, end_layer: int) -> int:
    first = draft.layers[first_layer]
    return draft.neurons[first + below(draft.rng, draft.layers[end_layer] - first)]


@lean
def any_source(draft: Draft, end_layer: int) -> int:
    """An input or, as often, a neuron of a layer before `end_layer`."""
    if end_layer > 0 and chance(draft.rng, 0.5):
        return any_neuron(draft, 0, end_layer)
    return 1 + below(draft.rng, draft.counts[INPUTS])


@lean
def first_link_into(draft: Draft, neuron: int) -> int:
    """The neuron's links run from here to `first_link_into(draft, neuron + 1)`."""
    return layout.first_at_least(draft.links[:, TARGET], draft.counts[LINKS], neuron)


@borrowing
def is_dead(draft: Draft, neuron: int) -> bool:
    if not 0 < depth_of(neuron) < OUTPUT_DEPTH:
        return False
    link = first_link_into(draft, neuron)
    return link < draft.counts[LINKS] and draft.dead[link]


@borrowing
def _move(draft: Draft, link: int, place: int) -> None:
    links = draft.links
    links[place, TARGET], links[place, SOURCE] = links[link, TARGET], links[link, SOURCE]
    draft.weights[place], draft.dead[place] = draft.weights[link], draft.dead[link]


@lean
def connect(draft: Draft, target: int, source: int, weight: float) -> None:
    """Add a link or, if it exists, add to its weight."""
    links, count = draft.links, draft.counts[LINKS]
    place = first_link_into(draft, target)
    dead = place < count and links[place, TARGET] == target and draft.dead[place]
    while place < count and links[place, TARGET] == target and links[place, SOURCE] < source:
        place += 1
    if place < count and links[place, TARGET] == target and links[place, SOURCE] == source:
        draft.weights[place] += weight
        return
    for link in range(count, place, -1):
        _move(draft, link - 1, link)
    links[place, TARGET], links[place, SOURCE] = target, source
    draft.weights[place], draft.dead[place] = weight, dead
    draft.counts[LINKS] = count + 1


@lean
def _index_of(draft: Draft, neuron: int) -> int:
    return layout.first_at_least(draft.neurons, draft.counts[NEURONS], neuron)


@lean
def disconnect(draft: Draft, first: int, end: int) -> None:
    """Remove a run of links, and every hidden neuron that is then on no path from input to output."""
    links, marks, count = draft.links, draft.marks, draft.counts[LINKS]
    for index in range(draft.counts[NEURONS]):
        marks[index] = _FEEDS if depth_of(draft.neurons[index]) == OUTPUT_DEPTH else 0
    spreading = True
    while spreading:
        spreading = False
        for link in range(count):
            if first <= link < end or links[link, SOURCE] == BIAS:
                continue
            target, fed = _index_of(draft, links[link, TARGET]), _FED
            if depth_of(links[link, SOURCE]) > 0:
                source = _index_of(draft, links[link, SOURCE])
                fed = marks[source] & _FED
                spreading |= marks[target] & _FEEDS > marks[source] & _FEEDS
                marks[source] |= marks[target] & _FEEDS
            spreading |= fed > marks[target] & _FED
            marks[target] |= fed
    kept = 0
    for link in range(count):
        keep = not first <= link < end
        for side in (TARGET, SOURCE):
            if 0 < depth_of(links[link, side]) < OUTPUT_DEPTH:
                keep &= marks[_index_of(draft, links[link, side])] == _FED | _FEEDS
        if keep:
            _move(draft, link, kept)
            kept += 1
    draft.counts[LINKS] = kept


@lean
def acceptance(settings: Mutations, layer: int, layers: int, fitness: float) -> float:
    """The chance that a mutation goes ahead in a layer, counted from 1 for the inputs: Equation 1."""
    if not settings.layer_bias:
        return _CONSTANT_CHANCE
    return max(settings.floor, (layer / layers) ** settings.alpha * (1.0 - fitness) ** settings.beta)


@borrowing
def _accepted(draft: Draft, settings: Mutations, layer: int, fitness: float) -> bool:
    return chance(draft.rng, acceptance(settings, layer + 2, draft.counts[LAYERS] + 1, fitness))


@borrowing
def attempt(draft: Draft, settings: Mutations, library: Library, fitness: float, insist: bool) -> bool:
    """Draw a layer and perhaps mutate there. A link belongs to its target's layer."""
    rng = draft.rng
    layer = below(rng, draft.counts[LAYERS])
    if not (insist or _accepted(draft, settings, layer, fitness)):
        return False
    kind = uniform(rng, 0.0, 1.0)
    if kind < _WEIGHTS:
        _adjust_weights(draft, settings, layer, fitness)
        return True
    if settings.prune and chance(rng, _PRUNE_SHARE):
        _prune(draft, layer)
    elif settings.gates and chance(rng, _GATE_SHARE):
        _insert_gate(draft, settings, library, layer)
    elif kind < _NEW_BIAS:
        end = draft.counts[LAYERS] if draft.recurrent else layer
        source = any_source(draft, end) if kind < _CONNECTION else BIAS
        if not (settings.living and is_dead(draft, source)):
            target = any_neuron(draft, layer, layer + 1)
            connect(draft, target, source, normal(rng) * _step(draft, settings, fitness))
    else:
        _add_neuron(draft, settings, layer, kind >= _NEW_NEURON)
    survey(draft)
    return True


@lean
def _step(draft: Draft, settings: Mutations, fitness: float) -> float:
    size = 0.1 + 0.9 * (1.0 - fitness)
    return size * math.exp(uniform(draft.rng, -3.0, 1.0)) if settings.varied else size


@borrowing
def _links_of_layer(draft: Draft, layer: int) -> tuple[int, int]:
    first, last = draft.neurons[draft.layers[layer]], draft.neurons[draft.layers[layer + 1] - 1]
    return first_link_into(draft, first), first_link_into(draft, last + 1)


@borrowing
def _adjust_weights(draft: Draft, settings: Mutations, layer: int, fitness: float) -> None:
    """Add noise to some of a layer's weights: one, a few or most, each about as often."""
    first, end = _links_of_layer(draft, layer)
    size = _step(draft, settings, fitness)
    for _ in range(int((end - first + 1.0) ** uniform(draft.rng, 0.0, 1.0)) if end > first else 0):
        link = first + below(draft.rng, end - first)
        if not (settings.living and is_dead(draft, draft.links[link, SOURCE])):
            scale = max(1.0, abs(draft.weights[link])) if settings.varied else 1.0
            draft.weights[link] += normal(draft.rng) * size * scale


@borrowing
def _add_neuron(draft: Draft, settings: Mutations, layer: int, in_new_layer: bool) -> None:
    """Add a neuron to a hidden layer, or to a new layer before this one."""
    rng, layers = draft.rng, draft.counts[LAYERS]
    if in_new_layer or layers == 1:
        depth = (layer_depth(draft, layer - 1) + layer_depth(draft, layer)) // 2
        before, after = layer, layer
        if depth == layer_depth(draft, layer - 1):
            return
    else:
        before = min(layer, layers - 2)
        depth, after = layer_depth(draft, before), before + 1
    neuron = neuron_id(draft.counts[NETWORK], depth, below(rng, layout.SERIALS))
    source, target = any_source(draft, before), any_neuron(draft, after, layers)
    # The path rule. Without it, either end may stay loose until a later mutation connects it.
    fed, feeds = settings.living or chance(rng, 0.5), settings.living or chance(rng, 0.5)
    connect(draft, neuron, source if fed else BIAS, normal(rng))
    if feeds:
        connect(draft, target, neuron, normal(rng) * (_QUIET if settings.varied else 1.0))


@borrowing
def _prune(draft: Draft, layer: int) -> None:
    """Remove the weaker of two links or, now and then, a hidden neuron."""
    first, end = _links_of_layer(draft, layer)
    if layer < draft.counts[LAYERS] - 1 and chance(draft.rng, 0.3):
        neuron = any_neuron(draft, layer, layer + 1)
        first, end = first_link_into(draft, neuron), first_link_into(draft, neuron + 1)
    elif end > first:
        one, other = first + below(draft.rng, end - first), first + below(draft.rng, end - first)
        first = one if abs(draft.weights[one]) < abs(draft.weights[other]) else other
        end = first + 1
    disconnect(draft, first, end)


@borrowing
def _insert_gate(draft: Draft, settings: Mutations, library: Library, destination: int) -> None:
    """Structural Learning: put a network of the library between an earlier layer and this one."""
    rng, counts = draft.rng, draft.counts
    origin = below(rng, destination + 1) - 1
    # Among the earlier layers the fitness term of Equation 1 cancels, which leaves the layer's.
    while settings.layer_bias and not chance(rng, ((origin + 2) / (destination + 1)) ** settings.alpha):
        origin = below(rng, destination + 1) - 1
    width = counts[INPUTS] if origin < 0 else draft.layers[origin + 1] - draft.layers[origin]
    entry = below(rng, len(library.ports))
    while library.ports[entry] > width:
        entry = below(rng, len(library.ports))
    first, end = library.starts[entry], library.starts[entry + 1]

    # Use the layers that lie between, and add those that are missing.
    start, last = layer_depth(draft, origin), layer_depth(draft, destination)
    lower = layer_depth(draft, origin + 1) if origin + 1 < destination else (start + last) // 2
    upper = layer_depth(draft, origin + 2) if origin + 2 < destination else (lower + last) // 2
    if not start < lower < upper:
        return
    # A random start and a stride that cannot lap the layer give distinct ports.
    port, stride = below(rng, width), 1 + below(rng, max(1, width // library.ports[entry]))
    serial, neuron = below(rng, layout.SERIALS - MOST_PORTS), 0
    for link in range(first, end):
        target, source = library.links[link, TARGET], library.links[link, SOURCE]
        depth = lower if depth_of(target) == 1 else upper
        neuron = _renamed(target, counts[NETWORK], depth, serial)
        if depth_of(source) > 0:
            source = _renamed(source, counts[NETWORK], lower, serial)
        elif source != BIAS:
            index = (port + stride * (source - 1)) % width
            source = 1 + index if origin < 0 else draft.neurons[draft.layers[origin] + index]
        connect(draft, neuron, source, float(library.weights[link]))
    connect(draft, any_neuron(draft, destination, destination + 1), neuron, normal(rng) * _QUIET)


@borrowing
def _renamed(neuron: int, network: int, depth: int, first_serial: int) -> int:
    return neuron_id(network, depth, (first_serial + layout.serial_of(neuron)) | (neuron & layout.GATE))


@borrowing
def revive(draft: Draft, settings: Mutations, fitness: float) -> None:
    """Living Neuron: draw a dead neuron's incoming weights anew, its bias included."""
    for layer in range(draft.counts[LAYERS] - 1):
        for index in range(draft.layers[layer], draft.layers[layer + 1]):
            neuron = draft.neurons[index]
            if is_dead(draft, neuron) and _accepted(draft, settings, layer, fitness):
                for link in range(first_link_into(draft, neuron), first_link_into(draft, neuron + 1)):
                    draft.weights[link], draft.dead[link] = uniform(draft.rng, -1.0, 1.0), False


@kernel
def breed_children(
    start: int,
    stop: int,
    population: layout.GraphArrays,
    matings: tuple[Array, Array, Array],
    architecture: tuple[int, Array, bool],
    settings: Mutations,
    library: Library,
    room: layout.GraphArrays,
    stretches: Array,
) -> None:
    """Write children into `room`, and each one's first link and length into `stretches` (2, children).

    `matings` are each child's parents, their fitness and its seed. `architecture` is the genome's inputs,
    duties and whether it is recurrent.
    """
    parents, fitness, seeds = matings
    inputs, duties, recurrent = architecture
    starts, links, weights, dead = room
    most = 0
    for child in range(start, stop):
        most = max(most, starts[child + 1] - starts[child])
    scratch = np.empty((4, most + duties[-1, 1] + FIELDS), np.int64)
    neurons, layers, marks, counts = scratch[0], scratch[1], scratch[2], scratch[3]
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
        attempts, turn = max(1, int(MOST_ATTEMPTS * (1.0 - level) + 0.5)), below(rng, len(duties))
        for network in range(len(duties)):
            counts[NETWORK] = network
            counts[FIRST_OUTPUT], counts[END_OUTPUT] = duties[network, 0], duties[network, 1]
            draft = Draft(links[at:], weights[at:], dead[at:], neurons, layers, marks, counts, rng, recurrent)
            _inherit(draft, population, parents[child], share, len(duties) > 1)
            place = (network + turn) % len(duties)
            dealt = (attempts - place + len(duties) - 1) // len(duties)
            _mutate(draft, settings, library, level, dealt, settings.varied and place == 0)
            at += counts[LINKS]
        stretches[1, child] = at - stretches[0, child]


@borrowing
def _links_of_network(population: layout.GraphArrays, individual: int, network: int) -> tuple[int, int]:
    first, end = population[0][individual], population[0][individual + 1]
    targets = population[1][first:end, TARGET]
    return (
        first + layout.first_at_least(targets, len(targets), neuron_id(network, 0, 0)),
        first + layout.first_at_least(targets, len(targets), neuron_id(network + 1, 0, 0)),
    )


@lean
def _inherit(draft: Draft, pool: layout.GraphArrays, pair: Array, share: float, ensemble: bool) -> None:
    """Take the first parent's links, and each weight that both have from it with probability `share`.

    In an ensemble, half the networks instead come whole from one parent.
    """
    _, links, weights, dead = pool
    giver = pair[0]
    if ensemble and chance(draft.rng, 0.5):
        giver, share = (pair[0] if chance(draft.rng, share) else pair[1]), 1.0
    first, end = _links_of_network(pool, giver, draft.counts[NETWORK])
    other, other_end = _links_of_network(pool, pair[1], draft.counts[NETWORK])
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
    draft: Draft, settings: Mutations, library: Library, fitness: float, attempts: int, insist: bool
) -> None:
    survey(draft)
    if settings.living:
        revive(draft, settings, fitness)
    for index in range(attempts):
        if attempt(draft, settings, library, fitness, insist and index == attempts - 1):
            insist = False
    for link in range(draft.counts[LINKS]):
        draft.weights[link] = min(max(draft.weights[link], -settings.weight_limit), settings.weight_limit)
