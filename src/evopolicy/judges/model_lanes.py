"""Rolls graph networks out through a learned predictor, 64 imagined episodes side by side."""

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.compiled.lanes import LANES, above, clip, load, splat, store, where
from evopolicy.compiled.layers import new_block
from evopolicy.genomes.graph.forward import (
    INPUTS,
    NEURONS,
    OUTPUTS,
    forward,
    new_values,
    outputs_at,
    program_room,
    wire,
)
from evopolicy.predictors.episodes.networks import MEMBERS, Layers, probability, respond
from evopolicy.predictors.episodes.predictor import END, FIRST_MODE, MODES, WORTH
from evopolicy.runs.record import Array
from evopolicy.tasks.coding import CHOICE, decode

_STEPS_A_MEMBER = 8  # a policy cannot lean on one member's mistake for longer
_GONE = np.float32(0.01)  # the chance of still running below which an episode is dropped
_ONE, _ZERO = np.float32(1.0), np.float32(0.0)
# The rows of `limits`: what is put back within the first pair, and what ends outside the second.
LEAST, MOST, NEAR_FENCE, FAR_FENCE = range(4)


@kernel
def roll_out(
    first: int,
    end: int,
    graphs: tuple[Array, Array, Array, Array],
    coding: tuple[Array, Array],
    ensembles: tuple[Layers, Layers],
    scales: tuple[Array, Array, Array],
    limits: Array,
    prices: Array,
    starts: Array,
    luck: Array,
    first_member: int,
    totals: Array,
    trace: Array,
) -> None:
    """Add to `totals` (individuals, blocks, LANES) what individuals `first` to `end` earn.

    `starts` is (blocks, features, LANES) and `luck` (steps, MODES + features, LANES): Gumbel noise, then
    normal. `prices` are WORTH's centre and unit, and the reward for being far from the usual states.
    `trace` is empty, or (steps, features + 1, LANES) for one rollout's states and chances of running.
    """
    (edges, links, weights, shape), (outcome, motion), (scaling, change, scatter) = graphs, ensembles, scales
    features, units = starts.shape[1], outcome[0].shape[1]
    state, running, earned = new_block(features), new_block(1), new_block(1)
    inputs, scratch = new_block(scaling.shape[1] + units), new_block(units)
    answers, moves = new_block(FIRST_MODE + MODES), new_block(MODES * features)
    numbers = np.zeros(len(coding[1]) * LANES)
    for individual in range(first, end):
        own = slice(edges[individual], edges[individual + 1])
        program, ids = np.empty(program_room(len(links[own])), np.int64), np.empty(len(links[own]), np.int64)
        wire(links[own], shape, program, ids)
        values = new_values(shape[INPUTS], shape[OUTPUTS], program[NEURONS])
        for block in range(len(starts)):
            for feature in range(features):
                store(state, feature * LANES, load(starts[block], feature * LANES))
            store(running, 0, splat(1.0))
            store(earned, 0, splat(0.0))
            for step in range(len(luck)):
                member = (first_member + block + step // _STEPS_A_MEMBER) % MEMBERS
                if len(trace):
                    for feature in range(features):
                        store(trace[step], feature * LANES, load(state, feature * LANES))
                    store(trace[step], features * LANES, load(running, 0))
                _act(program, weights[own], values, state, coding[0], coding[1], numbers)
                _show(state, features, numbers, coding[1], scaling, inputs)
                respond(outcome, member, inputs, scratch, answers)
                _earn(answers, inputs, features, prices, running, earned)
                if step + 1 == len(luck) or not (len(trace) or above(load(running, 0), _GONE)):
                    break
                respond(motion, member, inputs, scratch, moves)
                _move(answers, moves, scatter[member], luck[step], change, limits, state, running)
            store(totals[individual], block * LANES, load(earned, 0))


@borrowing
def _act(
    program: Array, weights: Array, values: Array, state: Array, scaling: Array, plan: Array, numbers: Array
) -> None:
    for feature in range(len(scaling)):
        seen = (load(state, feature * LANES) - scaling[feature, 0]) * scaling[feature, 1]
        store(values, (feature + 1) * LANES, seen)
    forward(program, weights, False, False, values)
    decode(plan, values[outputs_at(program) :], LANES, numbers)


@borrowing
def _show(state: Array, features: int, numbers: Array, plan: Array, scaling: Array, inputs: Array) -> None:
    """Write the predictor's inputs: the state, then the action with its choices one-hot."""
    for feature in range(features):
        store(inputs, feature * LANES, load(state, feature * LANES))
    at = features
    for number in range(len(plan)):
        is_choice, low = plan[number, 0] == CHOICE, plan[number, 1]
        taken = numbers[number * LANES :]
        for option in range(int(plan[number, 2] - low) + 1 if is_choice else 1):
            shown = inputs[at * LANES :]
            for lane in range(LANES):
                shown[lane] = (taken[lane] == low + option) * 1.0 if is_choice else taken[lane]
            at += 1
    for index in range(at):
        value = (load(inputs, index * LANES) - scaling[0, index]) * (_ONE / scaling[1, index])
        store(inputs, index * LANES, value)


@borrowing
def _earn(answers: Array, inputs: Array, features: int, prices: Array, running: Array, earned: Array) -> None:
    reward = load(answers, WORTH * LANES) * prices[1] + prices[0]
    if prices[2]:
        for feature in range(features):
            distance = load(inputs, feature * LANES)
            reward = reward + distance * distance * prices[2]
    store(earned, 0, load(earned, 0) + reward * load(running, 0))
    # An ending is weighed in, not drawn, so that a near miss scores worse than a safe pass.
    store(running, 0, load(running, 0) * (_ONE - probability(load(answers, END * LANES))))


@borrowing
def _move(
    answers: Array,
    moves: Array,
    scatter: Array,
    luck: Array,
    change: Array,
    limits: Array,
    state: Array,
    running: Array,
) -> None:
    features = limits.shape[1]
    # The largest of logit + Gumbel noise is a draw from the softmax.
    first = load(answers, FIRST_MODE * LANES) + load(luck, 0)
    second = load(answers, (FIRST_MODE + 1) * LANES) + load(luck, LANES)
    third = load(answers, (FIRST_MODE + 2) * LANES) + load(luck, 2 * LANES)
    in_second = above(second, first)
    in_third = above(third, where(in_second, second, first))
    outside = np.uint64(0)
    for feature in range(features):
        noise = load(luck, (MODES + feature) * LANES)
        extra = where(
            in_third,
            load(moves, (2 * features + feature) * LANES) + noise * scatter[2, feature],
            where(
                in_second,
                load(moves, (features + feature) * LANES) + noise * scatter[1, feature],
                noise * scatter[0, feature],
            ),
        )
        moved = (load(moves, feature * LANES) + extra) * change[1, feature] + change[0, feature]
        value = load(state, feature * LANES) + moved
        value = clip(value, limits[LEAST, feature], limits[MOST, feature])
        outside |= above(value, limits[FAR_FENCE, feature]) | above(splat(limits[NEAR_FENCE, feature]), value)
        store(state, feature * LANES, value)
    store(running, 0, where(outside, _ZERO, load(running, 0)))
