"""Learners on context and action together (S-learners), and the published way of choosing among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evopolicy.predictors.coding import numeric_columns
from evopolicy.predictors.linear import fit_linear
from evopolicy.predictors.nuisance import NuisanceModel
from evopolicy.predictors.predictor import Design, FittedPredictor, Model, TargetModel
from evopolicy.predictors.trees import Examples, grow_trees
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts
from evopolicy.threads import map_threads

_FOREST_TREES, _MOST_FOREST_ROWS = 50, 60_000
_BOOSTED = {"num_leaves": 31, "lambda_l2": 10.0, "learning_rate": 0.1, "early_stopping_round": 25}
_FOREST = {"boosting": "rf", "bagging_freq": 1, "num_leaves": 96, "max_bin": 63}


class Candidate(Record):
    """How one learner did on rows that it was not fitted on. Errors are root mean squares."""

    target: str
    kind: str
    error: float
    effect_error: float | None  # the root of the R-loss
    weight: float  # in the stack
    chosen: bool


@dataclass(frozen=True)
class Sample:
    contexts: Contexts
    actions: Array
    targets: Mapping[str, Array]
    logged: Array | None = None  # the logged propensity or density of each row's actions
    weights: Array | None = None  # that make up for rows without an outcome
    # By target, the level of each row's labels, unshrunk, which the effects are learned without.
    levels: Mapping[str, Array] | None = None
    compared: Array | float = 1.0  # 0 for a row whose level is not known
    trusted: Array | None = None  # the rows that weigh the learners, if not all

    def levelled(self, target: str) -> Array:
        return self.targets[target] - (self.levels[target] if self.levels else 0.0)


def fit_plain(
    space: ActionSpace, training: Sample, validation: Sample, kinds: Sequence[str], seed: int
) -> tuple[FittedPredictor, list[Candidate]]:
    """The published way, an S-learner: outcome on context and action, chosen by its error."""
    inputs = Design.fit(space, None, training.actions, None)
    features = [
        design_of(inputs, rows, inputs.constant(len(rows.contexts))) for rows in (training, validation)
    ]
    width = len(training.contexts.features)
    targets, report = {}, []
    for target, values in training.targets.items():
        mean, scale = values.mean(), values.std() or 1.0
        learn = Examples(features[0], (values - mean) / scale)
        check = Examples(features[1], (validation.targets[target] - mean) / scale)
        fit = partial(
            fit_learner, learn=learn, check=check, contexts=width, numeric=numeric_columns(space), seed=seed
        )
        models = dict(zip(kinds, map_threads(fit, kinds), strict=True))
        errors = {
            kind: scale * rms(check.target - _predict(model, check.features, width))
            for kind, model in models.items()
        }
        best = min(errors, key=errors.__getitem__)
        baseline = NuisanceModel(weights=np.append(np.zeros(width), mean)[None])
        targets[target] = TargetModel(baseline=baseline, parts=((scale, models[best]),))
        report += [
            Candidate(target=target, kind=kind, error=error, effect_error=None, weight=1, chosen=kind == best)
            for kind, error in errors.items()
        ]
    return FittedPredictor(inputs=inputs, targets=targets), report


def design_of(inputs: Design, sample: Sample, expected: Array) -> Array:
    contexts = inputs.of_contexts(sample.contexts, expected)
    return np.concatenate([contexts, inputs.of_actions(sample.actions, expected)])


def _predict(model: Model, features: Array, contexts: int) -> Array:
    return model.specialise(features[:contexts])(features[None, contexts:])[0]


def rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def fit_learner(
    kind: str, learn: Examples, check: Examples, contexts: int, numeric: int, seed: int, averaged: int = 1
) -> Model:
    """`check` stops it early. It will be one of `averaged` such models, which share a forest's trees out."""
    rows = len(learn.target)
    sized = {"min_data_in_leaf": int(np.clip(rows / 300, 5, 200)), "seed": seed}
    if kind == "neural":
        from evopolicy.predictors.neural_training import fit_neural

        return fit_neural(learn, check, contexts, np.random.default_rng(seed))
    if kind == "lightgbm":
        return grow_trees(learn, check, 500, extra_trees=rows < 100_000, **_BOOSTED, **sized)[0]
    if kind == "forest":
        bags = {
            "bagging_fraction": min(0.6, _MOST_FOREST_ROWS / rows),
            "feature_fraction_bynode": float(np.clip(6 / len(learn.features), 0.5, 1)),
        }
        return grow_trees(learn, None, _FOREST_TREES // averaged, **_FOREST, **bags, **sized)[0]
    return fit_linear(learn, contexts, numeric)
