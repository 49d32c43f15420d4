"""The five public tables: time through the command, verdicts, and how real the prescribed concrete is."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree

import evopolicy
from benchmarks.tables.common import print_table, silence, timed

MIX = ["cement", "slag", "ash", "water", "superplastic", "coarseagg", "fineagg"]
PROBLEMS: dict[str, dict[str, Any]] = {
    "hillstrom_email.csv.gz": {
        "context": "recency,history,history_segment,mens,womens,zip_code,newbie,channel",
        "action": "segment",
        "maximize": "visit",
        "minimize": "segment != 'No E-Mail' AS mails",
        "randomized": True,
    },
    "stroke_trial.csv.gz": {
        "context": "AGE,SEX,RDELAY,RCONSC,RSBP,RSLEEP,RATRIAL,RCT,RVISINF,RHEP24,RASP3,STYPE,"
        + ",".join(f"RDEF{number}" for number in range(1, 9)),
        "action": "RXASP,RXHEP",
        "minimize": ["OCCODE <= 2 AS dead_or_dependent", "NCB14"],
        "randomized": True,
        "columns": {"RXHEP": {"merge": {"H": "M"}}, "OCCODE": {"missing": [0, 9]}},
    },
    "lasrosas_corn.tsv": {
        "context": "year,lat,long,topo,bv",
        "action": "nitro",
        "maximize": "yield",
        "minimize": "nitro",
        "randomized": True,
        "strata": "year",
        "group": "rep",
    },
    "concrete.csv": {
        "context": "age",
        "action": MIX,
        "maximize": "strength",
        "minimize": "cement",
        "group": MIX,
    },
    "orange_juice.csv": {"context": "brand", "action": "price,feat", "maximize": "price * sales AS revenue"},
}


def far_mixes(run: Any, table: pl.DataFrame) -> float:
    """The share of all policies' mixes further from a tested mix than 95% of those are from each other."""
    tested = table[MIX].unique().to_numpy()
    tree = KDTree(tested / tested.std(axis=0))
    usual = np.quantile(tree.query(tree.data, k=2)[0][:, 1], 0.95)
    mixes = run.prescribe(table, policy="all")[[f"prescribed_{name}" for name in MIX]].to_numpy()
    return float(np.mean(tree.query(mixes / tested.std(axis=0))[0] > usual))


def as_toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {as_toml(inner)}" for key, inner in value.items()) + "}"


def commands(folder: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    def seconds(*arguments: object) -> str:
        command = [sys.executable, "-m", "evopolicy", *map(str, arguments), "--overwrite"]
        return f"{timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]:.1f}"

    spec, run = scratch / "problem.toml", scratch / "run"
    for name, problem in PROBLEMS.items():
        spec.write_text("\n".join(f"{key} = {as_toml(value)}" for key, value in problem.items()))
        yield {
            "table": name,
            "fit, s": seconds("fit", folder / name, "--spec", spec, "--out", run),
            "prescribe, s": seconds("prescribe", run, folder / name, "--out", scratch / "out.csv"),
            "verdict": evopolicy.load(run).verdict,
        }


def concrete(folder: Path) -> Iterator[dict[str, Any]]:
    table = pl.read_csv(folder / "concrete.csv", infer_schema_length=None)
    for preset in ("default", "paper"):
        runs = (
            evopolicy.fit(table, preset=preset, split_seed=seed, **PROBLEMS["concrete.csv"])
            for seed in range(5)
        )
        yield {
            "preset": preset,
            "mixes far from any tested": f"{np.mean([far_mixes(run, table) for run in runs]):.1%}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the five tables are")
    tables = parser.parse_args().folder
    silence()
    with tempfile.TemporaryDirectory() as temporary:
        print_table(commands(tables, Path(temporary)))
    print()
    print_table(concrete(tables))
