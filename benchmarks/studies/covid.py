"""The COVID-19 study's results: python -m benchmarks.studies.covid FOLDER PART

FOLDER holds oxcgrt_national_2020_2022.csv.gz, populations.csv and the contest's files under xprize/.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.tables.common import print_table, silence
from evopolicy.studies import covid
from evopolicy.studies.covid.run import CovidQuestion, CovidScratchpad

Rows = Iterator[dict[str, Any]]
UNTIL = "2021-02-11"  # the eve of the contest's judging


def files(folder: Path) -> dict[str, Any]:
    return {"data": folder / "oxcgrt_national_2020_2022.csv.gz", "populations": folder / "populations.csv"}


def backtest(folder: Path) -> Rows:
    yield from covid.backtest(**files(folder)).to_dicts()


def omicron(folder: Path) -> Rows:
    """The same backtest on 2022, on the whole history and on a recent window."""
    for window in (None, 180):
        models = ["default", "lightgbm", "linear", "last-week"]
        table = covid.backtest(
            **files(folder), first="2022-01-01", last="2022-10-01", window=window, model=models
        )
        yield from ({"window": window or "all"} | row for row in table.to_dicts())


def fronts(folder: Path) -> Rows:
    """Five seeds. The contest's score is taken with costs that the search never saw."""
    judging = folder / "xprize/judging_costs/day_10_world_20210212_uniform_costs.csv"
    past = pl.read_csv(files(folder)["data"], infer_schema=False).filter(Date=UNTIL.replace("-", ""))
    past = past.join(pl.read_csv(judging).select("CountryName").unique(), on="CountryName")
    summaries = []
    for seed in range(5):
        run = covid.fit(**files(folder), until=UNTIL, seed=seed)
        days = {"start_date": "2021-02-12", "end_date": "2021-05-12"}
        rows = covid.prescribe(run, interventions_past=past, intervention_costs=judging, **days)
        ours, greedy = covid.score(run, prescriptions=rows, intervention_costs=judging)["points"]
        summaries.append(run.summary)
        yield (
            {"seed": seed}
            | {name: f"{own['hypervolume']:.4f}" for name, own in run.summary["methods"].items()}
            | {"greedy dominated": run.summary["greedy_dominated"], "points": ours, "greedy's points": greedy}
            | run.summary["effect"]
        )
    for part in ("methods", "schedules"):
        print()
        print_table(
            {"mean of 5": name}
            | {
                key: float(np.mean([own[part][name][key] for own in summaries]))
                for key in first
                if key != "points"
            }
            for name, first in summaries[0][part].items()
        )
    shares = np.array([[expert["contribution"] for expert in own["experts"]] for own in summaries])
    print()
    print_table(
        {"expert": summaries[0]["experts"][index]["name"], "contribution": shares[:, index].mean()}
        | {"least": shares[:, index].min(), "most": shares[:, index].max()}
        for index in np.argsort(-shares.mean(axis=0))[:5]
    )


def measures(folder: Path) -> Rows:
    for preset in ("default", "paper"):
        for until in ("2020-05-01", "2020-09-01"):
            summary = covid.fit(**files(folder), until=until, preset=preset, generations=40).summary
            leading = {
                key: ", ".join(
                    f"{own['name'][:2]} {own[key]:.0%}"
                    for own in sorted(summary["interventions"], key=lambda own: -own[key])[:4]
                )
                for key in ("averted", "use")
            }
            yield {"preset": preset, "until": until} | summary["effect"] | leading


def india(folder: Path) -> Rows:
    """Weekly means of daily cases from 2021-03-01, under the interventions really taken."""
    for preset in ("default", "paper"):
        run = covid.fit(**files(folder), until="2021-02-28", preset=preset, generations=1)
        answer = CovidScratchpad(run).answer(CovidQuestion(place="India", start="2021-03-01"))
        for day in (14, 28, 60, 90):
            low, *_, high = (band[day - 1] for band in answer["chosen"]["band"])
            counts = {"forecast": answer["chosen"]["forecast"][day - 1], "5%": low, "95%": high}
            counts["actual"] = answer["actual"][day - 91]
            yield {"preset": preset, "day": day} | {name: f"{count:,.0f}" for name, count in counts.items()}


PARTS = {part.__name__: part for part in (backtest, omicron, fronts, measures, india)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=PARTS)
    given = parser.parse_args()
    silence()
    print_table(PARTS[given.part](given.folder))
