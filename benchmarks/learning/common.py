"""The tasks, the outside check and the result files that every method shares."""

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import evopolicy.tasks.builtin  # noqa: F401  (registers the built-in tasks with Gymnasium)

warnings.filterwarnings("ignore", message=".*out of date.*")

RESULTS = Path("runs/benchmarks/learning")
FRESH_EPISODES, _FIRST_LOOK, _FRESH_SEED = 100, 10, 10**9


class Benchmark(NamedTuple):
    task: str  # as `learn` takes it
    environment: str
    goal: float
    best: float  # no episode can earn more; regret is measured from it
    episodes: int  # the budget of `learn`


BENCHMARKS = {
    "cartpole": Benchmark("gym:CartPole-v0", "CartPole-v0", 195, 200, 20),
    "pendulum": Benchmark("gym:Pendulum-v1", "Pendulum-v1", -250, 0, 20),
    "sine": Benchmark("sine", "evopolicy/sine-v0", -1, 0, 75),
    "flappy": Benchmark("flappy", "evopolicy/flappy-v0", 20, 26, 400),
}
Act = Callable[[np.ndarray], Sequence[Any]]  # a batch of observations -> their actions


def fresh_returns(benchmark: Benchmark, act: Act, count: int = FRESH_EPISODES, batch: int = 0) -> np.ndarray:
    """Returns on episodes that no method learns from or is charged for. Each `batch` has other starts."""
    games = [gymnasium.make(benchmark.environment, disable_env_checker=True) for _ in range(count)]
    first = _FRESH_SEED + batch * FRESH_EPISODES
    seen = {index: game.reset(seed=first + index)[0] for index, game in enumerate(games)}
    returns = np.zeros(count)
    while seen:
        for index, action in zip(list(seen), act(np.array(list(seen.values()))), strict=True):
            seen[index], reward, ended, cut_short, _ = games[index].step(action)
            returns[index] += reward
            if ended or cut_short:
                del seen[index]
    return returns


def reaches_goal(benchmark: Benchmark, act: Act) -> bool:
    """The free check that stops a method. A short first look drops hopeless policies."""
    look = fresh_returns(benchmark, act, _FIRST_LOOK, batch=1)
    if look.mean() + 2 * look.std() / np.sqrt(_FIRST_LOOK) < benchmark.goal:
        return False
    return bool(fresh_returns(benchmark, act, batch=1).mean() >= benchmark.goal)


def record(name: str, method: str, seed: int, act: Act, returns: Sequence[float], **facts: Any) -> None:
    """Keep one run: the `returns` of the episodes that it paid for, and how good its policy truly is."""
    benchmark = BENCHMARKS[name]
    result = {
        "episodes": len(returns),
        "reward": fresh_returns(benchmark, act).mean(),
        "regret": float(np.sum(benchmark.best - np.asarray(returns))),
        **facts,
    }
    print(name, method, seed, {key: value for key, value in result.items() if np.isscalar(value)}, flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.{method}.{seed}.json").write_text(json.dumps(result | {"returns": list(returns)}))


def results(name: str, method: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob(f"{name}.{method}.*.json"))]
