"""One pole on a cart, with the constants, limits and rewards of Gymnasium's CartPole-v1."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

from evopolicy.runs.record import Array
from evopolicy.tasks import Task, uniform

GRAVITY, CART, POLE, HALF_LENGTH, FORCE, TICK = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK, TILT = 2.4, math.radians(12)
OBSERVED = ("position", "speed", "angle", "spin")


def sin_cos(angle: float) -> tuple[float, float]:
    """Within 1e-9 up to 40 degrees, where poles still stand. Unlike `math.sin`, a polynomial vectorises."""
    square = angle * angle
    fourth = square * square
    sine = (1 - square * (1 / 6)) + fourth * ((1 / 120 - square * (1 / 5040)) + fourth * (1 / 362880))
    tail = (1 / 24 - square * (1 / 720)) + fourth * (1 / 40320 - square * (1 / 3628800))
    return angle * sine, (1 - square * 0.5) + fourth * tail


def reset(state: Array, rng: Array) -> None:
    for index in range(4):
        state[index] = uniform(rng, -0.05, 0.05)


def observe(state: Array, observation: Array) -> None:
    for index in range(4):
        observation[index] = state[index]


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    sine, cosine = sin_cos(angle)
    push = ((FORCE if action[0] == 1 else -FORCE) + POLE * HALF_LENGTH * spin * spin * sine) / (CART + POLE)
    inertia = HALF_LENGTH * (4 / 3 - POLE * cosine * cosine / (CART + POLE))
    swing = (GRAVITY * sine - cosine * push) / inertia
    acceleration = push - POLE * HALF_LENGTH * swing * cosine / (CART + POLE)
    state[0], state[1] = x + TICK * speed, speed + TICK * acceleration
    state[2], state[3] = angle + TICK * spin, spin + TICK * swing
    return 1.0, (abs(state[0]) > TRACK) | (abs(state[2]) > TILT)


_REACH = np.array([2 * TRACK, 50, 2 * TILT, 50], np.float32)
SCENE = ("TRACK", "HALF_LENGTH")
LABELS = OBSERVED
TASK = Task(
    name="cartpole",
    state=4,
    observations=Box(-_REACH, _REACH),
    actions=Discrete(2),
    reset=reset,
    observe=observe,
    step=step,
    steps=500,
    target=475,
    memory=False,
)
