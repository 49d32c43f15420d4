"""`learn`, and direct evolution: python -m benchmarks.learning.ours TASK METHOD SEED...

METHOD is one of LEARNERS, or direct-K for direct evolution with K episodes an evaluation.
"""

import logging
import sys
import time
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from benchmarks.learning.common import BENCHMARKS, FRESH_EPISODES, Act, reaches_goal, record
from evopolicy import Learner
from evopolicy.control.options import Options
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.judges.task import TaskJudge
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.search.alf import Alf
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.tasks.catalog import open_task
from evopolicy.threads import use_threads

LEARNERS: dict[str, dict[str, str]] = {
    "learn": {},
    "return": {"predictor": "return"},
    "graph": {"genome": "graph"},
}
MOST_DIRECT_EPISODES = {"cartpole": 5000, "pendulum": 3000, "sine": 100_000, "flappy": 200_000}
IMAGINED_FRAMES, _IMAGINED_COURSES, _JUMP = 300, 16, 40


def acting(policy: TaskPolicy) -> Act:
    return lambda rows: [policy.coding.actions.member(numbers) for numbers in policy.act_on_rows(rows)]


def play(learner: Learner, game: gymnasium.Env, seed: int) -> None:
    policy, observations, actions, rewards = learner.ask(), [game.reset(seed=seed)[0]], [], []
    policy.reset()
    ended = cut_short = False
    while not (ended or cut_short):
        actions.append(policy.act(observations[-1]))
        observation, reward, ended, cut_short, _ = game.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    learner.tell(observations, actions, rewards, ended)


def imagined_gates(learner: Learner, game: gymnasium.Env) -> list[list[list[float]]]:
    """For some courses that the predictor makes up: each gate's frame, top and bottom as the bird leaves it."""
    latest, start = learner.progress.round, game.reset(seed=0)[0]
    judge, champion = latest.judge(learner.progress.experience), latest.policies.policy(0).individual
    states = judge.imagine(champion, start, IMAGINED_FRAMES, np.random.default_rng(0))[0]
    return [
        [
            [int(frame), *course[frame, 3:5].tolist()]
            for frame in np.flatnonzero(np.diff(course[:, 2]) > _JUMP)
        ]
        for course in states.transpose(2, 0, 1)[:_IMAGINED_COURSES]
    ]


def run_learner(name: str, method: str, seed: int) -> None:
    """It stops by its own checks, which it pays for. `reached` is when the free check would have stopped it."""
    benchmark, rng = BENCHMARKS[name], np.random.default_rng(seed)
    game = gymnasium.make(benchmark.environment)
    options = {"episodes": benchmark.episodes, "target": benchmark.goal, "seed": seed, **LEARNERS[method]}
    learner = Learner(game.observation_space, game.action_space, **options)
    seconds, seen, reached, courses = 0.0, 0, None, []
    while not learner.done:
        before, started = learner.progress.log, time.process_time()
        play(learner, game, int(rng.integers(2**31)))
        seconds += time.process_time() - started
        if (latest := learner.progress.round) and latest.number > seen:
            seen = latest.number
            if reached is None and reaches_goal(benchmark, acting(latest.policies.policy(0))):
                reached = (len(before), sum(episode.steps for episode in before))
            if name == "flappy" and method != "return":
                courses.append({"episodes": len(before), "gates": imagined_gates(learner, game)})
    run, returns = learner.result(), [episode.reward for episode in learner.progress.log]
    facts = {key: run.summary[key] for key in ("steps", "solved")}
    record(
        name,
        method,
        seed,
        acting(run.policy()),
        returns,
        seconds=seconds,
        reached=reached,
        courses=courses,
        **facts,
    )


def run_direct(name: str, method: str, seed: int) -> None:
    """`evolve`'s search with its defaults, but its champions are checked for free, like the peers' policies."""
    benchmark, options, returns = BENCHMARKS[name], Options(), []
    task = open_task(benchmark.task, target=benchmark.goal)
    coding = calibrate(task, seed)[0]
    genome = options.genome(coding.inputs, coding.outputs, memory=False)

    class Paid(TaskJudge):
        def play(self, *arguments: Any) -> Any:
            played = super().play(*arguments)
            returns.extend(played.returns.ravel().tolist())
            return played

    with closing(open_worker(task, genome, coding, 1)) as worker:
        paid, free = (
            Paid(task, genome, worker, int(method.partition("-")[2])),
            TaskJudge(task, genome, worker, 1),
        )

        def confirm(individual: Any, rng: np.random.Generator) -> float | None:
            means = (free.play(individual, count, rng).means[0, 0] for count in (10, FRESH_EPISODES))
            return benchmark.goal if all(mean >= benchmark.goal for mean in means) else None

        strategy = Alf(genome, options.settings(genome, memory=False), benchmark.goal, confirm)
        search, started = Search(state=strategy.start(seed), seed=seed), time.process_time()
        while search.stopped != "solved" and len(returns) < MOST_DIRECT_EPISODES[name]:
            search = run_search(strategy, paid, search, Budget(search.generations + 1))
        finalists, solved = strategy.finalists(search.state), search.stopped == "solved"
        best = np.array([0 if solved else free.play(finalists, 10, search.stream(0)).means.argmax()])
    act, seconds = (
        acting(TaskPolicy(genome, genome.take(finalists, best), coding)),
        time.process_time() - started,
    )
    record(name, method, seed, act, returns, steps=paid.steps, seconds=seconds, stopped=solved)


if __name__ == "__main__":
    logging.getLogger("evopolicy").setLevel("WARNING")
    task_name, method_name, *seeds = sys.argv[1:]
    with use_threads(1):
        for given in seeds:
            (run_learner if method_name in LEARNERS else run_direct)(task_name, method_name, int(given))
