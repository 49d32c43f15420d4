import json
import math
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import evopolicy
from evopolicy import InputError
from evopolicy.tasks.builtin import builtin_task
from evopolicy.tasks.task import Exam


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "evopolicy", *map(str, arguments)], capture_output=True, text=True
    )


def mean_return(policy, environment, episodes):
    total = 0.0
    for seed in range(episodes):
        observation, over = environment.reset(seed=seed)[0], False
        policy.reset()
        while not over:
            observation, reward, ended, cut_short, _ = environment.step(policy.act(observation))
            total, over = total + reward, ended or cut_short
    return total / episodes


def test_the_command_solves_xor_and_saves_a_policy(tmp_path):
    result = command("evolve", "xor", "--out", tmp_path / "run")
    assert (result.returncode, result.stdout[:10]) == (0, "Solved xor")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    run = evopolicy.load(tmp_path / "run")
    answers = np.ravel([run.policy().act(bits) for bits in ((0, 0), (0, 1), (1, 0), (1, 1))])
    assert 4 - ((answers - [0, 1, 1, 0]) ** 2).sum() == pytest.approx(summary["fitness"])
    assert summary["solved"] and summary["fitness"] >= 3.9
    assert summary["steps"] == 4 * summary["episodes"] > 4 * summary["evaluations"]
    neurons = run.network().neurons
    assert (summary["neurons"], summary["connections"]) == (
        len(neurons),
        sum(len(one.links) for one in neurons),
    )
    last = run.history.moments[-1]
    assert (last.generation, last.evaluations) == (summary["generations"], summary["evaluations"])
    assert run.replay.rewards.sum() == pytest.approx(summary["fitness"])

    again = command("evolve", "xor", "--out", tmp_path / "run")
    assert again.returncode == 2 and "--overwrite" in again.stderr and "Traceback" not in again.stderr


def balance(policy, state, limit):
    """Steps survived on the double pole, written from its equations with true sines."""

    def slope(at, force):
        forces, masses, pulls = force, 1.0, []
        for angle, spin, mass, half in ((at[2], at[3], 0.1, 0.5), (at[4], at[5], 0.01, 0.05)):
            pulls.append(2e-6 * spin / (mass * half) - 9.8 * math.sin(angle))
            forces += mass * half * spin**2 * math.sin(angle) + 0.75 * mass * math.cos(angle) * pulls[-1]
            masses += mass * (1 - 0.75 * math.cos(angle) ** 2)
        push = forces / masses
        long, short = (push * math.cos(at[2]) + pulls[0]) / 0.5, (push * math.cos(at[4]) + pulls[1]) / 0.05
        return np.array([at[1], push, at[3], -0.75 * long, at[5], -0.75 * short])

    policy.reset()
    for step in range(limit):
        force = 10 * float(policy.act(state[::2] / (4.8, 0.52, 0.52))[0])
        for _ in range(2):
            k1 = slope(state, force)
            k2 = slope(state + 0.005 * k1, force)
            k3 = slope(state + 0.005 * k2, force)
            state = state + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + 0.01 * k3, force))
        if abs(state[0]) > 2.4 or max(abs(state[2]), abs(state[4])) > math.radians(36):
            return step
    return limit


@pytest.mark.parametrize("seed", range(3))
def test_a_double_pole_champion_balances_in_another_simulator(seed):
    run = evopolicy.evolve("dpnv", target=3000, seed=seed, generations=1000)
    assert run.summary["solved"] and run.summary["neurons"] <= 20
    assert balance(run.policy(), np.array([0, 0, math.radians(4.5), 0, 0, 0]), 3000) == 3000


def test_the_standard_double_pole_test_is_passed():
    summary = evopolicy.evolve("dpnv", generations=2000).summary
    assert (summary["solved"], summary["fitness"]) == (True, 100_000)
    assert summary["exams"]["625 starts"]["passed"] >= 200


def test_a_champion_at_the_target_is_told_which_exam_it_failed():
    xor = builtin_task("xor")
    easy, hard = (
        Exam(name, np.zeros((2, xor.state)), steps=4, goal=goal, needed=2)
        for name, goal in (("easy", 3), ("hard", 5))  # no return is above 4
    )
    run = evopolicy.evolve(replace(xor, target=3, exams=(easy, hard)), generations=50)
    assert run.summary["fitness"] >= 3
    assert str(run).startswith("Did not solve xor: failed the exam 'hard', which needs 2 passes; fitness ")


@pytest.mark.parametrize(("task", "target"), [("snake", 20), ("castle", 2512)])
def test_champions_reach_the_target_in_the_gymnasium_environment(task, target):
    run = evopolicy.evolve(task, generations=5000)
    assert run.summary["solved"]
    assert (
        mean_return(run.policy(), gymnasium.make(f"evopolicy/{task}-v0"), 100 if task == "snake" else 1)
        >= target
    )
    assert set(run.summary["exams"]) == (set() if task == "snake" else {"moat", "tower"})


@pytest.mark.parametrize("task", ["gym:CartPole-v1", "cartpole"])
def test_cartpole_champions_balance_gymnasiums_pole(task):
    run = evopolicy.evolve(task, generations=200, threads=1)
    assert run.summary["solved"]
    assert mean_return(run.policy(), gymnasium.make("CartPole-v1"), 20) >= 475


@pytest.mark.parametrize("mutations", ["random", "adaptive"])
def test_the_published_algorithm_solves_xor(mutations):
    run = evopolicy.evolve("xor", preset="paper", mutations=mutations, generations=3000)
    assert run.summary["solved"]
    switches = run.policies.genome.mutations
    assert {switches.layer_bias, switches.living, switches.gates} == {mutations == "adaptive"}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_seed_gives_one_result_at_any_thread_count(preset):
    runs = [
        evopolicy.evolve(
            "snake", target=99, preset=preset, population=600, generations=12, seed=5, threads=threads
        )
        for threads in (1, 3)
    ]
    assert runs[0].summary | {"seconds": 0} == runs[1].summary | {"seconds": 0}
    assert runs[0].network() == runs[1].network()
    assert runs[0].history == runs[1].history


class Mirror(gymnasium.Env):
    """Pays for pressing the button on the lit side of an image, and for repeating a cue."""

    observation_space = spaces.Dict(screen=spaces.Box(0, 255, (40, 40, 3), np.uint8), cue=spaces.Discrete(2))
    action_space = spaces.Dict(side=spaces.MultiBinary(1), cue=spaces.MultiDiscrete([2]))

    def _show(self):
        self.side, self.cue = self.np_random.integers(2, size=2)
        screen = np.zeros((40, 2, 20, 3), np.uint8)
        screen[:, self.side] = 255
        return {"screen": screen.reshape(40, 40, 3), "cue": self.cue}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = int(action["side"][0] == self.side) + int(action["cue"][0] == self.cue)
        return self._show(), reward, False, False, {}


def test_an_environment_with_images_and_dicts_is_learned():
    run = evopolicy.evolve(Mirror, target=12, steps=6, generations=100, threads=1, confirmations=20)
    assert run.summary["solved"]


def test_a_file_runs_on_workers_and_its_policy_needs_no_file(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def closeness(policy):\n    return -abs(float(policy.act([1.0])[0]) - 3)\n")
    options = {"inputs": 1, "outputs": 1, "target": -0.01, "generations": 200}
    here = evopolicy.evolve(f"{file}:closeness", **options)
    evopolicy.evolve(f"{file}:closeness", tmp_path / "run", threads=2, **options)
    file.unlink()
    assert evopolicy.load(tmp_path / "run").network() == here.network()
    assert here.policy().act([1.0]) == pytest.approx(3, abs=0.01)


def test_ctrl_c_keeps_the_best_so_far():
    calls = iter(range(10_000))

    def fitness(policy):
        if next(calls) == 300:
            raise KeyboardInterrupt
        return -abs(policy.act([1.0])[0] - 1)

    summary = evopolicy.evolve(fitness, inputs=1, outputs=1, generations=100).summary
    assert summary["stopped"] == "interrupted" and summary["fitness"] > -0.2


def test_fitness_against_size_gives_a_front(tmp_path):
    evopolicy.evolve("xor", tmp_path / "run", minimize_size=True, generations=400)
    run = evopolicy.load(tmp_path / "run")
    fitness, sizes = ([entry[key] for entry in run.summary["policies"]] for key in ("fitness", "connections"))
    assert len(sizes) >= 3 and all(np.diff(fitness) < 0) and all(np.diff(sizes) < 0)
    assert run.summary["solved"] and (fitness[-1], sizes[-1]) == (pytest.approx(3, abs=0.01), 0)
    assert sum(len(neuron.links) for neuron in run.network("p01").neurons) == sizes[1]
    with pytest.raises(InputError, match="no policy 'p99'"):
        run.policy("p99")


def test_two_objectives_give_the_known_front():
    def fitness(policy):
        value = float(policy.act([1.0])[0])
        return -(value**2), -((value - 2) ** 2)

    run = evopolicy.evolve(fitness, inputs=1, outputs=1, generations=150)
    values = np.sort([run.policy(name).act([1.0])[0] for name in run.ids])
    assert np.abs(values[[0, -1]] - [0, 2]).max() < 0.1 and np.diff(values).max() < 0.2


def test_an_environment_that_the_user_made_stays_open():
    class Fragile(gymnasium.Wrapper):
        def close(self):
            pytest.fail("closed")

    run = evopolicy.evolve(Fragile(gymnasium.make("CartPole-v1")), generations=1, threads=1, confirmations=2)
    assert (run.summary["task"], run.summary["target"]) == ("gym:CartPole-v1", 475)


@pytest.mark.parametrize(
    "damage",
    [lambda links: links[:-1], lambda links: links[::-1].copy(), lambda links: links + np.array([0, 10**6])],
)
def test_a_run_with_edited_links_is_refused(damage, tmp_path):
    run = evopolicy.evolve("xor", generations=1)
    run.policies.population["links"] = damage(run.policies.population["links"])
    run.save(tmp_path / "run")
    with pytest.raises(InputError, match="damaged"):
        evopolicy.load(tmp_path / "run")


def test_ask_and_tell_is_the_same_search(tmp_path):
    def fitness(policy):
        return -abs(policy.act([1.0, 2.0])[0] - 3)

    search = evopolicy.Evolution(2, 1, seed=4)
    for _ in range(20):
        search.tell(map(fitness, search.ask()))
    search.result().save(tmp_path / "run")
    direct = evopolicy.evolve(fitness, inputs=2, outputs=1, seed=4, generations=20, recurrent=False)
    assert evopolicy.load(tmp_path / "run").history == direct.history
    with pytest.raises(InputError, match="ask"):
        search.tell([1.0])
    with pytest.raises(InputError, match=rf"\({len(search.ask())}, 1\), not \(1, 1\)"):
        search.tell([1.0])


def one_number(function):
    return {"task": function, "inputs": 1, "outputs": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "snak"}, "Did you mean 'snake'"),
        ({"task": "CartPole-v1"}, "gym:CartPole-v1"),
        ({"task": "gym:Nothing-v0"}, "cannot make 'Nothing-v0'"),
        ({"task": "gym:no_such_module:Thing-v0"}, "no_such_module"),
        ({"task": "missing.py:TASK"}, "Cannot find"),
        ({"task": 3}, "must be a Task"),
        ({"task": lambda policy: 1.0}, "--inputs and --outputs"),
        ({"inputs": 2, "outputs": 1}, "only for a fitness function"),
        (one_number(lambda policy: 1 / 0), r"test_evolve.py, line \d+: ZeroDivisionError"),
        (one_number(lambda policy: None), "must be a number"),
        (one_number(lambda policy: "good"), "must be a number"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"mutations": "gate"}, "Did you mean 'gates'"),
        ({"ensemble": "outputs", "networks": 2}, "only 1 outputs"),
        ({"networks": 2}, "needs --ensemble"),
        ({"population": 1}, "--population must be"),
        ({"population": 10**6, "hidden": 1000}, "the limit is"),
        ({"target": math.nan}, "--target must be"),
        ({"alpha": -1}, "--alpha must be"),
        ({"seconds": 0}, "--seconds must be"),
        ({"populaton": 9}, "Did you mean 'population'"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        evopolicy.evolve(**{"task": "xor", "generations": 2} | arguments)
