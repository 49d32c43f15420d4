import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from evopolicy.tasks.builtin import NAMES, builtin_task, castle, make_environment, snake
from evopolicy.tasks.builtin.cartpole import sin_cos


@pytest.mark.parametrize("name", NAMES)
def test_each_is_a_registered_gymnasium_environment(name):
    check_env(
        gymnasium.make(f"evopolicy.tasks.builtin:evopolicy/{name}-v0").unwrapped, skip_render_check=True
    )


@pytest.mark.parametrize("name", NAMES)
def test_compiled_code_does_exactly_what_the_python_does(name):
    task, environment = builtin_task(name), make_environment(name)
    environment.action_space.seed(0)
    for seed in range(8):
        state, rng, seen = np.zeros(task.state), np.array([float(seed)]), np.zeros(task.observations.shape)
        task.reset(state, rng)
        observation, ended = environment.reset(seed=seed)[0], False
        while not ended:
            task.observe(state, seen)
            assert observation.tolist() == seen.astype(np.float32).tolist()
            action = environment.action_space.sample()
            observation, reward, ended, _, _ = environment.step(action)
            assert (reward, ended) == task.step(state, np.ravel(action).astype(float), rng)
            assert environment.state.tolist() == state.tolist()
            assert observation in environment.observation_space


def play(environment, choose, **start):
    observation, total, steps = environment.reset(**start)[0], 0.0, 0
    while True:
        observation, reward, ended, cut_short, _ = environment.step(choose(observation))
        total, steps = total + reward, steps + 1
        if ended or cut_short:
            return total, steps


def test_the_polynomials_are_sine_and_cosine():
    angles = np.linspace(-math.radians(40), math.radians(40), 101)
    np.testing.assert_allclose(sin_cos(angles), (np.sin(angles), np.cos(angles)), atol=1e-9, rtol=0)


def test_xor_scores_four_less_the_squared_error():
    environment = make_environment("xor")
    assert play(environment, lambda bits: [float(bits[0] != bits[1])]) == (4, 4)
    assert play(environment, lambda bits: [0.25]) == (4 - 2 * 0.25**2 - 2 * 0.75**2, 4)


def test_cartpole_follows_gymnasium():
    ours, theirs = make_environment("cartpole"), gymnasium.make("CartPole-v1").unwrapped
    for seed in range(5):
        theirs.reset(seed=seed)
        ours.reset(options={"state": theirs.state})
        for action in np.random.default_rng(seed).integers(2, size=200).tolist():
            mine, expected = ours.step(action), theirs.step(action)
            np.testing.assert_allclose(mine[0], expected[0], atol=1e-6)
            assert mine[1:3] == expected[1:3]
            if mine[2]:
                break


def test_dpnv_has_the_known_values():
    environment = make_environment("dpnv")
    environment.reset(seed=0)
    observation = environment.step([1.0])[0]
    expected = (0.001935, 0.193470, 0.075876, -0.266523, -0.029148, -2.928553)
    np.testing.assert_allclose(environment.state, expected, atol=1e-6)
    np.testing.assert_allclose(observation, (0.001935 / 4.8, 0.075876 / 0.52, -0.029148 / 0.52), atol=2e-6)
    assert play(environment, lambda _: [0.0]) == (21, 22)
    assert play(environment, lambda _: [1.0]) == (4, 5)


def test_dpnv_is_examined_on_the_625_standard_starts():
    (exam,) = builtin_task("dpnv").exams
    assert (len(np.unique(exam.starts, axis=0)), exam.needed, exam.steps) == (625, 200, 1000)
    reach = 0.9 * np.array([2.16, 1.35, math.radians(3.6), math.radians(8.6), 0, 0])
    np.testing.assert_allclose([exam.starts.min(axis=0), exam.starts.max(axis=0)], [-reach, reach])


def test_snake_agrees_with_a_game_that_keeps_its_body_in_a_list():
    environment, moves, apples = make_environment("snake"), [(0, -1), (1, 0), (0, 1), (-1, 0)], 0
    for seed in range(10):
        observation, ended = environment.reset(seed=seed)[0], False
        body, heading = [(5, 5), (4, 5), (3, 5)], 1
        while not ended:
            apple = divmod(int(environment.state[snake.APPLE]), 10)[::-1]
            headings = [(heading + turn) % 4 for turn in (0, -1, 1)]
            cells = [(body[0][0] + moves[way][0], body[0][1] + moves[way][1]) for way in headings]
            deadly = [cell in body[:-1] or not 0 <= min(cell) <= max(cell) < 10 for cell in cells]
            sides = [
                apple[1] < body[0][1],
                apple[1] > body[0][1],
                apple[0] < body[0][0],
                apple[0] > body[0][0],
            ]
            assert apple not in body
            assert observation.tolist() == deadly + [heading == way for way in range(4)] + sides
            action = min(range(3), key=lambda turn: (deadly[turn], math.dist(cells[turn], apple)))
            observation, reward, ended, _, _ = environment.step(action)
            assert (reward, ended) == (cells[action] == apple, deadly[action])
            body, heading = [cells[action], *(body if reward else body[:-1])], headings[action]
            apples += reward
    assert apples > 150


def test_a_circling_snake_starves():
    assert play(make_environment("snake"), lambda _: 1, seed=3) == (0, 100)


def leap(run, hold):
    """The height and length of a jump on the flat end of the first level."""
    environment, start = make_environment("castle"), np.zeros(castle.STATE)
    start[[castle.X, castle.Y]] = 143.5, 7.5
    environment.reset(options={"state": start})
    for _ in range(15):
        environment.step([0, 1, 0, run])
    before, path = environment.state[:2].copy(), []
    while not path or not environment.state[castle.STANDING]:
        environment.step([0, 1, hold or not path, run])
        path.append(environment.state[:2] - before)
    return -np.min(path, axis=0)[1], path[-1][0]


def test_a_run_up_and_a_held_button_jump_higher_and_further():
    tapped, walked, ran = leap(run=0, hold=0), leap(run=0, hold=1), leap(run=1, hold=1)
    assert tapped[0] < walked[0] < ran[0] < 4
    assert tapped[1] < walked[1] < 4 < ran[1]


def test_the_castle_ends_in_lava_or_after_standing_still():
    environment = make_environment("castle")
    distance, _ = play(environment, lambda _: [0, 1, 0, 0])
    assert 8 * 16 < distance < 10 * 16  # the first pit
    assert play(environment, lambda _: [0, 0, 0, 0]) == (2.5 * 16, 61)


def test_a_guard_is_seen_and_kills_on_touch():
    environment, start = make_environment("castle"), np.zeros(castle.STATE)
    start[[castle.X, castle.Y]] = castle.HAZARDS[0, :2]
    views = []
    _, steps = play(environment, lambda seen: views.append(seen[21:28]) or [0] * 4, options={"state": start})
    assert steps < castle.PATIENCE
    assert all(view.tolist().count(-1) == 1 for view in views)


@pytest.mark.parametrize("level", range(3))
def test_every_level_can_be_finished(level):
    """By a beam search over the buttons, which holds each choice for four steps."""
    environment, start = make_environment("castle"), np.zeros(castle.STATE)
    start[[castle.X, castle.Y, castle.LEVEL]] = castle.START, 7.5, level
    beam = [start]
    for _ in range(400):
        reached = {}
        for state in beam:
            for buttons in ([0, 1, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 1, 0]):
                environment.reset(options={"state": state})
                ended = any(environment.step(buttons)[2] for _ in range(4))
                now = environment.state
                if now[castle.X] >= castle.FINISH:
                    return
                if not ended:
                    reached.setdefault(tuple(np.round(now[:4] * (2, 2, 10, 5)).tolist()), now.copy())
        beam = [reached[key] for key in sorted(reached, reverse=True)[:150]]
    pytest.fail("no way through")
