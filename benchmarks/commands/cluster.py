"""Evaluations a second on a Dask cluster of 1 and of 8 workers, with a simulator that takes a second.

The simulator sleeps, so that eight workers can run on fewer cores, as they would on eight machines.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import evopolicy
from benchmarks.tables.common import print_table, silence
from tests.clusters import dask_cluster


def measure() -> Iterator[dict[str, object]]:
    def simulator(policy: Any) -> float:
        time.sleep(1)
        return -abs(float(policy.act([1.0])[0]) - 3)

    results = []
    for workers in (1, 8):
        with tempfile.TemporaryDirectory() as scratch, dask_cluster(Path(scratch), workers) as (address, *_):
            run = evopolicy.evolve(
                simulator, inputs=1, outputs=1, generations=3, confirmations=1, cluster=address
            )
        results.append((run.summary["evaluations"] / run.summary["seconds"], run.network()))
        yield {
            "workers": workers,
            "evaluations": run.summary["evaluations"],
            "a second": results[-1][0],
            "times one worker": results[-1][0] / results[0][0],
            "same champion": results[-1][1] == results[0][1],
        }


if __name__ == "__main__":
    silence()
    print_table(measure())
