"""Time to solve with the defaults: `python -m benchmarks.tasks.solving TASK... [--only WHO] [--log FILE]`.

Both sides use one thread and are timed in CPU seconds. They take turns seed by seed, so that a busy spell
slows both. A run that reaches its cap counts as a failure with the time it took.
"""

import argparse
import itertools
import json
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
from evopolicy.judges.confirmation import Confirmation, Untrained


class Peer(NamedTuple):
    """neat-python's settings."""

    population: int = 150
    connected: bool = False  # whether the first networks have all direct links, or half of them
    sequential: bool = True  # whether it may confirm a champion as early as we do, or plays all 100

    def __str__(self) -> str:
        words = ", connected" * self.connected + ", our confirmation" * self.sequential
        return f"neat-python, {self.population}{words}"


class Job(NamedTuple):
    task: str
    target: float | None
    cap: float
    peer_cap: float = 0.0
    peers: tuple[Peer, ...] = ()


_PEERS = (Peer(), Peer(50, connected=True))
JOBS = {
    "dpnv-3000": Job("dpnv", 3000, 10, 10, (Peer(connected=True, sequential=False),)),
    "dpnv": Job("dpnv", None, 60),
    "snake": Job("snake", 20, 30),
    "castle": Job("castle", None, 120),
    "xor": Job("xor", None, 10),
    "CartPole-v1": Job(
        "gym:CartPole-v1", 475, 15, 15, (Peer(sequential=False), Peer(50, True, False), *_PEERS)
    ),
    "LunarLander-v3": Job("gym:LunarLander-v3", 200, 300, 35, _PEERS),
}
CHECK_SEEDS, CONFIRMATIONS = range(10**6, 10**6 + 100), 100


@cache
def _environment(task: str) -> Any:
    name = task.removeprefix("gym:") if ":" in task else f"evopolicy/{task}-v0"
    return gymnasium.make(name, disable_env_checker=True)


def episode(task: str, act: Any, seed: int) -> tuple[float, int]:
    """Its return and its length."""
    environment = _environment(task)
    observation, total, step = environment.reset(seed=seed)[0], 0.0, environment.step
    for length in itertools.count(1):  # noqa: B007
        observation, reward, ended, cut_short, _ = step(act(observation))
        total += reward
        if ended or cut_short:
            break
    return total, length


@cache
def _warm_up(task: str) -> None:
    evopolicy.evolve(task, generations=1, confirmations=1, threads=1)


def ours(job: Job, seed: int) -> dict[str, Any]:
    """The clock covers the whole call, from opening the task to the final check."""
    _warm_up(job.task)
    started = time.process_time()
    run = evopolicy.evolve(job.task, target=job.target, seconds=job.cap, seed=seed, threads=1)
    result, policy = run.summary | {"seconds": time.process_time() - started}, run.policy()
    result |= {name: exam["fitness"] for name, exam in run.summary["exams"].items()}
    if job.task == "dpnv":
        result["625 starts"] = run.summary["exams"]["625 starts"]["passed"]
    elif job.task not in ("xor", "castle"):
        checks = [policy.reset() or episode(job.task, policy.act, seed)[0] for seed in CHECK_SEEDS]
        result["check"] = np.mean(checks)
    return result


def _neat_episode(job: Job, network: Any, seed: int) -> tuple[float, int]:
    if job.task == "dpnv":
        network.reset()
        length = peers.balance_in_python(network.activate, int(job.target) + 1)
        return length - 1, length

    def act(observation: Any) -> int:
        outputs = network.activate(observation.tolist())
        return outputs.index(max(outputs))

    return episode(job.task, act, seed)


def neat(peer: Peer, job: Job, seed: int) -> dict[str, Any]:
    """One episode an evaluation, like ours. Without our test, its champions need no margin."""
    started, sizes = time.process_time(), (3, 1)
    if job.task != "dpnv":
        sizes = (_environment(job.task).observation_space.shape[0], _environment(job.task).action_space.n)
    population = peers.neat_population(*sizes, peer.population, job.task == "dpnv", seed, peer.connected)
    result: dict[str, Any] = {"solved": False, "evaluations": 0, "steps": 0}
    first_scores: list[float] = []

    def play(genome: Any, seeds: list[int]) -> list[float]:
        network = peers.neat_network(genome, population.config)
        returns, lengths = zip(*(_neat_episode(job, network, seed) for seed in seeds), strict=True)
        result["steps"] += sum(lengths)
        return list(returns)

    def confirmed(genome: Any) -> bool:
        def fresh(count: int) -> Any:
            return np.array(play(genome, _fresh_seeds(count)))

        if peer.sequential:
            test = Confirmation(lambda: Untrained(min(first_scores)))
            return test.sequential(fresh, job.target, CONFIRMATIONS)[0] is not None
        returns = np.empty(0)
        for look in (2, 8, 16, 32, 48, 64, 80, CONFIRMATIONS):
            if (returns := np.append(returns, fresh(look - len(returns)))).mean() < job.target:
                return False
        return True

    def judge(genomes: Any, _: Any) -> None:
        shared = _fresh_seeds(1)
        for _, genome in genomes:
            genome.fitness = play(genome, shared)[0]
        if not first_scores:
            first_scores.extend(genome.fitness for _, genome in genomes[:8])
        best = max((genome for _, genome in genomes), key=lambda genome: genome.fitness)
        result["evaluations"] += len(genomes)
        result["neurons"], result["champion"] = len(best.nodes), best
        result["solved"] = bool(best.fitness >= job.target) and (job.task == "dpnv" or confirmed(best))
        result["seconds"] = time.process_time() - started

    while not result["solved"] and result.get("seconds", 0) < job.peer_cap:
        population.run(judge, 1)
    network = peers.neat_network(result.pop("champion"), population.config)
    if result["solved"] and job.task != "dpnv":
        result["check"] = np.mean([_neat_episode(job, network, seed)[0] for seed in CHECK_SEEDS])
    return result


def _fresh_seeds(count: int) -> list[int]:
    return [random.getrandbits(31) for _ in range(count)]


def rows(names: list[str], only: str | None, seeds: range, log: Path | None) -> Iterator[dict[str, Any]]:
    known = json.loads(log.read_text()) if log and log.exists() else {}
    for name in names:
        job = JOBS[name]
        solvers = {"evopolicy": ours} | {str(peer): partial(neat, peer) for peer in job.peers}
        sides = [who for who in solvers if who.startswith(only or "")]
        for seed, who in itertools.product(seeds, sides):
            if (key := f"{name} {who} {seed}") not in known:
                known[key] = solvers[who](job, seed)
                if log:
                    log.write_text(json.dumps(known, default=float))
        for who in sides:
            runs = [known[f"{name} {who} {seed}"] for seed in seeds]
            extras = [
                key for key in ("625 starts", "check", "moat", "tower") if any(key in run for run in runs)
            ]
            yield {
                "Task": name,
                "": who,
                "Solved": f"{sum(run['solved'] for run in runs)} of {len(runs)}",
                **{key: _spread(runs, key) for key in ("seconds", "steps", "evaluations", "neurons")},
                "Also": "; ".join(f"{key} {_spread(runs, key)}" for key in extras),
                "Seconds by seed": " ".join(
                    f"{run['seconds']:.3g}" + "*" * (not run["solved"]) for run in runs
                ),
            }


def _spread(runs: list[dict[str, Any]], key: str) -> str:
    values = [run[key] for run in runs if key in run]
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
