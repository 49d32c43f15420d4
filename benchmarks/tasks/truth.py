"""Are runs that say `solved` truly solved? `python -m benchmarks.tasks.truth COMMAND RUNS [FIRST_SEED]`.

The jobs take turns. Their targets and budgets leave the outcome in doubt. The truth is the returned
policy's mean on 20,000 further episodes.
"""

import sys
from collections import Counter
from contextlib import closing
from typing import Any

import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.results.task_run import TaskRun
from evopolicy.tasks.catalog import open_task

EPISODES = 20_000
JOBS: dict[str, list[dict[str, Any]]] = {
    "evolve": [
        {"task": "sine", "target": -1, "generations": 100},
        {"task": "snake", "target": 24, "generations": 100},
        {"task": "flappy", "target": 18, "generations": 100},
        {"task": "cartpole", "target": 495, "generations": 3},
    ],
    "learn": [
        {"task": "sine", "target": -1, "episodes": 30, "generations": 10},
        {"task": "sine", "target": -2, "episodes": 40, "generations": 10},
        {"task": "cartpole", "target": 195, "steps": 200, "episodes": 20, "generations": 2},
        {"task": "cartpole", "target": 475, "episodes": 20, "generations": 2},
    ],
}


def true_mean(run: TaskRun, job: dict[str, Any]) -> float:
    task, policy = open_task(job["task"], target=job["target"], steps=job.get("steps")), run.policy()
    with closing(open_worker(task, policy.genome, policy.coding, 1)) as worker:
        return float(worker.play(policy.individual, 1e9 + np.arange(EPISODES), task.steps).means[0, 0])


def tally(command: str, job: dict[str, Any], seed: int) -> Counter[str]:
    run = getattr(evopolicy, command)(**job, seed=seed, threads=1)
    verdict, interval, truth = run.summary["verdict"], run.summary["interval"], true_mean(run, job)
    print(seed, job, verdict, run.summary["episodes"], interval, truth, file=sys.stderr)
    facts = {
        "Runs": True,
        "At target": truth >= job["target"],
        "Say solved": verdict == "solved",
        "Truly solved": verdict == "solved" and truth >= job["target"],
        "Not confirmed": verdict == "not confirmed",
        "Intervals": bool(interval),
        "Hold the truth": bool(interval) and interval[0] <= truth <= interval[1],
    }
    return Counter({name: int(holds) for name, holds in facts.items()})


def main(command: str, runs: int, first: int = 0) -> None:
    jobs, tallies = JOBS[command], dict[str, Counter[str]]()
    for seed in range(first, first + runs):
        found = tally(command, job := jobs[seed % len(jobs)], seed)
        for name in ("all", str(job)):
            tallies.setdefault(name, Counter()).update(found)
    print_table({"Job": name, **counts} for name, counts in tallies.items())


if __name__ == "__main__":
    silence()
    main(sys.argv[1], *map(int, sys.argv[2:]))
