"""How often RHEA, and evolution alone, find the whole optimal front of the synthetic domain."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.tables.common import print_table
from evopolicy.search.fronts import hypervolume
from examples.rhea_synthetic import REFERENCE, baselines, optimal_front, trial


def measure(sizes: list[int], methods: list[str], trials: int) -> Iterator[dict[str, Any]]:
    for actions in sizes:
        for method in methods:
            searches = (trial(actions, seed, method == "rhea") for seed in range(trials))
            results = [
                (s.stopped == "solved", s.generations, hypervolume(s.state.points, REFERENCE))
                for s in searches
            ]
            solved, generations, volumes = np.array(results).T
            yield {
                "actions": actions,
                "method": method,
                "all 11 points": f"{solved.sum():g}/{trials}",
                "median generations": f"{np.median(generations):g}",
                "most generations": f"{generations.max():g}",
                "mean hypervolume": f"{volumes.mean():.1f}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, nargs="+", default=[10, 30, 50])
    parser.add_argument("--methods", nargs="+", default=["rhea", "alone"], choices=["rhea", "alone"])
    parser.add_argument("--trials", type=int, default=100)
    arguments = parser.parse_args()
    for name, front in (baselines() | {"optimum": optimal_front()}).items():
        print(f"Hypervolume, {name}: {hypervolume(front, REFERENCE):g}")
    print_table(measure(arguments.actions, arguments.methods, arguments.trials))
