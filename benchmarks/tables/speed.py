"""Tree scoring against `LightGBM.predict`, and a whole `fit` against a pymoo script."""

import lightgbm
import numpy as np
import polars as pl
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tables.front_worlds import FRONT_WORLDS
from benchmarks.tables.fronts import ROWS, fresh_contexts, true_hypervolume
from evopolicy.predictors.trees import Trees

WORLD = FRONT_WORLDS["four doses"]
CONTEXTS, ACTIONS, HIDDEN = 10, 4, 16


def train_lightgbm(table: pl.DataFrame) -> lightgbm.Booster:
    features = table.drop("outcome").to_numpy().astype(np.float32)
    return lightgbm.train({"verbose": -1}, lightgbm.Dataset(features, table["outcome"].to_numpy()), 300)


def beside_actions(contexts: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """LightGBM's input for contexts (rows, features) and actions (policies, rows, actions)."""
    return np.column_stack([np.tile(contexts, (len(actions), 1)), actions.reshape(-1, ACTIONS)])


def scoring(table: pl.DataFrame, rows: int = 4000, population: int = 128) -> list[dict[str, object]]:
    booster = train_lightgbm(table)
    contexts = table.head(rows).to_numpy()[:, :CONTEXTS].astype(np.float32)
    actions = np.random.default_rng(0).random((population, ACTIONS, rows), np.float32)
    stacked = beside_actions(contexts, actions.transpose(0, 2, 1))
    theirs, expected = timed(lambda: booster.predict(stacked), repeats=2)

    (trees,) = Trees.from_lightgbm(booster.model_to_string())
    score = trees.specialise(contexts.T)
    score(actions)
    ours, found = timed(lambda: score(actions), repeats=10)
    with_preparation, _ = timed(lambda: trees.specialise(contexts.T)(actions), repeats=3)
    error = f"{np.abs(found.ravel() - expected).max():.1e}"
    return [
        {
            "scorer": name,
            "M policy-rows/s": rows * population / seconds / 1e6,
            "ratio": f"{theirs / seconds:.0f}",
            "largest difference": gap,
        }
        for name, seconds, gap in [
            ("LightGBM.predict", theirs, ""),
            ("evopolicy", ours, error),
            ("evopolicy, first call on new contexts", with_preparation, error),
        ]
    ]


def networks(weights: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """(policies, rows, actions) from flat weights."""
    first, second = np.split(weights, [(CONTEXTS + 1) * HIDDEN], axis=1)
    first, second = first.reshape(-1, CONTEXTS + 1, HIDDEN), second.reshape(-1, HIDDEN + 1, ACTIONS)
    hidden = np.tanh(contexts @ first[:, :-1] + first[:, -1:])
    return np.clip(0.5 + (hidden @ second[:, :-1] + second[:, -1:]) / 2, 0, 1)


def pymoo_script(table: pl.DataFrame) -> np.ndarray:
    """ESP as a careful user would write it: one batched prediction a generation, on all cores."""
    booster = train_lightgbm(table)
    contexts = table.head(1000).to_numpy()[:, :CONTEXTS]

    class Policies(Problem):
        def _evaluate(self, weights: np.ndarray, out: dict[str, object], *_: object, **__: object) -> None:
            actions = networks(weights, contexts)
            outcome = booster.predict(beside_actions(contexts, actions)).reshape(len(weights), -1)
            out["F"] = np.column_stack([-outcome.mean(axis=1), actions.sum(axis=2).mean(axis=1)])

    size = (CONTEXTS + 1) * HIDDEN + (HIDDEN + 1) * ACTIONS
    return minimize(
        Policies(n_var=size, n_obj=2, xl=-1.0, xu=1.0), NSGA2(pop_size=100), ("n_gen", 100), seed=0
    ).X


def whole_fit(table: pl.DataFrame, problem: dict[str, object]) -> list[dict[str, object]]:
    contexts = fresh_contexts(WORLD)
    optimum = WORLD.hypervolume(WORLD.best_front(contexts))
    evopolicy.fit(table, **problem)
    ours, run = timed(lambda: evopolicy.fit(table, **problem))
    theirs, weights = timed(lambda: pymoo_script(table))
    acted = networks(weights, np.column_stack(list(contexts.values())))
    points = [WORLD.truth(contexts, dict(zip(problem["action"], own.T, strict=True))) for own in acted]
    return [
        {
            "method": name,
            "seconds": seconds,
            "share of pymoo's time": seconds / theirs,
            "true hypervolume": volume / optimum,
        }
        for name, seconds, volume in [
            ("pymoo NSGA-II and LightGBM", theirs, WORLD.hypervolume(np.array(points))),
            ("evopolicy.fit", ours, true_hypervolume(WORLD, run, contexts)),
        ]
    ]


if __name__ == "__main__":
    silence()
    table, problem = WORLD.table(ROWS, seed=0)
    print_table(scoring(table))
    print()
    print_table(whole_fit(table, problem))
