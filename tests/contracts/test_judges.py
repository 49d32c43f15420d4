"""What every judge owes a strategy, for each genome, checked against one individual at a time in plain Python."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from builders import MAILING, mailing
from plain_genomes import KINDS, Linear, bred, genome_of, plain_policy

import evopolicy
from evopolicy.compiled.splitmix import draw_seeds
from evopolicy.control.options import rules_genome
from evopolicy.control.told_episodes import blank_coding, read_episode
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.model import ModelJudge
from evopolicy.judges.rollout import RolloutJudge
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.judges.table import TableJudge, value_rows
from evopolicy.judges.task import TaskJudge
from evopolicy.policies.table_policy import observations
from evopolicy.policies.task_rules import task_vocabulary, unscaled
from evopolicy.policies.timed_policy import Window
from evopolicy.predictors.episodes.training import fit_predictor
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


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_judge_gives_each_individual_its_mean_over_the_rows(kind, monkeypatch):
    built, build = [], TableJudge.__init__
    monkeypatch.setattr(TableJudge, "__init__", lambda *parts: built.append(parts) or build(*parts))
    quick = {"predictor": "linear", "population": 8, "generations": 1, "conditions": 2 * (kind == "rules")}
    evopolicy.fit(mailing(300), genome=Linear if kind == "custom" else kind, **MAILING, **quick)
    judge, genome, harness, goals, predictor, contexts = built[0]
    population = bred(genome, COUNT)
    scores = judge.score(population, np.random.default_rng(SEED))
    for index in range(COUNT):
        outputs = genome.act(genome.take(population, np.array([index])), observations(genome, contexts))
        actions = harness.restrictor(contexts)(outputs)[0]
        means = value_rows(goals, harness.space, predictor, contexts, actions).mean(axis=2)
        np.testing.assert_allclose(scores.objectives[index], means[0] * goals.signs, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_judge_scores_networks_and_refuses_the_rest(kind):
    rng = np.random.default_rng(0)
    coding = blank_coding(gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Discrete(2))
    # Every step is from one state, so that the judge's random starts do not matter.
    state, actions = np.float32([0.3, -0.2, 0.5]), rng.integers(2, size=40)
    experience = read_episode(coding, [state] * 41, actions, actions * 1.0, True)
    predictor = fit_predictor("return", experience, None, rng)
    networks = {"dense": DenseGenome(inputs=3, outputs=2), "graph": GraphGenome(inputs=3, outputs=2)}
    genome = networks.get(kind) or genome_of(kind, 3, task_vocabulary("", coding).space)
    judge, population = ModelJudge(predictor, experience, genome, coding), bred(genome, COUNT)
    if kind not in networks:
        with pytest.raises(evopolicy.InputError, match="can only judge networks"):
            judge.score(population, rng)
        return
    choices = [np.argmax(plain_policy(genome, population, index)(state)) for index in range(COUNT)]
    expected = predictor.expect(np.tile(state, (COUNT, 1)), np.eye(2)[choices])
    np.testing.assert_allclose(-judge.score(population, rng).objectives[:, 0], expected, atol=1e-3)
