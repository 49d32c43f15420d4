"""Tables on which few rows resemble the policy: many amounts at once, and a trial of 445 rows."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.outside import packages_of

AMOUNTS = 12
NAMES = [f"dose{index}" for index in range(AMOUNTS)]


def benefit(contexts: np.ndarray, doses: np.ndarray) -> np.ndarray:
    """Each dose saturates, at a need that two columns set. Together, beyond a total, they do harm."""
    need = 2 / (1 + np.exp(-2 * contexts[np.arange(AMOUNTS) % 6] - contexts[6 + np.arange(AMOUNTS) % 4]))
    return (need * (1 - np.exp(-2.5 * doses)) - 0.9 * doses).sum(axis=0) - 0.1 * np.maximum(
        doses.sum(axis=0) - 7, 0
    ) ** 2


def many_amounts(seeds: int) -> Iterator[dict[str, Any]]:
    for effect in (1, 0):
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            (contexts, doses), (fresh, practice) = (
                (rng.standard_normal((10, 20_000)), rng.random((AMOUNTS, 20_000))) for _ in range(2)
            )
            old, new = (
                pl.DataFrame(each.T, [f"x{index}" for index in range(10)]) for each in (contexts, fresh)
            )
            outcome = contexts[9] + effect * benefit(contexts, doses) + rng.normal(0, 1, 20_000)
            table = old.with_columns(**dict(zip(NAMES, doses, strict=True)), outcome=outcome)
            run = evopolicy.fit(
                table, context=old.columns, action=NAMES, maximize="outcome", randomized=True, conditions=0
            )
            given = (
                run.prescribe(new, policy=run.tested)[[f"prescribed_{name}" for name in NAMES]].to_numpy().T
            )
            policy = next(each for each in run.summary["policies"] if each["id"] == run.tested)
            gain = policy["gain"]["outcome"]
            yield {
                "the doses": "matter" if effect else "do nothing",
                "verdict": run.verdict,
                "effective rows": round(policy["effective_rows"]),
                "interval": gain and f"{gain['low']:.2f} to {gain['high']:.2f}",
                "true gain": effect * np.mean(benefit(fresh, given) - benefit(fresh, practice)),
            }


def job_training(packages: Path, splits: int) -> Iterator[dict[str, Any]]:
    """The National Supported Work trial (LaLonde 1986), in Dehejia and Wahba's sample."""
    table = pd.read_stata(packages / "causaldata/nsw_mixtape/nsw_mixtape.dta")
    problem = {
        "context": "age,educ,black,hisp,marr,nodegree,re74,re75",
        "action": "treat",
        "maximize": "re78",
    }
    yield Counter(
        evopolicy.fit(table, randomized=True, split_seed=seed, **problem).verdict for seed in range(splits)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/data.txt")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    silence()
    print_table(job_training(packages_of(arguments.python), 10))
    print()
    print_table(many_amounts(arguments.seeds))
