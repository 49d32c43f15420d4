import numpy as np
import polars as pl
import pytest
from builders import DOSING, MAILING, covered, dose_effect, dosing, mailing, recommended

import evopolicy
from evopolicy import InputError


@pytest.fixture(scope="module")
def mail_run():
    return evopolicy.fit(mailing(), **MAILING)


def mail_gain(run, policy=None):
    """The true gain over mailing half at random."""
    rows = run.prescribe(mailing(20_000, seed=9), policy=policy)
    return float(np.mean((rows["prescribed_mail"] == "Mail").to_numpy() * np.sign(rows["x"].to_numpy())))


def test_a_trial_earns_better_and_its_interval_holds_the_truth(mail_run):
    policy = recommended(mail_run)
    assert (mail_run.verdict, mail_run.summary["baseline"], mail_run.summary["test_openings"]) == (
        "better",
        "practice",
        1,
    )
    assert mail_gain(mail_run) > 0.46
    assert covered(policy["gain"]["sales"], mail_gain(mail_run))
    assert policy["against"]["untargeted"]["sales"]["low"] > 0.3
    assert policy["predicted"]["mails"] <= mail_run.summary["practice"]["mails"]
    assert policy["effective_rows"] == pytest.approx(1200, rel=0.15)
    assert {each["kind"] for each in mail_run.summary["predictors"]} >= {
        "linear",
        "forest",
        "kernel",
        "R-learner",
        "X-learner",
    }


def test_the_front_follows_the_true_trade_off(mail_run):
    # Each mail to a row with x > 0 earns 1.
    for policy in mail_run.summary["policies"][::8]:
        assert mail_gain(mail_run, policy["id"]) == pytest.approx(policy["predicted"]["mails"], abs=0.05)
    assert (np.diff(mail_run.summary["progress"]) >= -1e-12).all()


def test_the_threads_do_not_change_the_result(mail_run):
    assert evopolicy.fit(mailing(), threads=1, **MAILING).summary["policies"] == mail_run.summary["policies"]


def test_under_a_plain_split_nothing_is_fitted_or_chosen_on_the_test_rows(monkeypatch):
    monkeypatch.setattr("evopolicy.tables.splitting.MOST_FORWARD_ROWS", 1000)
    table = mailing(1200).with_row_index("day")
    spoilt = table.with_columns(sales=pl.when(pl.col("day") >= 900).then(-pl.col("sales")).otherwise("sales"))
    honest, turned = (evopolicy.fit(each, time="day", generations=2, **MAILING) for each in (table, spoilt))
    assert honest.tested == turned.tested
    everything = turned.prescribe(table, policy="all").filter(pl.col("policy") != "practice")
    assert honest.prescribe(table, policy="all").equals(everything)
    assert (honest.verdict, turned.verdict, honest.summary["evaluation"]["scheme"]) == (
        "better",
        "worse",
        "holdout",
    )


def test_a_confounded_dose_is_only_promising_and_truly_better():
    run = evopolicy.fit(dosing(), **DOSING)
    new = run.prescribe(dosing(20_000, seed=9))
    effects = [
        dose_effect(new["severity"], new["marker"], new[name]).mean() for name in ("prescribed_dose", "dose")
    ]
    assert run.verdict == "promising"
    assert effects[0] - effects[1] > 0.9 * 0.4 * (1 + 0.7**2)
    assert covered(recommended(run)["gain"]["health"], effects[0] - effects[1])
    assert 0 < run.summary["sensitivity"]["to_reach_zero"] < run.summary["sensitivity"]["to_erase_gain"] < 1
    assert run.summary["pilot_rows"] > 100


def test_an_action_without_effect_gets_no_credit_and_no_targeting():
    table = dosing().with_columns(
        health=-3 * pl.col("severity") + np.random.default_rng(5).standard_normal(6000)
    )
    run = evopolicy.fit(table, **DOSING)
    assert run.verdict not in ("better", "promising")
    assert recommended(run)["kind"] in ("constant", "lottery")
    assert run.summary["columns"]["used"] == []
    assert abs(recommended(run)["claimed"]["health"]) < 0.1


def test_logged_chances_earn_better_despite_an_unrecorded_cause():
    rng = np.random.default_rng(0)
    x, hidden = rng.standard_normal((2, 8000))
    chance = np.where(hidden > 0, 0.8, 0.2)
    treated = rng.random(8000) < chance
    table = pl.DataFrame({"x": x, "treated": treated, "chance": np.where(treated, chance, 1 - chance)})
    table = table.with_columns(y=0.6 * treated - hidden + rng.normal(0, 0.3, 8000))
    run = evopolicy.fit(table, context="x", action="treated", maximize="y", propensity="chance")
    assert run.verdict == "better"
    assert run.prescribe(table)["prescribed_treated"].mean() > 0.95
    assert covered(recommended(run)["gain"]["y"], 0.3)


def test_a_limit_that_practice_breaks_changes_the_baseline():
    run = evopolicy.fit(mailing(), limit="mails <= 0.2", **MAILING)
    assert run.summary["baseline"] == "untargeted"
    assert all(policy["predicted"]["mails"] <= 0.2 for policy in run.summary["policies"])
    assert mail_gain(run) == pytest.approx(0.2, abs=0.03)
    assert covered(recommended(run)["gain"]["sales"], mail_gain(run))


def test_a_limit_that_nothing_keeps_is_named_with_the_nearest_miss():
    run = evopolicy.fit(mailing(), limit="mails >= 2", **MAILING)
    assert run.recommended is None
    assert "mails >= 2" in run.summary["sentence"]
    assert "mails = 1" in run.summary["sentence"]
    with pytest.raises(InputError, match="--policy"):
        run.prescribe(mailing())


def test_an_objective_that_is_not_linear_is_computed_before_it_is_predicted():
    """The gamble has the lower mean and the better chance of passing 2."""
    rng = np.random.default_rng(0)
    plan = rng.choice(["safe", "gamble"], 3000)
    table = pl.DataFrame(
        {
            "x": rng.random(3000),
            "plan": plan,
            "y": rng.normal(plan == "safe", np.where(plan == "safe", 0.1, 3)),
        }
    )
    run = evopolicy.fit(table, context="x", action="plan", maximize="y > 2 AS wins", randomized=True)
    assert (run.prescribe(table)["prescribed_plan"] == "gamble").all()
    assert recommended(run)["predicted"]["wins"] == pytest.approx(0.2525, abs=0.04)


def test_a_false_claim_of_randomization_is_refused_and_strata_mend_it():
    rng = np.random.default_rng(0)
    table = mailing().with_columns(
        mail=pl.when(0.2 + 0.6 * (pl.col("town") == "Ayr") > rng.random(3000))
        .then(pl.lit("Mail"))
        .otherwise(pl.lit("None"))
    )
    with pytest.raises(InputError, match=r"town = '\w+' goes with the action 'mail'.*--strata"):
        evopolicy.fit(table, **MAILING)
    for context in ("x,town", "x"):
        assert (
            evopolicy.fit(table, **MAILING | {"strata": "town", "context": context}).verdict == "no-evidence"
        )


def test_many_weak_ties_are_refused_too():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 30))
    table = pl.DataFrame(x).with_columns(a=x.sum(axis=1) / 8 + rng.standard_normal(4000), y=rng.random(4000))
    with pytest.raises(InputError, match="as a whole"):
        evopolicy.fit(table, context=table.columns[:30], action="a", maximize="y", randomized=True)


@pytest.mark.parametrize(
    "options", [{"preset": "paper", "generations": 40}, {"genome": "graph"}, {"predictor": "lightgbm"}]
)
def test_other_methods_find_the_policy_too(options, tmp_path):
    evopolicy.fit(mailing(), out=tmp_path / "run", **MAILING, **options)
    run = evopolicy.load(tmp_path / "run")
    assert mail_gain(run) > 0.42
    assert run.policies.harness.guard.active == ("preset" not in options)


def test_the_users_own_predictor_steers_the_search_but_not_the_verdict(tmp_path):
    def backwards(rows):
        return -(rows["mail"] == "Mail").cast(float) * rows["x"].sign()

    evopolicy.fit(mailing(), predictor=backwards, out=tmp_path / "run", **MAILING)
    run = evopolicy.load(tmp_path / "run")
    keenest = run.summary["policies"][-1]
    assert mail_gain(run, keenest["id"]) < -0.45
    assert keenest["claimed"]["sales"] > 0.45 > -0.4 > keenest["gain"]["sales"]["value"]
    with pytest.raises(InputError, match="backwards"):
        run.prescribe(mailing(), outcomes=True)
    assert "expected_sales" in run.prescribe(mailing(), outcomes=True, predictor=backwards)


def test_all_kinds_of_context_and_action_with_four_objectives():
    rng, rows = np.random.default_rng(0), 3000
    budget, shares = rng.uniform(10, 20, rows), rng.dirichlet([1, 1], rows)
    table = pl.DataFrame(
        {
            "id": [f"customer {number}" for number in range(rows)],
            "day": np.datetime64("2024-01-01") + rng.integers(700, size=rows).astype("timedelta64[D]"),
            "member": pl.Series(rng.random(rows) < 0.5).scatter(range(0, rows, 9), None),
            "empty": pl.Series([None] * rows),
            "budget": budget,
            "web": budget * shares[:, 0],
            "print": budget * shares[:, 1],
            "days": rng.integers(30, size=rows),
            "tier": rng.choice([1, 2, 5], rows),
            "tone": rng.choice(["warm", "cool"], rows),
        }
    ).with_columns(
        y=pl.col("web") + 3 * (pl.col("tone") == "warm") + rng.standard_normal(rows),
        z=pl.col("days") + rng.standard_normal(rows),
    )
    run = evopolicy.fit(
        table, context="id,day,member,empty,budget", action="web,print,days,tier,tone", mixtures=["web,print=budget"],
        maximize=["y", "tier"], minimize=["z", "web"], require="member OR days <= 5", generations=5,
    )  # fmt: skip
    new = run.prescribe(table.head(200), policy="all")
    np.testing.assert_allclose(new["prescribed_web"] + new["prescribed_print"], new["budget"])
    assert new.filter(~pl.col("member").fill_null(False))["prescribed_days"].max() <= 5
    assert (new["prescribed_days"].dtype, set(new["prescribed_tier"]) <= {1, 2, 5}) == (pl.Int64, True)
    assert (new["prescribed_tone"] == "warm").mean() > 0.9


@pytest.mark.parametrize("problem", [MAILING, MAILING | {"randomized": False, "maximize": None}, DOSING])
def test_the_smallest_table_gets_no_favourable_verdict_on_an_outcome(problem):
    run = evopolicy.fit(dosing(30) if problem is DOSING else mailing(30), **problem)
    assert (run.verdict == "cannot-judge") == bool(problem["maximize"])


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_the_verdict_does_not_depend_on_units(unit):
    table = dosing(3000).select(pl.all() * unit)
    assert evopolicy.fit(table, **DOSING).verdict == "promising"


def test_a_stated_range_binds_the_policy_and_leaves_the_evidence_whole():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.random(3000), "a": rng.random(3000)})
    table = table.with_columns(y=3 * pl.col("a") + rng.normal(0, 0.3, 3000))
    run = evopolicy.fit(table, context="x", action="a", maximize="y", columns={"a": {"range": [0, 0.7]}})
    assert run.prescribe(table)["prescribed_a"].to_list() == pytest.approx([0.7] * 3000)
    assert covered(recommended(run)["gain"]["y"], 0.6)


def test_an_id_column_is_harmless():
    table = mailing().with_columns(id=pl.format("customer {}", pl.int_range(3000)))
    run = evopolicy.fit(table, **MAILING | {"context": "x,town,id"})
    assert (run.verdict, run.summary["warnings"], run.policies.harness.encoder.width) == ("better", [], 4)
