"""The forward pass: one program steps 64 lanes at once.

The lanes are either rows that one network sees, or episodes of different networks. In the second case
the program is the union of their links, and a lane has weight 0 on the links that it lacks.

A program is int64: the header, then for each neuron its role, its number of links and where their
sources lie in `values`. That holds 64 lanes for each of: the bias, the inputs, a zero, the outputs,
and four values a neuron (now, one step ago, least and most so far).
"""

from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel, lean
from evopolicy.compiled.lanes import LANES, above, load, splat, store, where
from evopolicy.compiled.layers import gather_block, new_block, scatter_block, squash
from evopolicy.genomes.graph import layout
from evopolicy.genomes.graph.layout import GATE, OUTPUT_DEPTH, SOURCE, TARGET, compare, depth_of
from evopolicy.runs.record import Array
from evopolicy.search.parts import Graphs

INPUTS, OUTPUTS, VOTERS, NEURONS, REMEMBERS, HEADER = range(6)
NOW, BEFORE, LEAST, MOST = range(4)
_LINK_ROOM = 3  # the most that a link adds to a program: its source, and its target's role and count
_SMALL_UNION = 64  # links, which cost less to step than a task's physics
_TANH, _STEP = -1, -2  # the role of an output neuron is its output's index


class Network(NamedTuple):
    """Links that are ready for `forward`."""

    program: Array
    ids: Array  # its neurons', ascending
    values: Array


@borrowing
def outputs_at(program: Array) -> int:
    return (program[INPUTS] + 2) * LANES


@borrowing
def neurons_at(program: Array, part: int) -> int:
    return outputs_at(program) + (program[OUTPUTS] + part * program[NEURONS]) * LANES


@lean
def wire(links: Array, shape: Array, program: Array, ids: Array) -> None:
    """Write the program of sorted `links`, and its neurons' `ids`. `shape` is the header up to VOTERS."""
    count = 0
    for link in range(len(links)):
        if count == 0 or ids[count - 1] != links[link, TARGET]:
            ids[count] = links[link, TARGET]
            count += 1
    for field in range(NEURONS):
        program[field] = shape[field]
    program[NEURONS], program[REMEMBERS] = count, 0
    at = tally = HEADER
    for link in range(len(links)):
        target, source = links[link, TARGET], links[link, SOURCE]
        if link == 0 or target != links[link - 1, TARGET]:
            is_output = depth_of(target) == OUTPUT_DEPTH
            program[at] = layout.serial_of(target) if is_output else _STEP if target & GATE else _TANH
            tally, program[at + 1] = at + 1, 0
            at += 2
        place = source * LANES
        if depth_of(source) > 0:
            index, delayed = layout.first_at_least(ids, count, source), layout.is_delayed(target, source)
            place = neurons_at(program, BEFORE if delayed else NOW) + index * LANES
            program[REMEMBERS] |= delayed
            if index == count or ids[index] != source:
                place = outputs_at(program) - LANES
        program[at] = place
        program[tally] += 1
        at += 1


@lean
def unite(links: Array, starts: Array, union: Array, least: int) -> tuple[int, int]:
    """Merge the links of consecutive individuals into `union`, which has room for all.

    After `least` individuals it stops once the union is well over twice their mean size. Returns
    the number of links and of individuals.
    """
    count = 0
    for individual in range(len(starts) - 1):
        first, last = starts[individual], starts[individual + 1]
        if individual >= least and (count - _SMALL_UNION) * individual > 2 * (first - starts[0]):
            return count, individual
        missing, known = 0, 0
        for link in range(first, last):
            while known < count and compare(union, known, links, link) < 0:
                known += 1
            missing += known == count or compare(union, known, links, link) != 0
        # From the back, so that nothing is overwritten before it has moved.
        known, link, count = count - 1, last - 1, count + missing
        place = count - 1
        while place > known:
            order = compare(union, known, links, link) if known >= 0 else -1
            for end in (TARGET, SOURCE):
                union[place, end] = union[known, end] if order >= 0 else links[link, end]
            known -= order >= 0
            link -= order <= 0
            place -= 1
    return count, len(starts) - 1


@borrowing
def forward(program: Array, weights: Array, by_lane: bool, watched: bool, values: Array) -> None:
    """One step. `weights` holds a number for each link or, if `by_lane`, 64 of them."""
    outputs, now, span = outputs_at(program), neurons_at(program, NOW), program[NEURONS] * LANES
    if program[REMEMBERS]:
        for place in range(now, now + span, LANES):
            store(values, place + BEFORE * span, load(values, place))
    for place in range(outputs, now, LANES):
        store(values, place, splat(0.0))
    at, link = HEADER, 0
    for place in range(now, now + span, LANES):
        role, count = program[at], program[at + 1]
        total = splat(0.0)
        for index in range(at + 2, at + 2 + count):
            weight = load(weights, link * LANES) if by_lane else splat(weights[np.uint64(link)])
            total = total + load(values, program[np.uint64(index)]) * weight
            link += 1
        at += 2 + count
        if role >= 0:
            output = outputs + role * LANES
            store(values, output, load(values, output) + total * np.float32(1.0 / program[VOTERS]))
        value = where(above(total, 0.0), 1.0, 0.0) if role == _STEP else squash(total)
        store(values, place, value)
        if watched:
            least, most = load(values, place + LEAST * span), load(values, place + MOST * span)
            store(values, place + LEAST * span, where(above(least, value), value, least))
            store(values, place + MOST * span, where(above(value, most), value, most))


@borrowing
def forget(program: Array, values: Array) -> None:
    """Start an episode in every lane."""
    for place in range(neurons_at(program, NOW), neurons_at(program, BEFORE), LANES):
        store(values, place, splat(0.0))


@kernel
def new_values(inputs: int, outputs: int, neurons: int) -> Array:
    """The values of a network that has seen nothing yet."""
    values = new_block(inputs + 2 + outputs + 4 * neurons)
    store(values, 0, splat(1.0))
    for neuron in range(1, neurons + 1):
        store(values, len(values) - (neurons + neuron) * LANES, splat(np.inf))
        store(values, len(values) - neuron * LANES, splat(-np.inf))
    return values


@kernel
def wired(links: Array, shape: Array) -> Network:
    program, ids = np.empty(HEADER + _LINK_ROOM * len(links), np.int64), np.empty(len(links), np.int64)
    wire(links, shape, program, ids)
    return Network(program, ids, new_values(shape[INPUTS], shape[OUTPUTS], program[NEURONS]))


@lean
def seat(network: Network, lane: int, links: Array, weights: Array, union: Array, by_lane: Array) -> None:
    """Start an individual in one lane of the network of `union`, whose weights are `by_lane`."""
    program, _, values = network
    link = 0
    for shared in range(len(union)):
        has_it = link < len(links) and compare(union, shared, links, link) == 0
        by_lane[shared * LANES + lane] = weights[link] if has_it else 0.0
        link += has_it
    for place in range(lane, program[NEURONS] * LANES, LANES):
        values[neurons_at(program, NOW) + place] = 0.0
        values[neurons_at(program, LEAST) + place] = np.inf
        values[neurons_at(program, MOST) + place] = -np.inf


@lean
def note_activity(network: Network, lane: int, links: Array, activity: Array) -> None:
    """Widen `activity` (links, 2), the least and most value of each link's target, by what a lane saw."""
    program, ids, values = network
    least, most = neurons_at(program, LEAST) + lane, neurons_at(program, MOST) + lane
    neuron = 0
    for link in range(len(links)):
        while ids[neuron] != links[link, TARGET]:
            neuron += 1
        activity[link, 0] = min(activity[link, 0], values[least + neuron * LANES])
        activity[link, 1] = max(activity[link, 1], values[most + neuron * LANES])


def unwatched(links: int) -> Array:
    """The activity of links that have not been watched yet."""
    activity = np.empty((links, 2), np.float32)
    activity[:, 0], activity[:, 1] = np.inf, -np.inf
    return activity


def merged(activities: list[Array]) -> Array:
    """The activity of the same links over several watches."""
    return np.column_stack([np.min(activities, axis=0)[:, 0], np.max(activities, axis=0)[:, 1]])


@kernel
def act_on_rows(
    individuals: tuple[int, int],
    rows: tuple[int, int],
    graphs: Graphs,
    observations: Array,
    repeats: int,
    memory: Array,
    result: Array,
) -> None:
    """Fill a range of individuals and rows of `result`, stepping `repeats` times on each observation.

    `observations` is (individuals or 1, inputs, rows).
    `memory` is (individuals, most neurons, rows), or empty to start from rest.
    """
    starts, links, weights, shape = graphs
    first, last = individuals
    programs = np.empty(_program_at(starts, first, last) + HEADER, np.int64)
    ids = np.empty(starts[last] - starts[first], np.int64)
    neurons = 0
    for individual in range(first, last):
        program = programs[_program_at(starts, first, individual) :]
        wire(links[starts[individual] : starts[individual + 1]], shape, program, ids)
        neurons = max(neurons, program[NEURONS])
    values = new_values(shape[INPUTS], shape[OUTPUTS], max(neurons, memory.shape[1]))
    for row in range(rows[0], rows[1], LANES):
        for individual in range(first, last):
            if individual == first or len(observations) > 1:
                gather_block(observations[min(individual, len(observations) - 1)], row, values[LANES:])
            program = programs[_program_at(starts, first, individual) :]
            now = values[neurons_at(program, NOW) :]
            if len(memory):
                gather_block(memory[individual], row, now)
            elif program[REMEMBERS]:
                forget(program, values)
            for _ in range(repeats):
                forward(program, weights[starts[individual] :], False, False, values)
            if len(memory):
                scatter_block(now, row, memory[individual])
            scatter_block(values[outputs_at(program) :], row, result[individual])


@borrowing
def _program_at(starts: Array, first: int, individual: int) -> int:
    return (individual - first) * HEADER + _LINK_ROOM * (starts[individual] - starts[first])
