"""What every predictor must do."""

import numpy as np
import polars as pl
import pytest
from builders import decisions_of, open_harness
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from evopolicy import InputError
from evopolicy.predictors.fitting import Sample, fit_plain
from evopolicy.predictors.predictor import KINDS, FittedPredictor, predict_rows
from evopolicy.predictors.propensity import learn_propensity
from evopolicy.predictors.stacking import fit_effects
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.runs.record import pack, unpack
from evopolicy.threads import use_threads

TARGET = '"y"'


def truth(x, dose, is_call):
    return x + dose * (1 + x) + 1.5 * is_call


@pytest.fixture(scope="module")
def world():
    rng = np.random.default_rng(0)
    x, dose, contact = rng.uniform(-1, 1, 5000), rng.uniform(-1, 1, 5000), rng.choice(["Call", "Mail"], 5000)
    frame = pl.DataFrame({"x": x, "dose": dose, "contact": contact})
    frame = frame.with_columns(y=truth(x, dose, contact == "Call") + rng.normal(0, 0.2, 5000))
    decisions = decisions_of(frame, context="x", action="dose,contact", maximize="y")
    return frame, decisions, open_harness(decisions)[1]


def users(model, decisions, pandas=False):
    return UserPredictor(model, decisions.space, ["x"], decisions.labels, {TARGET: "y"}, pandas)


@pytest.fixture(
    scope="module",
    params=[
        *((kind, way) for kind in KINDS for way in ("plain", "effects")),
        ("function", ""),
        ("model", ""),
    ],
    ids=" ".join,
)
def predictor(request, world):
    (kind, way), (frame, decisions, contexts) = request.param, world
    if kind == "function":
        return users(
            lambda rows: truth(rows["x"], rows["dose"], (rows["contact"] == "Call").cast(float)), decisions
        )
    if kind == "model":
        columns = make_column_transformer((OneHotEncoder(), ["contact"]), remainder="passthrough")
        model = make_pipeline(columns, PolynomialFeatures(2), LinearRegression())
        return users(model.fit(frame["contact", "dose", "x"].to_pandas(), frame["y"]), decisions, pandas=True)
    training, validation = (
        Sample(contexts.take(some), decisions.rows.actions[:, some], decisions.rows.take(some).targets)
        for some in (slice(4000), slice(4000, None))
    )
    if way == "plain":
        return fit_plain(decisions.space, training, validation, [kind], seed=0)[0]
    folds = np.arange(4000) % 4
    practice, propensities = learn_propensity(decisions.space, training.contexts, training.actions, folds)
    return fit_effects(practice, propensities, training, folds, kind)[0].whole


@pytest.fixture
def asked(world):
    rng = np.random.default_rng(1)
    return world[2].take(slice(150)), np.stack(
        [rng.uniform(-1, 1, (70, 150)), rng.integers(2, size=(70, 150))], axis=1
    )


def test_it_is_near_the_truth(predictor, asked):
    contexts, actions = asked
    expected = truth(contexts.values["x"].to_numpy(), actions[:, 0], actions[:, 1] == 0)
    # A model without the product of context and dose would be off by 0.33.
    assert np.sqrt(np.mean((predictor.specialise(contexts)(actions)[TARGET] - expected) ** 2)) < 0.2


def test_a_row_does_not_depend_on_the_other_rows_or_policies(predictor, asked):
    contexts, actions = asked
    alone = predict_rows(predictor, contexts.take(slice(7, 9)), actions[66:67, :, 7:9])[TARGET]
    np.testing.assert_allclose(alone, predictor.specialise(contexts)(actions)[TARGET][66:67, 7:9], atol=1e-5)


def test_threads_change_nothing_and_the_input_is_left_alone(predictor, asked):
    contexts, actions = asked
    before, results = actions.copy(), []
    for threads in (1, 3):
        with use_threads(threads):
            results.append(predictor.specialise(contexts)(actions)[TARGET])
    assert np.array_equal(*results)
    assert np.array_equal(actions, before)


def test_it_is_the_same_after_saving(predictor, asked):
    if not isinstance(predictor, FittedPredictor):
        pytest.skip("the user's code is never saved")
    contexts, actions = asked
    loaded = unpack(FittedPredictor, *pack(predictor))
    assert np.array_equal(*(each.specialise(contexts)(actions)[TARGET] for each in (loaded, predictor)))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda rows: rows["nope"], "fails with ColumnNotFoundError"),
        (lambda rows: [1.0], "shape"),
        (lambda rows: {"z": rows["x"]}, "lacks 'y'"),
        (lambda rows: rows["x"] * np.nan, "NaN"),
        (lambda rows: rows["contact"], "numbers"),
    ],
)
def test_a_failing_model_is_named(world, asked, model, cause):
    with pytest.raises(InputError, match=cause):
        users(model, world[1]).specialise(asked[0])(asked[1])
