"""The true hypervolume of fitted fronts, as a share of the per-row optimum's."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.front_worlds import FRONT_WORLDS, Columns, FrontWorld

ROWS, FRESH_ROWS = 20_000, 4000


def fresh_contexts(world: FrontWorld) -> Columns:
    return world.contexts(np.random.default_rng(10_000), FRESH_ROWS)


def true_hypervolume(world: FrontWorld, run: Any, contexts: Columns) -> float:
    prescribed = run.prescribe(pl.DataFrame(contexts), policy="all").partition_by("policy")
    names = [action["name"] for action in run.summary["actions"]]
    actions = ({name: rows[f"prescribed_{name}"].to_numpy() for name in names} for rows in prescribed)
    return world.hypervolume(np.array([world.truth(contexts, own) for own in actions]))


def measure(names: list[str], seeds: int) -> Iterator[dict[str, Any]]:
    for name in names:
        world = FRONT_WORLDS[name]
        contexts = fresh_contexts(world)
        optimum = world.hypervolume(world.best_front(contexts))
        shares, predictors = [], set()
        for seed in range(seeds):
            table, problem = world.table(ROWS, seed)
            runs = [evopolicy.fit(table, seed=seed, generations=budget, **problem) for budget in (1, None)]
            shares.append([true_hypervolume(world, run, contexts) / optimum for run in runs])
            predictors |= {each["kind"] for each in runs[1].summary["predictors"] if each["chosen"]}
        first, evolved = np.array(shares).T
        yield {
            "table": name,
            "noise sd": f"{world.noise:g}",
            "constant actions": world.hypervolume(world.best_front(contexts, targeted=False)) / optimum,
            "first population": first.mean(),
            "evolved": evolved.mean(),
            "worst seed": evolved.min(),
            "predictor": ", ".join(sorted(predictors)),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(FRONT_WORLDS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.worlds, arguments.seeds))
