"""The share of a network's true gain that its rules keep, beside trees with as many conditions.

The scikit-learn tree imitates the network, and EconML's policy tree is given the run's own predicted
value of each action. Both then act inside the run's guard, as the rules do. Where there is a cost, each
gain is net of the cost above the network's, priced at the slope of the true front there.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import evopolicy
from benchmarks.tables.common import print_table, silence
from benchmarks.tables.front_worlds import FRONT_WORLDS
from benchmarks.tables.trust_worlds import TRUST_WORLDS
from evopolicy.judges.table import all_combinations, value_rows
from evopolicy.policies.table_policy import decide
from evopolicy.tables.values import read_values

WORLDS = [
    *FRONT_WORLDS,
    "confounded dose",
    "saturating dose",
    "confounded choice",
    "thin overlap",
    "heavy tails",
]
CONDITIONS, FRESH_ROWS, TREE_ROWS, ARMS = 12, 10_000, 8192, 24


def scikit_tree(space: Any, features: Any, wanted: Any, fresh: Any) -> Any:
    if not space.continuous:
        combinations, codes = space.combinations(wanted, space.discrete)
        tree = DecisionTreeClassifier(max_leaf_nodes=CONDITIONS + 1, random_state=0).fit(features, codes)
        return space.outputs_for(combinations[tree.predict(fresh)].T)
    tree = DecisionTreeRegressor(max_leaf_nodes=CONDITIONS + 1, random_state=0)
    return tree.fit(features, space.outputs_for(wanted).T).predict(fresh).reshape(len(fresh), -1).T


def arms_like(space: Any, wanted: Any) -> Any:
    """(arms, actions): every combination if they are few, else the network's own typical actions."""
    if (arms := all_combinations(space)) is not None:
        return arms
    outputs = space.outputs_for(wanted).T
    return wanted.T[KMeans(ARMS, n_init=1, random_state=0).fit(outputs).transform(outputs).argmin(axis=0)]


def one_world(name: str, rows: int, seed: int, python: str | None) -> dict[str, Any]:
    world, costly = (FRONT_WORLDS | TRUST_WORLDS)[name], name in FRONT_WORLDS
    table, problem = world.table(rows, seed)
    run = evopolicy.fit(table, seed=seed, **problem)
    harness, space, offered = run.policies.harness, run.policies.harness.space, run.summary["rules"]
    rng = np.random.default_rng(10_000)
    truth = world.contexts(rng, FRESH_ROWS) if costly else world.sample(FRESH_ROWS, 10_000)[0]
    usual = world.draw(rng, FRESH_ROWS) if costly else {"action": world.sample(FRESH_ROWS, 10_000)[1]}
    fresh, known = (
        harness.encoder.encode(read_values(frame, harness.encoder.readings))
        for frame in (pl.DataFrame(truth), table.head(TREE_ROWS))
    )

    def point(actions: dict[str, Any]) -> Any:
        return np.array(
            world.truth(truth, actions) if costly else (world.mean(truth, actions["action"]).mean(), 0)
        )

    def true_point(outputs: Any) -> Any:
        actions, statuses = harness.restrictor(fresh)(outputs[None])
        columns = harness.prescribed_columns(fresh.values, actions[0], statuses[0])
        return point({name: column.to_numpy() for name, column in zip(space.names, columns, strict=False)})

    network, rules = (
        true_point(run.policies.front[own].outputs(fresh)[0]) for own in (offered["of"], "rules")
    )
    price = 0.0
    if costly:
        best = world.best_front({key: values[:1000] for key, values in truth.items()})
        price = np.ptp(np.interp(network[1] * np.array([0.95, 1.05]), best[:, 1], best[:, 0])) / (
            0.1 * network[1]
        )

    def kept(own: Any) -> float:
        return float(
            (own[0] - price * (own[1] - network[1]) - point(usual)[0]) / (network[0] - point(usual)[0])
        )

    wanted = decide(harness, [run.policies.front[offered["of"]]], known)[0][0]
    result = {
        "table": name,
        "network's gain": float(network[0] - point(usual)[0]),
        "conditions": offered["size"],
        "rules": kept(rules),
        "scikit-learn": kept(true_point(scikit_tree(space, known.features.T, wanted, fresh.features.T))),
    }
    if python:
        arms = arms_like(space, wanted)
        asked = space.outputs_for(np.repeat(arms[:, :, None], len(known), axis=2))
        values = value_rows(
            run.outlook.goals, space, run.outlook.predictor, known, harness.restrictor(known)(asked)[0]
        )
        worth = values[:, 0] - price * values[:, -1]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tree.npz"
            np.savez(path, features=known.features.T, worth=worth.T, fresh=fresh.features.T)
            subprocess.run([python, Path(__file__).with_name("econml_tree.py"), path], check=True)
            picks = np.load(path)["picks"]
        result["EconML"] = max(kept(true_point(space.outputs_for(arms[own].T))) for own in picks)
    return result


def measure(names: list[str], rows: int, seed: int, python: str | None) -> Iterator[dict[str, Any]]:
    return (one_world(name, rows, seed, python) for name in names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=WORLDS)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--econml", metavar="PYTHON", help="the Python of an environment with benchmarks/econml.txt"
    )
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.worlds, arguments.rows, arguments.seed, arguments.econml))
