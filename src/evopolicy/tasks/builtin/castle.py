"""A tile platformer: run right through a castle of pits, guards, fireballs and turning flames.

The return is the furthest x reached, in pixels of 16 to a tile. The runner sees the 7 x 7 tiles around
it (1 stone, -1 hazard), its speed, whether it stands, and where it is within its tile. Its buttons are
left, right, jump and run. It trains on the first level; the others are exams. y grows downwards.
"""

import math

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from evopolicy.runs.record import Array
from evopolicy.tasks import Exam, Task
from evopolicy.tasks.builtin.castle_levels import LEVELS

HEIGHT, WIDTH, SIGHT, PIXELS = 10, 160, 3, 16
VIEW = 2 * SIGHT + 1
START, FINISH = 2.5, WIDTH - 3.0
# Speeds are in tiles a step.
WALK, RUN, GRIP, AIR_GRIP = 0.13, 0.22, 0.02, 0.012
JUMP, RUN_UP, FLOAT, GRAVITY, FALL = 0.48, 0.3, 0.04, 0.07, 0.45
BODY, TOUCH = 0.35, 0.55  # the runner's half-width, and how near a hazard may come
PATIENCE, PERIOD = 60, 120  # steps without progress; steps after which every hazard is back in place
X, Y, SPEED, DROP, STANDING, JUMP_HELD, FURTHEST, IDLE, TIME, LEVEL, STATE = range(11)
MARGIN = 8
PAPER_ENSEMBLE = "outputs"


def _grid(drawing: str) -> Array:
    rows = drawing.split()
    return np.array([list(left + right) for left, right in zip(rows[:HEIGHT], rows[HEIGHT:], strict=True)])


def _tiles(grid: Array) -> Array:
    """1 for stone and -1 for lava, with a margin of stone at the sides and top, and of lava below."""
    tiles = np.isin(grid, ["#", "B"]).astype(np.int8) - np.isin(grid, ["~", "f"])
    tiles = np.pad(tiles, MARGIN, constant_values=1)
    tiles[-MARGIN:] = tiles[-MARGIN - 1]
    return tiles


def _hazards(grid: Array) -> list[tuple[float, ...]]:
    """From left to right, each hazard's ellipse: its centre, its two radii and its phase."""
    radii = {"g": [(2, 0)], "f": [(0, 6)], "B": [(1, 1), (2, 2)]}
    return [
        (x + 0.5, y + 0.5, wide, high, x * 37 % PERIOD)
        for x in range(WIDTH)
        for y in range(HEIGHT)
        for wide, high in radii.get(grid[y, x], [])
    ]


_GRIDS = [_grid(drawing) for drawing in LEVELS.values()]
TILES = np.stack([_tiles(grid) for grid in _GRIDS])
HAZARDS = np.array([hazard for grid in _GRIDS for hazard in _hazards(grid)])
_PLACES = [level * 2 * WIDTH + hazard[0] for level, grid in enumerate(_GRIDS) for hazard in _hazards(grid)]
_COLUMNS = np.arange(len(_GRIDS))[:, None] * 2 * WIDTH + np.arange(WIDTH)
# By level and column: the range of hazards that can come into view.
NEARBY = np.stack([np.searchsorted(_PLACES, _COLUMNS + side) for side in (-SIGHT - 2, SIGHT + 3)], axis=2)
# Rounded, so that a run replays alike whichever library computed the sines.
CIRCLE = np.round([(math.cos(turn), math.sin(turn)) for turn in np.arange(PERIOD) * math.tau / PERIOD], 9)


def hazard_at(hazard: int, time: float) -> tuple[float, float]:
    turn = int(time + HAZARDS[hazard, 4]) % PERIOD
    x = HAZARDS[hazard, 0] + HAZARDS[hazard, 2] * CIRCLE[turn, 0]
    return x, HAZARDS[hazard, 1] + HAZARDS[hazard, 3] * CIRCLE[turn, 1]


def tile(level: int, x: float, y: float) -> int:
    return TILES[level, int(y + MARGIN), int(x + MARGIN)]


def is_blocked(level: int, x: float, y: float) -> bool:
    top = max(tile(level, x - BODY, y - BODY), tile(level, x + BODY, y - BODY))
    return max(top, tile(level, x - BODY, y + BODY), tile(level, x + BODY, y + BODY)) == 1


def against(position: float, speed: float) -> float:
    """Where a body comes to rest whose move from `position` would enter stone."""
    gap, moved = BODY + 1e-6, position + speed
    return math.floor(moved + BODY) - gap if speed > 0 else math.ceil(moved - BODY) + gap


def reset(state: Array, rng: Array) -> None:
    state[X], state[Y] = START, HEIGHT - 2.5


def observe(state: Array, observation: Array) -> None:
    level, left, top = int(state[LEVEL]), int(state[X]) - SIGHT, int(state[Y]) - SIGHT
    for row in range(VIEW):
        for column in range(VIEW):
            observation[row * VIEW + column] = TILES[level, top + row + MARGIN, left + column + MARGIN]
    for hazard in range(NEARBY[level, left + SIGHT, 0], NEARBY[level, left + SIGHT, 1]):
        x, y = hazard_at(hazard, state[TIME])
        if 0 <= x - left < VIEW and 0 <= y - top < VIEW:
            observation[int(y - top) * VIEW + int(x - left)] = -1.0
    body = VIEW * VIEW
    observation[body], observation[body + 1] = state[SPEED] / RUN, state[DROP] / (JUMP + RUN_UP * RUN)
    observation[body + 2], observation[body + 3] = state[STANDING], state[X] - int(state[X])


def steer(state: Array, action: Array) -> None:
    wanted = (action[1] - action[0]) * (RUN if action[3] else WALK)
    grip = GRIP if state[STANDING] else AIR_GRIP
    state[SPEED] += min(max(wanted - state[SPEED], -grip), grip)
    # A run-up jumps higher, and so does holding the button. It must be let go before the next jump.
    if action[2] and state[STANDING] and not state[JUMP_HELD]:
        state[DROP] = -JUMP - RUN_UP * abs(state[SPEED])
    state[DROP] = min(state[DROP] + (FLOAT if action[2] and state[DROP] < 0 else GRAVITY), FALL)
    state[JUMP_HELD] = action[2]


def move(state: Array, level: int) -> None:
    if is_blocked(level, state[X] + state[SPEED], state[Y]):
        state[X], state[SPEED] = against(state[X], state[SPEED]), 0.0
    state[X] += state[SPEED]
    state[STANDING] = 0.0
    if is_blocked(level, state[X], state[Y] + state[DROP]):
        state[STANDING] = state[DROP] > 0
        state[Y], state[DROP] = against(state[Y], state[DROP]), 0.0
    state[Y] += state[DROP]


def is_hurt(state: Array, level: int) -> bool:
    for hazard in range(NEARBY[level, int(state[X]), 0], NEARBY[level, int(state[X]), 1]):
        x, y = hazard_at(hazard, state[TIME])
        if abs(x - state[X]) < TOUCH and abs(y - state[Y]) < TOUCH:
            return True
    return tile(level, state[X], state[Y]) == -1


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    level = int(state[LEVEL])
    steer(state, action)
    move(state, level)
    state[TIME] += 1
    gain = max(math.floor(min(state[X], FINISH) * PIXELS) - state[FURTHEST], 0.0)
    state[FURTHEST] += gain
    state[IDLE] = 0.0 if gain else state[IDLE] + 1
    return gain, state[X] >= FINISH or state[IDLE] >= PATIENCE or is_hurt(state, level)


def _exam(level: int, name: str) -> Exam:
    start = np.zeros(STATE)
    reset(start, np.zeros(1))
    start[LEVEL] = level
    return Exam(name, start[None], steps=3000, goal=FINISH * PIXELS)


FIRST_TILES, FIRST_HAZARDS = TILES[0], HAZARDS[: NEARBY[0, -1, 1]]
SCENE = ("HEIGHT", "WIDTH", "MARGIN", "PERIOD", "BODY", "FINISH", "TIME", "FIRST_TILES", "FIRST_HAZARDS")
TASK = Task(
    name="castle",
    state=STATE,
    observations=Box(-1, 1, (VIEW * VIEW + 4,)),
    actions=MultiBinary(4),
    reset=reset,
    observe=observe,
    step=step,
    steps=3000,
    target=FINISH * PIXELS,
    confirmations=1,
    memory=False,
    normalise=False,
    exams=tuple(_exam(level, name) for level, name in enumerate(LEVELS) if level),
)
