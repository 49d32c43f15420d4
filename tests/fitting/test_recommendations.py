"""What `fit` recommends, and `prescribe` deploys, on tables as they really come."""

import json
import runpy

import numpy as np
import polars as pl
import pytest
from builders import BUDGET, MAILED, TRIAL, covered, mailed_share, recommended, trial

import evopolicy
from evopolicy import InputError
from evopolicy.policies.privacy import identifies_people

RNG = np.random.default_rng
QUICK = {"conditions": 0, "predictor": "linear"}


def products(count, rows, effect, spelt="P{}".format):
    """Appealing products get the high price, and sell better anyway."""
    rng = RNG(0)
    appeal, product = rng.standard_normal(count), rng.integers(count, size=rows)
    high = rng.random(rows) < 1 / (1 + np.exp(-appeal[product]))
    revenue = 100 + 20 * appeal[product] + high * effect(product) + rng.normal(0, 5, rows)
    return pl.DataFrame(
        {"product": [spelt(each) for each in product.tolist()], "high": high, "revenue": revenue}
    )


PRICING = {"context": "product", "action": "high", "maximize": "revenue"}


@pytest.mark.parametrize(
    ("count", "spelt"), [(300, "P{}".format), (2500, "P{}".format), (300, lambda label: label / 7)]
)
def test_every_label_is_adjusted_for(count, spelt):
    table = products(count, 9000, lambda product: -3, spelt)
    run = evopolicy.fit(table, **PRICING, conditions=0)
    high = run.prescribe(table)["prescribed_high"].mean()
    assert (run.verdict, high < 0.1) == ("promising", True)
    assert covered(recommended(run)["gain"]["revenue"], 3 * (table["high"].mean() - high))


def test_a_pair_of_labels_is_adjusted_for():
    table = products(600, 12_000, lambda product: -3, int)
    table = table.with_columns(
        product=pl.format("P{}", pl.col("product") % 30), store=pl.format("S{}", pl.col("product") // 30)
    )
    run = evopolicy.fit(table, **PRICING | {"context": "product,store"}, **QUICK)
    high = run.prescribe(table)["prescribed_high"].mean()
    assert high < 0.1
    assert covered(recommended(run)["gain"]["revenue"], 3 * (table["high"].mean() - high))


def test_many_weak_modifiers_are_read_together():
    z = RNG(1).standard_normal((4000, 20))
    table = trial(4000, lambda age, x: z.sum(axis=1) / 15).hstack(pl.DataFrame(z))
    run = evopolicy.fit(table, **TRIAL | {"context": table.columns[4:]}, **QUICK, generations=1)
    assert len(run.summary["columns"]["used"]) >= 14


def test_a_practice_that_no_policy_can_follow_is_not_deployed_as_a_lottery():
    rng = RNG(1)
    keen = rng.random(3000) < 0.5
    mailed = rng.random(3000) < np.where(keen, 0.85, 0.15)
    table = trial(3000, lambda age, x: 0).with_columns(
        pl.col("sales") + mailed * np.where(keen, 4, -4), mail=mailed, keen=keen
    )
    run = evopolicy.fit(table, **TRIAL, strata="keen", **QUICK)
    assert run.recommended == "practice"
    with pytest.raises(InputError, match="Go on deciding as you do"):
        run.prescribe(table)


def test_a_policy_acts_on_hundreds_of_labels_where_they_matter():
    table = products(300, 12_000, lambda product: np.where(product % 2, 8, -8))
    rows = evopolicy.fit(table, **PRICING, **QUICK).prescribe(table)
    assert (rows["prescribed_high"] == (rows["product"].str.slice(1).cast(int) % 2 == 1)).mean() > 0.85


def test_an_action_that_is_fixed_for_each_label_earns_nothing():
    table = products(200, 4000, lambda product: 0).with_columns(
        high=pl.col("revenue").mean().over("product") > 100
    )
    assert evopolicy.fit(table, **PRICING, **QUICK).verdict in ("no-evidence", "cannot-judge")


def test_repeated_rows_announce_no_gain():
    table = trial(500, lambda age, x: 0, noise=20)[np.repeat(np.arange(500), 8)]
    run = evopolicy.fit(table, **TRIAL)
    assert (run.verdict, run.summary["rows"]["groups"]) == ("no-evidence", 500)


def test_blanks_as_zeros_and_one_arms_chance_both_lead_to_mailing_all():
    rng = RNG(1)
    score = rng.standard_normal(6000)
    chance = np.clip(1 / (1 + np.exp(-score)), 0.2, 0.8)
    mailed = rng.random(6000) < chance
    bought = rng.random(6000) < 0.3 + 0.2 * mailed - 0.1 * score.clip(-2, 2)
    table = trial(6000, lambda age, x: 0).with_columns(
        mail=np.where(mailed, "yes", "no"),
        p=chance,
        sales=pl.when(pl.Series(bought)).then(100.0 - 10 * mailed),
    )
    run = evopolicy.fit(table, **TRIAL | {"randomized": None}, propensity="p", gaps="sales=zero", **QUICK)
    assert (run.verdict, mailed_share(run, table)) == ("better", 1)


def test_gaps_that_differ_by_arm_invent_no_gain():
    table = trial(8000, lambda age, x: 1).with_columns(pl.col("sales") + 4 * pl.col("x").abs())
    lost = table.select(MAILED & (pl.lit(RNG(1).random(8000)) < 0.8 * (pl.col("x").abs() > 1))).to_series()
    run = evopolicy.fit(
        table.with_columns(table["sales"].set(lost, None)), **TRIAL, gaps="sales=unknown", **QUICK
    )
    assert run.summary["practice"]["sales"] == pytest.approx(table["sales"].mean(), abs=0.15)
    assert run.verdict == "better"
    assert covered(recommended(run)["gain"]["sales"], 0.5)


def test_one_typo_is_named_and_does_not_hide_the_policy():
    table = trial(3000, lambda age, x: (age - 50) / 3, noise=3)
    run = evopolicy.fit(table.with_columns(table["sales"].scatter(0, 999_999)), **TRIAL)
    assert "999999 in data row 1" in run.summary["warnings"][0]
    assert mailed_share(run, table.filter(pl.col("age") > 53)) == 1
    assert mailed_share(run, table.filter(pl.col("age") < 47)) == 0


@pytest.fixture(scope="module")
def alike():
    """A mail adds 2 for everyone."""
    return trial(2500, lambda age, x: 2, noise=5).with_columns(origin=RNG(1).choice(["a", "b"], 2500))


@pytest.mark.parametrize("seed", [0, 1])
def test_an_equal_effect_is_given_out_by_lot(alike, seed, tmp_path):
    run = evopolicy.fit(
        alike, **TRIAL | {"context": "age,x,origin"}, **BUDGET, seed=seed, out=tmp_path / "run"
    )
    assert (run.recommended, run.verdict, run.summary["columns"]["used"]) == ("untargeted", "no-evidence", [])
    rows = evopolicy.prescribe(tmp_path / "run", alike).with_columns(
        mailed=pl.col("prescribed_mail") == "yes"
    )
    assert rows["mailed"].sum() == 750
    for part in (pl.col("age") > 50, pl.col("origin") == "a", pl.col("x") > 0):
        assert rows.filter(part)["mailed"].mean() == pytest.approx(0.3, abs=0.04)
    assert mailed_share(run, alike[[0] * 100]) == 0.3
    prescribe = runpy.run_path(evopolicy.export(run, tmp_path / "policy.py"))["prescribe"]
    assert np.mean([prescribe(row)["mail"] == "yes" for row in alike.iter_rows(named=True)]) == pytest.approx(
        0.3, abs=0.05
    )


@pytest.fixture(scope="module")
def young(tmp_path_factory):
    """The young gain most. Their origin says nothing more, though it goes with age."""
    table = trial(3000, lambda age, x: (70 - age) / 5, share=0.7, noise=3)
    table = table.with_columns(
        origin=pl.when(pl.col("age") + RNG(1).normal(0, 15, 3000) > 50)
        .then(pl.lit("a"))
        .otherwise(pl.lit("b"))
    )
    return table, evopolicy.fit(table, **TRIAL | {"context": "age,x,origin"}, **BUDGET)


def test_no_policy_reads_a_column_that_does_not_pay(young):
    table, run = young
    assert run.summary["columns"]["used"] == ["age"]
    swapped = table.with_columns(pl.col("origin").reverse(), pl.col("x").reverse())
    first, second = (
        run.prescribe(each, policy="all", seed=0)["prescribed_mail"] for each in (table, swapped)
    )
    assert first.equals(second)


def test_a_computable_limit_holds_on_any_list(young):
    table, run = young
    younger = table.filter(pl.col("age") < 45)
    assert mailed_share(run, younger, policy=run.recommended) > 0.55
    rows = run.prescribe(younger)
    assert 0.295 < (rows["prescribed_mail"] == "yes").mean() <= 0.3
    assert rows.filter(prescribed_mail="yes")["age"].mean() < 24
    strangers = run.prescribe(younger.with_columns(origin=pl.lit("c")))
    assert set(strangers["prescribed_status"]) == {"fallback"}
    assert 0.295 < (strangers["prescribed_mail"] == "yes").mean() <= 0.3
    assert 0.29 < mailed_share(run, younger, explore=0.2, seed=0) <= 0.3
    with pytest.raises(InputError, match=r"mails <= 0.3 on this list.*Explore fewer"):
        run.prescribe(younger, explore=1.0)


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_on_an_outcome_truly_holds(seed):
    def chance(rows, mail):
        return 0.02 + (rows[mail] == "yes").to_numpy() * 0.15 / (1 + np.exp(-2 * rows["x"].to_numpy()))

    table = trial(3000, lambda age, x: 3 + 2 * x, seed, share=0.3, noise=3)
    table = table.with_columns(complaint=1 * (RNG(seed + 9).random(3000) < chance(table, "mail")))
    run = evopolicy.fit(table, **TRIAL, minimize="complaint", limit="complaint <= 0.05", **QUICK)
    assert 0.025 < chance(run.prescribe(table), "prescribed_mail").mean() <= 0.05
    assert [check["broken"] for check in run.summary["limit_checks"]] == [False]


def test_a_limit_that_the_test_rows_break_is_no_success():
    table = trial(4000, lambda age, x: 3).with_row_index("day")
    table = table.with_columns(
        harm=pl.lit(RNG(1).random(4000)) < 0.01 + 0.2 * (MAILED & (pl.col("day") >= 3000))
    )
    run = evopolicy.fit(table, **TRIAL, time="day", minimize="harm", limit="harm <= 0.05", **QUICK)
    assert (run.verdict, run.recommended) == ("worse", None)
    assert "breaks the limit harm <= 0.05" in run.summary["sentence"]


def test_after_worse_only_a_named_policy_is_deployed(command, tmp_path):
    table = trial(2000, lambda age, x: np.where(np.arange(2000) < 1500, 4, -6), noise=3).with_row_index("day")
    table.write_csv(past := tmp_path / "past.csv")
    flags = ["--context", "age,x", "--action", "mail", "--maximize", "sales", "--randomized", "--time", "day"]
    _, printed = command("fit", past, *flags, "--out", run := tmp_path / "run")
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["verdict"], summary["recommended"]) == ("worse", "practice")
    assert "Next: keep current practice." in printed
    for deploy in (
        ["prescribe", run, past, "--out", tmp_path / "a.csv"],
        ["export", run, "--out", tmp_path / "a.py"],
    ):
        status, printed = command(*deploy)
        assert (status, deploy[-1].exists()) == (2, False)
        assert f"--policy {summary['tested']}" in printed
        status, printed = command(*deploy, "--policy", summary["tested"])
        assert (status, "Verdict: worse" in printed) == (0, True)
    assert "Verdict: worse" in (tmp_path / "a.py").read_text()
    assert mailed_share(evopolicy.load(run), table, policy="practice") == pytest.approx(0.5, abs=0.03)


def test_arm_codes_get_the_answer_that_labels_get():
    arm = RNG(1).integers(4, size=2000)
    table = trial(2000, lambda age, x: 0, noise=3).with_columns(
        pl.col("sales") + np.array([0, 3, -1, 1.5])[arm], mail=arm
    )
    coded, stated = (evopolicy.fit(table, **TRIAL, **QUICK, choice=choice) for choice in (None, "mail"))
    assert coded.summary["policies"] == stated.summary["policies"]
    assert set(coded.prescribe(table)["prescribed_mail"]) == {1}


@pytest.mark.parametrize("reveal", [None, "who"])
def test_addresses_reach_no_report_or_export_unless_asked_for(reveal, tmp_path):
    person = np.arange(1500) % 60
    table = trial(1500, lambda age, x: np.where(person % 2, 3, -3)).with_columns(
        who=pl.Series([f"n{each}@example.org" for each in person])
    )
    run = evopolicy.fit(table, **TRIAL | {"context": "age,who"}, reveal=reveal, predictor="linear")
    exported = evopolicy.export(run, tmp_path / "policy.sql").read_text()
    assert ("@example.org" in exported) == bool(reveal)
    assert reveal or "@example.org" not in run.report().html() + json.dumps(run.summary)


@pytest.mark.parametrize(
    ("name", "spelt", "private"),
    [
        ("contact_info", "+44 20 7946 0{:03}".format, True),
        ("CustomerID", float, True),
        ("last name", "Name{}".format, True),
        ("Name of patient", "Name{}".format, True),
        ("sku", "0123-456-{:03}".format, False),
        ("customer city", "Town{}".format, False),
        ("customer_age", float, False),
        ("product name", "Name{}".format, False),
        ("month", "2024-{:02}".format, False),
    ],
)
def test_which_columns_identify_people(name, spelt, private):
    assert identifies_people(pl.Series(name, [spelt(each) for each in range(40)])) == private


def test_rows_that_an_expert_was_fitted_on_do_not_judge_it(alike, monkeypatch):
    earlier = evopolicy.fit(alike, **TRIAL, **QUICK)
    (expert,) = evopolicy.fit(alike, **TRIAL, **QUICK, expert=earlier, generations=1).summary["experts"]
    assert expert["gain"] == {"sales": None}

    monkeypatch.setattr("evopolicy.tables.splitting.MOST_FORWARD_ROWS", 1000)
    held_out = evopolicy.fit(alike, **TRIAL, **QUICK)
    same, other, whole = (
        evopolicy.fit(alike, **TRIAL, **QUICK, expert=run, split_seed=seed, generations=1)
        for run, seed in ((held_out, 0), (held_out, 1), (earlier, 0))
    )
    assert (same.verdict, other.verdict, whole.verdict) == ("better", "cannot-judge", "cannot-judge")
    assert "--split-seed 0" in other.summary["warnings"][0]
