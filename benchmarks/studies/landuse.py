"""The land-use study's results on simulated data: python -m benchmarks.studies.landuse PART [FOLDER]

`calibration` needs the FOLDER with eluc_field_statistics.json and published/linear_coefficients.csv.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.tables.common import print_table, silence
from evopolicy.studies import landuse
from evopolicy.studies.landuse.cells import DIFFS, LAT, LON, MOVES, USES
from evopolicy.studies.landuse.moves import Landscape
from evopolicy.studies.landuse.simulator import carbon_stocks

Rows = Iterator[dict[str, Any]]


def fronts(_: Path) -> Rows:
    """Each seed has a simulated world of its own. `truth` is the simulator's ELUC for the policy at 20% change."""
    for seed, options in ((0, {}), (1, {}), (2, {}), (0, {"generations": 1}), (0, {"crop_change": True})):
        run = landuse.fit(landuse.simulate(seed=seed), seed=seed, **options)
        cells, methods = run.study.cells, run.summary["methods"]
        land = Landscape(run.study.model, cells)
        changes = land.prescribe(run.network(run.within(0.2)))[0]
        truth = -(carbon_stocks(cells[LAT], cells[LON])[MOVES] * changes).sum(axis=0).mean()
        yield (
            {"seed": seed, "options": options or ""}
            | {name: own["hypervolume"] for name, own in methods.items()}
            | {
                "share": f"{methods['evolved']['share']:.4f}",
                "claimed": land.means(changes)[0],
                "truth": float(truth),
            }
        )


def calibration(folder: Path) -> Rows:
    rows = landuse.simulate()
    rates = landuse.fit(rows, predictor="linear", sample=1000, generations=1).study.model.coefficients
    rows, real = (
        rows.filter(pl.col("time") < 2012),
        json.loads((folder / "eluc_field_statistics.json").read_text()),
    )
    published = dict(pl.read_csv(folder / "published/linear_coefficients.csv").rows())

    def pair(name: str, ours: str, theirs: str, scale: float = 1) -> str:
        return f"{getattr(rows[name], ours)() * scale:.2g} / {real[name][theirs] * scale:.2g}"

    for use, diff, rate in zip(USES, DIFFS, rates - rates[USES.index("secdf")], strict=True):
        yield {
            "simulated / real": use,
            "mean share": pair(use, "mean", "mean"),
            "sd": pair(use, "std", "std_dev"),
            "mean change, 1e-3": pair(diff, "mean", "mean", 1000),
            "its sd": pair(diff, "std", "std_dev", 1000),
            "linear rate over secdf": f"{rate:.0f} / {published[diff] - published['secdf_diff']:.0f}",
        }
    print("ELUC: mean", pair("ELUC", "mean", "mean"), "sd", pair("ELUC", "std", "std_dev"))


PARTS = {part.__name__: part for part in (fronts, calibration)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    given = parser.parse_args()
    silence()
    print_table(PARTS[given.part](given.folder))
