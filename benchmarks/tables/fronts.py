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


def share_reached(world: FrontWorld, seed: int, useless: int) -> float:
    """Of the optimum's hypervolume, with that many columns of noise added to the context."""
    contexts, (table, problem) = fresh_contexts(world), world.table(ROWS, seed)
    noise = {
        f"useless{index}": np.random.default_rng([seed, 1, index]).standard_normal(ROWS)
        for index in range(useless)
    }
    fresh = contexts | {
        name: np.random.default_rng(seed).permutation(column)[:FRESH_ROWS] for name, column in noise.items()
    }
    run = evopolicy.fit(
        table.with_columns(**noise), seed=seed, conditions=0, **problem | {"context": list(fresh)}
    )
    return true_hypervolume(world, run, fresh) / world.hypervolume(world.best_front(contexts))


def measure(names: list[str], seeds: int) -> Iterator[dict[str, Any]]:
    for name in names:
        world = FRONT_WORLDS[name]
        best, constant = (world.best_front(fresh_contexts(world), targeted) for targeted in (True, False))
        shares = [share_reached(world, seed, 0) for seed in range(seeds)]
        yield {
            "table": name,
            "noise sd": f"{world.noise:g}",
            "constant actions": world.hypervolume(constant) / world.hypervolume(best),
            "evopolicy": np.mean(shares),
            "worst seed": min(shares),
            "with 50 useless columns": share_reached(world, 0, 50),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(FRONT_WORLDS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.worlds, arguments.seeds))
