"""Gymnasium environments as people write them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TimeLimit, TransformObservation

import evopolicy
from evopolicy import InputError
from evopolicy.tasks.builtin import builtin_task
from evopolicy.tasks.environment import TaskEnvironment

QUICK = {"generations": 1, "population": 4, "confirmations": 2, "threads": 1}


class Paying(gymnasium.Env, EzPickle):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, reward=1.0):
        EzPickle.__init__(self, reward)
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        self.state = np.random.RandomState(seed).rand(1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        return self.state, self.reward, np.array([False]), False, {}


def test_seeds_fit_numpys_legacy_generator_and_a_reward_may_be_an_array():
    def make():
        return TimeLimit(Paying(np.array([0.5])), 6)

    assert evopolicy.evolve(make, **QUICK).summary["fitness"] == 3
    with pytest.raises(InputError, match="A reward must be one number"):
        evopolicy.evolve(Paying(np.ones(2)), **QUICK)


def test_a_learner_takes_rewards_that_are_arrays():
    learner = evopolicy.Learner(Paying.observation_space, Paying.action_space, episodes=9)
    learner.tell([[0.0]] * 3, [0, 1], [np.array([0.5])] * 2, False)
    assert learner.progress.log[0].reward == 1


def test_what_was_set_on_an_environment_is_not_lost_in_a_copy():
    environment = Paying()
    environment.reward = 2.0
    assert evopolicy.evolve(environment, steps=3, **QUICK | {"threads": 2}).summary["fitness"] == 6


def own_cartpole():
    return TaskEnvironment(builtin_task("cartpole"))


@pytest.mark.parametrize("task", ["cartpole", "gym:CartPole-v1", own_cartpole])
def test_steps_replaces_the_limit(task):
    run = evopolicy.evolve(task, steps=600, target=600, generations=50, confirmations=8, threads=1)
    assert run.summary["fitness"] == 600


def test_rules_play_the_users_one_environment_for_the_runs_steps(tmp_path):
    inner = gymnasium.make("CartPole-v1")
    # No copy of this would work: the closure reads the original.
    own = TransformObservation(inner, lambda _: np.float32(inner.unwrapped.state), inner.observation_space)
    run = evopolicy.evolve(own, steps=520, target=520, generations=50, confirmations=8, threads=1)
    (path := tmp_path / "pole.rules").write_text(
        "IF spin >= -3 * angle THEN action = 1\nOTHERWISE action = 0"
    )
    found = evopolicy.rules(run, read=path, task=own)
    assert (found.means, found.best.means) == ({"fitness": 520}, {"fitness": 520})
    assert inner._max_episode_steps == 500
    with pytest.raises(InputError, match="Give it again"):
        evopolicy.rules(run, read=path)
