import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from typer.testing import CliRunner

import evopolicy
from evopolicy import InputError, Learner
from evopolicy.cli.main import app
from evopolicy.judges.episodes import play_episode
from evopolicy.tasks.builtin import make_environment

QUICK = {"generations": 10, "threads": 1}


class Counted(gymnasium.Wrapper):
    """Keeps its own account of what was played, and presses Ctrl-C at a given step."""

    def __init__(self, environment, interrupt_at=None):
        super().__init__(environment)
        self.returns, self.steps, self.interrupt_at = [], 0, interrupt_at

    def reset(self, **options):
        self.returns.append(0.0)
        return self.env.reset(**options)

    def step(self, action):
        if self.steps == self.interrupt_at:
            raise KeyboardInterrupt
        assert self.action_space.contains(action)
        result = self.env.step(action)
        self.steps += 1
        self.returns[-1] += result[1]
        return result


def true_reward(environment, policy, episodes=20):
    return np.mean([play_episode(environment, policy, 10**6 + seed, 10**4)[0] for seed in range(episodes)])


@pytest.mark.parametrize("genome", ["dense", "graph"])
def test_cartpole_is_learned_from_twenty_episodes(genome):
    task = Counted(gymnasium.make("CartPole-v1", max_episode_steps=200))
    run = evopolicy.learn(task, episodes=20, target=195, genome=genome, threads=1)
    assert run.summary["solved"]
    assert true_reward(task.env, run.policy()) >= 195
    assert (run.summary["episodes"], run.summary["steps"]) == (len(task.returns), task.steps)
    assert [episode["reward"] for episode in run.summary["learning"]["history"]] == task.returns


def test_the_return_predictor_finds_the_sine():
    policy = evopolicy.learn("sine", episodes=75, predictor="return", threads=1).policy()
    contexts = np.linspace(-10, 10, 201)
    assert np.abs(policy.act_on_rows(contexts[:, None])[:, 0] - 3 * np.sin(contexts / 2)).mean() < 1


@pytest.mark.parametrize("episodes", [1, 2, 5])
def test_an_unreachable_target_spends_the_budget_and_no_more(episodes):
    task = Counted(gymnasium.make("CartPole-v1", max_episode_steps=30))
    summary = evopolicy.learn(task, episodes=episodes, target=31, **QUICK).summary
    assert len(task.returns) == summary["episodes"] == episodes
    assert not summary["solved"]
    assert summary["fitness"] == (task.returns[-1] if episodes > 1 else None)


def test_six_checks_on_the_sine_confirm_nothing():
    run = evopolicy.learn("sine", episodes=30, seed=1004, **QUICK)
    contexts = np.linspace(-10, 10, 201)
    truth = -np.abs(run.policy().act_on_rows(contexts[:, None])[:, 0] - 3 * np.sin(contexts / 2)).mean()
    low, high = run.summary["interval"]
    assert low < truth < high and low < -1 < high
    assert (run.summary["solved"], run.summary["verdict"]) == (False, "not confirmed")
    assert str(run).startswith("Not confirmed")


def test_the_best_policy_that_played_is_returned_when_later_ones_are_worse(tmp_path):
    learner = Learner(Box(-1, 1, (4,)), Discrete(2), episodes=8, generations=1)
    rng, second = np.random.default_rng(0), None
    while not learner.done:
        policy, seen, rounds = learner.ask(), rng.uniform(-1, 1, (31, 4)), learner.progress.rounds
        second = policy.individual["weights"] if rounds == 2 else second
        rewards = rng.normal(3 if rounds == 2 else -20, 1, 30)
        learner.tell(seen, list(map(policy.act, seen[:-1])), rewards, False)
    learner.save(tmp_path / "trial")
    run = Learner.open(tmp_path / "trial").result()
    assert run.summary["learning"]["rounds"] == 6 and run.summary["fitness"] == pytest.approx(90, abs=20)
    assert np.array_equal(run.policy().individual["weights"], second)


class Masked(gymnasium.Wrapper):
    """Allows one push at a time, and refuses the other."""

    def reset(self, **options):
        self.turn = 0
        return self.env.reset(**options)[0], {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action == self.turn
        self.turn = 1 - self.turn
        return *self.env.step(action)[:4], {"action_mask": np.arange(2) == self.turn}


def test_random_exploring_and_checking_episodes_keep_to_masks():
    run = evopolicy.learn(
        Masked(gymnasium.make("CartPole-v1")), episodes=4, steps=9, generations=1, threads=1
    )
    assert {each["purpose"] for each in run.summary["learning"]["history"]} == {"random", "explore", "check"}
    assert "action masks" in str(run)


def test_ctrl_c_keeps_the_policy_and_counts_the_broken_episode():
    task = Counted(gymnasium.make("CartPole-v1"), interrupt_at=150)
    summary = evopolicy.learn(task, episodes=50, **QUICK).summary
    assert (summary["stopped"], summary["solved"]) == ("interrupted", False)
    assert (summary["episodes"], summary["steps"]) == (len(task.returns), 150)


def test_the_command_saves_a_run_that_the_seed_fixes_on_any_number_of_threads(tmp_path):
    for threads in "12":
        arguments = f"learn cartpole --episodes 5 --generations 5 --threads {threads} --out".split()
        result = CliRunner().invoke(app, [*arguments, str(tmp_path / threads)])
        assert "5 real episodes" in result.stdout
    one, two = (evopolicy.load(tmp_path / name) for name in "12")
    assert np.array_equal(one.policy().individual["weights"], two.policy().individual["weights"])
    summary = json.loads((tmp_path / "1" / "summary.json").read_text())
    assert {"solved", "fitness", "evaluations", "generations", "seconds", "neurons"} <= summary.keys()
    assert one.replay.rewards.sum() == summary["learning"]["history"][-1]["reward"]


def run_trial(learner, environment):
    policy = learner.ask()
    observation = environment.reset(seed=len(learner.progress.log))[0]
    action = policy.act(observation)
    after, reward, ended, *_ = environment.step(action)
    learner.tell([observation, after], [action], [reward], ended)


@pytest.mark.parametrize("genome", ["dense", "graph"])
def test_a_saved_learner_goes_on_as_if_it_had_never_stopped(tmp_path, genome):
    task = make_environment("sine")
    spaces = task.observation_space, task.action_space
    steady, paused = (Learner(*spaces, episodes=6, generations=5, genome=genome) for _ in range(2))
    while not steady.done:
        run_trial(steady, task)
        run_trial(paused, task)
        paused.save(tmp_path / "trial", overwrite=True)
        paused = Learner.open(tmp_path / "trial")
    assert paused.done and paused.progress.log == steady.progress.log
    with pytest.raises(InputError, match="done"):
        steady.ask()


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (([[0, 0]], [1], [1.0]), "1 observations, 1 actions"),
        (([[0, 0], [0, 0, 0]], [1], [1.0]), "observation at step 1"),
        (([[0, 0], [0, np.nan]], [1], [1.0]), "observation at step 1"),
        (([[0, 0], [0, 0]], [2], [1.0]), "action at step 0"),
        (([[0, 0], [0, 0]], [1], ["high"]), "reward at step 0"),
        (([[0, 0], [0, 0]], [1], [np.inf]), "reward at step 0"),
    ],
)
def test_a_faulty_episode_is_refused_and_not_counted(episode, message):
    learner = Learner(Box(-1, 1, (2,)), Discrete(2), episodes=5)
    with pytest.raises(InputError, match=message):
        learner.tell(*episode, terminated=True)
    assert not learner.progress.log


@pytest.mark.parametrize(
    ("observations", "options", "message"),
    [
        (Box(0, 255, (64, 64, 3)), {}, "no images"),
        (3, {}, "Gymnasium space"),
        (Box(0, 1, (2,)), {"episodes": 0}, "--episodes"),
        (Box(0, 1, (2,)), {"predictor": "returns"}, "Did you mean 'return'"),
        (Box(0, 1, (2,)), {"genome": "rules"}, "'dense', 'graph'"),
    ],
)
def test_what_cannot_be_learned_is_refused(observations, options, message):
    with pytest.raises(InputError, match=message):
        Learner(observations, Discrete(2), **{"episodes": 5} | options)
