"""Kill a command with SIGKILL at random moments, resume it, and compare with a run that was never stopped."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence
from evopolicy.runs.checkpoint import holds_progress
from tests.builders import dosing
from tests.results import result_of

COMMANDS = {
    "evolve": "evolve snake --target 500 --generations 250 --steps 300",
    "fit": "fit past.csv --context severity,marker --action dose --maximize health --minimize dose "
    "--predictor linear --preset paper --generations 300",
    "learn": "learn sine --episodes 16 --generations 10",
}


def started(words: str, folder: Path) -> subprocess.Popen[bytes]:
    """Once it has claimed its folder. Before that there is no run, and nothing to resume."""
    command = [sys.executable, "-m", "evopolicy", *words.split(), "--out", folder.name]
    process = subprocess.Popen(
        command, cwd=folder.parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while not (folder / "unfinished.zip").exists():
        if process.poll() is not None:
            raise RuntimeError(f"evopolicy {words} failed")
        time.sleep(0.005)
    return process


def trial(name: str, scratch: Path, kills: int) -> dict[str, object]:
    whole, cut = scratch / name, scratch / "cut"
    for _ in range(2):  # the first may compile
        shutil.rmtree(whole, ignore_errors=True)
        process, began = started(COMMANDS[name], whole), time.perf_counter()
        process.wait()
    length, rng = time.perf_counter() - began, np.random.default_rng(0)
    counts = dict.fromkeys(("before a checkpoint of the search", "after one", "same result"), 0)
    while counts["before a checkpoint of the search"] + counts["after one"] < kills:
        shutil.rmtree(cut, ignore_errors=True)
        process = started(COMMANDS[name], cut)
        time.sleep(rng.uniform(0, length))
        process.kill()
        process.wait()
        if (cut / "unfinished.zip").exists():  # otherwise it had finished, which tests nothing
            counts["after one" if holds_progress(cut) else "before a checkpoint of the search"] += 1
            evopolicy.resume(cut)
            counts["same result"] += result_of(cut) == result_of(whole)
    return {"command": name, "unbroken, seconds": f"{length:.1f}", "kills": kills, **counts}


def measure(names: list[str], kills: int) -> Iterator[dict[str, object]]:
    with tempfile.TemporaryDirectory() as scratch:
        dosing(2000).write_csv(Path(scratch) / "past.csv")
        for name in names:
            yield trial(name, Path(scratch), kills)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*COMMANDS])
    parser.add_argument("--kills", type=int, default=20)
    silence()
    print_table(measure(**vars(parser.parse_args())))
