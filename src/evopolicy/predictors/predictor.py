"""The protocol of all predictors, and the one that evopolicy fits itself."""

from collections.abc import Callable
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from evopolicy.predictors.coding import code_actions, numeric_columns
from evopolicy.predictors.linear import Linear
from evopolicy.predictors.neural import Neural
from evopolicy.predictors.nuisance import NuisanceModel
from evopolicy.predictors.propensity import PropensityModel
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

    def expected(self, contexts: Contexts) -> Array:
        if self.practice is None:
            return np.broadcast_to(self.means[:, None], (len(self.means), len(contexts)))
        return self.practice.propensities(self.space, contexts).expected()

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


class TargetModel(Record):
    """A nuisance model of E[Y | X], plus a weighted sum of models of the actions' effect."""

    baseline: NuisanceModel
    parts: tuple[tuple[float, Model], ...]


class FittedPredictor(Record):
    inputs: Design
    targets: dict[str, TargetModel]

    def specialise(self, contexts: Contexts) -> Predict:
        expected = self.inputs.expected(contexts)
        features = self.inputs.of_contexts(contexts, expected)
        plain = features[: len(contexts.features)]
        baselines = {target: model.baseline.scores(plain) for target, model in self.targets.items()}
        effects = {
            target: [(weight, part.specialise(features)) for weight, part in model.parts]
            for target, model in self.targets.items()
        }

        def predict(actions: Array) -> dict[str, Array]:
            coded = self.inputs.of_actions(actions, expected)
            predicted = {target: mean.repeat(len(actions), axis=0) for target, mean in baselines.items()}
            for target, parts in effects.items():
                for weight, score in parts:
                    predicted[target] += weight * score(coded)
            return predicted

        return predict


def predict_rows(predictor: Predictor, contexts: Contexts, actions: Array) -> dict[str, Array]:
    """Each target (policies, rows) for actions (policies, actions, rows), in chunks of bounded memory."""
    parts = [predictor.specialise(contexts.take(rows))(actions[:, :, rows]) for rows in chunks(len(contexts))]
    return {target: np.concatenate([part[target] for part in parts], axis=1) for target in parts[0]}
