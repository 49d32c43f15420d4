from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_networks import genomes, grown

from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout_workers import LocalWorker, open_worker
from evopolicy.judges.task import Played, TaskJudge
from evopolicy.judges.task_lanes import LaneWorker
from evopolicy.search.parts import Result
from evopolicy.tasks.builtin import NAMES
from evopolicy.tasks.catalog import open_task
from evopolicy.threads import use_threads

TINY = GraphGenome(inputs=1, outputs=1)


def assert_same(one, other):
    assert one.steps == other.steps
    np.testing.assert_array_equal(one.returns, other.returns)
    np.testing.assert_array_equal(one.activity, other.activity)


@settings(max_examples=30)
@given(st.sampled_from(NAMES), genomes, st.sampled_from([(1, 70), (90, 1), (12, 7)]), st.integers(1, 3))
def test_episodes_side_by_side_are_exactly_the_episodes_one_by_one(name, genome, counts, threads):
    task = open_task(name)
    coding = calibrate(task, 0)[0]
    networks = genome.networks if genome.ensemble == "bagging" else min(genome.networks, coding.outputs)
    genome = genome.model_copy(
        update={"inputs": coding.inputs, "outputs": coding.outputs, "networks": networks}
    )
    population, seeds = grown(genome, counts[0], np.random.default_rng(0), 10), np.arange(float(counts[1]))
    with use_threads(threads):
        together = LaneWorker(task.compiled, genome, coding).play(population, seeds, 40)
    assert_same(together, LocalWorker(task, genome, coding).play(population, seeds, 40))


def test_given_starts_reach_every_lane_and_thread():
    task, genome = open_task("dpnv"), GraphGenome(inputs=3, outputs=1, recurrent=True)
    coding, network, starts = (
        calibrate(task, 0)[0],
        genome.reweighted(genome.create(1, np.random.default_rng(0)), np.array([[0.1, -1, 2]])),
        task.exams[0].starts,
    )
    with use_threads(3):
        together = LaneWorker(task.compiled, genome, coding).play(network, np.zeros(625), 1000, starts)
    assert_same(together, LocalWorker(task, genome, coding).play(network, np.zeros(625), 1000, starts))
    assert len(np.unique(together.returns)) > 3


def test_worker_processes_give_the_same_result():
    task, genome = open_task("gym:CartPole-v1"), GraphGenome(inputs=4, outputs=2, recurrent=True)
    coding = calibrate(task, 0)[0]
    with closing(open_worker(task, genome, coding, workers=2)) as workers:
        for count, episodes in ((9, 2), (1, 11)):
            job = (grown(genome, count, np.random.default_rng(0)), np.arange(float(episodes)), 100)
            assert_same(workers.play(*job), LocalWorker(task, genome, coding).play(*job))


def test_a_dense_genome_is_judged_like_its_graph():
    task, rng = open_task("xor"), np.random.default_rng(0)
    coding, dense, graph = (
        calibrate(task, 0)[0],
        DenseGenome(inputs=2, outputs=1),
        GraphGenome(inputs=2, outputs=1),
    )
    population = dense.create(5, rng)
    hidden, output = population["hidden"], population["output"]
    converted = graph.from_layers(hidden, output)
    scores = [
        TaskJudge(task, genome, open_worker(task, genome, coding, 1), 1).score(individuals, rng).objectives
        for genome, individuals in ((dense, population), (graph, converted))
    ]
    np.testing.assert_allclose(*scores, atol=1e-5)
    assert np.ptp(scores[0]) > 0.01


class Gambler:
    """The candidate, which is `{}`, gets returns from `draw`. Any other network gets `failure`."""

    def __init__(self, draw, failure):
        self.draw, self.failure, self.rng = draw, failure, np.random.default_rng(0)

    def play(self, population, seeds, steps, starts=None):
        shape = (1, len(seeds), 1)
        returns = np.full(shape, self.failure) if population else self.draw(self.rng, shape)
        return Played(returns, len(seeds), None)


def normal(mean):
    return Gambler(lambda rng, shape: rng.normal(mean, 10, shape), 0.0)


def acrobot(failures):
    """Most swings take about 85 steps, and a failure takes all 500. At 5% of them the mean is -106."""
    return Gambler(lambda rng, n: np.where(rng.random(n) < failures, -500, rng.normal(-85, 15, n)), -500.0)


@pytest.mark.parametrize(
    ("worker", "target", "least", "most"),
    [
        (normal(19), 20, 0, 0.005),
        (normal(20), 20, 0, 0.025),
        (normal(30), 20, 0.85, 1),
        (acrobot(0.05), -100, 0, 0.025),
        (acrobot(0), -100, 0.85, 1),
    ],
)
def test_luck_is_not_confirmed(worker, target, least, most):
    task, rng = replace(open_task("snake"), target=target), np.random.default_rng(0)
    confirmed = [TaskJudge(task, TINY, worker, 1).confirm({}, rng) is not None for _ in range(600)]
    assert least <= np.mean(confirmed) <= most


@pytest.mark.parametrize(("worker", "truth"), [(normal(20), 20), (acrobot(0.05), -105.75)])
def test_the_final_interval_holds_the_true_mean_and_alone_decides(worker, truth):
    """The target is just out of reach, so the mean of the final check passes it half of the time."""
    task, rng = replace(open_task("snake"), target=truth + 1e-6), np.random.default_rng(0)
    genome, found = SimpleNamespace(take=lambda *_: {}, create=TINY.create), Result({}, np.zeros((1, 1)))
    outcomes = [TaskJudge(task, genome, worker, 1).final_check(found, rng) for _ in range(400)]
    assert np.mean([outcome.estimate.low <= truth <= outcome.estimate.high for outcome in outcomes]) > 0.94
    verdicts = Counter(outcome.estimate.verdict(task.target, outcome.solved) for outcome in outcomes)
    assert verdicts["solved"] <= 10 and verdicts["not confirmed"] > 370


def test_each_failed_trial_makes_the_next_stricter():
    task, rng = replace(open_task("snake"), target=20), np.random.default_rng(0)
    first, later = (
        sum(TaskJudge(task, TINY, worker, 1, trials=trials).confirm({}, rng) is not None for _ in range(200))
        for worker, trials in ((normal(23), 0), (normal(23), 50))
    )
    assert later < 0.7 * first


class Script:
    """The candidate, which is `{}`, gets these returns over and over. Any other network gets `failure`."""

    def __init__(self, returns, failure):
        self.returns, self.failure, self.episodes = cycle(returns), failure, 0

    def play(self, population, seeds, steps, starts=None):
        if population:
            return Played(np.full((1, len(seeds), 1), self.failure), 0, None)
        self.episodes += len(seeds)
        return Played(np.reshape([next(self.returns) for _ in seeds], (1, -1, 1)), 0, None)


@pytest.mark.parametrize(
    ("returns", "failure", "confirmations", "fitness", "episodes"),
    [
        ([500], 10, 100, 500, 48),  # (32 x 500 + 2 x 10) / 34 is 471, and 48 give 480
        ([500], -400, 100, 500, 80),  # with that failure, 64 give 473 and 80 give 478
        ([500], np.nan, 100, 500, 100),
        ([475], 10, 100, 475, 100),
        ([500], 10, 1000, 500, 320),
        ([500], 10, 20, 500, 20),
        ([500], 10, 1, 500, 1),
        ([474], 10, 100, None, 2),
        ([500, 500, np.inf], 10, 100, None, 8),
        ([576, 376], 10, 100, None, 32),  # above the target, but it would need 20 more
    ],
)
def test_a_candidate_plays_only_until_its_case_is_clear(returns, failure, confirmations, fitness, episodes):
    task, worker = replace(open_task("cartpole"), confirmations=confirmations), Script(returns, failure)
    assert TaskJudge(task, TINY, worker, 1).confirm({}, np.random.default_rng(0)) == fitness
    assert worker.episodes == episodes
