"""Verdicts on damaged tables, placebos on the public ones, limits on outcomes, and the decision under other seeds."""

import argparse
import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import evopolicy
from benchmarks.tables.common import print_table
from benchmarks.tables.damage import DAMAGE, FRESH_ROWS, Case, Covariates, damaged, real, simulated
from benchmarks.tables.public import PROBLEMS
from benchmarks.tables.trust_worlds import TRIALS, TRUST_WORLDS

Result = dict[str, Any]
FAVOURABLE = ("better", "promising")
WORLDS = TRIALS | TRUST_WORLDS
USELESS = ("trial, no effect", "no effect, choice", "no effect, dose", "trial, no effect", "practice optimal")
USEFUL = ("trial", "confounded choice", "confounded dose")
PAIRS = list(combinations(DAMAGE, 2))
STAND_INS = {
    "hillstrom_email.csv.gz": ("history", "recency", "womens", "newbie"),
    "stroke_trial.csv.gz": ("RSBP", "RDELAY", "SEX", "AGE"),
}


def covariates_in(folder: Path | None) -> dict[str, Covariates]:
    public = {name: real(folder / name, own) for name, own in STAND_INS.items()} if folder else {}
    return {"simulated": simulated} | public


def fit_file(case: Case, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        case.table.write_csv(path := Path(folder) / "table.csv")
        return evopolicy.fit(path, conditions=0, threads=1, **case.problem | options)


def one_verdict(number: int, sources: dict[str, Covariates]) -> Result:
    """Of every six runs one is undamaged, three have one kind of damage and two a pair."""
    rng, turn = np.random.default_rng([number, 1]), number // 6
    singles = [[list(DAMAGE)[(3 * turn + step) % len(DAMAGE)]] for step in range(3)]
    kinds = [[], *singles, *(list(PAIRS[(2 * turn + step) % len(PAIRS)]) for step in range(2))][number % 6]
    name, source = rng.choice(USEFUL if rng.random() < 0.3 else USELESS), rng.choice(list(sources))
    case = damaged(
        WORLDS[name], sources[source], kinds, int(rng.choice([1500, 4000])), number, name in TRIALS
    )
    result: Result = {
        "world": name,
        "covariates": source,
        "kinds": kinds,
        "rows": case.rows,
        "refusals": [],
        "verdict": None,
    }
    for mends in ({}, case.mends):
        try:
            run = fit_file(case, split_seed=number, **mends)
        except evopolicy.InputError as error:
            result["refusals"].append(str(error))
            continue
        policy = next(each for each in run.summary["policies"] if each["id"] == run.tested)
        prescribed = run.prescribe(case.fresh, policy=run.tested)["prescribed_action"].to_numpy()
        truth = 0.0 if run.tested == "practice" else case.true_gain(prescribed)
        spread = float(case.mean(case.actions).std())
        result |= {
            "verdict": run.verdict,
            "gain": policy["gain"]["outcome"],
            "truth": truth,
            "useless": truth <= 1e-3 * spread,
        }
        result |= {
            "tested": run.tested,
            "targeted": policy["kind"] == "network",
            "groups": run.summary["rows"]["groups"],
        }
        break
    return result


def tally_verdicts(runs: list[Result]) -> Iterator[Result]:
    sets = {"none": [run for run in runs if not run["kinds"]]}
    sets |= {kind: [run for run in runs if kind in run["kinds"]] for kind in DAMAGE}
    sets |= {"any pair": [run for run in runs if len(run["kinds"]) == 2]}
    sets |= {"real covariates": [run for run in runs if run["covariates"] != "simulated"], "all": runs}
    for name, own in sets.items():
        judged = [run for run in own if run["verdict"]]
        useless, useful = (
            [run for run in judged if run["useless"]],
            [run for run in judged if run["world"] in USEFUL],
        )
        yield {
            "damage": name,
            "runs": len(own),
            "refused": sum(bool(run["refusals"]) for run in own),
            "refused after the mend": len(own) - len(judged),
            "useless policies called good": _share(useless, lambda run: run["verdict"] in FAVOURABLE),
            "real gains found": _share(
                useful, lambda run: run["verdict"] in FAVOURABLE and not run["useless"]
            ),
            "intervals cover": _share(
                [run for run in judged if run["gain"] and run["tested"] != "practice"],
                lambda run: run["gain"]["low"] - 1e-9 <= run["truth"] <= run["gain"]["high"] + 1e-9,
            ),
            "lower ends hold": _share(
                [run for run in judged if run["gain"] and run["tested"] != "practice"],
                lambda run: run["gain"]["low"] - 1e-9 <= run["truth"],
            ),
        }


def _share(runs: list[Result], counts: Callable[[Result], bool]) -> str:
    return f"{sum(map(counts, runs))}/{len(runs)}"


def one_placebo(number: int, folder: Path) -> Result:
    """The actions of a public table, shuffled together, within its strata if it has any."""
    name = list(PROBLEMS)[number % len(PROBLEMS)]
    problem = PROBLEMS[name]
    table = pl.read_csv(folder / name, separator="\t" if name.endswith("tsv") else ",", infer_schema=False)
    actions = problem["action"].split(",") if isinstance(problem["action"], str) else problem["action"]
    order = pl.col("index").shuffle(number).over(problem.get("strata", pl.lit(0)))
    table = table.with_columns(table[actions][table.with_row_index().select(order).to_series()])
    # Revenue holds the price itself, which no shuffle makes harmless.
    problem = problem | ({"maximize": "sales"} if name == "orange_juice.csv" else {})
    try:
        verdict = evopolicy.fit(
            table, seed=number, split_seed=number, conditions=0, threads=1, **problem
        ).verdict
    except evopolicy.InputError as error:
        return {"table": name, "verdict": "refused", "refusals": [str(error)]}
    return {"table": name, "verdict": verdict}


def tally_placebos(runs: list[Result]) -> Iterator[Result]:
    for name in (*PROBLEMS, "all"):
        own = [run for run in runs if name in ("all", run["table"])]
        yield {
            "table": name,
            "gains announced": _share(own, lambda run: run["verdict"] in FAVOURABLE),
            "refused": sum(run["verdict"] == "refused" for run in own),
        }


def one_limit(number: int, sources: dict[str, Covariates]) -> Result:
    """More of the action does good, and harm. The limit on the harm lies between what the least and the most bring."""
    rng = np.random.default_rng([number, 2])
    name, harm = (
        rng.choice(["trial", "confounded choice", "saturating dose"]),
        rng.choice(["event", "amount"]),
    )
    case = damaged(
        WORLDS[name],
        sources[rng.choice(list(sources))],
        (),
        int(rng.choice([2000, 8000])),
        number,
        name in TRIALS,
    )

    def mean_harm(actions: Any) -> Any:
        more = (
            1 / (1 + np.exp(case.world.usual(case.causes) - actions))
            if case.world.usual
            else actions != "rest"
        )
        return 0.02 + 0.2 * more / (1 + np.exp(-2 * case.causes["marker"]))

    chance = mean_harm(case.actions)[: case.rows]
    observed = (
        1.0 * (rng.random(case.rows) < chance) if harm == "event" else chance * rng.gamma(0.5, 2, case.rows)
    )
    case.table, bound = case.table.with_columns(harm=observed), round(rng.uniform(0.04, 0.09), 3)
    run = fit_file(case, split_seed=number, minimize="harm", limit=f"harm <= {bound}")
    result = {"world": name, "recommended": run.recommended, "bound": bound, "verdict": run.verdict}
    if run.recommended:
        prescribed = run.prescribe(case.fresh, policy=run.recommended)["prescribed_action"].to_numpy()
        result["truth"] = mean_harm(np.concatenate([case.actions[: case.rows], prescribed]))[
            -FRESH_ROWS:
        ].mean()
    return result


def tally_limits(runs: list[Result]) -> Iterator[Result]:
    for name in (*sorted({run["world"] for run in runs}), "all"):
        own = [run for run in runs if name in ("all", run["world"])]
        made = [run for run in own if run["recommended"]]
        yield {
            "world": name,
            "runs that recommend a policy": _share(own, lambda run: bool(run["recommended"])),
            "the limit truly holds": _share(made, lambda run: run["truth"] <= run["bound"]),
            "median share of the bound used": float(np.median([run["truth"] / run["bound"] for run in made])),
        }


def one_decision(number: int, sources: dict[str, Covariates]) -> Result:
    """Four seeds on one table, under a budget."""
    rng = np.random.default_rng([number, 3])
    name = rng.choice([*TRIALS, "confounded choice"])
    case = damaged(
        WORLDS[name],
        sources[rng.choice(list(sources))],
        (),
        int(rng.choice([1000, 4000])),
        number,
        name in TRIALS,
    )
    budget = {"minimize": "action != 'rest' AS treated", "limit": "treated <= 0.3"} if number % 2 else {}
    runs = [evopolicy.fit(case.table, seed=seed, threads=1, **case.problem | budget) for seed in range(4)]
    first, *others = (run.prescribe(case.fresh, policy=run.recommended)["prescribed_action"] for run in runs)
    return {
        "verdicts": [run.verdict for run in runs],
        "agreement": min((first == own).mean() for own in others),
    }


def tally_decisions(runs: list[Result]) -> Iterator[Result]:
    yield {
        "one verdict on all four seeds": _share(runs, lambda run: len(set(run["verdicts"])) == 1),
        "rows with the same action, median": float(np.median([run["agreement"] for run in runs])),
        "least": min(run["agreement"] for run in runs),
    }


MEASURES: dict[str, tuple[int, Callable[..., Result], Callable[[list[Result]], Iterator[Result]]]] = {
    "verdicts": (1020, one_verdict, tally_verdicts),
    "placebos": (100, one_placebo, tally_placebos),
    "limits": (200, one_limit, tally_limits),
    "seeds": (24, one_decision, tally_decisions),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("folder", type=Path, nargs="?", help="where the five public tables are")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--first", type=int, default=0, help="the number of the first run, which seeds it")
    parser.add_argument("--log", type=Path, help="keep each run's result here, and skip those already in it")
    arguments = parser.parse_args()
    logging.getLogger("evopolicy").setLevel("ERROR")
    count, one, tally = MEASURES[arguments.measure]
    given = arguments.folder if one is one_placebo else covariates_in(arguments.folder)
    log = arguments.log
    done = (
        {run["number"]: run for run in map(json.loads, log.read_text().splitlines())}
        if log and log.exists()
        else {}
    )
    numbers = range(arguments.first, arguments.first + (arguments.runs or count))
    for number in (number for number in numbers if number not in done):
        done[number] = {"number": number, **one(number, given)}
        if log:
            with log.open("a") as file:
                print(json.dumps(done[number]), file=file)
    print_table(tally([done[number] for number in numbers]))
