"""An unfitted scikit-learn estimator as the predictor or the propensity model. Only its clones are ever fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.predictors.predictor import Predict
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows
from evopolicy.tables.frames import to_pandas
from evopolicy.tables.splitting import folds_of

_MOST_LABELS = 64
_RAREST = 0.05  # an estimated propensity is at least this share of its actions' overall one


def is_unfitted(model: Any) -> bool:
    if not (hasattr(model, "fit") and hasattr(model, "__sklearn_tags__")):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        # A class of the user's own may need no fitting, or hide its state, so a clone must show that fitting tells.
        return _fitting_shows(model)
    return False


def _fitting_shows(model: Any) -> bool:
    from sklearn.base import clone

    try:
        trial = clone(model).fit(np.arange(40.0)[:, None], np.arange(40) % 2)
    except Exception:  # it needs the table's own columns, so it does fit something
        return True
    return hasattr(trial, "__sklearn_is_fitted__") or any(name.endswith("_") for name in vars(trial or model))


@dataclass(frozen=True)
class ClonedPredictor:
    """One clone for each target, on context and action."""

    asker: UserPredictor  # its model is the estimator
    fitted: UserPredictor | None = None

    def fitted_on(self, rows: Rows) -> ClonedPredictor:
        asker, frame = self.asker, self.asker.frame_of(rows.values, rows.actions[None])
        clones = {
            name: _fit(asker.model, frame, rows.targets[target], asker.pandas)
            for target, name in asker.names.items()
        }

        def expected(asked: pl.DataFrame) -> dict[str, Array]:
            return {
                name: predict(asked) if classes is None else predict(asked) @ classes
                for name, (predict, classes) in clones.items()
            }

        return replace(self, fitted=replace(asker, model=expected, pandas=False, workers=None))

    def specialise(self, contexts: Contexts) -> Predict:
        assert self.fitted is not None
        return self.fitted.specialise(contexts)


def with_estimated_propensities(estimator: Any, decisions: Decisions, pandas: bool) -> Decisions:
    """Cross-fitted: a classifier's probability of each row's actions, or a normal density around a regressor's mean."""
    rows, space, roles = decisions.rows, decisions.space, decisions.roles
    if not is_unfitted(estimator):
        raise InputError(
            "--propensity is a column, or an unfitted scikit-learn estimator to be cross-fitted."
        )
    if roles.randomized or (space.continuous and space.discrete):
        raise InputError(
            "A propensity model is for actions that were not randomized, and are all choices or all amounts."
        )
    if hasattr(estimator, "predict_proba") == bool(space.continuous):
        raise InputError(
            "The propensity model must be a classifier with predict_proba for choices, and a regressor for amounts."
        )
    values, order = rows.values[list(roles.context)], np.random.default_rng(0).permutation(len(rows))
    frame = values.with_columns(
        values[name].replace(spelt)
        for name, spelt in decisions.labels.items()
        if name in values and values[name].dtype == pl.String
    )
    folds, arm = (
        folds_of(rows.groups[order])[np.argsort(order)],
        space.combinations(rows.actions, space.discrete)[1],
    )
    taken = rows.actions if space.continuous else arm[None]
    found = np.empty(taken.shape)
    for held in (folds == fold for fold in np.unique(folds)):
        for actions, estimates in zip(taken, found, strict=True):
            predict, classes = _fit(estimator, frame.filter(~held), actions[~held], pandas)
            answer = predict(frame.filter(held))
            estimates[held] = (
                answer if classes is None else (answer * (classes == actions[held, None])).sum(axis=1)
            )
    if not space.continuous:
        return replace(
            decisions,
            rows=replace(rows, logged=np.maximum(found[0], _RAREST * np.bincount(arm)[arm] / len(arm))),
        )
    spreads = (taken - found).std(axis=1, keepdims=True) + 1e-300
    densities = (
        np.maximum(np.exp(-np.square((taken - found) / spreads) / 2), _RAREST) / spreads / np.sqrt(2 * np.pi)
    )
    return replace(decisions, rows=replace(rows, logged=densities.prod(axis=0)))


def _fit(
    estimator: Any, frame: pl.DataFrame, target: Array, pandas: bool
) -> tuple[Callable[[pl.DataFrame], Array], Array | None]:
    """A clone's predictions or, with its classes, its probabilities.

    A pipeline that picks its own columns gets the frame. Any other estimator gets standardised numbers without gaps.
    """
    from sklearn.base import clone
    from sklearn.compose import ColumnTransformer, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if np.ptp(target) == 0:  # as in an early block, with a rare outcome
        return lambda rows: np.ones((len(rows), 1)), target[:1]
    model, texts = clone(estimator), [column.name for column in frame if column.dtype == pl.String]
    picks = any(isinstance(part, ColumnTransformer) for part in model.get_params().values())
    if not picks:
        labels = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=_MOST_LABELS, sparse_output=False
        )
        numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        model = make_pipeline(make_column_transformer((labels, texts), remainder=numbers), model)

    def given(rows: pl.DataFrame) -> Any:
        if picks:
            return to_pandas(rows) if pandas else rows
        return rows.with_columns(
            pl.col(texts).fill_null(""), pl.exclude(texts).to_physical().cast(pl.Float64)
        )

    try:
        model.fit(given(frame), target)
    except Exception as error:
        raise InputError(
            f"Fitting your {type(estimator).__name__} fails with {type(error).__name__}: {error}"
        ) from error
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(given(rows)), np.asarray(model.classes_, float)
    return lambda rows: model.predict(given(rows)), None
