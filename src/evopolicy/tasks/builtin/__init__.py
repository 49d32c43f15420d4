"""The built-in tasks. Importing this registers each with Gymnasium, as `evopolicy/NAME-v0`."""

from importlib import import_module

import gymnasium

from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.tasks.task import Task

NAMES = ("xor", "sine", "cartpole", "flappy", "dpnv", "snake", "castle")
_IN_GYMNASIUM = {"gym:CartPole-v0": "cartpole", "gym:CartPole-v1": "cartpole"}


def builtin_task(name: str) -> Task:
    return import_module(f"{__name__}.{name}").TASK


def observation_names(name: str) -> tuple[str, ...]:
    """What rules call the observations of a built-in task or of its original in Gymnasium, if it says."""
    name = _IN_GYMNASIUM.get(name, name)
    return vars(import_module(f"{__name__}.{name}")).get("OBSERVED", ()) if name in NAMES else ()


def make_environment(name: str, steps: int | None = None) -> TaskEnvironment:
    return TaskEnvironment(builtin_task(name), steps)


for _name in NAMES:
    gymnasium.register(f"evopolicy/{_name}-v0", f"{__name__}:make_environment", kwargs={"name": _name})
