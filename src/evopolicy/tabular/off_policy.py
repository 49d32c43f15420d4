"""Off-policy evaluation: from fitted models to an AIPW estimator on any held-out rows."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator
from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.fixed_effects import within_labels
from evopolicy.evidence.standard_errors import event_sizes
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.evidence.weights import ImportanceWeights, Observed
from evopolicy.judges.table import value_rows
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.predictor import FittedPredictor
from evopolicy.predictors.propensity import Propensities, PropensityModel
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows, joined
from evopolicy.tabular.models import FittedModels, TrainingData


@dataclass(frozen=True)
class OffPolicyEvaluator:
    """For rows from the practice that `data` shows. After an update, that is the newest rows' alone."""

    models: FittedModels
    data: TrainingData
    contexts: Contexts  # of its training rows
    propensity: PropensityModel
    out_of_fold: Propensities

    @classmethod
    def of(cls, models: FittedModels) -> OffPolicyEvaluator:
        return cls(models, models.data, models.contexts, models.propensity, models.out_of_fold)

    @cached_property
    def chooser(self) -> Chooser:
        models = self.models
        pooled = self if self.data is models.data else self.of(models)
        known, validation = self.on(self.data.known), pooled.on(models.data.validation)
        wary = not isinstance(models.predictor, FittedPredictor)
        return Chooser(self.data.goals, known, validation, bool(models.modifiers), wary)

    def on(self, rows: Rows, fit_to_judge: bool = True) -> HeldOutRows:
        decisions, contexts = self.data.decisions, self.models.encode(rows)
        propensities = self.propensity.propensities(decisions.space, contexts)
        observed, residuals = self.data.observed_objectives(rows), self._residuals(rows, contexts)
        adjusted = self._within_labels(rows, residuals, propensities)
        logged, trained = (
            Observed(propensities, rows.actions),
            Observed(self.out_of_fold, self.data.training.actions),
        )
        estimator = AipwEstimator(
            observed=observed if adjusted is None else observed + adjusted - residuals,
            residuals=residuals if adjusted is None else adjusted,
            exact=self._exact,
            groups=np.unique(rows.groups, return_inverse=True)[1],
            importance=ImportanceWeights(
                logged, trained, rows.logged, estimated=not decisions.roles.randomized
            ),
            predict=partial(self._predicted, contexts),
            row_weights=1.0 if rows.weights is None else rows.weights / rows.weights.mean(),
            known_events=self._known_events,
            fit_to_judge=fit_to_judge and adjusted is not None,
        )
        return HeldOutRows(estimator, self.models.harness, contexts)

    @property
    def _exact(self) -> Array:
        return np.array([not objective.targets for objective in self.data.goals.objectives])

    def _predicted(self, contexts: Contexts, actions: Array) -> Array:
        return value_rows(self.data.goals, self.data.decisions.space, self.models.effects, contexts, actions)

    def _residuals(self, rows: Rows, contexts: Contexts | None = None) -> Array:
        predicted = self._predicted(contexts or self.models.encode(rows), rows.actions[None])[0]
        errors = np.nan_to_num(self.data.observed_objectives(rows) - predicted, posinf=0, neginf=0)
        return ~self._exact[:, None] * errors

    @cached_property
    def _known_events(self) -> Array:
        return event_sizes(self._residuals(self.data.known))

    @cached_property
    def _known_residuals(self) -> Array:
        return np.hstack(
            [self._residuals(self.data.training, self.contexts), self._residuals(self.data.validation)]
        )

    def _within_labels(self, rows: Rows, residuals: Array, propensities: Propensities) -> Array | None:
        """None where the actions' effect cannot be told from the labels' own levels."""
        decisions, keys = self.data.decisions, self.models.label_keys
        if not keys.mattering or decisions.roles.chances_known:
            return residuals
        pool = joined([rows, self.data.training, self.data.validation])
        errors, coded = (
            np.hstack([residuals, self._known_residuals]),
            code_actions(decisions.space, pool.actions),
        )
        residual_actions = coded[:, : len(rows)] - propensities.expected()
        adjusted = within_labels(keys.mattering, pool, len(rows), errors, coded, residual_actions)
        return residuals if adjusted is None and not keys.confounding else adjusted
