"""Evolved CartPole networks as rules, checked in Gymnasium's own CartPole-v1."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence
from evopolicy.judges.episodes import play_episode


def measure(seeds: int, episodes: int) -> Iterator[dict[str, Any]]:
    environment = gymnasium.make("CartPole-v1")
    for seed in range(seeds):
        run = evopolicy.evolve("cartpole", seed=seed)
        with tempfile.TemporaryDirectory() as folder:
            found = evopolicy.rules(run, out=Path(folder) / "pole.rules")
            policy = run.policy(str(Path(folder) / "pole.rules"))
        returns = [play_episode(environment, policy, start, 500)[0] for start in range(episodes)]
        yield {
            "seed": seed,
            "rules": found.best.rules,
            "conditions": found.best.size,
            "fidelity": found.best.fidelity,
            "return": f"{np.mean(returns):.1f}",
            "text": "; ".join(line.text for line in found.best.lists[0]),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=100)
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.seeds, arguments.episodes))
