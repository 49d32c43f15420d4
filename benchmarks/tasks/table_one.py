"""The paper's Table I, redone with `--preset paper`: `python -m benchmarks.tasks.table_one table|dpnv|snake|castle`.

`table` sets random against adaptive mutations and tests the three claims. A task's name gives its
ablations and its settings of alpha and beta. Unsolved runs count with what they had at the cap.
If BENCHMARK_LOG names a folder, finished runs are kept there and a later call goes on from them.
"""

import argparse
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from joblib import Memory

import evopolicy
from benchmarks.tables.common import print_table, silence

SEEDS, GENERATIONS = range(10), 150
ROWS = [*(("dpnv", steps) for steps in (1000, 1500, 2000, 2500, 3000)), ("snake", 20), ("castle", 2512)]
VARIANTS: dict[str, dict[str, Any]] = {
    "without Equation 1": {"mutations": "living-neuron,gates"},
    "without Living Neuron": {"mutations": "layer-bias,gates"},
    "without Structural Learning": {"mutations": "layer-bias,living-neuron"},
    "alpha 0.3, beta 1": {"alpha": 0.3},
    "alpha 1, beta 3": {"beta": 3},
}
MEMORY = Memory(os.environ.get("BENCHMARK_LOG"), verbose=0)
Runs = dict[str, np.ndarray]


def one_run(task: str, target: float, seed: int, options: dict[str, Any]) -> dict[str, Any]:
    started = time.process_time()
    summary = evopolicy.evolve(
        task, target=target, preset="paper", seed=seed, generations=GENERATIONS, threads=1, **options
    ).summary
    unseen = np.mean([exam["fitness"] for exam in summary["exams"].values()]) if task == "castle" else np.nan
    return summary | {"seconds": time.process_time() - started, "unseen": unseen}


def measure(task: str, target: float, **options: Any) -> Runs:
    evopolicy.evolve(task, preset="paper", generations=1, threads=1)
    runs = [MEMORY.cache(one_run)(task, target, seed, options) for seed in SEEDS]
    keys = ("solved", "seconds", "generations", "neurons", "unseen")
    return {key: np.array([run[key] for run in runs]) for key in keys}


def row(task: str, target: float, name: str, runs: Runs) -> dict[str, Any]:
    def spread(key: str, digits: int = 0) -> str:
        return (
            ""
            if np.isnan(runs[key]).any()
            else f"{runs[key].mean():.{digits}f} ± {runs[key].std(ddof=1):.{digits}f}"
        )

    return {
        "Task": f"{task} {target:,}",
        "Mutations": name,
        "Solved": runs["solved"].sum(),
        "CPU seconds": spread("seconds", 2),
        "Generations": spread("generations"),
        "Neurons": spread("neurons"),
        "Unseen levels": spread("unseen"),
    }


def claims(cells: dict[str, list[Runs]]) -> Iterator[dict[str, Any]]:
    """Ratios of sums over the rows, as the paper's are, with 95% intervals from resampling the seeds."""
    rng = np.random.default_rng(0)
    for claim, key, paper in (
        ("Neurons", "neurons", 0.62),
        ("Time", "seconds", 1 / 1.5),
        ("Generations", "generations", 0.88),
        ("Distance on unseen levels", "unseen", 1.36),
    ):
        adaptive, random = (
            np.nan_to_num([runs[key] for runs in cells[kind]]) for kind in ("adaptive", "random")
        )
        draws = rng.integers(len(SEEDS), size=(2, 10_000, len(SEEDS)))
        ratios = adaptive.sum(axis=0)[draws[0]].sum(axis=1) / random.sum(axis=0)[draws[1]].sum(axis=1)
        low, high = np.quantile(ratios, (0.025, 0.975))
        here = f"{adaptive.sum() / random.sum():.2f} ({low:.2f} to {high:.2f})"
        yield {"Adaptive over random": claim, "The paper": f"{paper:.2f}", "Here": here}


def table() -> None:
    cells = {kind: [measure(*job, mutations=kind) for job in ROWS] for kind in ("random", "adaptive")}
    print_table(row(*job, kind, cells[kind][index]) for index, job in enumerate(ROWS) for kind in cells)
    print()
    print_table(claims(cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("table", *dict(ROWS)))
    part = parser.parse_args().part
    silence()
    if part == "table":
        table()
    else:
        job = (part, dict(ROWS)[part])
        print_table(row(*job, name, measure(*job, **options)) for name, options in VARIANTS.items())
