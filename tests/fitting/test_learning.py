"""The policy learns from all rows, most rows judge it, and fewer tables end without a verdict."""

import numpy as np
import polars as pl
import pytest
from builders import TRIAL, covered, recommended, trial
from scipy.optimize import linprog
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import evopolicy
from evopolicy.evidence.candidates import _best_pair
from evopolicy.evidence.riesz import riesz_weights
from evopolicy.tabular import pipeline

QUICK = {"conditions": 0, "generations": 2}
FRESH = trial(3000, lambda age, x: 0, seed=99)


def by_sign(age, x):
    return np.sign(x)


def agreement(run, best):
    return ((run.prescribe(FRESH)["prescribed_mail"] == "yes") == best).mean()


def test_no_outcome_of_a_block_reaches_its_forerunner(monkeypatch):
    walk, walked = pipeline.walk_forward, []
    monkeypatch.setattr(pipeline, "walk_forward", lambda *given: walked.append(walk(*given)) or walked[-1])
    table = trial(1000, by_sign).with_row_index("day")
    spoilt = table.with_columns(
        sales=pl.when(pl.col("day") >= 400).then(40 - pl.col("sales")).otherwise("sales")
    )
    run, _ = (evopolicy.fit(each, time="day", **TRIAL, **QUICK) for each in (table, spoilt))
    same = (walked[0].actions == walked[1].actions).all(axis=(0, 1))
    assert [bool(same[walked[0].blocks == block].all()) for block in range(1, 5)] == [
        True,
        True,
        False,
        False,
    ]
    assert (run.summary["rows"]["training"], run.summary["evaluation"]["rows"]) == (1000, 800)
    assert covered(recommended(run)["gain"]["sales"], agreement(run, FRESH["x"] > 0) - 0.5)


def test_a_small_trial_is_settled_as_a_t_test_settles_it():
    table = trial(445, lambda age, x: 0)
    mailed = (table["mail"] == "yes").to_numpy()
    noise = table["sales"].to_numpy() - np.where(
        mailed, *(table["sales"].filter(arm).mean() for arm in (mailed, ~mailed))
    )
    table = table.with_columns(
        sales=noise + mailed * 2.82 * noise.std() * np.sqrt(1 / mailed.sum() + 1 / (~mailed).sum())
    )
    runs = [evopolicy.fit(table, split_seed=seed, **TRIAL, **QUICK) for seed in range(3)]
    assert [(run.verdict, run.summary["evaluation"]["scheme"]) for run in runs] == [("better", "fixed")] * 3


def test_arm_codes_get_the_answer_of_labels():
    rng = np.random.default_rng(0)
    x, arm = rng.standard_normal(1200), rng.integers(3, size=1200)
    table = pl.DataFrame(
        {"x": x, "arm": arm, "y": (arm == np.digitize(x, [-0.5, 0.5]) * 2 % 3) + rng.normal(0, 0.5, 1200)}
    )
    named = table.with_columns(arm=pl.format("arm {}", "arm"))
    coded, labelled = (
        evopolicy.fit(each, context="x", action="arm", maximize="y", randomized=True, **QUICK).prescribe(
            table
        )["prescribed_arm"]
        for each in (table, named)
    )
    assert coded.to_list() == [int(label[-1]) for label in labelled]
    assert (coded == np.digitize(x, [-0.5, 0.5]) * 2 % 3).mean() > 0.95


def test_a_wide_table_loses_nothing_between_predictor_and_policy():
    rng = np.random.default_rng(1)
    noise = {f"noise{index}": rng.standard_normal(3000) for index in range(40)}
    table = trial(3000, lambda age, x: x - (age - 49) / 20).with_columns(**noise)
    run = evopolicy.fit(table, **TRIAL | {"context": ["age", "x", *noise]}, **QUICK)
    assert run.summary["columns"]["used"] == ["age", "x"]
    effect = FRESH["x"] - (FRESH["age"] - 49) / 20
    mailed = run.prescribe(FRESH.with_columns(**noise))["prescribed_mail"] == "yes"
    assert (mailed * effect).mean() > 0.99 * effect.clip(0).mean()


@pytest.mark.parametrize("right", [True, False])
def test_an_expert_is_recommended_only_while_nothing_beats_it(right):
    table = trial(400, lambda age, x: np.where((age > 50) & (x > -0.5), 1.0, -1.0), noise=1.5)
    run = evopolicy.fit(
        table,
        expert={"ours": lambda age, x: "yes" if (age > 50 and x > -0.5) == right else "no"},
        **TRIAL,
        generations=2,
    )
    assert recommended(run)["expert"] == ("ours" if right else None)
    assert agreement(run, (FRESH["age"] > 50) & (FRESH["x"] > -0.5)) > (0.985 if right else 0.6)


def test_an_unfitted_estimator_is_cloned_and_cross_fitted(tmp_path):
    table, model = trial(800, lambda age, x: x), make_pipeline(PolynomialFeatures(2), LinearRegression())
    run = evopolicy.fit(table, predictor=model, out=tmp_path / "run", **TRIAL, **QUICK)
    assert not hasattr(model[-1], "coef_")
    assert (run.verdict, run.summary["warnings"], run.summary["evaluation"]["scheme"]) == (
        "better",
        [],
        "forward",
    )
    again = evopolicy.prescribe(tmp_path / "run", FRESH, outcomes=True, predictor=model)
    np.testing.assert_allclose(again["expected_sales"], 20 + FRESH["x"].clip(0), atol=0.6)


def test_a_forest_that_fits_the_noise_earns_no_verdict():
    forest = RandomForestRegressor(10, random_state=0)
    assert (
        evopolicy.fit(trial(600, lambda age, x: 0), predictor=forest, **TRIAL, **QUICK).verdict
        == "no-evidence"
    )


def test_an_unfitted_propensity_model_weighs_the_rows_and_earns_no_better():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1500)
    chance = 1 / (1 + np.exp(-x))
    mailed = rng.random(1500) < chance
    table = pl.DataFrame(
        {"x": x, "mail": np.where(mailed, "yes", "no"), "sales": 3 * x - mailed + rng.standard_normal(1500)}
    )
    problem = {"context": "x", "action": "mail", "maximize": "sales"} | QUICK
    run = evopolicy.fit(table, propensity=LogisticRegression(), **problem)
    assert run.verdict == "promising"
    assert covered(recommended(run)["gain"]["sales"], chance.mean())
    with pytest.raises(evopolicy.InputError, match="must be a classifier"):
        evopolicy.fit(table, propensity=LinearRegression(), **problem)


def test_riesz_weights_recover_a_mean_far_from_any_row():
    rng = np.random.default_rng(0)
    taken, asked = rng.standard_normal((12, 200_000)), np.full((12, 200_000), 1.2)

    def error(amounts):
        return amounts[0] - 0.5 * amounts[3] ** 2 + 0.05 * amounts.sum(axis=0) ** 2

    weights = riesz_weights(taken, asked, np.zeros((1, 200_000)), np.zeros((1, 200_000)))
    assert np.mean(weights * error(taken)) == pytest.approx(error(asked)[0], rel=0.02)


@pytest.mark.parametrize(("effect", "verdict"), [(1, "promising"), (0, "cannot-judge")])
def test_eight_amounts_at_once_get_a_verdict_if_they_do_anything(effect, verdict):
    rng = np.random.default_rng(0)
    doses, slopes = rng.random((8, 3000)), effect * np.linspace(-2, 2, 8)
    names = [f"dose{index}" for index in range(8)]
    table = pl.DataFrame(
        {
            "x": rng.random(3000),
            **dict(zip(names, doses, strict=True)),
            "y": slopes @ doses + rng.standard_normal(3000),
        }
    )
    run = evopolicy.fit(
        table, context="x", action=names, maximize="y", randomized=True, predictor="linear", **QUICK
    )
    assert run.verdict == verdict
    judged = next(
        each for each in run.summary["policies"] if each["id"] == (run.tested if effect else "cautious")
    )
    given = run.prescribe(table, policy=judged["id"])[[f"prescribed_{name}" for name in names]].to_numpy()
    assert covered(judged["gain"]["y"], slopes @ (given.mean(axis=0) - 0.5))


@pytest.mark.parametrize(("visit", "chosen"), [(5.6, ("better", "cautious")), (20, ("cannot-judge", "p01"))])
def test_where_the_best_policy_cannot_be_judged_a_cautious_one_is(tmp_path, visit, chosen):
    rng = np.random.default_rng(0)
    offer = rng.choice(["none", "letter", "visit"], 600, p=[0.49, 0.48, 0.03])
    sales = 5 * (offer == "letter") + visit * (offer == "visit") + rng.normal(0, 0.3, 600)
    table = pl.DataFrame({"x": rng.standard_normal(600), "offer": offer, "sales": sales})
    run = evopolicy.fit(
        table, context="x", action="offer", maximize="sales", randomized=True, out=tmp_path / "run", **QUICK
    )
    assert (run.verdict, run.recommended) == chosen
    assert "more rows that follow it" in run.summary["sentence"]
    assert set(evopolicy.prescribe(tmp_path / "run", table, policy="cautious")["prescribed_offer"]) == {
        "letter"
    }
    assert set(run.prescribe(table, policy="p01")["prescribed_offer"]) == {"visit"}
    (cautious,) = (each for each in run.summary["policies"] if each["id"] == "cautious")
    assert "'visit'" not in str(evopolicy.rules(run, policy="cautious").text)
    assert covered(cautious["gain"]["sales"], 5 - 5 * 0.48 - visit * 0.03)


@pytest.mark.parametrize("seed", range(20))
def test_the_best_pair_is_the_linear_programme_s_optimum(seed):
    loss, excess = np.random.default_rng(seed).standard_normal((2, 6)) + np.array([[0], [0.8]])
    solved, shares = linprog(loss, [excess], [0], np.ones((1, 6)), [1]), _best_pair(loss, excess)
    assert shares @ loss == pytest.approx(solved.fun) if solved.success else shares is None


def test_rules_that_a_run_wrote_are_no_independent_expert(tmp_path):
    table = trial(400, by_sign)
    evopolicy.rules(evopolicy.fit(table, generations=2, **TRIAL), out=tmp_path / "own.rules")
    run = evopolicy.fit(table, expert=tmp_path / "own.rules", **TRIAL, **QUICK)
    assert (recommended(run)["expert"], run.summary["evaluation"]["scheme"]) == (None, "forward")


def test_an_estimator_that_needs_no_fitting_is_used_as_it_is():
    class Known(BaseEstimator):
        def fit(self, rows, outcomes):
            return self

        def predict(self, rows):
            return 20 + (rows["mail"] == "yes") * np.sign(rows["x"])

    run = evopolicy.fit(trial(400, by_sign), predictor=Known(), **TRIAL, **QUICK)
    assert (run.summary["evaluation"]["scheme"], agreement(run, FRESH["x"] > 0) > 0.95) == ("holdout", True)
