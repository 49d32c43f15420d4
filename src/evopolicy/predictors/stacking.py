"""The default model of the actions' effects: many learners, stacked by their cross-validated R-loss.

With cross-fitted nuisance models m(x) = E[Y | X = x] and e(x) = E[A | X = x], the average effect is fitted
first. Each learner f then learns what that leaves of y - m(x), once without each fold. Their weights are not
negative, and minimise the R-loss (Nie and Wager 2021) of the out-of-fold predictions:

    R(f) = mean of (y - m(x) - (f(x, a) - E[f(x, A) | X = x]))^2
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import nnls

from evopolicy.predictors.arms import ArmExamples, ArmModel, fit_kernel, fit_orthogonal, fit_x_learner
from evopolicy.predictors.coding import numeric_columns
from evopolicy.predictors.fitting import Candidate, Sample, design_of, fit_learner, rms
from evopolicy.predictors.linear import Linear, fit_linear
from evopolicy.predictors.nuisance import cross_fit_mean
from evopolicy.predictors.predictor import (
    KINDS,
    CrossFitted,
    Design,
    Effect,
    FittedPredictor,
    Model,
    TargetModel,
)
from evopolicy.predictors.propensity import Propensities, PropensityModel, peers_of
from evopolicy.predictors.trees import Examples, Trees
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import chunks
from evopolicy.threads import map_threads

_MOST_RATIO = 30.0  # importance weights are clipped at this multiple of their median
_MOST_ARMS, _MOST_ORTHOGONAL_ARMS = 32, 4  # the latter fit every arm on all rows
_PEERS = 16
_TAUGHT_ROWS, _TAUGHT_CELLS = 100_000, 4_000_000
_MOST_KERNEL_ROWS = 50_000
_FEWEST_NEURAL_ROWS = 8000  # for a single choice, which the kernel serves as well on fewer
# Where the rows cannot tell learners apart, an even blend is safest. This is the prior deviation around it.
_WEIGHT_DEVIATION = 0.5
_LEAST_CEDED = 0.25  # of the baseline, for the kernel to be worth its time there
_LEAST_SHARE = 0.06  # of the weights; a learner with less is not worth its time in the search


def fit_effects(
    model: PropensityModel,
    propensities: Propensities,
    sample: Sample,
    folds: Array,
    kind: str | None,
    hasty: bool = False,
) -> tuple[CrossFitted, list[Candidate]]:
    """`propensities` are the rows' own, cross-fitted. `kind` names the one learner to use, if not all.

    A `hasty` fit does without the learners that add least for their time.
    """
    inputs = Design.fit(propensities.space, model, sample.actions, propensities.expected())
    stack = _Stack.of(inputs, propensities, sample, folds)
    targets, by_fold, baselines, report = {}, {}, {}, []
    for target, observed in sample.targets.items():
        values, features = sample.levelled(target), sample.contexts.features
        baseline, crossed = cross_fit_mean(features, values, folds, sample.weights)
        by_fold[target], found, kept = stack.fit(
            target, values, crossed[0], [kind] if kind else stack.kinds(hasty)
        )
        baseline, crossed = baseline.scaled(kept), kept * crossed
        if sample.levels:
            rest = observed - stack.out_of_fold(by_fold[target])[0]
            baseline, crossed = cross_fit_mean(features, rest, folds, sample.weights)
        effect = _total([(1 / len(by_fold[target]), effect) for effect in by_fold[target]])
        effect = effect if kind or hasty or stack.arm is not None else stack.condensed(effect)
        targets[target], baselines[target] = TargetModel(baseline=baseline, **dict(effect)), crossed
        report += found
    whole = FittedPredictor(inputs=inputs, targets=targets)
    return CrossFitted(whole, folds, propensities, baselines, by_fold), report


@dataclass(frozen=True)
class _Stack:
    """What the learners of all targets share."""

    inputs: Design
    propensities: Propensities
    actions: Array
    folds: Array
    features: Array  # the context's, then the actions'
    trust: Array  # each row's weight
    say: Array  # the root of its weight in the R-loss
    arm: Array | None  # each row's, if the actions are a few discrete arms
    peers: Array  # (draws, rows) otherwise

    @staticmethod
    def of(inputs: Design, propensities: Propensities, sample: Sample, folds: Array) -> _Stack:
        expected, bundles = propensities.expected(), propensities.bundles
        arms = len(bundles[0].combinations) if len(bundles) == 1 and not inputs.space.continuous else 0
        arm = bundles[0].find(sample.actions) if 1 < arms <= _MOST_ARMS else None
        peers = peers_of(expected, np.random.default_rng(0))[:_PEERS] if arm is None else np.empty(0)
        weights = (1.0 if sample.weights is None else sample.weights) * (sample.compared + 1e-6)
        trust = _importance(propensities, sample) * weights / np.mean(weights)
        say = np.sqrt(trust if sample.trusted is None else trust * sample.trusted)
        features = design_of(inputs, sample, expected)
        return _Stack(inputs, propensities, sample.actions, folds, features, trust, say, arm, peers)

    @property
    def width(self) -> int:
        """Of the context's features."""
        return len(self.features) - len(self.inputs.means)

    def kinds(self, hasty: bool) -> list[str]:
        if self.arm is None:
            return ["neural", "linear"] if hasty else list(KINDS)
        arms, rows, actions = len(self.propensities.chances[0]), len(self.arm), self.inputs.space.actions
        # Learners on context and action together share strength between neighbouring levels and combinations.
        related = arms > 2 and (len(actions) > 1 or actions[0].kind != "choice")
        wanted = {
            "neural": related or (rows >= _FEWEST_NEURAL_ROWS and not hasty),
            "X-learner": True,
            "R-learner" if arms == 2 else "DR-learner": arms <= _MOST_ORTHOGONAL_ARMS,
            "lightgbm": related and not hasty,
            "forest": not hasty,
            "kernel": rows <= _MOST_KERNEL_ROWS,
            "linear": True,
        }
        return [kind for kind, used in wanted.items() if used]

    def condensed(self, effect: Effect) -> Effect:
        """With one network in place of its networks and trees, taught by them on actions drawn from practice.

        A search among amounts calls it millions of times, and would find the lucky steps of trees.
        """
        slow = Effect(parts=tuple(pair for pair in effect.parts if pair[1].kind != "linear"))
        if not slow.parts:
            return effect
        from evopolicy.predictors.neural_training import fit_neural

        rows, width = min(len(self.folds), _TAUGHT_CELLS // len(self.features), _TAUGHT_ROWS // 2), self.width
        drawn = self.actions[:, self.peers[: _TAUGHT_ROWS // rows, :rows]].swapaxes(0, 1)
        coded = self.inputs.of_actions(drawn, self.propensities.take(slice(rows)).expected())
        contexts = np.ascontiguousarray(self.features[:width, :rows])
        taught = slow.specialise(contexts, None)(drawn, coded).ravel()
        features = np.vstack([np.tile(contexts, len(drawn)), np.hstack(list(coded))])
        examples, held = (
            Examples(features, taught / (scale := taught.std() or 1.0)),
            np.arange(len(taught)) % 20 == 0,
        )
        student = fit_neural(
            examples.take(~held), examples.take(held), width, np.random.default_rng(0), exact=True
        )
        return Effect(parts=(*(pair for pair in effect.parts if pair[1].kind == "linear"), (scale, student)))

    def fit(
        self, target: str, values: Array, mean: Array, kinds: list[str]
    ) -> tuple[list[Effect], list[Candidate], float]:
        """For each fold, the stack that was fitted without it; the report; and the share of `mean` to keep."""
        scale, count = (values - mean).std() or 1.0, self.folds.max() + 1
        weights = self.trust * _overlap_weights(self.propensities, self.actions)
        rows = Examples(self.features[self.width :], (values - mean) / scale, weights)
        average = Effect(parts=((1.0, fit_linear(rows, 0, numeric_columns(self.inputs.space))),))
        predicted, centred = self.out_of_fold([average] * count)
        left = rows.target - predicted

        learn = partial(self._learn, Examples(self.features, left, weights), values / scale - predicted)
        learned: dict[str, list[Effect]] = {}
        for found in map_threads(lambda job: learn(*job), product(kinds, range(count))):
            for kind, effect in found.items():
                learned.setdefault(kind, []).append(effect)
        further, effects = np.array(map_threads(self.out_of_fold, learned.values())).swapaxes(0, 1)
        # On a small, smooth table the kernel knows E[Y | X] better than `mean` does, which sharpens the R-loss.
        levels = [Effect(levels=effect.arms) for effect in learned.get("kernel", [Effect()] * count)]
        gap = (self.out_of_fold(levels)[0] - mean / scale) if "kernel" in learned else np.zeros(len(left))
        ceded = float(np.clip((self.say**2 * gap) @ left / ((self.say**2 * gap) @ gap + 1e-300), 0, 1))
        ceded *= ceded > _LEAST_CEDED
        left, unexplained = left - ceded * gap, self.say * (rows.target - centred - ceded * gap)
        shares = _stacking_weights(effects := self.say * effects, unexplained)

        trials = [("average", 1.0, 0.0, 0.0), *zip(learned, shares, further, effects, strict=True)]
        report = [
            Candidate(
                target=target,
                kind=kind,
                error=scale * rms(left - prediction),
                effect_error=scale * rms(unexplained - effect),
                weight=weight,
                chosen=weight > 0,
            )
            for kind, weight, prediction, effect in trials
        ]
        weighted = [(1.0, [average] * count), (ceded, levels), *zip(shares, learned.values(), strict=True)]
        stacks = (
            [(scale * share, models[fold]) for share, models in weighted if share] for fold in range(count)
        )
        return list(map(_total, stacks)), report, 1 - ceded

    def _learn(self, rows: Examples, outcome: Array, kind: str, fold: int) -> dict[str, Effect]:
        held = self.folds == fold
        if kind in KINDS:
            shape = (self.width, numeric_columns(self.inputs.space))
            model = fit_learner(kind, rows.take(~held), rows.take(held), *shape, fold, self.folds.max() + 1)
            return {kind: Effect(parts=((1.0, model),))}
        assert self.arm is not None
        contexts = Examples(rows.features[: self.width], rows.target, self.trust)
        by_arm = ArmExamples(contexts, outcome, self.arm, self.propensities.chances[0])
        boost = fit_x_learner if kind == "X-learner" else fit_orthogonal
        models: Mapping[Any, ArmModel] = (
            fit_kernel(by_arm.take(~held))
            if kind == "kernel"
            else {kind: boost(by_arm.take(~held), by_arm.take(held), fold)}
        )
        return {name: Effect(arms=((1.0, model),)) for name, model in models.items()}

    def out_of_fold(self, by_fold: list[Effect]) -> Array:
        """(2, rows): f(x, a), and f(x, a) - E[f(x, A) | X = x], each row by the model without its fold."""
        found = np.empty((2, len(self.folds)))
        for fold, effect in enumerate(by_fold):
            held = np.flatnonzero(self.folds == fold)
            for rows in (held[chunk] for chunk in chunks(len(held))):
                propensities = self.propensities.take(rows)
                if self.arm is None:
                    drawn = self.actions[:, self.peers[:, rows]].swapaxes(0, 1)
                else:
                    drawn = np.repeat(propensities.bundles[0].combinations[:, :, None], len(rows), axis=2)
                shares = 1 / len(drawn) if self.arm is None else propensities.chances[0]
                asked = np.concatenate([self.actions[None, :, rows], drawn])
                score = effect.specialise(
                    np.ascontiguousarray(self.features[: self.width, rows]), propensities
                )
                values = score(asked, self.inputs.of_actions(asked, propensities.expected()))
                found[:, rows] = values[0], values[0] - (shares * values[1:]).sum(axis=0)
        return found


def _stacking_weights(effects: Array, unexplained: Array) -> Array:
    """Non-negative least squares with a normal prior, then shrunk by the blend's own uncertainty (James-Stein)."""
    weights, used = np.zeros(len(effects)), np.square(effects).mean(axis=1) > 1e-12
    for _ in range(2):
        if used.any():
            prior, weights[:] = rms(unexplained) / _WEIGHT_DEVIATION * np.eye(used.sum()), 0
            weights[used] = nnls(
                np.vstack([effects[used].T, prior]), np.append(unexplained, prior.mean(axis=1))
            )[0]
            used = weights > _LEAST_SHARE * weights.sum()
    blend = weights @ effects
    if (energy := blend @ blend) < 1e-12 * len(blend) or (slope := blend @ unexplained / energy) <= 0:
        return 0 * weights
    variance = np.sum((blend * (unexplained - slope * blend)) ** 2) / energy**2
    return weights * np.clip(slope - variance / slope, 0, 1)


def _total(effects: list[tuple[float, Effect]]) -> Effect:
    """Their weighted sum. Linear models and trees are joined, so that the search passes over each sort once."""
    parts = [(share * weight, part) for share, effect in effects for weight, part in effect.parts]
    joined: list[tuple[float, Model]] = [pair for pair in parts if pair[1].kind == "neural"]
    if linear := [(weight, part) for weight, part in parts if isinstance(part, Linear)]:
        joined.append((1.0, Linear.total(linear)))
    if trees := [Trees.total([part], weight) for weight, part in parts if isinstance(part, Trees)]:
        joined.append((1.0, Trees.total(trees)))
    arms = [(share * weight, model) for share, effect in effects for weight, model in effect.arms]
    levels = [(share * weight, model) for share, effect in effects for weight, model in effect.levels]
    return Effect(parts=tuple(joined), arms=tuple(arms), levels=tuple(levels))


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
