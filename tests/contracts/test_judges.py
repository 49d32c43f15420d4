"""What every judge owes a strategy, for each genome, checked against one individual at a time in plain Python."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from plain_genomes import KINDS, bred, genome_of, plain_policy

from evopolicy.compiled.lean import draw_seeds
from evopolicy.control.options import rules_genome
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout import RolloutJudge
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.judges.task import TaskJudge
from evopolicy.policies.task_rules import task_vocabulary, unscaled
from evopolicy.policies.timed_policy import Window
from evopolicy.spaces import Action, ActionSpace
from evopolicy.tasks.catalog import open_task

COUNT, SEED = 5, 3
WATER = ActionSpace(
    actions=(Action(name="water", kind="ordered", low=0, high=2, span=(0, 2), levels=(0, 1, 2)),)
)
DRYING = np.array([0.03, 0.11, 0.23])


class Fields:
    steps = 8

    def start(self, individuals):
        window = Window(np.zeros((2, 1, 3)), DRYING[None], individuals, self.steps)
        moisture = np.zeros((individuals, 3))

        def step(levels):
            moisture[:] += 0.17 * levels[:, 0] - DRYING
            window.push(moisture)
            return moisture**2

        return window, step


def rollout_case(kind):
    genome = genome_of(kind, 3, WATER)
    judge = RolloutJudge(
        Fields(),
        WATER,
        lambda water, misses: np.stack([misses, water[:, 0]], axis=1),
        genome,
        violation=lambda water, _: water.mean(axis=(1, 2)) - 0.5,
    )

    def answer(new_policy):
        steps = []
        for drying in DRYING:
            policy, moisture = new_policy(), [0.0, 0.0]
            for _ in range(Fields.steps):
                level = np.clip(np.rint(policy(np.float32([*moisture[-2:], drying]))[0] + 1), 0, 2)
                moisture.append(moisture[-1] + 0.17 * level - drying)
                steps.append((moisture[-1] ** 2, level))
        means = np.mean(steps, axis=0)
        return means, max(0, means[1] - 0.5)

    return genome, judge, answer


def task_case(kind, name):
    task = open_task(name, steps=30)
    coding = unscaled(calibrate(task, 0)[0])
    genome = genome_of(kind, 4, task_vocabulary(name, coding).space)

    def answer(new_policy):
        returns = []
        for seed in draw_seeds(2, np.random.default_rng(SEED)):
            with closing(task.make()) as environment:
                policy, seen, total, over = new_policy(), environment.reset(seed=int(seed))[0], 0, False
                while not over and total < 30:
                    seen, reward, over, _, _ = environment.step(int(np.argmax(policy(seen))))
                    total += reward
            returns.append(total)
        return [-np.mean(returns)], 0

    return genome, TaskJudge(task, genome, open_worker(task, genome, coding, 1), repeats=2), answer


CASES = {
    "rollout": rollout_case,
    "compiled task": lambda kind: task_case(kind, "cartpole"),
    "gymnasium task": lambda kind: task_case(kind, "gym:CartPole-v1"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_scores_are_each_individuals_own(case, kind):
    genome, judge, answer = CASES[case](kind)
    population, order = bred(genome, COUNT), np.array([3, 1, 1])
    scores = judge.score(population, np.random.default_rng(SEED))
    answers = [answer(lambda index=index: plain_policy(genome, population, index)) for index in range(COUNT)]
    np.testing.assert_allclose(scores.objectives, [objectives for objectives, _ in answers], atol=1e-4)
    np.testing.assert_allclose(scores.violation, [violation for _, violation in answers], atol=1e-4)
    in_other_company = judge.score(genome.take(population, order), np.random.default_rng(SEED))
    np.testing.assert_array_equal(in_other_company.objectives, scores.objectives[order])


@pytest.mark.parametrize("kind", ["rules", "custom"])
def test_worker_processes_and_given_starts_change_no_return(kind):
    task = open_task("cartpole")
    genome, coding = rules_genome(task, calibrate(task, 0)[0], 0)
    genome = genome if kind == "rules" else genome_of(kind, 4, genome.vocabulary.space)
    job = (bred(genome), np.arange(3.0), 40, np.random.default_rng(0).uniform(-0.1, 0.1, (3, 4)))
    wrapped = open_task(lambda: gymnasium.make("evopolicy/cartpole-v0"))
    with closing(open_worker(wrapped, genome, coding, 2)) as elsewhere:
        np.testing.assert_equal(elsewhere.play(*job), open_worker(task, genome, coding, 1).play(*job))
