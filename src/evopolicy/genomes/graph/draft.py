"""One network of a child while it is being bred, and the edits that keep its links sorted."""

from typing import NamedTuple

from evopolicy.compiled.kernel import borrowing
from evopolicy.compiled.lean import below, chance, lean
from evopolicy.genomes.graph.layout import (
    BIAS,
    OUTPUT_DEPTH,
    SOURCE,
    TARGET,
    depth_of,
    first_at_least,
    neuron_id,
)
from evopolicy.runs.record import Array

# The fields of `Draft.counts`.
LINKS, NEURONS, LAYERS, NETWORK, INPUTS, FIRST_OUTPUT, END_OUTPUT, FIELDS = range(8)
_FED, _FEEDS = 1, 2


class Draft(NamedTuple):
    links: Array
    weights: Array
    dead: Array
    neurons: Array  # ascending ids
    layers: Array  # where each layer after the inputs starts in `neurons`, and where the last ends
    marks: Array  # scratch, one for each neuron
    counts: Array
    rng: Array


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
    return first_at_least(draft.links[:, TARGET], draft.counts[LINKS], neuron)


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
    return first_at_least(draft.neurons, draft.counts[NEURONS], neuron)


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
