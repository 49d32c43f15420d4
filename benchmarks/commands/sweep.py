"""Time every command and its Python call, at a usual size and at ten times it."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks.commands.cases import CASES, Call
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tables.scale import measured

_COLD = ("init", "fit", "prescribe", "rules", "export", "evolve, 20 generations", "learn")


def lightgbm_seconds(call: Call) -> float:
    """What any script pays before it has a policy: reading the table and fitting one default model."""
    import lightgbm

    def work() -> None:
        frame = pl.read_csv(call.given[-1]).with_columns(pl.col(pl.String).rank("dense"))
        inputs = frame.drop("sales", "returns", "rating").to_numpy()
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(inputs, frame["sales"].to_numpy()))

    return timed(work, repeats=2)[0]


def measure(names: list[str], folder: Path) -> Iterator[dict[str, object]]:
    for name in names:
        for times in (1, 10):
            call, row = CASES[name](folder, times), {"first ever": "", "Python": ""}
            if times == 1:
                if name in _COLD:
                    with patch.dict(os.environ, EVOPOLICY_CACHE=tempfile.mkdtemp(dir=folder)):
                        row["first ever"] = measured(name, "-m", "evopolicy", *call.words)["seconds"]
                call.make()  # fills the cache, and this process
                row["Python"] = f"{timed(call.make)[0]:.2f}"
            typed = measured(name, "-m", "evopolicy", *call.words)
            fits = call.command in ("fit", "update")
            ratio = f"{float(str(typed['seconds'])) / lightgbm_seconds(call):.0f}" if fits else ""
            figures = {"command": typed["seconds"], "LightGBM fits": ratio}
            yield {"case": name, "size": call.size, **row, **figures}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES])
    silence()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(measure(parser.parse_args().names, Path(scratch)))
