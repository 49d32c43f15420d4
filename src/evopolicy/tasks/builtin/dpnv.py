"""Two poles on a cart, seen without velocities, so that a policy needs memory.

The state is (x, x', long pole's angle and spin, short pole's angle and spin).
"""

import itertools
import math

import numpy as np
from gymnasium.spaces import Box

from evopolicy.runs.record import Array
from evopolicy.tasks import Exam, Task, uniform
from evopolicy.tasks.builtin.cartpole import sin_cos

GRAVITY, CART, FRICTION, FORCE, TICK = -9.8, 1.0, 2e-6, 10.0, 0.01
LONG_MASS, LONG_HALF, SHORT_MASS, SHORT_HALF = 0.1, 0.5, 0.01, 0.05
TRACK, TILT, START = 2.4, math.radians(36), math.radians(4.5)
OBSERVED = ("x", "long", "short")
PAPER_ENSEMBLE = "bagging"
Six = tuple[float, float, float, float, float, float]


def reset(state: Array, rng: Array) -> None:
    # Too small to matter to a sound controller. One that survives by the luck of rounding fails on it.
    state[2] = START + uniform(rng, -1e-8, 1e-8)


def observe(state: Array, observation: Array) -> None:
    observation[0], observation[1], observation[2] = state[0] / 4.8, state[2] / 0.52, state[4] / 0.52


def pole(angle: float, spin: float, mass: float, half: float) -> tuple[float, float, float, float]:
    """Its cosine, the pull of gravity and friction on it, and the force and mass that the cart feels."""
    sine, cosine = sin_cos(angle)
    pull = FRICTION / (mass * half) * spin + GRAVITY * sine
    force = mass * half * spin * spin * sine + 0.75 * mass * cosine * pull
    return cosine, pull, force, mass - 0.75 * mass * cosine * cosine


def slope(at: Six, force: float) -> Six:
    long_cosine, long_pull, long_force, long_mass = pole(at[2], at[3], LONG_MASS, LONG_HALF)
    short_cosine, short_pull, short_force, short_mass = pole(at[4], at[5], SHORT_MASS, SHORT_HALF)
    acceleration = (force + long_force + short_force) / (CART + long_mass + short_mass)
    long_swing = -0.75 / LONG_HALF * (acceleration * long_cosine + long_pull)
    short_swing = -0.75 / SHORT_HALF * (acceleration * short_cosine + short_pull)
    return at[1], acceleration, at[3], long_swing, at[5], short_swing


def moved(a: Six, b: Six, by: float) -> Six:
    return (
        a[0] + by * b[0],
        a[1] + by * b[1],
        a[2] + by * b[2],
        a[3] + by * b[3],
        a[4] + by * b[4],
        a[5] + by * b[5],
    )


def runge_kutta(at: Six, force: float) -> Six:
    first = slope(at, force)
    second = slope(moved(at, first, TICK / 2), force)
    third = slope(moved(at, second, TICK / 2), force)
    fourth = slope(moved(at, third, TICK), force)
    return moved(at, moved(moved(first, moved(second, third, 1.0), 2.0), fourth, 1.0), TICK / 6)


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    force = FORCE * min(max(action[0], -1.0), 1.0)
    at = runge_kutta(runge_kutta((state[0], state[1], state[2], state[3], state[4], state[5]), force), force)
    state[0], state[1], state[2], state[3], state[4], state[5] = at
    standing = (abs(at[0]) <= TRACK) & (abs(at[2]) <= TILT) & (abs(at[4]) <= TILT)
    return 1.0 if standing else 0.0, not standing


def _standard_starts() -> Array:
    reach = np.array([2.16, 1.35, math.radians(3.6), math.radians(8.6)])
    shares = np.array(list(itertools.product((0.05, 0.25, 0.5, 0.75, 0.95), repeat=4)))
    return np.pad((2 * shares - 1) * reach, ((0, 0), (0, 2)))


SCENE = ("TRACK", "LONG_HALF", "SHORT_HALF")
LABELS = ("position", "long pole", "short pole")
TASK = Task(
    name="dpnv",
    state=6,
    observations=Box(-4, 4, (3,)),
    actions=Box(-1, 1, (1,)),
    reset=reset,
    observe=observe,
    step=step,
    steps=100_000,
    target=100_000,
    confirmations=8,
    memory=True,
    survival=True,
    normalise=False,
    exams=(Exam("625 starts", _standard_starts(), steps=1000, goal=1000, needed=200),),
)
