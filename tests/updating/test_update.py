import json

import numpy as np
import polars as pl
import pytest
from builders import MAILING, mailing, recommended
from typer.testing import CliRunner

import evopolicy
from benchmarks.learning.worlds import WORLDS
from evopolicy import InputError
from evopolicy.cli.main import app
from evopolicy.tables.ledger import BATCH
from evopolicy.tabular.intake import take_in
from evopolicy.tabular.pooling import pool_rows

QUICK = {"predictor": "lightgbm", "generations": 3, "conditions": 0}
WORLD = WORLDS["choice"]


@pytest.fixture(scope="module")
def history():
    return WORLD.history(3000, np.random.default_rng(0))


@pytest.fixture(scope="module")
def misled(history):
    return evopolicy.fit(history, **WORLD.problem, **QUICK)


@pytest.fixture(scope="module")
def deployed(misled):
    return WORLD.deploy(misled, 5000, 0.4, np.random.default_rng(1))


def pooled(run, table, window=None):
    roles = run.provenance.roles
    intake = take_in(table, run.ledger, roles, run.policies.harness.space, None, False)
    return pool_rows(intake, roles, window)


def test_exploring_undoes_an_unrecorded_cause(misled, deployed):
    assert misled.verdict == "promising" and WORLD.policy_value(misled) < WORLD.first_practice
    run = evopolicy.update(misled, deployed)
    value, facts = WORLD.policy_value(run), run.summary["update"]
    assert run.verdict == facts["previous"]["verdict"] == "better"
    assert facts["fitted_on"] == "known-chances" and value > 0.8 * WORLD.optimum
    for gain, baseline in (
        (recommended(run)["gain"]["spend"], WORLD.value(deployed)),
        (facts["previous"]["gain"]["spend"], WORLD.policy_value(misled)),
        (facts["first_practice"], WORLD.first_practice),
    ):
        assert gain["low"] < value - baseline < gain["high"]
    assert any(origin.startswith("expert previous") for origin in run.provenance.evolution.origins)


def test_amounts_are_explored_with_densities_that_the_verdict_can_use():
    world, rng = WORLDS["amount"], np.random.default_rng(0)
    run = evopolicy.fit(world.history(3000, rng), **world.problem, **QUICK)
    run = evopolicy.update(run, table := world.deploy(run, 12_000, 0.5, rng))
    gain = recommended(run)["gain"]["spend"]
    assert run.verdict == "better" and world.policy_value(run) > world.first_practice
    assert gain["low"] < world.policy_value(run) - world.value(table) < gain["high"]


def test_rows_without_logged_chances_never_earn_better():
    trial = evopolicy.fit(mailing(), **MAILING, **QUICK)
    assert trial.verdict == "better"
    assert evopolicy.update(trial, mailing(seed=1)).verdict == "promising"
    assert evopolicy.update(trial, mailing(seed=1), randomized=True).verdict == "better"


def test_beating_a_poor_deployment_is_not_enough(misled, deployed):
    # As if practice had known something that no column shows, and did better than any policy can.
    run = evopolicy.update(misled, deployed.with_columns(pl.col("spend") - 1))
    assert recommended(run)["gain"]["spend"]["low"] > 0
    assert run.verdict == "no-evidence" and "--window" in run.summary["sentence"]


def test_overruled_prescriptions_void_the_logged_chances(misled, deployed):
    overruled = deployed.with_columns(offer=pl.when(pl.col("z") > 1).then(pl.lit("no")).otherwise("offer"))
    run = evopolicy.update(misled, overruled)
    assert run.verdict != "better" and "did not get the prescribed action" in run.summary["warnings"][0]


def test_old_rows_given_again_never_become_test_rows(history, misled, deployed):
    everything = pl.concat([history, deployed[history.columns]]).sample(fraction=1, shuffle=True, seed=0)
    pool = pooled(misled, everything)
    assert pool.decisions.left_out == {"already in the run": len(history)}
    assert not pool.test.open().values["x"].is_in(history["x"].implode()).any()
    with pytest.raises(InputError, match="already holds every row"):
        evopolicy.update(misled, history)


def test_equal_rows_of_a_coarse_table_are_new_unless_the_old_table_opens_it():
    old, new = (mailing(seed=seed).with_columns(pl.col("x", "sales").sign()) for seed in (0, 1))
    run = evopolicy.fit(old, **MAILING, **QUICK)
    assert pooled(run, new).decisions.left_out == {}
    assert pooled(run, pl.concat([old, new])).decisions.left_out == {"already in the run": len(old)}


def test_a_group_under_test_is_not_fitted_on_in_any_batch():
    old, new = (mailing(seed=seed).with_columns(shop=pl.int_range(pl.len()) % 50) for seed in (0, 1))
    pool = pooled(evopolicy.fit(old, **MAILING, **QUICK, group="shop"), new)
    test, known = pool.test.open().values, pool.split(pool.known).known.values
    assert set(test[BATCH]) == {1} and set(known[BATCH]) == {0, 1}
    assert not set(test["shop"]) & set(known["shop"])


def test_a_window_forgets_a_world_that_has_changed():
    day = pl.date(2030, 1, 1) + pl.duration(days=pl.int_range(pl.len()) // 100)
    old = mailing(6000).with_columns(day=day)
    new = mailing(2000, seed=1).with_columns(-pl.col("x"), day=day + pl.duration(days=60))
    run = evopolicy.fit(old, **MAILING, **QUICK, time="day")
    assert len(pooled(run, new, "30d").decisions.rows) == len(pooled(run, new, 3000).decisions.rows) == 3000
    updated = evopolicy.update(run, new, window="20 days", randomized=True)
    asked = pl.DataFrame({"x": [-1.0, 1.0], "town": "Ayr"})
    assert updated.prescribe(asked)["prescribed_mail"].to_list() == ["Mail", "None"]
    assert len(updated.ledger.values) == 8000
    with pytest.raises(InputError, match="such as 90d"):
        evopolicy.update(run, new, window="a while")


def test_the_commands_go_round_through_files(tmp_path, misled, monkeypatch):
    monkeypatch.chdir(tmp_path)
    misled.save("first")
    rng = np.random.default_rng(2)
    WORLD.contexts(3000, rng).write_csv("new.csv")
    CliRunner().invoke(
        app, ["prescribe", "first", "new.csv", "--out", "done.csv", "--explore", "0.5", "--seed", "0"]
    )
    done = pl.read_csv("done.csv")
    # As a spreadsheet might save it: other case, decimal commas, and no column for the action itself.
    done = done.with_columns(Spend=WORLD.effect(done, done["prescribed_offer"]) + rng.normal(0, 0.3, 3000))
    done.write_csv("done.csv", separator=";", decimal_comma=True)
    result = CliRunner().invoke(app, ["update", "first", "done.csv", "--out", "second"])
    assert "beats the previous policy" in result.stdout
    assert json.loads((tmp_path / "second/summary.json").read_text())["update"]["batches"] == [3000, 3000]

    with pytest.raises(InputError, match="lacks 'spend'"):
        evopolicy.update("second", done.drop("Spend"))
    (tmp_path / "second/rows.parquet").unlink()
    assert len(evopolicy.prescribe("second", "new.csv")) == 3000
    with pytest.raises(InputError, match=r"no rows\.parquet"):
        evopolicy.update("second", done)


def test_old_rows_that_agree_with_the_new_are_kept():
    run = evopolicy.fit(mailing(), **MAILING | {"randomized": False}, **QUICK)
    updates = (evopolicy.update(run, mailing(1500, seed), randomized=True) for seed in (1, 2))
    assert [each.summary["update"]["fitted_on"] for each in updates] == ["all"] * 2
