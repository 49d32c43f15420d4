"""Scores networks on a model learned from real episodes, 64 imagined episodes side by side."""

from typing import NamedTuple, final

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.compiled.lanes import LANES, above, clip, load, splat, store, where
from evopolicy.compiled.layers import new_block
from evopolicy.errors import InputError
from evopolicy.genomes.graph.forward import forward, outputs_at, wired
from evopolicy.predictors.episodes import predictor
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.predictors.episodes.predictor import FIRST_MODE, MEMBERS, MODES, EpisodePredictor, Layers
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Graphs, Population, Scores
from evopolicy.tasks.coding import CHOICE, Coding, decode
from evopolicy.threads import spread

HORIZON = 128
_REACH = 0.25  # how far a rollout may go beyond the states seen, as a share of their range
_FROM_FIRST_STEPS = 0.25  # of rollouts; the others start anywhere along the stored episodes
_STATE_BLOCKS = 8  # of stored states, over which a predicted return is averaged
_NO_SIGNAL = 0.05  # of the spread of rewards
_NO_TRACE = np.empty((0, 0, 0), np.float32)
_STEPS_A_MEMBER = 8  # a policy cannot lean on one member's mistake for longer
_GONE = np.float32(0.01)  # the chance of still running below which an episode is dropped
_ONE, _ZERO = np.float32(1.0), np.float32(0.0)
# The rows of `limits`: what is put back within the first pair, and what ends outside the second.
LEAST, MOST, NEAR_FENCE, FAR_FENCE = range(4)


class _World(NamedTuple):
    """An `EpisodePredictor` as the kernel takes it."""

    outcome: Layers
    dynamics: Layers
    scaling: Array
    change: Array
    std: Array
    limits: Array
    reward: Array  # REWARD's centre and unit, and the bonus for being far from the usual states


@final
class ModelJudge:
    """With a predictor of the next state it rolls out; with one of the return it looks one step ahead."""

    def __init__(
        self,
        model: EpisodePredictor,
        experience: Experience,
        genome: Genome,
        coding: Coding,
        curious: bool = False,
    ) -> None:
        self.experience, self.genome, self.coding = experience, genome, coding
        rolls = model.kind == "next-state"
        self.horizon = min(HORIZON, experience.time_limit or HORIZON) if rolls else 1
        self.blocks = max(1, _STATE_BLOCKS // self.horizon)
        # While nothing tells good states from bad, the way to learn is to go where no episode has been.
        wanders = curious and rolls and _is_featureless(model, experience)
        reward = np.array([0, 0, 1] if wanders else [*model.reward_scale, 0], np.float32)
        std, limits = np.exp(model.log_std), _limits(experience, coding)
        self._world = _World(model.outcome, model.dynamics, model.scaling, model.change, std, limits, reward)

    def score(self, population: Population, rng: Generator) -> Scores:
        """All individuals meet the same starts and the same noise."""
        totals = self._imagine(population, self._starts(rng), self.horizon, rng, _NO_TRACE)
        return Scores.unconstrained(-totals.mean(axis=(1, 2), dtype=np.float64)[:, None])

    def imagine(
        self, individual: Population, start: Array, steps: int, rng: Generator
    ) -> tuple[Array, Array]:
        """64 rollouts from one observation: the states (steps, features, 64) and the chance to reach each."""
        trace = np.zeros((steps, len(start) + 1, LANES), np.float32)
        self._imagine(individual, np.tile(start.astype(np.float32)[None, :, None], LANES), steps, rng, trace)
        return trace[:, :-1], trace[:, -1]

    def _starts(self, rng: Generator) -> Array:
        rows = rng.integers(len(self.experience.before), size=(self.blocks, LANES))
        if self.horizon > 1:
            fresh = int(_FROM_FIRST_STEPS * LANES)
            rows[:, :fresh] = rng.choice(self.experience.firsts, (self.blocks, fresh))
        return np.ascontiguousarray(self.experience.before[rows].transpose(0, 2, 1), np.float32)

    def _imagine(
        self, population: Population, starts: Array, steps: int, rng: Generator, trace: Array
    ) -> Array:
        if (graphs := self.genome.graphs(population)) is None:
            name = type(self.genome).__name__
            raise InputError(f"A learned model can only judge networks, and {name} has none.")
        noise = rng.gumbel(size=(steps, MODES, LANES)), rng.standard_normal((steps, starts.shape[1], LANES))
        draws = (starts, np.concatenate(noise, axis=1, dtype=np.float32), int(rng.integers(MEMBERS)))
        totals = np.empty((self.genome.count(population), len(starts), LANES), np.float32)
        coding = (self.coding.scaling, self.coding.plan)
        spread(_roll_out, len(totals), graphs, coding, self._world, draws, totals, trace)
        return totals


def _is_featureless(model: EpisodePredictor, experience: Experience) -> bool:
    """Whether no episode has ended, and the reward seems to depend on the action at most."""
    if experience.ended.any() or not np.ptp(experience.rewards):
        return not experience.ended.any()
    states, actions = experience.before, experience.actions
    elsewhere = np.random.default_rng(0).permutation(states)
    moved = model.expect(elsewhere, actions) - model.expect(states, actions)
    return bool(moved.std() < _NO_SIGNAL * experience.rewards.std())


def _limits(experience: Experience, coding: Coding) -> Array:
    """(4, features), with the rows LEAST to FAR_FENCE."""
    seen = np.concatenate([experience.before, experience.after[~experience.ended]])
    least, most = seen.min(axis=0), seen.max(axis=0)
    margin = _REACH * (most - least)
    bounds = [
        np.reshape(leaf.bounds, (2, -1)) if leaf.kind == "box" else np.tile([[0], [1]], leaf.width)
        for leaf in coding.observations.leaves()
    ]
    low, high = np.hstack(bounds)
    # Some tasks overstep the bounds that they declare.
    low, high = np.minimum(low, least), np.maximum(high, most)
    # The predictor cannot know of a failure where no episode has been. If endings are failures, leaving
    # the known states counts as one; otherwise a rollout is only held near them.
    fence = margin if experience.rewards_survival else np.inf
    limits = [np.maximum(low, least - 2 * margin), np.minimum(high, most + 2 * margin)]
    return np.array([*limits, least - fence, most + fence], np.float32)


@kernel
def _roll_out(
    first: int,
    end: int,
    graphs: Graphs,
    coding: tuple[Array, Array],
    world: _World,
    draws: tuple[Array, Array, int],
    totals: Array,
    trace: Array,
) -> None:
    """Write to `totals` (individuals, blocks, LANES) what individuals `first` to `end` earn.

    `draws` are the starts (blocks, features, LANES); the noise (steps, MODES + features, LANES), Gumbel and
    then normal; and the ensemble's first member.
    `trace` is empty, or (steps, features + 1, LANES) for one rollout's states and chances of running.
    """
    scaling, plan = coding
    starts, noise, first_member = draws
    features, units = starts.shape[1], world.outcome[0].shape[1]
    state, running, earned = new_block(features), new_block(1), new_block(1)
    inputs, scratch = new_block(world.scaling.shape[1] + units), new_block(units)
    answers, moves = new_block(FIRST_MODE + MODES), new_block(MODES * features)
    numbers = np.zeros(len(plan) * LANES)
    for individual in range(first, end):
        span = slice(graphs.starts[individual], graphs.starts[individual + 1])
        program, _, values = wired(graphs.links[span], graphs.shape)
        weights = graphs.weights[span]
        for block in range(len(starts)):
            for feature in range(features):
                store(state, feature * LANES, load(starts[block], feature * LANES))
            store(running, 0, splat(1.0))
            store(earned, 0, splat(0.0))
            for step in range(len(noise)):
                member = (first_member + block + step // _STEPS_A_MEMBER) % MEMBERS
                if len(trace):
                    for feature in range(features):
                        store(trace[step], feature * LANES, load(state, feature * LANES))
                    store(trace[step], features * LANES, load(running, 0))
                _act(program, weights, values, state, scaling, plan, numbers)
                _write_inputs(state, features, numbers, plan, world.scaling, inputs)
                predictor.respond(world.outcome, member, inputs, scratch, answers)
                _earn(answers, inputs, features, world.reward, running, earned)
                if step + 1 == len(noise) or not (len(trace) or above(load(running, 0), _GONE)):
                    break
                predictor.respond(world.dynamics, member, inputs, scratch, moves)
                _move(world, member, answers, moves, noise[step], state, running)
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
def _write_inputs(
    state: Array, features: int, numbers: Array, plan: Array, scaling: Array, inputs: Array
) -> None:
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
def _earn(answers: Array, inputs: Array, features: int, scale: Array, running: Array, earned: Array) -> None:
    reward = load(answers, predictor.REWARD * LANES) * scale[1] + scale[0]
    if scale[2]:
        for feature in range(features):
            distance = load(inputs, feature * LANES)
            reward = reward + distance * distance * scale[2]
    store(earned, 0, load(earned, 0) + reward * load(running, 0))
    # An ending is weighed in, not drawn, so that a near miss scores worse than a safe pass.
    ending = predictor.probability(load(answers, predictor.END * LANES))
    store(running, 0, load(running, 0) * (_ONE - ending))


@borrowing
def _move(
    world: _World, member: int, answers: Array, moves: Array, noise: Array, state: Array, running: Array
) -> None:
    std, change, limits = world.std[member], world.change, world.limits
    features = limits.shape[1]
    # The largest of logit + Gumbel noise is a draw from the softmax.
    first = load(answers, FIRST_MODE * LANES) + load(noise, 0)
    second = load(answers, (FIRST_MODE + 1) * LANES) + load(noise, LANES)
    third = load(answers, (FIRST_MODE + 2) * LANES) + load(noise, 2 * LANES)
    in_second = above(second, first)
    in_third = above(third, where(in_second, second, first))
    outside = np.uint64(0)
    for feature in range(features):
        normal = load(noise, (MODES + feature) * LANES)
        by_second = load(moves, (features + feature) * LANES) + normal * std[1, feature]
        by_third = load(moves, (2 * features + feature) * LANES) + normal * std[2, feature]
        extra = where(in_third, by_third, where(in_second, by_second, normal * std[0, feature]))
        moved = (load(moves, feature * LANES) + extra) * change[1, feature] + change[0, feature]
        value = load(state, feature * LANES) + moved
        value = clip(value, limits[LEAST, feature], limits[MOST, feature])
        outside |= above(value, limits[FAR_FENCE, feature]) | above(splat(limits[NEAR_FENCE, feature]), value)
        store(state, feature * LANES, value)
    store(running, 0, where(outside, _ZERO, load(running, 0)))
