"""Fitting the candidate predictors and choosing among them on validation rows.

The default is an R-learner (Nie and Wager 2021). With cross-fitted nuisance models m(x) = E[Y | X = x] and
e(x) = E[A | X = x], it regresses y - m(x) on x and a - e(x) (Robinson's transformation). Overlap weights
give every choice the same mix of contexts, which makes the regression doubly robust. Each candidate f is
shrunk towards the average effect, and the winner has the least R-loss on the validation rows:

    R(f) = mean of (y - m(x) - (f(x, a) - E[f(x, A) | X = x]))^2
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.predictors.coding import numeric_columns
from evopolicy.predictors.linear import fit_linear
from evopolicy.predictors.nuisance import NuisanceModel, cross_fit_mean
from evopolicy.predictors.predictor import Design, FittedPredictor, Model, TargetModel
from evopolicy.predictors.propensity import Propensities, PropensityModel, propensity_strata
from evopolicy.predictors.trees import Examples, grow_trees
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts, chunks
from evopolicy.threads import map_threads

_DRAWS = 32
_CLEARLY = 2.0  # standard errors
_MOST_RATIO = 30.0  # importance weights are clipped at this multiple of their median
_MOST_FOREST_ROWS = 60_000
_BOOSTED = {"num_leaves": 31, "lambda_l2": 10.0, "learning_rate": 0.1, "early_stopping_round": 25}
_FOREST = {"boosting": "rf", "bagging_freq": 1, "num_leaves": 96, "max_bin": 63}


class Candidate(Record):
    """How one kind of predictor did on the validation rows. Errors are root mean squares."""

    target: str
    kind: str
    error: float
    effect_error: float | None  # the root of the R-loss, which the default chooses by
    weight: float  # 1 is as fitted, 0 is shrunk entirely to the average effect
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

    def levelled(self, target: str) -> Array:
        return self.targets[target] - (self.levels[target] if self.levels else 0.0)


def fit_plain(
    space: ActionSpace, training: Sample, validation: Sample, kinds: Sequence[str], seed: int
) -> tuple[FittedPredictor, list[Candidate]]:
    """The published way, an S-learner: outcome on context and action, chosen by its error."""
    inputs = Design.fit(space, None, training.actions, None)
    features = [_features(inputs, rows, inputs.expected(rows.contexts)) for rows in (training, validation)]
    width = len(training.contexts.features)
    targets, report = {}, []
    for target, values in training.targets.items():
        mean, scale = values.mean(), values.std() or 1.0
        learn = Examples(features[0], (values - mean) / scale)
        check = Examples(features[1], (validation.targets[target] - mean) / scale)
        models = _fit_candidates(kinds, learn, check, width, numeric_columns(space), seed)
        errors = {
            kind: scale * _rms(check.target - _predict(model, check.features, width))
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


def fit_effects(
    propensity_model: PropensityModel,
    propensities: Propensities,
    training: Sample,
    validation: Sample,
    folds: Array,
    kinds: Sequence[str],
    seed: int,
) -> tuple[FittedPredictor, list[Candidate]]:
    """The R-learner. `propensities` are the training rows', cross-fitted."""
    space, rng = propensities.space, np.random.default_rng(seed)
    later_propensities = propensity_model.propensities(space, validation.contexts)
    expected, later_expected = propensities.expected(), later_propensities.expected()
    inputs = Design.fit(space, propensity_model, training.actions, expected)
    features = _features(inputs, training, expected)
    later_features = _features(inputs, validation, later_expected)
    trust = _importance(later_propensities, validation) * _row_weights(validation)
    weights = _overlap_weights(propensities, training.actions) * _importance(propensities, training)
    weights *= _row_weights(training)
    later_weights = _overlap_weights(later_propensities, validation.actions) * trust
    width, numeric = len(features) - len(expected), numeric_columns(space)
    peers = peers_of(later_expected, rng)

    def judged(model: Model) -> tuple[Array, Array]:
        """On the validation rows: f(x, a), and f(x, a) - E[f(x, A) | X = x] by Monte Carlo."""
        predicted, usual = _predict(model, later_features, width), np.empty(len(later_weights))
        for rows in chunks(len(usual)):
            drawn = later_features[width:, peers[:, rows]].transpose(1, 0, 2)
            usual[rows] = model.specialise(later_features[:width, rows])(drawn).mean(axis=0)
        return predicted, predicted - usual

    targets, report = {}, []
    for target in training.targets:
        values = training.levelled(target)
        baseline, crossed = cross_fit_mean(training.contexts.features, values, folds, training.weights)
        scale = (values - crossed[0]).std() or 1.0
        learn = Examples(features, (values - crossed[0]) / scale, weights)
        left = (validation.levelled(target) - baseline.scores(validation.contexts.features)[0]) / scale

        average = fit_linear(replace(learn, features=features[width:]), 0, numeric)
        predicted, effect = judged(average)
        learn = replace(learn, target=learn.target - _predict(average, features, width))
        check = Examples(later_features, left - predicted, later_weights)
        models = _fit_candidates(kinds, learn, check, width, numeric, seed)

        unexplained = np.sqrt(trust) * (left - effect)
        found = {"average": _Shrunk(1.0, _rms(check.target), unexplained)}
        for kind, model in models.items():
            further, further_effect = judged(model)
            further_effect *= np.sqrt(trust)
            weight = _shrinkage(further_effect, unexplained)
            error = _rms(check.target - weight * further)
            found[kind] = _Shrunk(weight, error, unexplained - weight * further_effect)
        chosen = _choose({kind: trial.residuals for kind, trial in found.items()})
        parts: list[tuple[float, Model]] = [(scale, average)]
        shares = {kind: scale * found[kind].weight / len(chosen) for kind in chosen}
        parts += [(share, models[kind]) for kind, share in shares.items() if kind in models]
        if training.levels:
            effects = sum(weight * _predict(part, features, width) for weight, part in parts)
            rest = training.targets[target] - effects
            baseline = cross_fit_mean(training.contexts.features, rest, folds, training.weights)[0]
        targets[target] = TargetModel(baseline=baseline, parts=tuple(parts))
        report += [
            Candidate(
                target=target,
                kind=kind,
                error=scale * trial.error,
                effect_error=scale * _rms(trial.residuals),
                weight=trial.weight,
                chosen=kind in chosen,
            )
            for kind, trial in found.items()
        ]
    return FittedPredictor(inputs=inputs, targets=targets), report


class _Shrunk(NamedTuple):
    weight: float
    error: float
    residuals: Array  # each validation row's term of the R-loss, before squaring


def _choose(residuals: Mapping[str, Array]) -> list[str]:
    """The best kind. A search finds the lucky steps of trees, so those are averaged with another kind if
    that is clearly better still."""
    best = min(residuals, key=lambda kind: _rms(residuals[kind]))
    if best not in ("lightgbm", "forest"):
        return [best]
    partner = min(residuals, key=lambda kind: _rms(residuals[best] + residuals[kind]))
    saved = residuals[best] ** 2 - ((residuals[best] + residuals[partner]) / 2) ** 2
    return [best, partner] if saved.mean() > _CLEARLY * saved.std() / np.sqrt(len(saved)) else [best]


def _features(inputs: Design, sample: Sample, expected: Array) -> Array:
    contexts = inputs.of_contexts(sample.contexts, expected)
    return np.concatenate([contexts, inputs.of_actions(sample.actions, expected)])


def _predict(model: Model, features: Array, contexts: int) -> Array:
    return model.specialise(features[:contexts])(features[None, contexts:])[0]


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _shrinkage(effect: Array, unexplained: Array) -> float:
    """The slope of `unexplained` on `effect` within [0, 1], shrunk by its own uncertainty (James-Stein)."""
    energy = effect @ effect
    if energy < 1e-12 * len(effect):
        return 0.0
    slope = effect @ unexplained / energy
    variance = np.sum((effect * (unexplained - slope * effect)) ** 2) / energy**2
    return float(np.clip(slope - variance / slope, 0, 1)) if slope > 0 else 0.0


def peers_of(expected: Array, rng: Generator) -> Array:
    """(draws, rows) rows of each row's propensity stratum. Their actions are draws from its e(a | x)."""
    peers = np.empty((_DRAWS, expected.shape[1]), np.int64)
    for rows in propensity_strata(expected, 2 * _DRAWS):
        peers[:, rows] = rng.choice(rows, (_DRAWS, len(rows)))
    return peers


def _overlap_weights(propensities: Propensities, actions: Array) -> Array:
    """Generalised overlap weights (Li and Li 2019): with r(a, x) = P(a) / e(a | x), r(a, x) / sum of P(b) r(b, x)."""
    weights = np.ones(actions.shape[1])
    for bundle, joint in zip(propensities.bundles, propensities.chances, strict=True):
        kinds = [propensities.space.actions[index].kind for index in bundle.members]
        choices = [place for place, kind in enumerate(kinds) if kind == "choice"]
        if choices:
            label = np.unique(bundle.combinations[:, choices], axis=0, return_inverse=True)[1]
            chances = (label == np.arange(label.max() + 1)[:, None]) @ joint
            overall = chances.mean(axis=1, keepdims=True)
            rarity = overall / np.maximum(chances, 0.05 * overall)
            taken = rarity[label[bundle.find(actions)], np.arange(len(weights))]
            weights *= taken / (overall * rarity).sum(axis=0)
    return weights / weights.mean()


def _row_weights(sample: Sample) -> Array | float:
    weights = (1.0 if sample.weights is None else sample.weights) * (sample.compared + 1e-6)
    return weights / np.mean(weights)


def _importance(propensities: Propensities, sample: Sample) -> Array:
    """Importance weights e(a | x) / logged propensity, which undo what the latter knew beyond the context."""
    if sample.logged is None:
        return np.ones(sample.actions.shape[1])
    residuals = sample.actions[propensities.space.continuous] - propensities.centres
    spreads = np.maximum(residuals.std(axis=1, keepdims=True), 1e-300)
    density = np.exp(-np.square(residuals / spreads).sum(axis=0) / 2)
    ratio = propensities.chance_of(sample.actions) * density / sample.logged
    ratio = np.clip(ratio / (np.median(ratio) or 1.0), 1 / _MOST_RATIO, _MOST_RATIO)
    return ratio / ratio.mean()


def _fit_candidates(
    kinds: Sequence[str], learn: Examples, check: Examples, contexts: int, numeric: int, seed: int
) -> dict[str, Model]:
    rows = len(learn.target)
    leaf = int(np.clip(rows / 300, 5, 200))

    def neural() -> Model:
        from evopolicy.predictors.neural_training import fit_neural

        return fit_neural(learn, check, contexts, np.random.default_rng(seed))

    def boosted() -> Model:
        settings = _BOOSTED | {"extra_trees": rows < 100_000}
        return grow_trees(learn, check, 500, min_data_in_leaf=leaf, seed=seed, **settings)[0]

    def forest() -> Model:
        settings = _FOREST | {
            "bagging_fraction": min(0.6, _MOST_FOREST_ROWS / rows),
            "feature_fraction_bynode": float(np.clip(6 / len(learn.features), 0.5, 1)),
        }
        return grow_trees(learn, None, 50, min_data_in_leaf=leaf, seed=seed, **settings)[0]

    fitters: dict[str, Callable[[], Model]] = {
        "neural": neural,
        "lightgbm": boosted,
        "forest": forest,
        "linear": lambda: fit_linear(learn, contexts, numeric),
    }
    return dict(zip(kinds, map_threads(lambda kind: fitters[kind](), kinds), strict=True))
