"""Exclusive or, as an episode of its four cases. The return is 4 less the summed squared error."""

from gymnasium.spaces import Box

from evopolicy.runs.record import Array
from evopolicy.tasks import Task


def reset(state: Array, rng: Array) -> None:
    state[0] = 0


def observe(state: Array, observation: Array) -> None:
    case = int(state[0])
    observation[0], observation[1] = case >> 1 & 1, case & 1


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    expected = 1.0 if 1 <= state[0] <= 2 else 0.0
    state[0] += 1
    return 1.0 - (expected - action[0]) ** 2, state[0] == 4


LABELS = ("a", "b")
TASK = Task(
    name="xor",
    state=1,
    observations=Box(0, 1, (2,)),
    actions=Box(0, 1, (1,)),
    reset=reset,
    observe=observe,
    step=step,
    steps=4,
    target=3.9,
    confirmations=1,
    memory=False,  # with memory, a network could count the cases
    normalise=False,
)
