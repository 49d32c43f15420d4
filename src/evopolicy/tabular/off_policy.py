"""Off-policy evaluation: from fitted models to an AIPW estimator, on new rows or out of fold."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator
from evopolicy.evidence.fixed_effects import within_labels
from evopolicy.evidence.standard_errors import event_sizes
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.evidence.weights import ImportanceWeights, Observed
from evopolicy.judges.table import value_rows
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.propensity import Propensities, PropensityModel
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows, joined
from evopolicy.tables.splitting import MOST_FORWARD_ROWS
from evopolicy.tabular.models import FittedModels, TrainingData


@dataclass(frozen=True)
class OffPolicyEvaluator:
    """For rows from the practice that `data` shows. After an update, that is the newest rows' alone."""

    models: FittedModels
    data: TrainingData
    propensity: PropensityModel
    out_of_fold: Propensities  # of its rows

    @classmethod
    def of(cls, models: FittedModels) -> "OffPolicyEvaluator":
        return cls(models, models.data, models.learned.propensity, models.learned.effects.propensities)

    @cached_property
    def known(self) -> HeldOutRows:
        """The training rows or, of a large table, some. The policies have seen them."""
        return self._on(self._known_rows, training=True)

    def on(self, rows: Rows, fit_to_judge: bool = True) -> HeldOutRows:
        return self._on(rows, False, fit_to_judge)

    def _on(self, rows: Rows, training: bool, fit_to_judge: bool = True) -> HeldOutRows:
        decisions, contexts, others = (
            self.data.decisions,
            self.models.encode(rows),
            slice(len(rows) * training, None),
        )
        if training:
            propensities = self.out_of_fold.take(slice(len(rows)))
        else:
            propensities = self.propensity.propensities(decisions.space, contexts)
        observed, residuals = self.data.observed_objectives(rows), self._residuals(rows)
        adjusted = self._within_labels(rows, residuals, propensities, others)
        trained = Observed(self.out_of_fold.take(others), self.data.rows.actions[:, others])
        estimator = AipwEstimator(
            observed=observed if adjusted is None else observed + adjusted - residuals,
            residuals=residuals if adjusted is None else adjusted,
            exact=self._exact,
            groups=np.unique(rows.groups, return_inverse=True)[1],
            importance=ImportanceWeights(
                Observed(propensities, rows.actions), trained, rows.logged, not decisions.roles.randomized
            ),
            predict=partial(self._predicted, contexts),
            row_weights=1.0 if rows.weights is None else rows.weights / rows.weights.mean(),
            known_events=0.0 if training else event_sizes(self._residuals(self._known_rows)),
            fit_to_judge=fit_to_judge and adjusted is not None,
        )
        return HeldOutRows(estimator, self.models.harness, contexts)

    @property
    def _known_rows(self) -> Rows:
        return self.data.rows.take(slice(MOST_FORWARD_ROWS))

    @property
    def _exact(self) -> Array:
        return np.array([not objective.targets for objective in self.data.goals.objectives])

    def _predicted(self, contexts: Contexts, actions: Array) -> Array:
        return value_rows(
            self.data.goals, self.data.decisions.space, self.models.learned.effects, contexts, actions
        )

    def _residuals(self, rows: Rows) -> Array:
        predicted = self._predicted(self.models.encode(rows), rows.actions[None])[0]
        errors = np.nan_to_num(self.data.observed_objectives(rows) - predicted, posinf=0, neginf=0)
        return ~self._exact[:, None] * errors

    def _within_labels(
        self, rows: Rows, residuals: Array, propensities: Propensities, others: slice
    ) -> Array | None:
        """None where the actions' effect cannot be told from the labels' own levels. `others` are training rows."""
        decisions, keys = self.data.decisions, self.models.learned.label_keys
        if not keys.mattering or decisions.roles.chances_known:
            return residuals
        parts = [part for part in (rows, self.data.rows.take(others)) if len(part)]
        errors = np.hstack([self._residuals(part) + self._folds_levels(part) for part in parts])
        pool = joined(parts)
        coded = code_actions(decisions.space, pool.actions)
        residual_actions = coded[:, : len(rows)] - propensities.expected()
        adjusted = within_labels(keys.mattering, pool, len(rows), errors, coded, residual_actions)
        return residuals if adjusted is None and not keys.confounding else adjusted

    def _folds_levels(self, rows: Rows) -> Array | float:
        """How far each row's fold has its level from the whole model's.

        That reflects the label's other rows, so it must go before a row is compared with them.
        """
        if rows.positions is None:
            return 0.0
        typical = np.tile(self.data.decisions.space.typical(rows.actions)[:, None], (1, 1, len(rows)))
        crossed, whole = (
            self._predicted(self.models.encode(each), typical)[0]
            for each in (rows, replace(rows, positions=None))
        )
        return ~self._exact[:, None] * np.nan_to_num(crossed - whole, posinf=0, neginf=0)
