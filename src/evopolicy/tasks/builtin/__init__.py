"""The built-in tasks. Importing this registers each with Gymnasium, as `evopolicy/NAME-v0`.

Beside its TASK, a module may name what is OBSERVED, and for the report its inputs' LABELS and its SCENE's constants.
"""

from importlib import import_module
from typing import Any

import gymnasium

from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.tasks.task import Task

NAMES = ("xor", "sine", "cartpole", "flappy", "dpnv", "snake", "castle")
_IN_GYMNASIUM = {"gym:CartPole-v0": "cartpole", "gym:CartPole-v1": "cartpole"}


def _definitions(name: str) -> dict[str, Any]:
    return vars(import_module(f"{__name__}.{name}")) if name in NAMES else {}


def builtin_task(name: str) -> Task:
    return _definitions(name)["TASK"]


def observation_names(name: str) -> tuple[str, ...]:
    """What rules call the observations of a built-in task or of its original in Gymnasium, if it says."""
    return _definitions(_IN_GYMNASIUM.get(name, name)).get("OBSERVED", ())


def input_labels(name: str) -> tuple[str, ...]:
    return _definitions(name).get("LABELS", ())


def paper_ensemble(name: str) -> str:
    """The kind of ensemble that ALF's paper used on a task."""
    return _definitions(name).get("PAPER_ENSEMBLE", "none")


def make_environment(name: str, steps: int | None = None) -> TaskEnvironment:
    return TaskEnvironment(builtin_task(name), steps)


for _name in NAMES:
    gymnasium.register(f"evopolicy/{_name}-v0", f"{__name__}:make_environment", kwargs={"name": _name})
