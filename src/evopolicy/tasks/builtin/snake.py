"""Snake on a walled 10 x 10 board. The return is the apples eaten.

It sees danger ahead, to the left and to the right, its heading, and on which sides the apple lies.
It goes straight on (0), left (1) or right (2), and starves after 100 steps without an apple.
"""

from gymnasium.spaces import Box, Discrete

from evopolicy.runs.record import Array
from evopolicy.tasks import Task, below

SIDE, START_LENGTH, PATIENCE = 10, 3, 100
CELLS = SIDE * SIDE
# The board holds the time at which the head last entered each cell, so the tail needs no moving.
X, Y, HEADING, LENGTH, TIME, HUNGER, APPLE, BOARD = range(8)
EAST, SOUTH = (0, 1, 0, -1), (-1, 0, 1, 0)  # by heading: up, right, down, left
TURNS = (0, 3, 1)
PAPER_ENSEMBLE = "outputs"


def is_deadly(state: Array, heading: int) -> bool:
    """Whether a move that way hits a wall or the body. The tip of the tail moves out of the way."""
    x, y = int(state[X]) + EAST[heading], int(state[Y]) + SOUTH[heading]
    if not (0 <= x < SIDE and 0 <= y < SIDE):
        return True
    return state[BOARD + y * SIDE + x] > state[TIME] - state[LENGTH] + 1


def place_apple(state: Array, rng: Array) -> None:
    cell = below(rng, CELLS)
    while state[BOARD + cell] > state[TIME] - state[LENGTH]:
        cell = below(rng, CELLS)
    state[APPLE] = cell


def reset(state: Array, rng: Array) -> None:
    state[X], state[Y], state[HEADING] = SIDE // 2, SIDE // 2, 1
    state[LENGTH] = state[TIME] = START_LENGTH
    for age in range(START_LENGTH):
        state[BOARD + SIDE // 2 * (SIDE + 1) - age] = START_LENGTH - age
    place_apple(state, rng)


def observe(state: Array, observation: Array) -> None:
    heading = int(state[HEADING])
    for index in range(3):
        observation[index] = is_deadly(state, (heading + TURNS[index]) & 3)
    for index in range(4):
        observation[3 + index] = heading == index
    y, x = divmod(int(state[APPLE]), SIDE)
    observation[7], observation[8] = y < state[Y], y > state[Y]
    observation[9], observation[10] = x < state[X], x > state[X]


def step(state: Array, action: Array, rng: Array) -> tuple[float, bool]:
    heading = (int(state[HEADING]) + TURNS[int(action[0])]) & 3
    if is_deadly(state, heading):
        return 0.0, True
    state[X], state[Y], state[HEADING] = state[X] + EAST[heading], state[Y] + SOUTH[heading], heading
    state[TIME] += 1
    state[HUNGER] += 1
    cell = int(state[Y] * SIDE + state[X])
    state[BOARD + cell] = state[TIME]
    if cell != state[APPLE]:
        return 0.0, state[HUNGER] >= PATIENCE
    state[LENGTH], state[HUNGER] = state[LENGTH] + 1, 0
    if state[LENGTH] == CELLS:
        return 1.0, True
    place_apple(state, rng)
    return 1.0, False


SCENE = ("SIDE", "START_LENGTH")
TASK = Task(
    name="snake",
    state=BOARD + CELLS,
    observations=Box(0, 1, (11,)),
    actions=Discrete(3),
    reset=reset,
    observe=observe,
    step=step,
    steps=CELLS * PATIENCE,
    target=20,
    episodes=3,
    memory=False,
    normalise=False,
)
