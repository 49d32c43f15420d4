"""Fitting the candidate predictors and choosing among them on validation rows.

By default they learn the actions' effect. Outcomes and amounts lose what context foretells of them
(Robinson's transformation), rows are weighted so that every choice meets the same mix of contexts
(which makes the regression doubly robust), and the winner is the one with the least held-out effect
loss, after each has been shrunk towards the average effect as far as the validation rows demand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.predictors.boosting import Examples, grow_trees
from evopolicy.predictors.coding import numeric_columns
from evopolicy.predictors.linear import fit_linear
from evopolicy.predictors.nuisance import Forecast, forecast_amount
from evopolicy.predictors.predictor import FittedPredictor, Inputs, Model, TargetModel
from evopolicy.predictors.propensity import Propensities, PropensityModel, propensity_strata
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts, chunks
from evopolicy.threads import map_threads

_DRAWS = 32
_CLEARLY = 2.0  # standard errors
_MOST_RATIO = 30.0
_MOST_FOREST_ROWS = 60_000


class Candidate(Record):
    """How one kind of predictor did on the validation rows. Errors are root mean squares."""

    target: str
    kind: str
    error: float
    effect_error: float | None  # of the outcome less what context foretells; what the default chooses by
    weight: float  # 1 is as fitted, 0 is shrunk entirely to the average effect
    chosen: bool


@dataclass(frozen=True)
class Sample:
    contexts: Contexts
    actions: Array
    targets: Mapping[str, Array]
    logged: Array | None = None  # the true chance or density of each row's actions
    weights: Array | None = None  # that make up for rows without an outcome
    # By target, the level of each row's labels, unshrunk, which the effects are learned without.
    levels: Mapping[str, Array] | None = None
    compared: Array | float = 1.0  # 0 for a row whose level is not known

    def levelled(self, target: str) -> Array:
        return self.targets[target] - (self.levels[target] if self.levels else 0.0)


def fit_plain(
    space: ActionSpace, training: Sample, validation: Sample, kinds: Sequence[str], seed: int
) -> tuple[FittedPredictor, list[Candidate]]:
    """The published way: outcome on context and action, chosen by its error."""
    inputs = Inputs.fit(space, None, training.actions, None)
    features = [
        _features(inputs, sample, inputs.expected(sample.contexts)) for sample in (training, validation)
    ]
    width = len(training.contexts.features)
    targets, report = {}, []
    for target, values in training.targets.items():
        mean, scale = values.mean(), values.std() or 1.0
        learn, check = (
            Examples(features[0], (values - mean) / scale),
            Examples(features[1], (validation.targets[target] - mean) / scale),
        )
        models = _fit_candidates(kinds, learn, check, width, numeric_columns(space), seed)
        errors = {
            kind: scale * _size(check.target - _predict(model, check.features, width))
            for kind, model in models.items()
        }
        best = min(errors, key=errors.__getitem__)
        baseline = Forecast(weights=np.append(np.zeros(width), mean)[None])
        targets[target] = TargetModel(baseline=baseline, parts=((scale, models[best]),))
        report += [
            Candidate(target=target, kind=kind, error=error, effect_error=None, weight=1, chosen=kind == best)
            for kind, error in errors.items()
        ]
    return FittedPredictor(inputs=inputs, targets=targets), report


def fit_effects(
    practice: PropensityModel,
    propensities: Propensities,
    training: Sample,
    validation: Sample,
    folds: Array,
    kinds: Sequence[str],
    seed: int,
) -> tuple[FittedPredictor, list[Candidate]]:
    """`propensities` are the training rows', out of fold."""
    space, rng = propensities.space, np.random.default_rng(seed)
    later_propensities = practice.propensities(space, validation.contexts)
    expected, later_expected = propensities.expected(), later_propensities.expected()
    inputs = Inputs.fit(space, practice, training.actions, expected)
    features, later_features = (
        _features(inputs, training, expected),
        _features(inputs, validation, later_expected),
    )
    trust = _as_if_by_context(later_propensities, validation) * _own_weights(validation)
    weights = (
        _balance(propensities, training.actions)
        * _as_if_by_context(propensities, training)
        * _own_weights(training)
    )
    later_weights = _balance(later_propensities, validation.actions) * trust
    width, numeric = len(features) - len(expected), numeric_columns(space)
    peers = peers_of(later_expected, rng)

    def judged(model: Model) -> tuple[Array, Array]:
        """On the validation rows: the prediction, and the same less its mean over what practice does."""
        predicted, usual = _predict(model, later_features, width), np.empty(len(later_weights))
        for rows in chunks(len(usual)):
            drawn = later_features[width:, peers[:, rows]].transpose(1, 0, 2)
            usual[rows] = model.specialise(later_features[:width, rows])(drawn).mean(axis=0)
        return predicted, predicted - usual

    targets, report = {}, []
    for target in training.targets:
        values = training.levelled(target)
        baseline, foretold = forecast_amount(training.contexts.features, values, folds, training.weights)
        scale = (values - foretold[0]).std() or 1.0
        learn = Examples(features, (values - foretold[0]) / scale, weights)
        left = (validation.levelled(target) - baseline.scores(validation.contexts.features)[0]) / scale

        average = fit_linear(replace(learn, features=features[width:]), 0, numeric)
        predicted, effect = judged(average)
        learn = replace(learn, target=learn.target - _predict(average, features, width))
        check = Examples(later_features, left - predicted, later_weights)
        models = _fit_candidates(kinds, learn, check, width, numeric, seed)

        unexplained = np.sqrt(trust) * (left - effect)
        found = {"average": _Trial(1.0, _size(check.target), unexplained)}
        for kind, model in models.items():
            further, further_effect = judged(model)
            further_effect *= np.sqrt(trust)
            weight = _supported_share(further_effect, unexplained)
            error = _size(check.target - weight * further)
            found[kind] = _Trial(weight, error, unexplained - weight * further_effect)
        chosen = _choose({kind: trial.misses for kind, trial in found.items()})
        parts: list[tuple[float, Model]] = [
            (scale * found[kind].weight / len(chosen), models[kind]) for kind in chosen if kind in models
        ]
        parts.insert(0, (scale, average))
        if training.levels:
            rest = training.targets[target] - sum(
                own * _predict(part, features, width) for own, part in parts
            )
            baseline = forecast_amount(training.contexts.features, rest, folds, training.weights)[0]
        targets[target] = TargetModel(baseline=baseline, parts=tuple(parts))
        report += [
            Candidate(
                target=target,
                kind=kind,
                error=scale * trial.error,
                effect_error=scale * _size(trial.misses),
                weight=trial.weight,
                chosen=kind in chosen,
            )
            for kind, trial in found.items()
        ]
    return FittedPredictor(inputs=inputs, targets=targets), report


class _Trial(NamedTuple):
    weight: float
    error: float
    misses: Array  # of the effect, on each validation row


def _choose(misses: Mapping[str, Array]) -> list[str]:
    """The best kind. A search finds the lucky steps of trees, so those are averaged with another kind if
    that is clearly better still."""
    best = min(misses, key=lambda kind: _size(misses[kind]))
    if best not in ("lightgbm", "forest"):
        return [best]
    partner = min(misses, key=lambda kind: _size(misses[best] + misses[kind]))
    saved = misses[best] ** 2 - ((misses[best] + misses[partner]) / 2) ** 2
    return [best, partner] if saved.mean() > _CLEARLY * saved.std() / np.sqrt(len(saved)) else [best]


def _features(inputs: Inputs, sample: Sample, expected: Array) -> Array:
    return np.concatenate(
        [inputs.of_contexts(sample.contexts, expected), inputs.of_actions(sample.actions, expected)]
    )


def _predict(model: Model, features: Array, contexts: int) -> Array:
    return model.specialise(features[:contexts])(features[None, contexts:])[0]


def _size(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _supported_share(effect: Array, unexplained: Array) -> float:
    """The slope of `unexplained` on `effect` within [0, 1], shrunk by its own uncertainty (James-Stein)."""
    energy = effect @ effect
    if energy < 1e-12 * len(effect):
        return 0.0
    slope = effect @ unexplained / energy
    variance = np.sum((effect * (unexplained - slope * effect)) ** 2) / energy**2
    return float(np.clip(slope - variance / slope, 0, 1)) if slope > 0 else 0.0


def peers_of(expected: Array, rng: Generator) -> Array:
    """(draws, rows) rows on which practice is like each row's. Their actions are draws from its practice."""
    peers = np.empty((_DRAWS, expected.shape[1]), np.int64)
    for rows in propensity_strata(expected, 2 * _DRAWS):
        peers[:, rows] = rng.choice(rows, (_DRAWS, len(rows)))
    return peers


def _balance(propensities: Propensities, actions: Array) -> Array:
    """Overlap weights for the choices: inverse chances, scaled down where some choice is rare."""
    weights = np.ones(actions.shape[1])
    for bundle, joint in zip(propensities.bundles, propensities.chances, strict=True):
        choices = [
            place
            for place, index in enumerate(bundle.members)
            if propensities.space.actions[index].kind == "choice"
        ]
        if choices:
            label = np.unique(bundle.combinations[:, choices], axis=0, return_inverse=True)[1]
            chances = (label == np.arange(label.max() + 1)[:, None]) @ joint
            overall = chances.mean(axis=1, keepdims=True)
            rarity = overall / np.maximum(chances, 0.05 * overall)
            weights *= rarity[label[bundle.find(actions)], np.arange(len(weights))] / (overall * rarity).sum(
                axis=0
            )
    return weights / weights.mean()


def _own_weights(sample: Sample) -> Array | float:
    weights = (1.0 if sample.weights is None else sample.weights) * (sample.compared + 1e-6)
    return weights / np.mean(weights)


def _as_if_by_context(propensities: Propensities, sample: Sample) -> Array:
    """Weights that undo whatever the logged chances knew beyond the context."""
    if sample.logged is None:
        return np.ones(sample.actions.shape[1])
    residuals = sample.actions[propensities.space.continuous] - propensities.centres
    spreads = np.maximum(residuals.std(axis=1, keepdims=True), 1e-300)
    modelled = propensities.chance_of(sample.actions) * np.exp(
        -np.square(residuals / spreads).sum(axis=0) / 2
    )
    ratio = modelled / sample.logged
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
        shape = {"num_leaves": 31, "min_data_in_leaf": leaf, "lambda_l2": 10.0, "extra_trees": rows < 100_000}
        return grow_trees(learn, check, 500, learning_rate=0.1, early_stopping_round=25, seed=seed, **shape)[
            0
        ]

    def forest() -> Model:
        bags = {
            "bagging_freq": 1,
            "bagging_fraction": min(0.6, _MOST_FOREST_ROWS / rows),
            "feature_fraction_bynode": float(np.clip(6 / len(learn.features), 0.5, 1)),
        }
        return grow_trees(
            learn,
            None,
            50,
            boosting="rf",
            num_leaves=96,
            min_data_in_leaf=leaf,
            max_bin=63,
            seed=seed,
            **bags,
        )[0]

    fitters: dict[str, Callable[[], Model]] = {
        "neural": neural,
        "lightgbm": boosted,
        "forest": forest,
        "linear": lambda: fit_linear(learn, contexts, numeric),
    }
    return dict(zip(kinds, map_threads(lambda kind: fitters[kind](), kinds), strict=True))
