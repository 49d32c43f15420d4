"""Flappy Bird, with the measures of the PyGame Learning Environment: pixels and frames, y downwards.

It observes the bird's height and speed, then for each of the next two gates the distance to its far
edge and the top and bottom of its gap. The action is 1 to flap. Each gate cleared earns 1.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

from evopolicy.runs.record import Array
from evopolicy.tasks import Task, uniform

WIDTH, HEIGHT, GROUND, BIRD_X, BIRD_RADIUS = 288.0, 512.0, 0.79 * 512, 57.0, 12.0
GRAVITY, FASTEST_FALL, FLAP = 1.0, 10.0, -8.0
SCROLL, SPACING, PIPE_WIDTH, GAP, HIGHEST_GAP, LOWEST_GAP = 4.0, 144.0, 52.0, 100.0, 25.0, 192.0
Y, SPEED, DISTANCE, TOP, NEXT_TOP = range(5)


def reset(state: Array, rng: Array) -> None:
    state[Y], state[DISTANCE] = HEIGHT / 2, WIDTH + PIPE_WIDTH - BIRD_X
    state[TOP] = uniform(rng, HIGHEST_GAP, LOWEST_GAP)
    state[NEXT_TOP] = uniform(rng, HIGHEST_GAP, LOWEST_GAP)


def observe(state: Array, observation: Array) -> None:
    observation[0], observation[1] = state[Y], state[SPEED]
    for gate in range(2):
        observation[2 + 3 * gate] = state[DISTANCE] + gate * SPACING
        observation[3 + 3 * gate] = state[TOP + gate]
        observation[4 + 3 * gate] = state[TOP + gate] + GAP


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    state[SPEED] = FLAP if action[0] == 1 else min(state[SPEED] + GRAVITY, FASTEST_FALL)
    state[Y] += state[SPEED]
    state[DISTANCE] -= SCROLL
    cleared = state[DISTANCE] < 0
    if cleared:
        state[DISTANCE] += SPACING
        state[TOP], state[NEXT_TOP] = state[NEXT_TOP], uniform(rng, HIGHEST_GAP, LOWEST_GAP)
    ceiling, floor = 0.0, GROUND
    if state[DISTANCE] < PIPE_WIDTH + BIRD_RADIUS:
        ceiling, floor = state[TOP], state[TOP] + GAP
    return 1.0 if cleared else 0.0, not ceiling + BIRD_RADIUS < state[Y] < floor - BIRD_RADIUS


_GATE_LEAST, _GATE_MOST = (0.0, HIGHEST_GAP, HIGHEST_GAP + GAP), (HEIGHT, LOWEST_GAP, LOWEST_GAP + GAP)
SCENE = ("WIDTH", "HEIGHT", "GROUND", "BIRD_X", "BIRD_RADIUS", "SPACING", "PIPE_WIDTH", "GAP")
LABELS = ("height", "speed", "distance", "top", "bottom", "next distance", "next top", "next bottom")
TASK = Task(
    name="flappy",
    state=5,
    observations=Box(
        np.array([0, FLAP, *_GATE_LEAST, *_GATE_LEAST], np.float32),
        np.array([HEIGHT, FASTEST_FALL, *_GATE_MOST, *_GATE_MOST], np.float32),
    ),
    actions=Discrete(2),
    reset=reset,
    observe=observe,
    step=step,
    steps=1000,  # 26 gates
    target=20,
    episodes=3,
    memory=False,
)
