"""Recommended policies against EconML: on simulated observational tables, and on the public e-mail trial."""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.outside import as_matrix
from benchmarks.tables.public import PROBLEMS
from benchmarks.tables.trust import FRESH_ROWS, FRESH_SEED, one_run, true_gain
from benchmarks.tables.trust_worlds import ARMS, TRUST_WORLDS, TrustWorld
from evopolicy.tables.problem import state_problem
from evopolicy.tables.roles import assign_roles
from evopolicy.tables.splitting import split_rows
from evopolicy.tabular.vetting import read_decisions

ROWS = 20_000
WITH_GAIN = ["confounded dose", "saturating dose", "confounded choice", "thin overlap", "heavy tails"]
MAILS = ["no e-mail", "mens e-mail", "womens e-mail"]


def econml(python: Path, estimator: str, **arrays: Any) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "in.npz"), Path(scratch, "out.npy")
        np.savez(source, **arrays)
        script = Path(__file__).with_name("econml_peer.py")
        subprocess.run([python, "-W", "ignore", script, estimator, source, target], check=True)
        return np.load(target)


def econml_gain(python: Path, estimator: str, world: TrustWorld, seed: int) -> float:
    """It learns from all rows, the test rows too, and is told the true tried range."""
    contexts, actions, outcome = world.sample(ROWS, seed)
    fresh = world.sample(FRESH_ROWS, FRESH_SEED)[0]
    options, tried = world.tried(fresh)
    given = (
        {"actions": actions, "options": options}
        if world.usual
        else {"actions": (actions == ARMS[:, None]).argmax(axis=0)}
    )
    matrices = dict(
        zip(("contexts", "new"), as_matrix(pl.DataFrame(contexts), pl.DataFrame(fresh)), strict=True)
    )
    best = np.where(tried, econml(python, estimator, outcome=outcome, **matrices, **given), -np.inf).argmax(
        axis=0
    )
    return true_gain(world, np.take_along_axis(options, best[None], axis=0)[0])


def simulated(python: Path, names: list[str], seeds: int) -> Iterator[dict[str, Any]]:
    for name in names:
        world = TRUST_WORLDS[name]
        ours, paper = (
            [one_run(name, ROWS, seed, preset) for seed in range(seeds)] for preset in ("default", "paper")
        )
        estimators = ("CausalForestDML", "LinearDML" if world.usual else "ForestDRLearner")
        theirs = {
            each: np.mean([econml_gain(python, each, world, seed) for seed in range(seeds)])
            for each in estimators
        }
        best = max(theirs, key=theirs.get)
        yield {
            "world": name,
            "possible": ours[0]["possible"],
            "default": np.mean([run["truth"] for run in ours]),
            "it claimed": np.mean([run["claimed"] for run in ours]),
            "paper": np.mean([run["truth"] for run in paper]),
            "paper claimed": np.mean([run["claimed"] for run in paper]),
            "EconML's best": f"{theirs[best]:.3f} ({best})",
        }


def mail_split(python: Path, table: pl.DataFrame, split_seed: int) -> np.ndarray:
    """(shares, 5): the gain in visit points of ours, EconML's and random mails, the noise, and our share mailed."""
    problem = PROBLEMS["hillstrom_email.csv.gz"] | {"split_seed": split_seed}
    roles = assign_roles(state_problem(None, problem), table.columns)
    split = split_rows(read_decisions(table, roles)[0], forward=False)
    known, test = split.known.values, split.test.open().values
    sent_before, sent = (rows["segment"].replace_strict(MAILS, range(3)).to_numpy() for rows in (known, test))
    columns = list(roles.context)
    matrices = dict(zip(("contexts", "new"), as_matrix(known[columns], test[columns]), strict=True)) | {
        "trial": True
    }
    lifts = econml(python, "trial", actions=sent_before, outcome=known["visit"].to_numpy(), **matrices)[1:]
    surprise = 100 * (test["visit"] - known["visit"].mean()).to_numpy()

    def scores(mails: Any) -> np.ndarray:
        return 3 * surprise * (1.0 * (sent == mails) - (sent == 0))

    results = []
    for share in (0.25, 0.5, 1.0):
        run = evopolicy.fit(table, limit=f"mails <= {share}", **problem)
        ours = (
            run.prescribe(test)["prescribed_segment"]
            .str.to_lowercase()
            .replace_strict(MAILS, range(3))
            .to_numpy()
        )
        theirs = (1 + lifts.argmax(axis=0)) * (lifts.max(axis=0) >= np.quantile(lifts.max(axis=0), 1 - share))
        noise = np.std(scores(ours) - scores(theirs)) / np.sqrt(len(sent))
        results.append(
            [scores(ours).mean(), scores(theirs).mean(), share * scores(1).mean(), noise, np.mean(ours > 0)]
        )
    return np.array(results)


def mail(python: Path, path: Path, splits: int) -> Iterator[dict[str, Any]]:
    means = np.mean(
        [mail_split(python, pl.read_csv(path, infer_schema_length=None), seed) for seed in range(splits)],
        axis=0,
    )
    headings = (
        "evopolicy",
        "causal forest",
        "men's mail at random",
        "paired error of one split",
        "our share mailed",
    )
    for share, row in zip(("25%", "50%", "100%"), means, strict=True):
        yield {"mailed": share} | {
            heading: f"{value:.2f}" for heading, value in zip(headings, row, strict=True)
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/econml.txt")
    parser.add_argument("worlds", nargs="*", default=WITH_GAIN)
    parser.add_argument("--mail", type=Path, help="hillstrom_email.csv.gz; compares on it instead")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    silence()
    if arguments.mail:
        print_table(mail(arguments.python, arguments.mail, arguments.seeds))
    else:
        print_table(simulated(arguments.python, arguments.worlds, arguments.seeds))
