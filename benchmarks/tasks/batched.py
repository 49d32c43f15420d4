"""Against evosax on gymnax: `python -m benchmarks.tasks.batched SECONDS TASK... [--only WHO]`.

Each side searches for SECONDS with no target, and its policy is scored off the clock, on 256 fresh episodes,
each time that the clock has doubled. The clock is CPU time or, on an accelerator, wall time. It starts
once the first generation's code is compiled, and so includes our compiling for networks that have grown.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.tables.common import print_table, silence
from evopolicy.control.options import Options, Parts
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.judges.task import TaskJudge
from evopolicy.search.loop import Budget, run_search
from evopolicy.tasks.catalog import open_task
from evopolicy.threads import reproducible_threads

SHARES, SEEDS, EPISODES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1), (0, 1, 2), 256
STRATEGIES, HIDDEN, SIGMA, RATE = ("Open_ES", "PGPE", "SNES", "Sep_CMA_ES"), 32, 0.1, 0.02

type Searcher = tuple[Callable[[], int], Callable[[], float]]
"""One plays a generation and gives its steps, and the other scores the present policy."""


def ours(name: str, seed: int, population: int | None) -> Searcher:
    """`evolve`'s own steps, with its defaults."""
    task, parts = (
        replace(open_task(f"gymnax:{name}"), target=None),
        Parts(Options(population=population), "graph", None),
    )
    genome, coding = parts.genome_for(task, calibrate(task, seed)[0], seed)
    judge = TaskJudge(task, genome, open_worker(task, genome, coding, 1), task.episodes)
    strategy, search, _ = parts.strategy_for(judge, seed)

    def generation() -> int:
        nonlocal search
        search = run_search(strategy, judge, search, Budget(search.generations + 1))
        return judge.generation_steps

    def score() -> float:
        checker = replace(judge, task=replace(task, confirmations=EPISODES))
        return checker.final_check(strategy.result(search.state), np.random.default_rng(seed)).estimate.mean

    return generation, score


@cache
def _problems(name: str) -> tuple[Any, Any]:
    """To train on and to score on. Observations are normalised, but for MinAtar's, which are bits."""
    import gymnax
    from evosax.problems import GymnaxProblem
    from evosax.problems.networks import MLP, tanh_output_fn

    class Flat(MLP):
        def __call__(self, observation: Any, key: Any = None) -> Any:
            return super().__call__(observation.ravel(), key)

    environment, parameters = gymnax.make(name)
    space, is_grid = environment.action_space(parameters), name.endswith("MinAtar")
    if hasattr(space, "n"):
        policy = Flat((HIDDEN, space.n), output_fn=lambda outputs, _: outputs.argmax())
    else:
        policy = Flat((HIDDEN, *space.shape), output_fn=lambda *given: space.high * tanh_output_fn(*given))
    problem = partial(GymnaxProblem, name, policy, use_normalize_obs=not is_grid)
    training, testing = problem(num_rollouts=1 if is_grid else 4), problem(num_rollouts=EPISODES)
    return training, jax.jit(lambda *given: testing.eval(*given)[0])


@cache
def _evosax(name: str, kind: str, population: int) -> tuple[Any, Any, Any]:
    import evosax.algorithms

    problem, adam = _problems(name)[0], {"optimizer": optax.adam(RATE)}
    options = {"Open_ES": adam | {"std_schedule": optax.constant_schedule(SIGMA)}, "PGPE": adam}.get(kind, {})
    strategy = getattr(evosax.algorithms, kind)(population, problem.sample(jax.random.key(0)), **options)
    settings = strategy.default_params
    settings = settings.replace(std_init=SIGMA) if hasattr(settings, "std_init") else settings

    @jax.jit
    def generation(key: Any, state: Any, seen: Any) -> Any:
        key, asking, playing, telling = jax.random.split(key, 4)
        children, state = strategy.ask(asking, state, settings)
        returns, seen, _ = problem.eval(playing, children, seen)
        return key, strategy.tell(telling, children, -returns, state, settings)[0], seen

    return strategy, settings, generation


def evosax_searcher(kind: str, name: str, seed: int, population: int | None) -> Searcher:
    (problem, test), key = _problems(name), jax.random.key(seed)
    strategy, settings, advance = _evosax(name, kind, population or 64)
    carried = (key, strategy.init(key, problem.sample(key), settings), problem.init(key))
    jax.block_until_ready(advance(*advance(*carried)))  # the second call has other types

    def generation() -> int:
        nonlocal carried
        carried = jax.block_until_ready(advance(*carried))
        return strategy.population_size * problem.num_rollouts * problem.episode_length

    def score() -> float:
        centre = jax.tree.map(lambda leaf: leaf[None], strategy.get_mean(carried[1]))
        return float(test(jax.random.key(10**6 + seed), centre, carried[2])[0])

    return generation, score


def curve(searcher: Searcher, seconds: float) -> list[float]:
    """The score at each share of the time, and then the steps a second."""
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    (generation, score), spent, steps, scores = searcher, 0.0, 0, []
    for share in SHARES:
        while spent < share * seconds:
            started = clock()
            steps += generation()
            spent += clock() - started
        scores.append(score())
    return [*scores, steps / spent]


def rows(
    names: list[str], seconds: float, only: list[str], population: int | None
) -> Iterator[dict[str, Any]]:
    sides = {"evopolicy": ours} | {kind: partial(evosax_searcher, kind) for kind in STRATEGIES}
    for name in names:
        for who in only or sides:
            runs = np.array([curve(sides[who](name, seed, population), seconds) for seed in SEEDS])
            means = {
                f"{share * seconds:g} s": f"{mean:.1f}"
                for share, mean in zip(SHARES, runs.mean(0), strict=False)
            }
            by_seed = {
                label: ", ".join(f"{score:.1f}" for score in runs[:, at])
                for label, at in (("Half", -3), ("End", -2))
            }
            yield {"Task": name, "": who, **means, **by_seed, "Steps/s": f"{runs[:, -1].mean():,.0f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--only", nargs="+", choices=("evopolicy", *STRATEGIES))
    parser.add_argument("--population", type=int, help="for both sides")
    arguments = parser.parse_args()
    silence()
    with reproducible_threads(1):
        print_table(rows(arguments.tasks, arguments.seconds, arguments.only, arguments.population))
