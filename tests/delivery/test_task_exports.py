import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import evopolicy
from evopolicy.exports.onnx import task_as_onnx
from evopolicy.exports.python import task_as_python
from evopolicy.exports.task_program import task_program
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import (
    ABOVE,
    BELOW,
    Column,
    Condition,
    Operand,
    Rule,
    RuleList,
    Then,
    Vocabulary,
)
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.spaces import Action, ActionSpace
from evopolicy.tasks.coding import Coding, Space

_DRIVER = """
import pickle, runpy, sys
sys.modules["evopolicy"] = None
policy = runpy.run_path(sys.argv[1])["Policy"]()
played = []
for episode in pickle.load(sys.stdin.buffer):
    policy.reset()
    played.append([policy.act(observation) for observation in episode])
pickle.dump(played, sys.stdout.buffer)
"""
VECTOR = spaces.Box(-5, 5, (3,))
SPACES = {
    "vector": (VECTOR, spaces.Box(-2, 7, (2,))),
    "choices": (spaces.Discrete(4, start=-1), spaces.Discrete(3, start=5)),
    "image": (spaces.Box(0, 255, (37, 20, 3), np.uint8), spaces.MultiBinary(3)),
    "nested": (
        spaces.Dict(
            {"it's": VECTOR, "b": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])}
        ),
        spaces.Tuple(
            [spaces.Box(-9, 9, (1, 2), np.int32), spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)]
        ),
    ),
}


def leaves(value, name):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {path: leaf for key, part in parts for path, leaf in leaves(part, f"{name}.{key}").items()}
    return {name: np.asarray(value)}


def in_python(path, episodes):
    done = subprocess.run(
        [sys.executable, "-I", "-c", _DRIVER, path], input=pickle.dumps(episodes), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return [[leaves(action, "action") for action in episode] for episode in pickle.loads(done.stdout)]


def in_onnxruntime(path, episodes):
    """All episodes side by side."""
    onnx.checker.check_model(path, full_check=True)
    session, played = onnxruntime.InferenceSession(path), [[] for _ in episodes]
    last = session.get_inputs()[-1]
    state = {"state": np.zeros((len(episodes), last.shape[1]), np.float32)} if last.name == "state" else {}
    for step in zip(*episodes, strict=True):
        seen = [leaves(observation, "observation") for observation in step]
        results = session.run(
            None, {name: np.stack([each[name] for each in seen]) for name in seen[0]} | state
        )
        named = dict(zip((each.name for each in session.get_outputs()), results, strict=True))
        state = {"state": named.pop("next_state")} if state else {}
        for row, episode in enumerate(played):
            episode.append({name: np.asarray(batch[row]) for name, batch in named.items()})
    return played


FORMATS = {"python": (task_as_python, in_python), "onnx": (task_as_onnx, in_onnxruntime)}
formats = pytest.mark.parametrize("format", FORMATS)


def assert_agrees(policy, played, episodes):
    """Returns how many different actions there were."""
    distinct = set()
    for episode, actions in zip(episodes, played, strict=True):
        policy.reset()
        for observation, actual in zip(episode, actions, strict=True):
            expected = leaves(policy.act(observation), "action")
            distinct.add(repr(expected))
            assert expected.keys() == actual.keys()
            for name in expected:
                np.testing.assert_allclose(actual[name], expected[name], atol=1e-5, strict=True)
    return len(distinct)


def exported_and_played(policy, format, episodes, path):
    write, play = FORMATS[format]
    path.write_bytes(write(task_program(policy), "p00"))
    return play(path, episodes)


def sampled(space, episodes, steps):
    space.seed(0)
    return [[space.sample() for _ in range(steps)] for _ in range(episodes)]


def grown(genome, rng):
    population = genome.create(16, rng, hidden=2, feedback=True)
    for _ in range(12):
        population = genome.breed(population, rng.integers(16, size=(16, 2)), rng)
    return genome.take(population, genome.neurons(population).argmax(keepdims=True))


@formats
@pytest.mark.parametrize("kind", ["dense", "recurrent ensemble"])
@pytest.mark.parametrize("name", SPACES)
def test_networks_on_every_kind_of_space(name, kind, format, tmp_path):
    rng, episodes = np.random.default_rng(0), sampled(SPACES[name][0], 3, 15)
    observations, actions = map(Space.of, SPACES[name])
    coding = Coding.of(observations, actions, [observations.features(each) for each in episodes[0]])
    sizes = {"inputs": coding.inputs, "outputs": coding.outputs}
    if kind == "dense":
        genome = DenseGenome(**sizes)
        policy = TaskPolicy(genome, genome.create(1, rng), coding)
    else:
        genome = GraphGenome(**sizes, recurrent=True, ensemble="bagging", networks=3)
        policy = TaskPolicy(genome, grown(genome, rng), coding)
        assert task_program(policy).state
    assert assert_agrees(policy, exported_and_played(policy, format, episodes, tmp_path / "p"), episodes) > 1


@formats
def test_rules_that_look_back(format, tmp_path):
    space = ActionSpace(actions=(Action(name="push", kind="real", low=-1, high=1, span=(-1, 1)),))
    genome = RulesGenome(
        vocabulary=Vocabulary(columns=tuple(Column(name=each) for each in "xyz"), space=space, lags=2)
    )
    rules = (
        Rule((Condition(Operand(0), ABOVE, 0.5, Operand(0, lag=2), 1.0),), Then((0.7,))),
        Rule((Condition(Operand(2, lag=1, power=2), BELOW, 4.0),), Then((-0.3,))),
        Rule((), Then((0.1,))),
    )
    coding = Coding.of(Space.of(VECTOR), Space.of(spaces.Box(-1, 1, (1,))))
    policy, episodes = (
        TaskPolicy(genome, genome.pack([(RuleList((0,), rules),)]), coding),
        sampled(VECTOR, 10, 6),
    )
    assert assert_agrees(policy, exported_and_played(policy, format, episodes, tmp_path / "p"), episodes) == 3


@formats
def test_an_evolved_policy_with_memory_over_ten_thousand_steps(format, tmp_path):
    run = evopolicy.evolve("dpnv", tmp_path / "run", generations=10)
    episodes = sampled(spaces.Box(-1, 1, (3,)), 20, 500)
    episodes[0][3][:2] = np.nan, np.inf
    path = evopolicy.export(tmp_path / "run", tmp_path / "p", format=format)
    assert task_program(run.policy()).state
    assert assert_agrees(run.policy(), FORMATS[format][1](path, episodes), episodes) > 100
    with pytest.raises(evopolicy.InputError, match="Use --format python or onnx"):
        evopolicy.export(run, tmp_path / "p.sql")
