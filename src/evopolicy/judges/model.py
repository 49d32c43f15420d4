"""Scores a population on a predictor that was learned from real episodes. It never touches the task."""

from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.judges.model_lanes import roll_out
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.predictors.episodes.networks import MEMBERS
from evopolicy.predictors.episodes.predictor import MODES, EpisodePredictor
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population, Scores
from evopolicy.tasks.coding import Coding
from evopolicy.threads import spread

HORIZON = 128
_REACH = 0.25  # how far a rollout may go beyond the states seen, as a share of their range
_FROM_FIRST_STEPS = 0.25  # of rollouts; the others start anywhere along the stored episodes
_STATE_BLOCKS = 8  # of stored states, over which a predicted return is averaged
_NO_SIGNAL = 0.05  # of the spread of rewards
_NO_TRACE = np.empty((0, 0, 0), np.float32)


class ModelJudge:
    """With a predictor of the next state it rolls out; with one of the return it looks one step ahead."""

    def __init__(
        self,
        predictor: EpisodePredictor,
        experience: Experience,
        genome: Genome,
        coding: Coding,
        curious: bool = False,
    ) -> None:
        self.predictor, self.experience, self.coding = predictor, experience, coding
        self.genome: Any = genome  # STUB: a Genome, once control/rounds.py keeps its own
        rolls = predictor.kind == "next-state"
        self.horizon = min(HORIZON, experience.time_limit or HORIZON) if rolls else 1
        self.blocks = max(1, _STATE_BLOCKS // self.horizon)
        self._limits, self._firsts = _limits(experience, coding), experience.firsts
        # While nothing tells good states from bad, the way to learn is to go where no episode has been.
        wanders = curious and rolls and _is_featureless(predictor, experience)
        self._prices = np.array([0, 0, 1] if wanders else [*predictor.worth, 0], np.float32)

    def score(self, population: Population, rng: Generator) -> Scores:
        """All individuals meet the same starts and the same luck."""
        totals = self._roll_out(population, self._starts(rng), self.horizon, rng, _NO_TRACE)
        earned = totals.mean(axis=(1, 2), dtype=np.float64)
        return Scores(objectives=-earned[:, None], violation=np.zeros(len(earned)))

    def imagine(
        self, individual: Population, start: Array, steps: int, rng: Generator
    ) -> tuple[Array, Array]:
        """64 rollouts from one observation: the states (steps, features, 64) and the chance to reach each."""
        trace = np.zeros((steps, len(start) + 1, LANES), np.float32)
        self._roll_out(individual, np.tile(start.astype(np.float32)[None, :, None], LANES), steps, rng, trace)
        return trace[:, :-1], trace[:, -1]

    def _starts(self, rng: Generator) -> Array:
        rows = rng.integers(len(self.experience.before), size=(self.blocks, LANES))
        if self.horizon > 1:
            fresh = int(_FROM_FIRST_STEPS * LANES)
            rows[:, :fresh] = rng.choice(self._firsts, (self.blocks, fresh))
        return np.ascontiguousarray(self.experience.before[rows].transpose(0, 2, 1), np.float32)

    def _roll_out(
        self, population: Population, starts: Array, steps: int, rng: Generator, trace: Array
    ) -> Array:
        predictor, count = self.predictor, self.genome.count(population)
        if (graphs := self.genome.graphs(population)) is None:
            raise InputError(
                f"A learned model can only judge networks, and {type(self.genome).__name__} has none."
            )
        noise = rng.gumbel(size=(steps, MODES, LANES)), rng.standard_normal((steps, starts.shape[1], LANES))
        totals = np.empty((count, len(starts), LANES), np.float32)
        spread(
            roll_out,
            count,
            tuple(graphs),
            (self.coding.scaling, self.coding.plan),
            (predictor.outcome, predictor.motion),
            (predictor.scaling, predictor.change, np.exp(predictor.scatter)),
            self._limits,
            self._prices,
            starts,
            np.concatenate(noise, axis=1, dtype=np.float32),
            int(rng.integers(MEMBERS)),
            totals,
            trace,
        )
        return totals


def _is_featureless(predictor: EpisodePredictor, experience: Experience) -> bool:
    """Whether no episode has ended, and the reward seems to depend on the action at most."""
    if experience.ended.any() or not np.ptp(experience.rewards):
        return not experience.ended.any()
    states, actions = experience.before, experience.actions
    elsewhere = np.random.default_rng(0).permutation(states)
    moved = predictor.expect(elsewhere, actions) - predictor.expect(states, actions)
    return bool(moved.std() < _NO_SIGNAL * experience.rewards.std())


def _limits(experience: Experience, coding: Coding) -> Array:
    """(4, features), with the rows that `model_lanes` names."""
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
