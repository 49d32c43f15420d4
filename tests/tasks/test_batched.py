"""JAX environments, Gymnasium vector environments, action masks and a budget of steps."""

import runpy
import sys
from contextlib import closing
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from plain_networks import grown

import evopolicy
from evopolicy import InputError
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout_workers import LocalWorker, open_worker
from evopolicy.tasks.catalog import open_task

QUICK = {"generations": 2, "population": 8, "confirmations": 8, "threads": 1}


class Limit(NamedTuple):
    max_steps_in_episode: int = 12


class Drift:
    """Every kind of action pays, and the episode ends by chance. Its state starts as a whole number."""

    default_params = Limit()

    def observation_space(self, params):
        return Dict(place=Box(-9, 9, (2,)), side=Discrete(3, start=-1))

    def action_space(self, params):
        return Tuple([Discrete(3, start=1), Box(0, 2, (2,)), MultiBinary(1), Box(0, 5, (1,), int)])

    def reset(self, key, params):
        return {"place": jax.random.normal(key, (2,)), "side": 0}, 0

    def step(self, key, state, action, params):
        choice, amounts, switch, whole = action
        noise = jax.random.normal(key, (2,))
        state = 0.5 * state + amounts[0] - 1
        seen = {"place": noise + state, "side": jnp.sign(noise[1]).astype(int)}
        return seen, state, choice + amounts[1] * state + switch - whole, noise[0] > 1, {}


def test_one_compiled_call_plays_the_episodes_that_each_network_plays_alone():
    task = open_task(Drift)
    coding = calibrate(task, 0)[0]
    genome = GraphGenome(inputs=5, outputs=7, recurrent=True, ensemble="outputs", networks=2)
    population, seeds = grown(genome, 20, np.random.default_rng(0), 6), np.arange(3.0) + 2.0**40
    together = (worker := open_worker(task, genome, coding, 1)).play(population, seeds, 9)
    alone = LocalWorker(task, genome, coding).play(population, seeds, 9)
    assert len(set(genome.neurons(population))) > 3 and 60 < alone.steps < 540
    for played in (together, worker.otherwise.play(population, seeds, 9)):
        assert played.steps == alone.steps
        np.testing.assert_allclose(played.returns, alone.returns, atol=1e-3)
    np.testing.assert_allclose(together.activity, alone.activity, atol=1e-3)


class Doors:
    """The doors pay 0, 1 and 2, and one is locked. Trying that one costs 100."""

    default_params = Limit(4)

    def observation_space(self, params):
        return Dict(action_mask=MultiBinary(3))

    def action_space(self, params):
        return Discrete(3)

    def reset(self, key, params):
        return {"action_mask": jnp.arange(3) != 0}, 0

    def step(self, key, locked, action, params):
        reward = jnp.where(action == locked, -100, action)
        return {"action_mask": jnp.arange(3) != (locked + 1) % 3}, (locked + 1) % 3, reward, False, False, {}


def test_a_jax_environment_is_solved_within_its_masks(tmp_path):
    run = evopolicy.evolve((Doors(), Limit(4)), tmp_path / "run", steps=6, target=10, seed=1, **QUICK)
    assert (run.summary["verdict"], run.summary["fitness"]) == ("solved", 2 + 2 + 1 + 2 + 2 + 1)
    assert all(moment.median >= 0 for moment in run.history.moments)
    evopolicy.export(tmp_path / "run", out=tmp_path / "doors.onnx")
    masks, session = 1 - np.eye(3, dtype=np.int8), onnxruntime.InferenceSession(tmp_path / "doors.onnx")
    assert [run.policy().act({"action_mask": mask}) for mask in masks] == [2, 2, 1]
    assert session.run(None, {"observation.action_mask": masks})[0].tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, key, state, action, params: 1 / 0, "ZeroDivisionError"),
        (lambda self, *given: (*Drift.step(self, *given)[:4], {"action_mask": 1}), "in its observation"),
        (lambda self, key, state, *_: (self.reset(key, 0)[0], state, key, False, {}), "Broken failed"),
        (None, "lacks 'step'"),
    ],
)
def test_a_faulty_jax_environment_is_bad_input(step, message):
    broken = type("Broken", (Drift,), {"step": step, "reset": lambda *_: ({"place": [0, 0], "side": 0}, 0)})
    with pytest.raises(InputError, match=message):
        evopolicy.evolve(broken, **QUICK)


def test_gymnax_is_asked_for_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(InputError, match=r"evopolicy\[gymnax\]"):
        open_task("gymnax:CartPole-v1")


def test_a_champion_from_gymnax_balances_gymnasiums_pole():
    pytest.importorskip("gymnax", reason="needs the gymnax extra")
    run = evopolicy.evolve("gymnax:CartPole-v1", steps=600, generations=50, target=590)
    assert run.summary["solved"] and run.summary["fitness"] > 590
    real, policies = open_task("gym:CartPole-v1"), run.policies
    played = LocalWorker(real, policies.genome, policies.coding).play(policies.population, np.arange(9), 500)
    assert played.means > 475
    with pytest.raises(InputError, match="Did you mean 'CartPole-v1'"):
        open_task("gymnax:Cartpole-v0")


def test_minatar_starts_and_learns():
    pytest.importorskip("gymnax", reason="needs the gymnax extra")
    assert (
        evopolicy.evolve("gymnax:Breakout-MinAtar", generations=60).summary["fitness"] > 3
    )  # at random, 0.5


class Locks(gymnasium.Env):
    """Two choices, and a mask in the info that leaves each two options. It refuses any other."""

    observation_space, action_space = Box(0, 1, (2,)), MultiDiscrete([3, 4], start=[1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw()

    def _draw(self):
        self.masks = tuple(self.np_random.permutation(size) < 2 for size in (3, 4))
        return self.np_random.random(2, np.float32), {"action_mask": self.masks}

    def step(self, action):
        assert self.masks[0][action[0] - 1] and self.masks[1][action[1]], "locked"
        observation, info = self._draw()
        return observation, float(sum(action)), observation[0] < 0.2, False, info


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("single", [Locks, lambda: gymnasium.make("CartPole-v1")])
def test_a_vector_environment_plays_the_episodes_of_a_single_one(single, mode):
    one, many = open_task(single), open_task(lambda: SyncVectorEnv([single] * 4, autoreset_mode=mode))
    coding = calibrate(one, 0)[0]
    assert calibrate(many, 0)[1:] == calibrate(one, 0)[1:]
    genome = GraphGenome(inputs=coding.inputs, outputs=coding.outputs, recurrent=True)
    job = (grown(genome, 5, np.random.default_rng(0)), np.arange(3.0), 30)
    with closing(open_worker(many, genome, coding, 2)) as worker:
        together, alone = worker.play(*job), LocalWorker(one, genome, coding).play(*job)
    assert together.steps == alone.steps and together.activity.shape == alone.activity.shape
    np.testing.assert_array_equal(together.returns, alone.returns)


def test_a_natively_vectorised_environment_is_solved_and_left_open():
    vector = gymnasium.make_vec("CartPole-v1", 50, "vector_entry_point", max_episode_steps=100)
    summary = evopolicy.evolve(vector, target=90, generations=30).summary
    assert (summary["task"], summary["solved"], vector.closed) == ("gym:CartPole-v1", True, False)
    with pytest.raises(InputError, match="cannot lengthen"):
        evopolicy.evolve(vector, steps=101, generations=1)
    with pytest.raises(InputError, match="a vector of 50"):
        evopolicy.learn(vector, episodes=5)


@pytest.mark.parametrize("genome", ["graph", "rules"])
def test_masks_in_the_info_bind_the_search_the_policy_and_its_exports(tmp_path, genome):
    run = evopolicy.evolve(Locks, tmp_path / "run", genome=genome, **QUICK)
    assert "action masks" in str(run)
    for name in ("locks.py", "locks.onnx"):
        evopolicy.export(tmp_path / "run", out=tmp_path / name)
    policy, exported = run.policy(), runpy.run_path(str(tmp_path / "locks.py"))["Policy"]()
    session, environment = onnxruntime.InferenceSession(tmp_path / "locks.onnx"), Locks()
    for seed in range(20):
        observation, info = environment.reset(seed=seed)
        mask, _, _ = info["action_mask"], policy.reset(), exported.reset()
        environment.step(action := policy.act(observation, mask))
        given = {each.name: np.zeros((1, each.shape[1]), np.float32) for each in session.get_inputs()}
        given |= {"observation": observation[None], "action_mask": np.concatenate(mask)[None]}
        np.testing.assert_equal(
            [exported.act(observation, mask), session.run(None, given)[0][0]], [action] * 2
        )
    with pytest.raises(InputError, match="needs 7 entries"):
        policy.act(observation, [1, 0, 1])


class Tallied(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)


@pytest.mark.parametrize("options", [{"target": 1000}, {"target": 100}, {"minimize_size": True}])
def test_a_budget_of_steps_covers_the_checks_too(options):
    task = Tallied(gymnasium.make("CartPole-v1"))
    summary = evopolicy.evolve(task, total_steps=8000, steps=100, population=8, threads=1, **options).summary
    assert 7000 < summary["steps"] == task.steps <= 8500
    assert summary["stopped"] == "budget"


def test_a_budget_of_steps_needs_steps():
    with pytest.raises(InputError, match="no steps"):
        evopolicy.evolve(lambda policy: 0.0, inputs=1, outputs=1, total_steps=10)
