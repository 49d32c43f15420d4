"""How often verdicts, gain intervals and RIO intervals are right, on simulated observational tables."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import gmean

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.trust_worlds import TRUST_WORLDS, TrustWorld

FRESH_ROWS, FRESH_SEED = 40_000, 1_000_000


def true_gain(world: TrustWorld, actions: Any) -> float:
    """Over practice, of actions for the fresh contexts."""
    contexts, taken, _ = world.sample(FRESH_ROWS, FRESH_SEED)
    return float(np.mean(world.mean(contexts, actions) - world.mean(contexts, taken)))


def one_run(name: str, rows: int, seed: int, preset: str = "default") -> dict[str, Any]:
    world = TRUST_WORLDS[name]
    table, problem = world.table(rows, seed)
    run = evopolicy.fit(table, seed=seed, split_seed=seed, preset=preset, **problem)
    policy = next(each for each in run.summary["policies"] if each["id"] == run.tested)
    contexts, taken, outcome = world.sample(FRESH_ROWS, FRESH_SEED)
    prescribed = run.prescribe(pl.DataFrame(contexts), policy=run.tested, outcomes=True)
    actions, best = prescribed["prescribed_action"].to_numpy(), world.best_tried(contexts)
    low, high = (prescribed[f"expected_outcome_{end}"].to_numpy() for end in ("low", "high"))
    # What would follow from the prescribed actions, with fresh noise.
    followed = world.mean(contexts, actions) + outcome - world.mean(contexts, taken)
    test_rows = run.summary["rows"]["test"]
    return {
        "world": name,
        "rows": rows,
        "seed": seed,
        "verdict": run.verdict,
        "gain": policy["gain"]["outcome"],
        "claimed": policy["claimed"]["outcome"],
        "kept_practice": run.tested == "practice",
        "truth": 0.0 if run.tested == "practice" else true_gain(world, actions),
        "possible": true_gain(world, best),
        "oracle_error": world.oracle_error(contexts, taken, outcome, actions, test_rows),
        "rio": float(np.mean((low <= followed) & (followed <= high))),
    }


def tally(runs: list[dict[str, Any]], world: str, rows: object) -> dict[str, Any]:
    def count(among: list[dict[str, Any]], counted: list[dict[str, Any]]) -> str:
        return f"{sum(run in counted for run in among)}/{len(among)}" if among else "-"

    favourable = [run for run in runs if run["verdict"] in ("better", "promising")]
    judged = [run for run in runs if run["gain"] and not run["kept_practice"]]
    shares = [run["truth"] / run["possible"] for run in runs if run["possible"] > 0.01]
    return {
        "world": world,
        "rows": rows,
        "false verdicts": count(runs, [run for run in favourable if run["truth"] <= 1e-3]),
        "clear gains found": count(
            [run for run in runs if run["truth"] > 4 * run["oracle_error"]], favourable
        ),
        "intervals cover": count(
            judged, [run for run in judged if run["gain"]["low"] <= run["truth"] <= run["gain"]["high"]]
        ),
        "lower ends hold": count(judged, [run for run in judged if run["gain"]["low"] <= run["truth"]]),
        "width": float(gmean([run["gain"]["high"] - run["gain"]["low"] for run in judged]))
        if judged
        else "-",
        "kept practice": sum(run["kept_practice"] for run in runs),
        "cannot-judge": sum(run["verdict"] == "cannot-judge" for run in runs),
        "RIO covers": float(np.mean([run["rio"] for run in runs])),
        "share of possible gain": float(np.mean(shares)) if shares and world != "all" else "-",
    }


def measure(names: list[str], sizes: list[int], seeds: range, log: Path | None) -> Iterator[dict[str, Any]]:
    done = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    known = {(run["world"], run["rows"], run["seed"]): run for run in done}
    everything = []
    for name in names:
        for rows in sizes:
            for seed in (seed for seed in seeds if (name, rows, seed) not in known):
                known[name, rows, seed] = one_run(name, rows, seed)
                if log:
                    with log.open("a") as file:
                        print(json.dumps(known[name, rows, seed]), file=file)
            everything += (runs := [known[name, rows, seed] for seed in seeds])
            yield tally(runs, name, f"{rows:,}")
    yield tally(everything, "all", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(TRUST_WORLDS))
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="keep each run's result here, and skip those already in it")
    arguments = parser.parse_args()
    silence()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print_table(measure(arguments.worlds, arguments.rows, seeds, arguments.log))
