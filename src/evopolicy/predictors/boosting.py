"""Training trees with LightGBM. What comes back is `Trees`, so a saved run never needs LightGBM."""

from dataclasses import dataclass
from typing import Any

from evopolicy.errors import InputError
from evopolicy.predictors.trees import Trees
from evopolicy.runs.record import Array
from evopolicy.threads import thread_count

_ROWS_A_THREAD = 20_000
_MOST_BINS, _FEWEST_BINS = 8192, 15  # in all, and for one feature


@dataclass(frozen=True)
class Examples:
    features: Array  # float32 (features, rows)
    target: Array
    weights: Array | None = None
    start: Array | None = None  # scores to boost from


def grow_trees(training: Examples, stopping: Examples | None, rounds: int, **settings: Any) -> list[Trees]:
    """One sum of trees for each output, cut where the loss on `stopping` was least."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot load ({error}). Install OpenMP: `apt install libgomp1` or `brew install libomp`."
        ) from error

    def dataset(examples: Examples, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            examples.features.T, examples.target, reference, examples.weights, init_score=examples.start
        )

    threads = max(1, min(thread_count(), len(training.target) // _ROWS_A_THREAD))
    fixed = {"verbose": -1, "deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
    if stopping:
        settings = {"early_stopping_round": 15, **settings}
    if (features := len(training.features)) > _MOST_BINS // 127:
        # Each split tries every bin of every feature, which on a wide table costs more than the rows do.
        settings["max_bin"] = min(settings.get("max_bin", 255), max(_FEWEST_BINS, _MOST_BINS // features))
    learned = dataset(training)
    booster = lightgbm.train(
        {"objective": "l2", "num_threads": threads, **fixed, **settings},
        learned,
        rounds,
        valid_sets=[dataset(stopping, learned)] if stopping else None,
        keep_training_booster=True,
    )
    return Trees.from_lightgbm(booster.model_to_string())
