"""Time to solve with the defaults: `python -m benchmarks.tasks.solving TASK... [--only WHO] [--log FILE]`.

Both sides use all cores, and their clocks start once their workers are up. A run that reaches its cap
counts as a failure that took the cap.
"""

import argparse
import json
import multiprocessing
import random
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tasks import peers


class Job(NamedTuple):
    task: str
    target: float | None
    cap: float
    peer_cap: float | None = None


JOBS = {
    "dpnv-3000": Job("dpnv", 3000, 2, 2),
    "dpnv": Job("dpnv", None, 60),
    "snake": Job("snake", 20, 30),
    "castle": Job("castle", None, 120),
    "xor": Job("xor", None, 10),
    "CartPole-v1": Job("gym:CartPole-v1", 475, 15, 15),
    "LunarLander-v3": Job("gym:LunarLander-v3", 200, 40, 40),
}
CHECK_SEEDS = range(10**6, 10**6 + 100)


@cache
def _environment(task: str) -> Any:
    name = task.removeprefix("gym:") if ":" in task else f"evopolicy/{task}-v0"
    return gymnasium.make(name, disable_env_checker=True)


def episode(task: str, act: Any, seed: int) -> float:
    environment = _environment(task)
    observation, total = environment.reset(seed=seed)[0], 0.0
    while True:
        observation, reward, ended, cut_short, _ = environment.step(act(observation))
        total += reward
        if ended or cut_short:
            return total


def ours(job: Job, seed: int) -> dict[str, Any]:
    run = evopolicy.evolve(job.task, target=job.target, seconds=job.cap, seed=seed)
    result, policy = (
        run.summary | {name: exam["fitness"] for name, exam in run.summary["exams"].items()},
        run.policy(),
    )
    if job.task == "dpnv":
        result["625 starts"] = run.summary["exams"]["625 starts"]["passed"]
    elif job.task not in ("xor", "castle"):
        result["check"] = np.mean(
            [policy.reset() or episode(job.task, policy.act, seed) for seed in CHECK_SEEDS]
        )
    return result


def _neat_episode(job: Job, config: Any, genome: Any, seed: int) -> float:
    network = peers.neat_network(genome, config)
    if job.task == "dpnv":
        return peers.balance_in_python(network.activate, int(job.target) + 1) - 1

    def act(observation: Any) -> int:
        outputs = network.activate(observation.tolist())
        return outputs.index(max(outputs))

    return episode(job.task, act, seed)


def neat(job: Job, seed: int) -> dict[str, Any]:
    """One episode an evaluation, like ours. A champion needs the target on 100 fresh episodes, with no margin."""
    sizes = (3, 1)
    if job.task != "dpnv":
        sizes = (_environment(job.task).observation_space.shape[0], _environment(job.task).action_space.n)
    population = peers.neat_population(*sizes, 150, job.task == "dpnv", seed)
    play = partial(_neat_episode, job, population.config)
    result: dict[str, Any] = {"solved": False, "evaluations": 0}

    def confirmed(genome: Any) -> bool:
        returns: list[float] = []
        for look in (1,) if job.task == "dpnv" else (2, 8, 32, 100):
            returns += pool.starmap(
                play, [(genome, random.getrandbits(31)) for _ in range(look - len(returns))]
            )
            if np.mean(returns) < job.target:
                return False
        return True

    def judge(genomes: Any, _: Any) -> None:
        shared = random.getrandbits(31)
        scores = pool.starmap(play, [(genome, shared) for _, genome in genomes])
        for (_, genome), score in zip(genomes, scores, strict=True):
            genome.fitness = score
        best = genomes[np.argmax(scores)][1]
        result["evaluations"] += len(genomes)
        result["neurons"], result["solved"] = len(best.nodes), best.fitness >= job.target and confirmed(best)

    with multiprocessing.get_context("fork").Pool() as pool:
        started = time.perf_counter()
        while not result["solved"] and time.perf_counter() - started < job.peer_cap:
            population.run(judge, 1)
        return result | {"seconds": time.perf_counter() - started}


def rows(names: list[str], only: str | None, seeds: range, log: Path | None) -> Iterator[dict[str, Any]]:
    known = json.loads(log.read_text()) if log and log.exists() else {}
    for name in names:
        job = JOBS[name]
        for who, solve in (("evopolicy", ours), ("neat-python", neat)):
            if only not in (None, who) or (solve is neat and not job.peer_cap):
                continue
            runs = []
            for seed in seeds:
                if (key := f"{name} {who} {seed}") not in known:
                    known[key] = solve(job, seed)
                    if log:
                        log.write_text(json.dumps(known, default=float))
                runs.append(known[key])
            extras = [key for key in ("625 starts", "check", "moat", "tower") if key in runs[0]]
            yield {
                "Task": name,
                "": who,
                "Solved": f"{sum(run['solved'] for run in runs)} of {len(runs)}",
                **{key: _spread(runs, key) for key in ("seconds", "evaluations", "neurons")},
                "Also": "; ".join(f"{key} {_spread(runs, key)}" for key in extras),
                "Seconds by seed": " ".join(
                    f"{run['seconds']:.3g}" + "*" * (not run["solved"]) for run in runs
                ),
            }


def _spread(runs: list[dict[str, Any]], key: str) -> str:
    values = [run[key] for run in runs]
    middle, low, high = (
        f"{x:.3g}" if x < 100 else f"{x:,.0f}" for x in (median(values), min(values), max(values))
    )
    return f"{middle} ({low} to {high})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=JOBS)
    parser.add_argument("--only", choices=("evopolicy", "neat-python"))
    parser.add_argument(
        "--seeds", nargs=2, type=int, default=(0, 10), help="the first, and one past the last"
    )
    parser.add_argument(
        "--log", type=Path, help="keeps each finished run, so that a later call goes on from there"
    )
    arguments = parser.parse_args()
    silence()
    print_table(rows(arguments.tasks, arguments.only, range(*arguments.seeds), arguments.log))
