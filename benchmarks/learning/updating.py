"""Three rounds of explore and `update` in confounded worlds.

python -m benchmarks.learning.updating SEEDS [WORLD...]
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import evopolicy
from benchmarks.learning.worlds import WORLDS, World
from benchmarks.tables.common import print_table, silence

HISTORY, DEPLOYED, SHARE, ROUNDS = 10_000, 6000, 0.3, 3
QUICK = {
    "generations": 10,
    "conditions": 0,
    "threads": 1,
}  # these policies are simple, and rules are not the subject


def rounds(world: World, seed: int) -> Iterator[dict[str, Any]]:
    rng, first = np.random.default_rng(seed), world.first_practice
    run = evopolicy.fit(table := world.history(HISTORY, rng), **world.problem, seed=seed, **QUICK)
    value = previous = world.policy_value(run)
    for number in range(ROUNDS + 1):
        if number:
            table = world.deploy(run, DEPLOYED, SHARE, rng)
            run = evopolicy.update(run, table, seed=seed, threads=1)
            previous, value = value, world.policy_value(run)
        policy = next(each for each in run.summary["policies"] if each["id"] == run.recommended)
        gain, truth = policy["gain"]["spend"], value - world.value(table)
        versus = run.summary.get("update", {}).get("previous") or {}
        yield {
            "gain": value - first,
            "verdict": run.verdict,
            "false": run.verdict == "better" and not (value > first and truth > 0),
            "covered": bool(gain) and gain["low"] <= truth <= gain["high"],
            "false previous": versus.get("verdict") == "better" and value <= previous,
        }


def rows(seeds: int, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    for name in names:
        world = WORLDS[name]
        for number, runs in enumerate(
            zip(*(list(rounds(world, seed)) for seed in range(seeds)), strict=True)
        ):
            verdicts = Counter(run["verdict"] for run in runs).most_common()
            yield {
                "world": name,
                "round": number or "fit",
                "true gain": float(np.mean([run["gain"] for run in runs])),
                "possible": world.optimum - world.first_practice,
                "truly better": sum(run["gain"] > 0 for run in runs),
                "verdicts": ", ".join(f"{count} {verdict}" for verdict, count in verdicts),
                "false `better`": sum(run["false"] for run in runs),
                "false over previous": sum(run["false previous"] for run in runs),
                "interval covers": sum(run["covered"] for run in runs),
            }


if __name__ == "__main__":
    silence()
    print_table(rows(int(sys.argv[1]), sys.argv[2:] or WORLDS))
