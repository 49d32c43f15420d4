"""The regret of the recommended policy, against the best of four peers on the same rows."""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tables.effects import econml
from benchmarks.tables.outside import CASES, UNTOUCHED, Case, as_matrix, packages_of

PEERS = ("CausalForestDML", "XLearner", "DRLearner", "ridge T-learner")
Result = dict[str, Any]


def regrets(case: Case, actions: Any) -> Result:
    by_row = case.regret(actions)
    return {
        "tried": by_row[case.tried].mean(),
        "rest": by_row[~case.tried].sum() / max(1, np.sum(~case.tried)),
    }


def peer(python: Path, name: str, case: Case) -> Result:
    """It is told the true tried range of an amount."""
    contexts, new = as_matrix(case.contexts, case.fresh)
    given = {"actions": case.actions, "options": case.options}
    if case.actions.dtype.kind == "U":
        given = {"actions": np.searchsorted(case.options[:, 0], case.actions)}
    effects = econml(
        python, name, contexts=contexts, new=new, outcome=case.outcome, trial=case.randomized, **given
    )
    return regrets(case, np.take_along_axis(case.options, effects.argmax(axis=0)[None], axis=0)[0])


def ours(case: Case, seed: int) -> Result:
    table = case.contexts.with_columns(action=case.actions, outcome=case.outcome)
    problem = {"context": case.contexts.columns, "action": "action", "maximize": "outcome"}
    run = evopolicy.fit(table, split_seed=seed, randomized=case.randomized, **problem)
    actions = run.prescribe(case.fresh, policy=run.tested)["prescribed_action"].to_numpy()
    actions = actions.astype(case.actions.dtype)
    policy = next(each for each in run.summary["policies"] if each["id"] == run.tested)
    gains = case.value(actions) - case.value(case.practice)
    found = {"verdict": run.verdict, "kind": policy["kind"], "gain": policy["gain"]["outcome"]}
    return (
        regrets(case, actions)
        | found
        | {"truth": gains.mean(), "practice": regrets(case, case.practice)["tried"]}
    )


def measure(
    python: Path, names: list[str], methods: list[str], log: Path
) -> dict[str, dict[str, list[Result]]]:
    """By table and method, each seed's result."""
    packages = packages_of(python)
    done = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    known = {(run["table"], run["method"], run["seed"]): run for run in done}
    for name in names:
        for seed in range(CASES[name][1]):
            missing = [method for method in methods if (name, method, seed) not in known]
            case = CASES[name][0](packages, seed) if missing else None
            for method in missing:
                seconds, found = timed(_runner(python, method, case, seed))
                known[name, method, seed] = {
                    "table": name,
                    "method": method,
                    "seed": seed,
                    "seconds": seconds,
                } | found
                with log.open("a") as file:
                    print(json.dumps(known[name, method, seed]), file=file)
    return {
        name: {method: [known[name, method, seed] for seed in range(CASES[name][1])] for method in methods}
        for name in names
    }


def _runner(python: Path, method: str, case: Case, seed: int) -> Callable[[], Result]:
    return lambda: ours(case, seed) if method == "evopolicy" else peer(python, method, case)


def _covers(run: Result) -> bool:
    return bool(run["gain"] and run["gain"]["low"] <= run["truth"] <= run["gain"]["high"])


def tally(results: dict[str, dict[str, list[Result]]]) -> Iterator[Result]:
    ratios: dict[str, float] = {}
    for name, runs in results.items():
        tried, rest = (
            {method: np.mean([run[key] for run in runs[method]]) for method in runs}
            for key in ("tried", "rest")
        )
        best = min(PEERS, key=tried.__getitem__)
        ratios[name] = tried["evopolicy"] / tried[best]
        row = {
            "table": name + " *" * (name in UNTOUCHED),
            "practice": np.mean([run["practice"] for run in runs["evopolicy"]]),
            "evopolicy": tried["evopolicy"],
            "best peer": f"{tried[best]:.3f} ({best})",
            "ratio": f"{ratios[name]:.2f}",
            "intervals cover": f"{sum(map(_covers, runs['evopolicy']))}/{len(runs['evopolicy'])}",
            "other rows: ours, its": f"{rest['evopolicy']:.2f}, {rest[best]:.2f}" if rest[best] else "",
        }
        yield row
    parts = {"*": UNTOUCHED, "the others": set(CASES) - set(UNTOUCHED), "all": CASES}
    for part, names in parts.items():
        if among := [ratio for name, ratio in ratios.items() if name in names]:
            yield dict.fromkeys(row, "") | {
                "table": f"geometric mean, {part}",
                "ratio": f"{gmean(among):.2f}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/econml.txt")
    parser.add_argument("tables", nargs="*", default=list(CASES))
    parser.add_argument("--log", type=Path, required=True, help="keeps each result; those in it are skipped")
    parser.add_argument("--peers-only", action="store_true")
    arguments = parser.parse_args()
    silence()
    methods = [*PEERS] + ["evopolicy"] * (not arguments.peers_only)
    results = measure(arguments.python, arguments.tables, methods, arguments.log)
    if not arguments.peers_only:
        print_table(tally(results))
