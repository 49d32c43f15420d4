"""Genomes as programs. Networks round as the kernels do, step by step in float32, so that no near-tie flips."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from operator import ge, gt, le, lt, mul

import numpy as np

from evopolicy.compiled.layers import SATURATION
from evopolicy.errors import InputError
from evopolicy.exports import program as ops
from evopolicy.exports.contexts import Nullable, as_number
from evopolicy.exports.program import FALSE, Value, clip, floor, single, value_of, where
from evopolicy.genomes.graph.description import Neuron, describe
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import AMONG, MISSING, Condition, Operand, Then
from evopolicy.search.parts import Genome, Population

# In the order of `grammar.SYMBOLS`.
_TESTS: tuple[Callable[..., Value], ...] = (lt, le, gt, ge, Value.equals, lambda a, b: ~a.equals(b))


def remembered(position: int) -> Value:
    """One number of the state that the previous step left; 0 at first."""
    return ops.node("state", "number", detail=position)


def _squash(value: Value) -> Value:
    clipped = clip(value, -float(SATURATION), float(SATURATION))
    square = single(clipped * clipped)
    return single(single(clipped * single(square + 27)) / single(square * 9 + 27))


def network_outputs(
    genome: Genome, individual: Population, inputs: Sequence[Value], stateful: bool = False
) -> tuple[list[Value], list[Value]]:
    """The outputs and the next state. Unless `stateful`, the step starts from rest and leaves no state."""
    if (graph := genome.graphs(individual)) is None:
        raise InputError(
            f"A policy of {type(genome).__name__} cannot be exported, since that genome offers no `graphs`. "
            "Distil it with `evopolicy rules` and export the rules."
        )
    network = describe(graph)

    def sources_of(neuron: Neuron) -> list[tuple[int, bool]]:
        return [(link.source, link.delayed) for link in neuron.links]

    delayed = sorted({source for neuron in network.neurons for source, late in sources_of(neuron) if late})
    before = {source: remembered(place) if stateful else value_of(0) for place, source in enumerate(delayed)}
    values, outputs = list(inputs), [value_of(0)] * network.outputs
    for sources, alike in groupby(network.neurons, sources_of):
        neurons = list(alike)
        weights = [[link.weight for link in neuron.links] for neuron in neurons]
        fed = [before[source] if late else values[source] for source, late in sources]
        sums = ops.weighted_sums(weights, fed, [neuron.bias for neuron in neurons], "f")
        for neuron, summed in zip(neurons, sums, strict=True):
            values.append(where(summed > 0, 1, 0) if neuron.activation == "step" else _squash(summed))
            if neuron.output is not None:
                share = single(outputs[neuron.output] + summed * np.float32(1 / network.voters))
                outputs[neuron.output] = summed if network.voters == 1 else share
    return outputs, [values[source] for source in delayed if stateful]


def rule_actions(
    genome: RulesGenome, individual: Population, read: Callable[[int, int], Nullable]
) -> list[Value]:
    """Each action's amount, or its level's position. `read(column, lag)` is a column's value some steps ago."""
    columns, actions = genome.vocabulary.columns, genome.vocabulary.space.actions

    def raised(operand: Operand) -> Value:
        return reduce(mul, [as_number(read(operand.column, operand.lag))] * operand.power)

    def holds(condition: Condition) -> Value:
        left, test, value, right, factor, labels = condition
        cell = read(left.column, left.lag)
        if test >= MISSING:
            return cell.gap if test == MISSING else ~cell.gap
        if test >= AMONG:
            keys = [key for bit, key in enumerate(columns[left.column].keys) if labels >> bit & 1]
            if cell.kind == "boolean":
                listed = where(cell.value, "true" in keys, "false" in keys)
            else:
                listed = ops.among(cell.value, keys)
            return ~cell.gap & (listed if test == AMONG else ~listed)
        bound = factor * raised(right) + value if right else value_of(value)
        gap = cell.gap | (read(right.column, right.lag).gap if right else FALSE)
        return ~gap & _TESTS[test](raised(left), bound)

    def amount_of(index: int, number: float, then: Then) -> Value:
        action, amount = actions[index], value_of(number)
        if action.discrete:
            return value_of(action.levels.index(number))
        if not then.formula(index):
            return amount
        for _, column, factor in then.formula(index):
            amount += where(read(column, 0).gap, 0, factor * as_number(read(column, 0)))
        return clip(floor(amount + 0.5) if action.kind == "integer" else amount, action.low, action.high)

    numbers: dict[int, Value] = {}
    for rule_list in genome.unpack(individual)[0]:
        for conditions, then in reversed(rule_list.rules):
            fires = ops.all_of(map(holds, conditions))
            for index, number in zip(rule_list.actions, then.numbers, strict=True):
                said = amount_of(index, number, then)
                numbers[index] = where(fires, said, numbers.get(index, said))
    return [numbers[index] for index in range(len(actions))]
