"""One decision an episode: given a context C, the best action is 3 sin(C / 2)."""

import math

from gymnasium.spaces import Box

from evopolicy.runs.record import Array
from evopolicy.tasks import Task, uniform

REACH = 10.0


def reset(state: Array, rng: Array) -> None:
    state[0] = uniform(rng, -REACH, REACH)


def observe(state: Array, observation: Array) -> None:
    observation[0] = state[0]


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    return -abs(action[0] - 3 * math.sin(state[0] / 2)), True


SCENE = ("REACH",)
LABELS = ("context",)
TASK = Task(
    name="sine",
    state=1,
    observations=Box(-REACH, REACH, (1,)),
    actions=Box(-REACH, REACH, (1,)),
    reset=reset,
    observe=observe,
    step=step,
    steps=1,
    target=-0.05 * 2 * REACH,
    episodes=10,
    memory=False,
)
