"""A quick, partially linear look at a table, for the checks that come before any fitting."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from evopolicy.policies.encoder import Encoder, fit_encoder
from evopolicy.predictors.coding import code_actions, coded_actions
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.decisions import Decisions

MOST_ROWS, _MOST_CELLS = 50_000, 10_000_000


@dataclass(frozen=True)
class Probe:
    """Some rows, drawn at random."""

    space: ActionSpace
    encoder: Encoder
    chosen: Array
    features: Array
    coded: Array  # their actions

    @classmethod
    def of(cls, decisions: Decisions, values: pl.DataFrame, actions: Array) -> Probe:
        roles, order = decisions.roles, np.random.default_rng(0).permutation(len(values))[:MOST_ROWS]
        columns = list(dict.fromkeys([*roles.context, *roles.strata]))
        encoder = fit_encoder(values[order], columns, decisions.readings, decisions.labels, roles.time)
        chosen = order[: _MOST_CELLS // encoder.width]
        features = encoder.encode(values[chosen]).features
        return cls(
            decisions.space, encoder, chosen, features, code_actions(decisions.space, actions[:, chosen])
        )

    def effects(self, outcome: Array, without: Collection[str] = ()) -> Array:
        """Influence values (coded columns, rows): their means are the slopes of `outcome` on each coded action.

        Context is held fixed, but for the columns `without`. Rows whose outcome is NaN are left out.
        """
        known = np.isfinite(outcome)
        features = self.features[self.encoder.features_without(without)][:, known]
        left = residuals_of(features, np.vstack([outcome, self.coded])[:, known])
        residual_actions = left[1:] / np.maximum(np.square(left[1:]).mean(axis=1, keepdims=True), 1e-300)
        slopes = (residual_actions * left[0]).mean(axis=1, keepdims=True)
        influence = np.zeros(self.coded.shape)
        influence[:, known] = residual_actions * (left[0] - slopes * left[1:]) / known.mean()
        return slopes + influence

    def action_of(self, column: int) -> str:
        """A coded column in words, as the subject of "changes"."""
        sources = coded_actions(self.space)
        action = self.space.actions[sources[column]]
        if action.kind == "choice":
            return f"{action.name} = {action.labels[column - sources.index(sources[column])]!r}"
        return f"one more {'level' if action.discrete else 'unit'} of {action.name}"
