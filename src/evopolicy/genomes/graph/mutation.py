"""ALF's mutations, random and adaptive.

After Krauss, Zielasko and Drechsler, "Large-Scale Evolutionary Optimization of Artificial Neural
Networks Using Adaptive Mutations". `fitness` is the parents' share of the target, from 0 to 1.
"""

import math
from typing import NamedTuple

from evopolicy.compiled.kernel import borrowing
from evopolicy.compiled.lean import below, chance, lean, normal, uniform
from evopolicy.genomes.graph.draft import (
    INPUTS,
    LAYERS,
    NETWORK,
    Draft,
    any_neuron,
    any_source,
    connect,
    disconnect,
    first_link_into,
    is_dead,
    layer_depth,
    survey,
)
from evopolicy.genomes.graph.gates import MOST_PORTS, Library
from evopolicy.genomes.graph.layout import (
    BIAS,
    GATE,
    SERIALS,
    SOURCE,
    TARGET,
    depth_of,
    neuron_id,
    serial_of,
)
from evopolicy.runs.record import Record

MOST_ATTEMPTS = 8
_CONSTANT_CHANCE = 0.5
# The shares of the kinds, as running totals; the rest add a layer.
_WEIGHTS, _CONNECTION, _BIAS, _NEURON = 0.6, 0.8, 0.87, 0.97
_GATE_SHARE, _PRUNE_SHARE = 0.1, 0.2  # of the structural mutations
_QUIET = 0.1  # the sd of a new part's outgoing weight, so that the parent's behaviour survives


class Mutations(Record):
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


class Rules(NamedTuple):
    """`Mutations` as kernels take it."""

    layer_bias: bool
    living: bool
    gates: bool
    alpha: float
    beta: float
    floor: float
    prune: bool
    varied: bool
    crossover: float
    weight_limit: float
    recurrent: bool


@lean
def acceptance(rules: Rules, layer: int, layers: int, fitness: float) -> float:
    """The chance that a mutation goes ahead in a layer, counted from 1 for the inputs: Equation 1."""
    if not rules.layer_bias:
        return _CONSTANT_CHANCE
    return max(rules.floor, (layer / layers) ** rules.alpha * (1.0 - fitness) ** rules.beta)


@borrowing
def attempts_at(fitness: float) -> int:
    return max(1, int(MOST_ATTEMPTS * (1.0 - fitness) + 0.5))


@borrowing
def _accepted(draft: Draft, rules: Rules, layer: int, fitness: float) -> bool:
    return chance(draft.rng, acceptance(rules, layer + 2, draft.counts[LAYERS] + 1, fitness))


@borrowing
def attempt(draft: Draft, rules: Rules, library: Library, fitness: float, insist: bool) -> bool:
    """Draw a layer and perhaps mutate there. A link belongs to its target's layer."""
    rng = draft.rng
    layer = below(rng, draft.counts[LAYERS])
    if not (insist or _accepted(draft, rules, layer, fitness)):
        return False
    kind = uniform(rng, 0.0, 1.0)
    if kind < _WEIGHTS:
        _adjust_weights(draft, rules, layer, fitness)
        return True
    if rules.prune and chance(rng, _PRUNE_SHARE):
        _prune(draft, layer)
    elif rules.gates and chance(rng, _GATE_SHARE):
        _insert_gate(draft, rules, library, layer)
    elif kind < _BIAS:
        end = draft.counts[LAYERS] if rules.recurrent else layer
        source = any_source(draft, end) if kind < _CONNECTION else BIAS
        if not (rules.living and is_dead(draft, source)):
            connect(
                draft, any_neuron(draft, layer, layer + 1), source, normal(rng) * _step(draft, rules, fitness)
            )
    else:
        _add_neuron(draft, rules, layer, kind >= _NEURON)
    survey(draft)
    return True


@lean
def _step(draft: Draft, rules: Rules, fitness: float) -> float:
    size = 0.1 + 0.9 * (1.0 - fitness)
    return size * math.exp(uniform(draft.rng, -3.0, 1.0)) if rules.varied else size


@borrowing
def _links_of_layer(draft: Draft, layer: int) -> tuple[int, int]:
    first, last = draft.neurons[draft.layers[layer]], draft.neurons[draft.layers[layer + 1] - 1]
    return first_link_into(draft, first), first_link_into(draft, last + 1)


@borrowing
def _adjust_weights(draft: Draft, rules: Rules, layer: int, fitness: float) -> None:
    """Add noise to some of a layer's weights: one, a few or most, each about as often."""
    first, end = _links_of_layer(draft, layer)
    size = _step(draft, rules, fitness)
    for _ in range(int((end - first + 1.0) ** uniform(draft.rng, 0.0, 1.0)) if end > first else 0):
        link = first + below(draft.rng, end - first)
        if not (rules.living and is_dead(draft, draft.links[link, SOURCE])):
            scale = max(1.0, abs(draft.weights[link])) if rules.varied else 1.0
            draft.weights[link] += normal(draft.rng) * size * scale


@borrowing
def _add_neuron(draft: Draft, rules: Rules, layer: int, in_new_layer: bool) -> None:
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
    neuron = neuron_id(draft.counts[NETWORK], depth, below(rng, SERIALS))
    source, target = any_source(draft, before), any_neuron(draft, after, layers)
    # The path rule. Without it, either end may stay loose until a later mutation connects it.
    fed, feeds = rules.living or chance(rng, 0.5), rules.living or chance(rng, 0.5)
    connect(draft, neuron, source if fed else BIAS, normal(rng))
    if feeds:
        connect(draft, target, neuron, normal(rng) * (_QUIET if rules.varied else 1.0))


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
def _insert_gate(draft: Draft, rules: Rules, library: Library, destination: int) -> None:
    """Structural Learning: put a network of the library between an earlier layer and this one."""
    rng, counts = draft.rng, draft.counts
    origin = below(rng, destination + 1) - 1
    # Among the earlier layers the fitness term of Equation 1 cancels, which leaves the layer's.
    while rules.layer_bias and not chance(rng, ((origin + 2) / (destination + 1)) ** rules.alpha):
        origin = below(rng, destination + 1) - 1
    width = counts[INPUTS] if origin < 0 else draft.layers[origin + 1] - draft.layers[origin]
    entry = below(rng, len(library.ports))
    while library.ports[entry] > width:
        entry = below(rng, len(library.ports))
    first, end = library.starts[entry], library.starts[entry + 1]

    # Use the layers that lie between, and add those that are missing.
    last = layer_depth(draft, destination)
    lower = (
        layer_depth(draft, origin + 1)
        if origin + 1 < destination
        else (layer_depth(draft, origin) + last) // 2
    )
    upper = layer_depth(draft, origin + 2) if origin + 2 < destination else (lower + last) // 2
    if not layer_depth(draft, origin) < lower < upper:
        return
    # A random start and a stride that cannot lap the layer give distinct ports.
    port, stride = below(rng, width), 1 + below(rng, max(1, width // library.ports[entry]))
    serial, neuron = below(rng, SERIALS - MOST_PORTS), 0
    for link in range(first, end):
        target, source = library.links[link, TARGET], library.links[link, SOURCE]
        depth = lower if depth_of(target) == 1 else upper
        neuron = neuron_id(counts[NETWORK], depth, (serial + serial_of(target)) | (target & GATE))
        if depth_of(source) > 0:
            source = neuron_id(counts[NETWORK], lower, (serial + serial_of(source)) | (source & GATE))
        elif source != BIAS:
            index = (port + stride * (source - 1)) % width
            source = 1 + index if origin < 0 else draft.neurons[draft.layers[origin] + index]
        connect(draft, neuron, source, float(library.weights[link]))
    connect(draft, any_neuron(draft, destination, destination + 1), neuron, normal(rng) * _QUIET)


@borrowing
def revive(draft: Draft, rules: Rules, fitness: float) -> None:
    """Living Neuron: draw a dead neuron's incoming weights anew, its bias included."""
    for layer in range(draft.counts[LAYERS] - 1):
        for index in range(draft.layers[layer], draft.layers[layer + 1]):
            neuron = draft.neurons[index]
            if is_dead(draft, neuron) and _accepted(draft, rules, layer, fitness):
                for link in range(first_link_into(draft, neuron), first_link_into(draft, neuron + 1)):
                    draft.weights[link], draft.dead[link] = uniform(draft.rng, -1.0, 1.0), False
