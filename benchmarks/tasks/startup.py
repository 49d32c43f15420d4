"""Whole processes, with an empty compile cache and then warm: `python -m benchmarks.tasks.startup [TASK...]`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.tables.common import print_table, timed


def evolve(task: str, folder: str, seed: int) -> float:
    command = [sys.executable, "-m", "evopolicy", "evolve", task, "--out", f"{folder}/run", "--overwrite"]
    options: dict[str, Any] = {
        "env": os.environ | {"EVOPOLICY_CACHE": folder, "PYTHONDONTWRITEBYTECODE": ""},
        "capture_output": True,
    }
    return timed(partial(subprocess.run, [*command, "--seed", str(seed)], check=True, **options))[0]


def rows() -> Iterator[dict[str, Any]]:
    for task in sys.argv[1:] or ["xor"]:
        with tempfile.TemporaryDirectory() as folder:
            first = evolve(task, folder, 0)
            warm = median(evolve(task, folder, seed) for seed in range(10))
            yield {"Command": f"evopolicy evolve {task}", "First ever, s": first, "Warm, s": warm}


if __name__ == "__main__":
    print_table(rows())
