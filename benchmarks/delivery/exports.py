"""Exports against `prescribe` on simulated rows with gaps and unseen labels: agreement, size and speed."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from tests.exported import PROBLEMS, RUNNERS, a_network, contexts, differences, fitted


def measure(folder: Path, problems: list[str], rows: int) -> Iterator[dict[str, object]]:
    table = contexts(rows, np.random.default_rng(1), strange=True)
    for problem in problems:
        run = fitted(problem)
        own, expected = timed(partial(run.prescribe, table, policy=a_network(run)), repeats=2)
        for format, runner in RUNNERS.items():
            path = evopolicy.export(run, folder / f"{problem}.{format}", format=format, policy=a_network(run))
            seconds, actual = timed(partial(runner, path, table))
            apart = differences(expected, actual)
            yield {
                "problem": problem,
                "format": format,
                "rows off by 1e-5": int((apart > 1e-5).sum()),
                "largest difference": f"{apart.max():.0e}" if apart.any() else "0",
                "kB": round(path.stat().st_size / 1000),
                "seconds": f"{seconds:.2f}",
                "times prescribe's": f"{seconds / own:.0f}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--rows", type=int, default=10_000)
    arguments = parser.parse_args()
    silence()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(measure(Path(scratch), arguments.problems, arguments.rows))
