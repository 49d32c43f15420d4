"""Meta-learners for a few discrete arms. Each gives every arm a score, up to a constant for each context.

With r = y - m(x) and e the propensities:

    X   for two arms, trees on each row's effect as the other arm's trees impute it (Kunzel et al. 2019); for
        more, trees on each arm's own rows' r
    R   for two arms, trees on r / (a - e), weighted by (a - e)^2 (Nie and Wager 2021)
    DR  for more, trees on each arm's pseudo-outcome r (1[a = k] / e_k - 1) (Kennedy 2023)
    T   per arm, kernel ridge regression on y, and again on r
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from evopolicy.predictors.nuisance import NuisanceModel, ridge
from evopolicy.predictors.trees import Examples, Trees, grow_trees
from evopolicy.runs.record import Array, Record

_SMALL_TREES, _LARGE_TREES = 8, 15  # leaves
_TREES = {"max_bin": 63, "lambda_l2": 5.0, "feature_fraction_bynode": 0.5}
_LEAST_PROPENSITY = 0.02
_FEWEST_ROWS = 4  # of an arm, in a fold; with fewer it keeps the average effect
_CENTRES_A_FEATURE, _FEWEST_CENTRES, _MOST_CENTRES = 12, 48, 256
_WIDTH = 1.5  # of the kernel, in median squared distances
_CLIPPED = 4.0  # deviations; a far outlier would be a neighbourhood of its own


class RadialBasis(Record):
    """Gaussian bumps around some contexts."""

    scales: Array  # (features,)
    centres: Array  # (centres, features), scaled

    def of(self, features: Array) -> Array:
        """(centres, rows)."""
        points = self.scales[:, None] * np.clip(features, -_CLIPPED, _CLIPPED)
        exponents = 2 * self.centres @ points
        exponents -= np.square(self.centres).sum(axis=1, keepdims=True)
        exponents -= np.square(points).sum(axis=0)
        return np.exp(exponents, out=exponents)


class ArmModel(Record):
    model: NuisanceModel
    basis: RadialBasis | None = None

    def scores(self, features: Array) -> Array:
        """(arms, rows)."""
        return self.model.scores(self.basis.of(features) if self.basis else features)


@dataclass(frozen=True)
class ArmExamples:
    rows: Examples  # the context's features, and r
    outcome: Array  # y, on the same scale
    arm: Array
    propensities: Array  # (arms, rows)

    def take(self, chosen: Array) -> "ArmExamples":
        rest = (self.outcome[chosen], self.arm[chosen], self.propensities[:, chosen])
        return ArmExamples(self.rows.take(chosen), *rest)

    def pseudo_outcomes(self) -> tuple[Array, Array]:
        """The R-learner's for the second of two arms, or the DR-learner's for each; and their weights."""
        chances = np.clip(self.propensities, _LEAST_PROPENSITY, 1 - _LEAST_PROPENSITY)
        errors = (self.arm == np.arange(len(chances))[:, None]) - chances
        if len(chances) == 2:
            return self.rows.target / errors[1:], errors[1:] ** 2 * self.rows.weights
        return self.rows.target * errors / chances, chances / (1 - chances) * self.rows.weights


def _boosted(
    learn: Examples, check: Examples, extra_trees: bool, seed: int, leaves: int = _SMALL_TREES
) -> Trees:
    if min(len(learn.target), len(check.target)) < _FEWEST_ROWS:
        return Trees.zero()
    leaf = int(np.clip(len(learn.target) / 300, 5, 200))
    settings = _TREES | {
        "num_leaves": leaves,
        "extra_trees": extra_trees,
        "learning_rate": 0.15 if extra_trees else 0.1,
    }
    return grow_trees(learn, check, 400, min_data_in_leaf=leaf, seed=seed, **settings)[0]


def _of_trees(trees: list[Trees], features: int) -> ArmModel:
    return ArmModel(model=NuisanceModel(weights=np.zeros((len(trees), features + 1)), trees=tuple(trees)))


def fit_x_learner(learn: ArmExamples, check: ArmExamples, seed: int) -> ArmModel:
    arms, features = len(learn.propensities), len(learn.rows.features)
    if arms > 2:
        by_arm = ([side.rows.take(side.arm == arm) for side in (learn, check)] for arm in range(arms))
        return _of_trees([_boosted(first, second, True, seed) for first, second in by_arm], features)
    sides = [replace(side, rows=replace(side.rows, target=side.outcome)) for side in (learn, check)]
    by_arm = ([side.rows.take(side.arm == arm) for side in sides] for arm in (0, 1))
    means = [_boosted(first, second, False, seed, _LARGE_TREES) for first, second in by_arm]

    def imputed(side: ArmExamples) -> Examples:
        untreated, treated = (trees.predict(np.ascontiguousarray(side.rows.features)) for trees in means)
        effects = np.where(side.arm, side.outcome - untreated, treated - side.outcome)
        weights = np.choose(1 - side.arm, side.propensities) * side.rows.weights
        return Examples(side.rows.features, effects, weights / weights.mean())

    return _of_trees(
        [Trees.zero(), _boosted(imputed(learn), imputed(check), False, seed, _LARGE_TREES)], features
    )


def fit_orthogonal(learn: ArmExamples, check: ArmExamples, seed: int) -> ArmModel:
    """The R-learner or the DR-learner."""
    first, second = (
        [Examples(side.rows.features, target, weights / weights.mean()) for target, weights in pairs]
        for side in (learn, check)
        for pairs in [zip(*side.pseudo_outcomes(), strict=True)]
    )
    trees = [_boosted(*sides, False, seed) for sides in zip(first, second, strict=True)]
    return _of_trees([Trees.zero()] * (len(trees) == 1) + trees, len(learn.rows.features))


def fit_kernel(learn: ArmExamples) -> dict[Literal["kernel", "residual kernel"], ArmModel]:
    """By Nystrom's method. Each feature's length scale follows its slopes in a ridge regression."""
    features, (pseudo, weights) = np.clip(learn.rows.features, -_CLIPPED, _CLIPPED), learn.pseudo_outcomes()
    squares = np.square(ridge(features, np.vstack([learn.outcome, pseudo * np.sqrt(weights)]))[:, :-1])
    relevance = sum(part.sum(axis=0) / (part.sum() + 1e-300) for part in (squares[:1], squares[1:]))
    scales = (relevance + 1e-9) ** 0.3
    centres = features[:, : np.clip(_CENTRES_A_FEATURE * len(features), _FEWEST_CENTRES, _MOST_CENTRES)]
    scales /= np.sqrt(_WIDTH * 2 * (scales**2 @ centres.var(axis=1))) or 1.0
    basis = RadialBasis(scales=scales, centres=np.ascontiguousarray(centres.T * scales))
    variances, directions = np.linalg.eigh(basis.of(centres))
    whitening = directions.T / np.sqrt(np.maximum(variances, 1e-4))[:, None]
    whitened, targets = whitening @ basis.of(features), np.vstack([learn.outcome, learn.rows.target])

    fitted = np.zeros((len(learn.propensities), 2, len(whitening) + 1))
    fitted[:, :, -1] = targets.mean(axis=1)
    for arm in np.flatnonzero(np.bincount(learn.arm) >= _FEWEST_ROWS):
        rows = learn.arm == arm
        fitted[arm] = ridge(whitened[:, rows], targets[:, rows], learn.rows.take(rows).weights)
    fitted[:, :, :-1] = fitted[:, :, :-1] @ whitening
    plain, residual = (
        ArmModel(model=NuisanceModel(weights=fitted[:, at].copy()), basis=basis) for at in (0, 1)
    )
    return {"kernel": plain, "residual kernel": residual}
