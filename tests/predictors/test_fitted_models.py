"""The user's fitted models get the columns and labels that they were fitted on."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from evopolicy import InputError
from evopolicy.experts.sources import Language, ask_function
from evopolicy.predictors.fitted_model import call_model
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.spaces import Action, ActionSpace, Reading

RNG = np.random.default_rng(0)
THEIRS = pd.DataFrame(
    {
        "unit price": RNG.random(200),
        "age": RNG.random(200),
        "member": RNG.choice(["Yes", "No"], 200),
        "town": RNG.choice(["Ayr", "Bath"], 200),
    }
)
Y = 3 * THEIRS["unit price"] - THEIRS["age"] + (THEIRS["member"] == "Yes") + (THEIRS["town"] == "Ayr")
NUMBERS = THEIRS[["unit price", "age"]]
CATEGORIES = THEIRS.astype({"member": "category", "town": "category"})
# As evopolicy holds them: another order, a column more, booleans, and the table's own spelling.
OURS = pl.DataFrame(
    {
        "other": RNG.random(200),
        "town": THEIRS["town"].str.upper().tolist(),
        "Age": THEIRS["age"].to_numpy(),
        "member": (THEIRS["member"] == "Yes").to_numpy(),
        "unit price": THEIRS["unit price"].to_numpy(),
    }
)
SPACE = ActionSpace(actions=(Action(name="dose", kind="real", low=-9, high=9, span=(-9, 9)),))
QUIET = {"verbose": -1, "n_jobs": 1}


def trees():
    return lightgbm.LGBMRegressor(n_estimators=5, **QUIET)


def booster(rows):
    return lightgbm.train(QUIET, lightgbm.Dataset(rows, Y), 5)


def encoding(*steps):
    labels = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((labels, ["member", "town"]), remainder="passthrough")
    return make_pipeline(columns, LinearRegression())


def predicted(model, pandas=True, targets=('"y"',)):
    names = {target: target for target in targets}
    return UserPredictor(model, SPACE, OURS.columns, {}, names, pandas).answers(OURS)


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda rows: trees().fit(rows, Y), NUMBERS),
        (lambda rows: trees().fit(rows, Y), CATEGORIES),
        (booster, NUMBERS),
        (lambda rows: lightgbm.Booster(model_str=booster(rows).model_to_string()), CATEGORIES),
        (lambda rows: GridSearchCV(trees(), {"max_depth": [3]}, cv=2).fit(rows, Y), CATEGORIES),
        (
            lambda rows: make_pipeline("passthrough", StandardScaler(), LinearRegression()).fit(rows, Y),
            NUMBERS,
        ),
        (lambda rows: encoding().fit(rows, Y), THEIRS),
        (lambda rows: encoding(SimpleImputer(strategy="most_frequent")).fit(rows, Y), THEIRS),
    ],
)
@pytest.mark.parametrize("pandas", [True, False])
def test_a_model_answers_as_on_its_own_frame(make, rows, pandas):
    model = make(rows)
    np.testing.assert_allclose(predicted(model, pandas)['"y"'], model.predict(rows))
    language = Language(SPACE, tuple(OURS.columns), {"dose": Reading(kind="number")}, pandas=pandas)
    np.testing.assert_allclose(ask_function(model, language, OURS).actions[0], model.predict(rows))


class HandingOn(TransformerMixin, BaseEstimator):
    def fit(self, rows, outcome):
        return self

    def transform(self, rows):
        return rows


def test_a_bound_method_and_a_pipeline_with_a_step_of_ones_own_are_matched_too():
    model = make_pipeline(HandingOn(), trees()).fit(NUMBERS, Y)
    given = call_model(model.predict, pl.from_pandas(NUMBERS[["age", "unit price"]]), pandas=True)
    np.testing.assert_allclose(given, model.predict(NUMBERS))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LinearRegression().fit(NUMBERS.to_numpy(), Y), "2 columns without names"),
        (lambda: trees().fit(NUMBERS.to_numpy(), Y), "2 columns without names"),
        (lambda: booster(RNG.random((200, 5))), "5 columns without names"),
        (lambda: booster(NUMBERS.assign(a=1.0, b=2.0, c=3.0)), "fitted on 'a', 'b'"),
        (lambda: RidgeClassifier().fit(NUMBERS, Y > 2), "without predict_proba"),
        (lambda: LogisticRegression().fit(NUMBERS, THEIRS["town"]), "not numbers"),
    ],
)
def test_what_cannot_be_matched_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        predicted(make())


@pytest.mark.parametrize(
    ("classes", "target", "worth"),
    [
        ([1, 2], '"y"', [1, 2]),
        ([0, 5, 20], '"y"', [0, 5, 20]),
        (["No", "Yes"], '"y"', [0, 1]),
        ([1, 2, 3], '"y" <= 2', [1, 1, 0]),
        ([False, True], '"y" <= 2', [0, 1]),
        (["Lost", "Won"], "\"y\" = 'lost'", [1, 0]),
    ],
)
def test_a_classifier_gives_the_expected_value(classes, target, worth):
    model = LogisticRegression().fit(NUMBERS, np.take(classes, pd.qcut(Y, len(classes), labels=False)))
    np.testing.assert_allclose(
        predicted(model, targets=[target])[target], model.predict_proba(NUMBERS) @ worth
    )


def test_a_classifier_of_several_outcomes():
    outcomes = np.column_stack([1 + (Y > 2), 10 * (Y > 1)])
    answers = predicted(DecisionTreeClassifier(max_depth=1).fit(NUMBERS, outcomes), targets=['"a"', '"b"'])
    np.testing.assert_allclose([own.mean() for own in answers.values()], outcomes.mean(axis=0))
