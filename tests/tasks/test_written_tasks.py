import math
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import evopolicy
from evopolicy import InputError
from evopolicy.tasks import Exam, Task, below, uniform
from evopolicy.tasks.compiler import Snapshot
from evopolicy.tasks.environment import TaskEnvironment


def paying(rate):
    def pay(amount):
        return rate * amount

    def step(state, action, rng):
        return pay(action[0]), False

    def observe(state, observation):
        observation[0] = state[0]

    spaces = {"observations": Box(0, 1, (1,)), "actions": Discrete(3)}
    return Task(
        name="pay", state=1, **spaces, reset=lambda state, rng: None, observe=observe, step=step, steps=5
    )


def test_a_changed_constant_is_never_served_from_the_cache():
    for rate in (2.0, 3.0):
        environment = TaskEnvironment(paying(rate))
        environment.reset()
        assert environment.step(2)[1] == 2 * rate


SOURCE = """
import enum, math, types
import numpy as np
from numba import vectorize
helper = types.ModuleType("helper")
{setting}
def step(state, action, rng):
    return {reward}, False
"""


def written(setting, reward):
    exec(SOURCE.format(setting=setting, reward=reward), scope := {})
    return replace(paying(1.0), step=scope["step"]), scope


@pytest.mark.parametrize(
    ("setting", "reward"),
    [
        ("WAVE = math.{}", "WAVE(1.0)"),
        ("WAVE = np.{}", "WAVE(1.0)"),
        ("from math import {} as wave", "wave(1.0)"),
        ("helper.wave = math.{}", "helper.wave(1.0)"),
        ("wave = (lambda f: lambda x: f(x))(math.{})", "wave(1.0)"),
        ("wave = lambda x, f=math.{}: f(x)", "wave(1.0)"),
        ("sin, cos = lambda x: x, lambda x: -x; WAVE = {}", "sin(1) + cos(2) + WAVE(3)"),
        ("WAVE = vectorize(lambda x: math.{}(x))", "WAVE(1.0)"),
        ("Level = enum.IntEnum('Level', dict(TOP=ord('{}'[0])))", "Level.TOP.value"),
    ],
)
def test_whatever_the_code_uses_is_part_of_its_hash(setting, reward):
    (first, again), second = (
        [Snapshot(written(setting.format(name), reward)[0]) for _ in "ab"] for name in ("sin", "cos")
    )
    assert first != second[0]
    assert first == again or not first.complete


def test_a_global_changed_in_a_notebook_takes_effect():
    task, scope = written("WAVE = math.sin", "WAVE(1.0)")
    for wave in (math.sin, math.cos):
        scope["WAVE"] = wave
        environment = TaskEnvironment(task)
        environment.reset()
        assert environment.step(0)[1] == pytest.approx(wave(1.0))


def test_the_example_in_the_manual_is_solved(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text()
    (tmp_path / "hill.py").write_text(re.search(r"```python\n(# hill.py.*?)```", manual, re.DOTALL)[1])
    summary = evopolicy.evolve(f"{tmp_path / 'hill.py'}:TASK", generations=2000).summary
    assert summary["solved"]
    assert summary["code"]["name"] == "hill.py:TASK"


def out_of_bounds(state, action, rng):
    return state[7], True


def allocating(state, action, rng):
    return sum({"a": 1.0}.values()), True


def unseeded(state, action, rng):
    return random.random(), True


def recursive(state, action, rng):
    return recursive(state, action, rng) if state[0] else (0.0, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": out_of_bounds}, "index 7 is out of bounds"),
        ({"step": allocating}, "does not compile"),
        ({"step": unseeded}, r"uniform\(rng"),
        ({"step": recursive}, "calls itself"),
        ({"step": lambda state, action, rng: 1.0}, "cannot unpack"),
        ({"observations": Box(0, 1, (2,))}, r"observation\[1\] unset"),
        ({"observations": Discrete(2)}, "flat gymnasium Box"),
        ({"actions": Dict(a=Discrete(2))}, "actions must be"),
        ({"exams": (Exam("wide", np.zeros((3, 2)), 5, 1.0),)}, r"\(starts, 1\)"),
        ({"steps": 0}, "`steps` must be between"),
    ],
)
def test_a_faulty_task_is_refused_with_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        TaskEnvironment(replace(paying(1.0), **changes))


def test_streams_are_uniform_and_neighbouring_seeds_are_unrelated():
    streams = [np.array([float(seed)]) for seed in range(4000)]
    draws = np.array([[uniform(stream, 0.0, 1.0) for _ in range(2)] for stream in streams])
    noise = 4 / math.sqrt(len(draws))
    assert np.abs(np.sort(draws[:, 0]) - np.linspace(0, 1, len(draws))).max() < noise / 2
    assert abs(np.corrcoef(draws.T)[0, 1]) < noise
    assert abs(np.corrcoef(draws[1:, 0], draws[:-1, 0])[0, 1]) < noise
    assert {below(stream, 3) for stream in streams} == {0, 1, 2}
