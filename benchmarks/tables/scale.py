"""Whole commands on a simulated, observational CSV of a million rows and 30 columns: time and peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.tables.common import print_table, timed

PROBLEM = [
    "--action",
    "dose,channel",
    "--maximize",
    "outcome",
    "--minimize",
    "dose + 2 * (channel = 'phone') AS cost",
]


def large_table(rows: int) -> pl.DataFrame:
    """27 context columns of every kind, two actions and an outcome."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20, rows)).round(4)
    labels = {f"label{count}": rng.integers(count, size=rows) for count in (3, 8, 20, 500)}
    dose = np.clip(5 + 1.5 * x[0] + np.tanh(x[1]) + rng.normal(0, 1.5, rows), 0, None).round(2)
    channel = (np.outer(x[2], [0, 0.5, -0.5]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    effect = (
        (1 + np.tanh(x[3] + (labels["label3"] == 0))) * np.sqrt(dose) + (channel == 2) * x[4] - 0.3 * dose
    )
    columns = {f"x{index}": values for index, values in enumerate(x)}
    columns |= {
        name: pl.Series([f"level {level}" for level in range(500)]).gather(codes)
        for name, codes in labels.items()
    }
    columns["income"] = np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(10, 1, rows).round())
    columns["member"] = rng.random(rows) < 0.3
    columns["joined"] = np.datetime64("2018-01-01") + rng.integers(2000, size=rows).astype("timedelta64[D]")
    columns |= {"dose": dose, "channel": pl.Series(["app", "letter", "phone"]).gather(channel)}
    columns["outcome"] = (effect - 2 * x[0] + x[5] * x[6] + rng.normal(0, 2, rows)).round(3)
    return pl.DataFrame(columns, nan_to_null=True)


def measured(name: str, *arguments: object, repeats: int = 1) -> dict[str, object]:
    def peak_bytes() -> int:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{name} failed")
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    seconds, peak = timed(peak_bytes, repeats)
    return {"command": name, "seconds": f"{seconds:.2f}", "peak GB": f"{peak / 1e9:.2f}"}


def measure(folder: Path, rows: int) -> Iterator[dict[str, object]]:
    table, small, run, out = (folder / name for name in ("table.csv", "small.csv", "run", "out.csv"))
    yield measured("--help", "-m", "evopolicy", "--help", repeats=5)
    # In a process of its own: a child's peak memory starts from its parent's.
    writing = f"from benchmarks.tables.scale import *; t = large_table({rows}); t.write_csv({str(table)!r})"
    measured("simulating", "-c", f"{writing}; t.head(5000).write_csv({str(small)!r})")
    context = ",".join(pl.read_csv(small).columns[:-3])
    fit = ["-m", "evopolicy", "fit", "--context", context, *PROBLEM, "--out", run, "--overwrite"]
    prescribe = ["-m", "evopolicy", "prescribe", run, "--out", out, "--overwrite"]
    os.environ["EVOPOLICY_CACHE"] = str(folder / "cache")
    yield measured("fit, 5,000 rows, first ever", *fit, small)
    yield measured("fit, 5,000 rows", *fit, small)
    yield measured("prescribe, 5,000 rows", *prescribe, small, repeats=2)
    yield measured(f"fit, {rows:,} rows", *fit, table)
    yield measured(f"prescribe, {rows:,} rows", *prescribe, table, repeats=2)
    yield measured(f"prescribe --outcomes, {rows:,} rows", *prescribe, table, "--outcomes")
    copying = f"import pandas; pandas.read_csv({str(table)!r}).to_csv({str(out)!r}, index=False)"
    yield measured("pandas, only reading and writing that table", "-c", copying)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        print_table(measure(Path(scratch), parser.parse_args().rows))
