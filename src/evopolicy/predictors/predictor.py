"""The protocol of all predictors, and the one that evopolicy fits itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from evopolicy.predictors.arms import ArmModel
from evopolicy.predictors.coding import code_actions, numeric_columns
from evopolicy.predictors.linear import Linear
from evopolicy.predictors.neural import Neural
from evopolicy.predictors.nuisance import NuisanceModel
from evopolicy.predictors.propensity import Propensities, PropensityModel
from evopolicy.predictors.trees import Trees
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts, chunks

type Predict = Callable[[Array], dict[str, Array]]
"""From actions (policies, actions, rows) to each target's expected value (policies, rows)."""

type Model = Annotated[Linear | Trees | Neural, Field(discriminator="kind")]

KINDS = ("neural", "lightgbm", "forest", "linear")  # the slowest first, so that threads finish together
_MOST_EXPECTED_FEATURES = 16


class Predictor(Protocol):
    def specialise(self, contexts: Contexts) -> Predict:
        """Do once all the work that depends on the contexts alone."""


class Design(Record):
    """The design matrix of the effect models: context features, then coded actions in standard units.

    Given a propensity model, e(x) = E[A | X = x] joins the context, and amounts enter as residuals a - e(x).
    """

    space: ActionSpace
    practice: PropensityModel | None
    means: Array  # (coded columns,)
    spreads: Array  # of the coded columns
    scales: Array  # of the coded columns less e(x)
    telling: Array  # the coded columns whose expectation varies enough to be a feature

    @classmethod
    def fit(
        cls, space: ActionSpace, model: PropensityModel | None, actions: Array, expected: Array | None
    ) -> Design:
        coded = code_actions(space, actions)
        means, spreads = coded.mean(axis=1), coded.std(axis=1)
        spreads[spreads == 0] = 1
        expected = means[:, None] if expected is None else expected
        scales = np.maximum((coded - expected).std(axis=1), 0.02 * spreads)
        variation = expected.std(axis=1) / spreads
        telling = np.argsort(-variation)[: min(_MOST_EXPECTED_FEATURES, np.count_nonzero(variation > 0.05))]
        return cls(space=space, practice=model, means=means, spreads=spreads, scales=scales, telling=telling)

    def constant(self, rows: int) -> Array:
        """What stands for e(x) without a propensity model."""
        return np.broadcast_to(self.means[:, None], (len(self.means), rows))

    def of_contexts(self, contexts: Contexts, expected: Array) -> Array:
        columns = self.telling
        standard = (expected[columns] - self.means[columns, None]) / self.spreads[columns, None]
        return np.concatenate([contexts.features, standard], dtype=np.float32)

    def of_actions(self, actions: Array, expected: Array) -> Array:
        # One-hot columns are centred on constants, so that a tree can still tell 0 from 1 in one split.
        numeric = np.arange(len(self.means)) < numeric_columns(self.space)
        origins = np.where(numeric[:, None], expected, self.means[:, None])
        return code_actions(self.space, actions, origins, np.where(numeric, self.scales, 1.0))

    def plain(self, contexts: Contexts, actions: Array) -> Array:
        """(features, rows) context features and standardised actions, with no regard to e(x)."""
        coded = code_actions(self.space, actions, self.means[:, None], self.spreads)
        return np.concatenate([contexts.features, coded])


class Effect(Record):
    """What the actions add to a target: weighted sums of models on context and action, and of models of arms."""

    parts: tuple[tuple[float, Model], ...] = ()
    arms: tuple[tuple[float, ArmModel], ...] = ()  # each less its mean under practice
    levels: tuple[
        tuple[float, ArmModel], ...
    ] = ()  # of each only that mean, which stands in for some of the baseline

    def specialise(self, features: Array, practice: Propensities | None) -> Callable[[Array, Array], Array]:
        """A function from actions and their coding, each (policies, any, rows), to effects (policies, rows)."""
        scores, table = [(weight, part.specialise(features)) for weight, part in self.parts], None
        if (self.arms or self.levels) and practice:
            chances = practice.chances[0]
            arms, levels = (_summed(models, features, chances.shape) for models in (self.arms, self.levels))
            # The last line is for a combination that was never taken.
            table = np.pad(arms - (chances * arms).sum(axis=0), ((0, 1), (0, 0))) + (chances * levels).sum(
                axis=0
            )

        def effect(actions: Array, coded: Array) -> Array:
            total = np.zeros((len(actions), features.shape[1]))
            if table is not None and practice:
                total += np.take_along_axis(
                    table, np.array([*map(practice.bundles[0].find, actions)]), axis=0
                )
            for weight, score in scores:
                total += weight * score(coded)
            return total

        return effect


def _summed(models: Sequence[tuple[float, ArmModel]], features: Array, shape: tuple[int, ...]) -> Array:
    return sum((weight * model.scores(features) for weight, model in models), np.zeros(shape))


class TargetModel(Effect):
    baseline: NuisanceModel  # E[Y | X]


class FittedPredictor(Record):
    inputs: Design
    targets: dict[str, TargetModel]

    def specialise(self, contexts: Contexts) -> Predict:
        model, features = self.inputs.practice, np.ascontiguousarray(contexts.features)
        baselines = {target: fitted.baseline.scores(features) for target, fitted in self.targets.items()}
        practice = model.propensities(self.inputs.space, contexts) if model else None
        return _predict(self.inputs, contexts, practice, baselines, self.targets)


@dataclass(frozen=True)
class CrossFitted:
    """A predictor that answers for each row that it learned from by the models fitted without that row's fold."""

    whole: FittedPredictor
    folds: Array
    propensities: Propensities
    baselines: dict[str, Array]
    effects: dict[str, list[Effect]]  # by target and fold
    altered: bool = (
        False  # whether it is asked about altered contexts, whose propensities are then not on record
    )

    def specialise(self, contexts: Contexts) -> Predict:
        if (positions := contexts.positions) is None:
            return self.whole.specialise(contexts)

        def without(fold: int, rows: Array) -> Predict:
            baselines = {target: means[:, positions[rows]] for target, means in self.baselines.items()}
            effects = {target: by_fold[fold] for target, by_fold in self.effects.items()}
            inputs, held, practice = (
                self.whole.inputs,
                contexts.take(rows),
                self.propensities.take(positions[rows]),
            )
            if self.altered and inputs.practice:
                practice = inputs.practice.propensities(inputs.space, held)
            return _predict(inputs, held, practice, baselines, effects)

        held = {
            fold: np.flatnonzero(self.folds[positions] == fold) for fold in np.unique(self.folds[positions])
        }
        parts = [(rows, without(fold, rows)) for fold, rows in held.items()]

        def predict(actions: Array) -> dict[str, Array]:
            predicted = {target: np.empty((len(actions), len(contexts))) for target in self.effects}
            for rows, part in parts:
                for target, values in part(actions[:, :, rows]).items():
                    predicted[target][:, rows] = values
            return predicted

        return predict


def _predict(
    inputs: Design,
    contexts: Contexts,
    practice: Propensities | None,
    baselines: Mapping[str, Array],
    effects: Mapping[str, Effect],
) -> Predict:
    expected = practice.expected() if practice else inputs.constant(len(contexts))
    features = np.ascontiguousarray(inputs.of_contexts(contexts, expected))
    specialised = {target: effect.specialise(features, practice) for target, effect in effects.items()}

    def predict(actions: Array) -> dict[str, Array]:
        coded = inputs.of_actions(actions, expected)
        return {target: baselines[target] + effect(actions, coded) for target, effect in specialised.items()}

    return predict


def predict_rows(predictor: Predictor, contexts: Contexts, actions: Array) -> dict[str, Array]:
    """Each target (policies, rows) for actions (policies, actions, rows), in chunks of bounded memory."""
    parts = [predictor.specialise(contexts.take(rows))(actions[:, :, rows]) for rows in chunks(len(contexts))]
    return {target: np.concatenate([part[target] for part in parts], axis=1) for target in parts[0]}
