import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from evopolicy.control import plan
from evopolicy.control.plan import Episode, LearnSettings
from evopolicy.control.told_episodes import blank_coding, read_episode
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.episodes import play_episode
from evopolicy.judges.model import ModelJudge
from evopolicy.predictors.episodes.training import fit_predictor
from evopolicy.search.maes import MaEs, WeightSearch
from evopolicy.search.parts import Scores
from evopolicy.tasks.builtin import make_environment

CODING = blank_coding(Box(-np.inf, np.inf, (4,)), Discrete(2))
GENOME = GraphGenome(inputs=4, outputs=2)


def experience_of(episodes):
    experience, *others = (read_episode(CODING, *episode) for episode in episodes)
    for other in others:
        experience = experience.extended(other)
    return experience


def sawtooth(rng, steps=40):
    """The first feature climbs by 1 and wraps after 9. The second follows the action, and is the reward."""
    actions = rng.integers(2, size=steps)
    states = np.zeros((steps + 1, 4))
    states[:, 0], states[1:, 1] = (rng.integers(10) + np.arange(steps + 1)) % 10, actions
    return states, actions, states[:-1, 1], False


def always(action):
    weights = np.zeros((1, 2))
    weights[0, action] = 1
    return GENOME.from_layers(np.zeros((1, 1, 5)), np.dstack([np.zeros((1, 2, 1)), weights]))


def test_rollouts_keep_jumps_sharp_and_do_not_take_a_time_limit_for_an_ending():
    rng = np.random.default_rng(0)
    experience = experience_of(sawtooth(rng) for _ in range(30))
    judge = ModelJudge(fit_predictor("next-state", experience, None, rng), experience, GENOME, CODING)
    states, running = judge.imagine(always(1), np.zeros(4), 35, rng)
    assert np.median(states[:, 0], axis=1) == pytest.approx(np.arange(35) % 10, abs=0.4)
    assert running.min() == 1
    earned = -judge.score(GENOME.join([always(0), always(1)]), rng).objectives[:, 0]
    assert earned == pytest.approx([0.5, 39.5], abs=1)


def test_an_ending_is_learned_where_it_happens():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(60):
        states, actions, _, _ = sawtooth(rng)
        last = np.flatnonzero((states[:-1, 0] == 7) & (actions == 1))[:1]
        steps = last[0] + 1 if len(last) else len(actions)
        episodes.append((states[: steps + 1], actions[:steps], np.ones(steps), len(last) > 0))
    experience = experience_of(episodes)
    judge = ModelJudge(fit_predictor("next-state", experience, None, rng), experience, GENOME, CODING)
    doomed, safe = (judge.imagine(always(one), np.zeros(4), 10, rng)[1].mean(axis=1) for one in (1, 0))
    assert doomed == pytest.approx([1] * 8 + [0] * 2, abs=0.1)
    assert safe == pytest.approx(1, abs=0.1)


def test_returns_stop_at_an_ending_and_go_on_past_a_time_limit():
    experience = experience_of((np.zeros((4, 4)), [0] * 3, [1.0] * 3, ended) for ended in (True, False))
    assert experience.returns(experience.rewards, 0.5) == pytest.approx([1.75, 1.5, 1, 2, 2, 2])


def planned(episodes, target, play, steps=100):
    """The plan's episodes and its final trial, where `play(round)` gives an episode's return."""
    numbers = {"population": 8, "generations": 1, "confirmations": 8, "seconds": None, "seed": 0}
    settings = LearnSettings(predictor="return", genome="dense", episodes=episodes, target=target, **numbers)
    log, rounds, final, kept = [], 0, False, []
    while len(log) < episodes and (step := plan.next_step(settings, log, rounds, final, kept)) != "stop":
        if step == "round":
            assert log[-1].round == rounds
            final, rounds = plan.is_last_round(settings, len(log), rounds, 0.0), rounds + 1
            kept.append((rounds, 0))
            continue
        who = plan.contender(settings, log, rounds, final, kept) if rounds else None
        log.append(Episode(round=rounds, purpose=step, reward=play(who and who[0]), steps=steps, policy=who))
    return log, plan.Trial(settings, log, plan.best_policy(settings, log, rounds, kept))


@given(st.integers(1, 60), st.integers(1, 300), st.sampled_from([None, 0.0, 2.0]), st.integers(0, 99))
@settings(max_examples=30)
def test_the_plan_keeps_the_budget_and_never_wastes_a_round(episodes, steps, target, seed):
    rng = np.random.default_rng(seed)
    log, _ = planned(episodes, target, lambda _: rng.normal(0.5), steps)
    assert len(log) == episodes or target is not None
    assert log[-1].purpose == ("check" if episodes > 1 else "random")


@pytest.mark.parametrize(
    ("failures", "episodes", "least", "most"), [(0.2, 30, 0, 0), (0.15, 60, 0, 2), (0, 100, 20, 30)]
)
def test_policies_that_fail_on_a_minority_of_starts_are_not_confirmed(failures, episodes, least, most):
    """As on `sine`, whose target is -1: a good answer misses by 0.3 on average, and a failure by 6."""
    rng = np.random.default_rng(0)

    def play(policy):
        return -rng.uniform(0, 12 if policy is None or rng.random() < failures else 0.6)

    assert least <= sum(bool(planned(episodes, -1, play, 1)[1].confirmed) for _ in range(30)) <= most


@pytest.mark.parametrize(("episodes", "checks"), [(100, 16), (15, 12)])
def test_perfect_checks_go_on_until_they_would_survive_two_failures(episodes, checks):
    """16 x 500 and 2 x 10 have the mean 445.6. Three episodes come before the checks."""
    log, trial = planned(episodes, 445, lambda policy: 500 if policy else 10)
    assert trial.confirmed and len(trial.checks) == checks == len(log) - 3


@pytest.mark.parametrize(("last", "expected"), [(-600, 5), (120, "last")])
def test_the_last_checks_go_to_an_earlier_policy_only_if_it_is_better(last, expected):
    rng, found = np.random.default_rng(0), []
    rounds = planned(30, None, lambda _: 0.0)[0][-1].round
    means = {5: 100, rounds: last}
    for _ in range(20):
        log, trial = planned(30, None, lambda policy: rng.normal(means.get(policy, -200), 20))
        found.append(
            log[-1].player[0] == (rounds if expected == "last" else expected) and len(trial.checks) > 3
        )
    assert sum(found) >= 16


class Pilot:
    """Flaps just before it would sink below the gap."""

    def reset(self):
        pass

    def act(self, observation):
        return int(observation[0] + min(observation[1] + 1, 10) >= observation[4] - 13)


def test_flappy_follows_its_measures():
    game = make_environment("flappy")
    game.reset(seed=0)
    heights = [game.step(action)[0][0] for action in (0, 0, 1, 0)]
    assert heights == [257, 259, 251, 244]
    assert max(play_episode(game, Pilot(), seed, 1000) for seed in range(20)) == (26, 1000)
    # Level with the first pipe, but below its gap.
    game.reset(options={"state": np.array([300.0, 0, 66, 100, 100])})
    assert game.step(0)[1:3] == (0, True)


@pytest.mark.parametrize("size", [32, 9])
def test_a_generation_of_weight_steps_is_as_large_as_the_population(size):
    genome, rng = GraphGenome(inputs=2, outputs=1), np.random.default_rng(0)
    network = genome.take(genome.create(1, rng), np.array([0]))
    strategy, state = WeightSearch(genome, size), MaEs.around(network, genome.weights(network), 0.3)
    for _ in range(60):
        brood = strategy.ask(state, rng)
        assert len(genome.sizes(brood.population)) == size
        weights = np.array(
            [genome.weights(genome.take(brood.population, np.array([i]))) for i in range(size)]
        )
        costs = ((weights - 1) ** 2).sum(axis=1, keepdims=True)
        state = strategy.tell(state, brood, Scores(objectives=costs, violation=np.zeros(size)), rng)
    np.testing.assert_allclose(state.mean, 1, atol=0.05)
