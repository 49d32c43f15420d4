"""Linear, forest and neural predictors for each region and the globe, and how they compare."""

from collections.abc import Callable
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from evopolicy.compiled.gradients import cosine_rates, new_layer, train
from evopolicy.predictors.perceptron import perceive
from evopolicy.predictors.trees import Examples, grow_trees
from evopolicy.runs.record import Array
from evopolicy.studies.landuse.cells import (
    CHANGES,
    CONTEXTS,
    ELUC,
    GLOBAL,
    MOVABLE,
    SHARES,
    TIME,
    USES,
    Cells,
)
from evopolicy.studies.landuse.emissions import Bookkeeper, CellFeatures, adjusted_rates, fit_linear

FEWEST_ROWS = 200
_UNITS, _BATCH, _STEPS, _RATE = 64, 256, 250, 5e-3
_ROWS_AN_EPOCH, _EPOCHS = 40_000, (2, 16)
_PULL = 0.02  # towards the linear rates, and towards the same rate both ways, where the rows say nothing
_FOREST_ROWS, _TREES = 100_000, 100
_FOREST = {"boosting": "rf", "bagging_fraction": 0.63, "bagging_freq": 1, "feature_fraction_bynode": 0.25}
_FOREST |= {"num_leaves": 255, "min_data_in_leaf": 3}
_SCORED_ROWS, _CONVERTED_ROWS = 50_000, 2000


def train_predictors(cells: Cells, wanted: str, rng: Generator) -> tuple[Bookkeeper, dict[str, Any]]:
    """The global predictor of the `wanted` kind, and the summary's `errors` and `conversions` of all."""
    tests = {region: sample.table()[:, :_SCORED_ROWS] for region, sample in cells.test.items() if sample.rows}
    errors = []
    for region, sample in cells.training.items():
        if sample.rows < FEWEST_ROWS:
            continue
        table = sample.table()
        linear = fit_linear(sample.products, CellFeatures(years=(table[TIME].min(), table[TIME].max())))
        neural = _fit_neural(linear, table, rng)
        models = {"linear": linear.predict, "forest": _fit_forest(table, rng), "neural": neural.predict}
        errors += [
            {"model": name, "trained on": region}
            | {tested: float(np.abs(predict(rows) - rows[ELUC]).mean()) for tested, rows in tests.items()}
            for name, predict in models.items()
        ]
    # The globe comes last, so these are its models.
    errors.sort(key=lambda row: list(models).index(str(row["model"])))
    conversions = _conversions(models, tests[GLOBAL])
    return neural if wanted == "neural" else linear, {"errors": errors, "conversions": conversions}


def _fit_forest(table: Array, rng: Generator) -> Callable[[Array], Array]:
    examples = Examples(table[:ELUC, :_FOREST_ROWS], table[ELUC, :_FOREST_ROWS])
    (trees,) = grow_trees(examples, None, _TREES, seed=int(rng.integers(2**31)), **_FOREST)
    return lambda rows: trees.predict(rows[:ELUC])


def _fit_neural(linear: Bookkeeper, table: Array, rng: Generator) -> Bookkeeper:
    features, sizes = linear.lens.features(table[CONTEXTS]).T, np.abs(table[CHANGES]).sum(axis=0, dtype=float)
    # Most cells hardly change and say little about rates. Each row's error is judged against its change.
    sizes += 0.2 * sizes.mean() + 1e-9
    layers = [new_layer(_UNITS, features.shape[1], rng), new_layer(_UNITS, _UNITS, rng)]
    layers.append(new_layer(2 * len(USES) + 1, _UNITS, rng, 0.01))
    columns = features, table[CHANGES].T, table[ELUC], sizes.astype(np.float32)
    coefficients, chances = np.tile(linear.coefficients, (_STEPS, 1)), sizes / sizes.sum()

    def draw() -> tuple[Array, ...]:
        chosen = rng.choice(len(sizes), (_STEPS, _BATCH), p=chances)
        return coefficients, *(column[chosen] for column in columns)

    rates = cosine_rates(_RATE, int(np.clip(len(sizes) // _ROWS_AN_EPOCH, *_EPOCHS)), _STEPS)
    return linear.model_copy(update={"layers": tuple(train(_loss, layers, rates, draw))})


def _loss(
    layers: list[jax.Array], coefficients: Array, features: Array, changes: Array, eluc: Array, sizes: Array
) -> jax.Array:
    outputs = perceive(layers, features).T
    error = jnp.abs(adjusted_rates(coefficients, outputs).emissions(changes.T) - eluc) / sizes
    return jnp.mean(error) + _PULL * (jnp.mean(outputs**2) + 100 * jnp.mean(outputs[len(USES) : -1] ** 2))


def _conversions(models: dict[str, Callable[[Array], Array]], test: Array) -> list[dict[str, Any]]:
    """Each model's mean emissions when a cell that is all one use becomes all another."""
    rows, table = [], test[:, :_CONVERTED_ROWS].copy()
    for source, target in product(USES, MOVABLE):
        if source != target:
            before, after = (np.eye(len(USES))[USES.index(use), :, None] for use in (source, target))
            table[SHARES], table[CHANGES] = before, after - before
            means = {name: float(predict(table).mean()) for name, predict in models.items()}
            rows.append({"from": source, "to": target, **means})
    return rows
