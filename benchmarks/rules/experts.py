"""RHEA on simulated tables with three partial experts, against evolution alone at the same budget."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.front_worlds import FRONT_WORLDS, Columns
from benchmarks.tables.fronts import fresh_contexts
from evopolicy.experts.metrics import dominates

ROWS = 20_000
Expert = Callable[[dict[str, Any]], dict[str, Any]]


def one_dose(index: int) -> Expert:
    return lambda row: {f"dose{i}": 0.8 * (i == index and row[f"x{i}"] > 0) for i in range(4)}


# Each knows one offer or dose, and only roughly whom it suits. None knows the vouchers or the fourth dose.
EXPERTS: dict[str, list[Expert]] = {
    "four doses": [one_dose(index) for index in range(3)],
    "five offers": [
        lambda row: {"offer": "letter" if row["age"] > 48 else "none"},
        lambda row: {"offer": "call" if row["region"] in ("north", "islands") else "none"},
        lambda row: {"offer": "visit" if row["member"] and row["visits"] >= 4 else "none"},
    ],
}


def true_points(name: str, tables: list[pl.DataFrame], contexts: Columns) -> Any:
    """(policies, 2) benefit and cost, from each one's table of actions."""
    actions = ({own.name.removeprefix("prescribed_"): own.to_numpy() for own in table} for table in tables)
    return np.array([FRONT_WORLDS[name].truth(contexts, own) for own in actions])


def one_setting(name: str, preset: str, seeds: int) -> dict[str, Any]:
    world, contexts = FRONT_WORLDS[name], fresh_contexts(FRONT_WORLDS[name])
    frame, optimum = pl.DataFrame(contexts), world.hypervolume(world.best_front(contexts))
    originals = true_points(
        name, [pl.DataFrame(list(map(own, frame.to_dicts()))) for own in EXPERTS[name]], contexts
    )
    volumes: dict[str, list[float]] = {"alone": [], "RHEA": []}
    dominated, fidelities = [], []
    for seed in range(seeds):
        table, problem = world.table(ROWS, seed)
        for method, experts in (("alone", None), ("RHEA", EXPERTS[name])):
            run = evopolicy.fit(table, expert=experts, preset=preset, seed=seed, conditions=0, **problem)
            front = true_points(name, run.prescribe(frame, policy="all").partition_by("policy"), contexts)
            volumes[method].append(world.hypervolume(front) / optimum)
        dominated.append(int(dominates(front * (-1, 1), originals * (-1, 1)).any(axis=0).sum()))
        fidelities += [each["fidelity"] for each in run.summary["experts"]]
    return {
        "table": name,
        "preset": preset,
        "experts": world.hypervolume(originals) / optimum,
        **{method: ", ".join(f"{volume:.3f}" for volume in own) for method, own in volumes.items()},
        "experts dominated": ", ".join(map(str, dominated)),
        "least fidelity": min(fidelities),
    }


def measure(names: list[str], presets: list[str], seeds: int) -> Iterator[dict[str, Any]]:
    return (one_setting(name, preset, seeds) for preset in presets for name in names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(EXPERTS))
    parser.add_argument("--presets", nargs="+", default=["paper", "default"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.worlds, arguments.presets, arguments.seeds))
