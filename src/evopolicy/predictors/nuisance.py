"""Nuisance models, E[Y | X] and P(A | X): a linear fit, then boosted trees on its residuals.

They are cross-fitted (Chernozhukov et al. 2018): a row in fold k is scored by the model fitted without
fold k, so subtracting its score removes the context's part of an outcome or action and none of its noise.
"""

from collections.abc import Callable

import numpy as np

from evopolicy.predictors.trees import Examples, Trees, grow_trees
from evopolicy.runs.record import Array, Record
from evopolicy.threads import map_threads

_MOST_CLASSES_FOR_TREES = 32
_MOST_ROWS_FOR_LOGISTIC = 40_000
_TREES = {"num_leaves": 15, "max_bin": 127, "lambda_l2": 10.0, "feature_fraction_bynode": 0.7}
_CLASSIFIER = {"objective": "multiclass", "learning_rate": 0.15, "early_stopping_round": 8}


class NuisanceModel(Record):
    """Scores that are linear in the features, plus a sum of trees for each."""

    weights: Array  # (scores, features + 1), the intercept last
    trees: tuple[Trees, ...] = ()

    def scaled(self, factor: float) -> NuisanceModel:
        trees = tuple(Trees.total([each], factor) for each in self.trees)
        return NuisanceModel(weights=factor * self.weights, trees=trees)

    def scores(self, features: Array) -> Array:
        """(scores, rows)."""
        scores = self.weights[:, :-1] @ features + self.weights[:, -1:]
        for score, trees in zip(scores, self.trees, strict=False):
            score += trees.predict(features)
        return scores


def ridge(features: Array, targets: Array, counts: Array | None = None) -> Array:
    """Weights (targets, features + 1), each target's penalty chosen by generalised cross-validation.

    `counts` (rows,) weigh the rows.
    """
    rows = features.shape[1]
    feature_means, target_means = features.mean(axis=1, dtype=float), targets.mean(axis=1)
    if counts is not None:
        feature_means, target_means = (side @ counts / counts.sum() for side in (features, targets))
    centred = features - feature_means[:, None].astype(features.dtype)
    wanted = targets - target_means[:, None]
    if counts is not None:
        centred, wanted = (side * np.sqrt(counts / counts.mean()) for side in (centred, wanted))
    variances, directions = np.linalg.eigh((centred @ centred.T).astype(float))
    variances = np.maximum(variances, 0)
    along = directions.T @ (centred @ wanted.T)
    penalties = rows * np.logspace(-5, 4, 19)[:, None]
    kept = variances / (variances + penalties)
    explained = ((2 - kept) / (variances + penalties)) @ along**2
    # GCV = RSS / (1 - 1.4 df / n)^2, where the 1.4 guards against too small a penalty.
    freedom = np.maximum(1 - 1.4 * kept.sum(axis=1, keepdims=True) / rows, 1e-3)
    error = (np.square(wanted).sum(axis=1) - explained) / freedom**2
    weights = (directions @ (along / (variances[:, None] + penalties[error.argmin(axis=0), 0]))).T
    return np.column_stack([weights, target_means - weights @ feature_means])


def residuals_of(features: Array, targets: Array) -> Array:
    """What a ridge fit on the same rows leaves of `targets` (targets, rows)."""
    return targets - NuisanceModel(weights=ridge(features, targets)).scores(features)


def softmax(scores: Array) -> Array:
    raised = np.exp(scores - scores.max(axis=0))
    return raised / raised.sum(axis=0)


def cross_fit_mean(
    features: Array, amounts: Array, folds: Array, weights: Array | None = None
) -> tuple[NuisanceModel, Array]:
    """A model of E[amount | features], and its out-of-fold scores (1, rows)."""
    scale = amounts.std() or 1.0

    def fit(inside: Array) -> NuisanceModel:
        drawn = _by_weight(inside, weights)
        linear = NuisanceModel(weights=ridge(features[:, drawn], amounts[None, drawn]))
        rows = Examples(features, (amounts - linear.scores(features)[0]) / scale, weights)
        (trees,) = grow_trees(rows.take(inside), rows.take(~inside), 400, learning_rate=0.12, **_TREES)
        return NuisanceModel(weights=linear.weights, trees=(Trees.total([trees], scale),))

    return _cross_fit(fit, features, folds)


def cross_fit_classes(
    features: Array, classes: Array, count: int, folds: Array, weights: Array | None = None
) -> tuple[NuisanceModel, Array]:
    """A model whose scores' softmax is P(class | features), and its out-of-fold scores (classes, rows)."""

    def fit(inside: Array) -> NuisanceModel:
        drawn = _by_weight(inside, weights)
        linear = NuisanceModel(weights=_logistic(features[:, drawn], classes[drawn], count))
        if not 1 < count <= _MOST_CLASSES_FOR_TREES:
            return linear
        rows = Examples(features, classes, weights, linear.scores(features).T)
        settings = _CLASSIFIER | _TREES | {"num_class": count}
        trees = grow_trees(rows.take(inside), rows.take(~inside), max(25, 400 // count), **settings)
        return NuisanceModel(weights=linear.weights, trees=tuple(trees))

    return _cross_fit(fit, features, folds)


def _by_weight(inside: Array, weights: Array | None) -> Array:
    """Those rows, each as often as its weight says (systematic resampling)."""
    rows = np.flatnonzero(inside)
    if weights is None:
        return rows
    copies = np.diff((weights[rows] / weights[rows].mean()).cumsum().round(), prepend=0)
    return np.repeat(rows, copies.astype(int))


def _logistic(features: Array, classes: Array, count: int) -> Array:
    from sklearn.linear_model import LogisticRegression

    features, classes = features[:, :_MOST_ROWS_FOR_LOGISTIC], classes[:_MOST_ROWS_FOR_LOGISTIC]
    # One average row of every class, so that a class absent from this fold keeps a small probability.
    padded = np.concatenate([features.T, np.tile(features.mean(axis=1), (count, 1))])
    weights = np.zeros((count, len(features) + 1))
    if count > 1:
        # Lighter rows are a stronger penalty, whose own parameter differs between versions.
        model = LogisticRegression(tol=1e-3, max_iter=1000).fit(
            padded, np.append(classes, range(count)), sample_weight=np.full(len(padded), 0.3)
        )
        weights[-len(model.coef_) :] = np.column_stack([model.coef_, model.intercept_])
    return weights


def _cross_fit(
    fit: Callable[[Array], NuisanceModel], features: Array, folds: Array
) -> tuple[NuisanceModel, Array]:
    """The average of the folds' models, for new rows, and the out-of-fold scores of these."""
    held = [folds == fold for fold in np.unique(folds)]
    models = map_threads(lambda outside: fit(~outside), held)
    scores = np.empty((len(models[0].weights), len(folds)))
    for model, outside in zip(models, held, strict=True):
        scores[:, outside] = model.scores(features[:, outside])
    by_score = zip(*(model.trees for model in models), strict=True)
    trees = tuple(Trees.total(parts, 1 / len(models)) for parts in by_score)
    return NuisanceModel(weights=np.mean([model.weights for model in models], axis=0), trees=trees), scores
