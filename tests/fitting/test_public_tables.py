"""The five public tables, with the roles that their documentation gives."""

import polars as pl
import pytest
from builders import recommended

import evopolicy
from benchmarks.tables.public import PROBLEMS, far_mixes


def fitted(shared_data, name, **changes):
    path = shared_data / "decisions" / name
    run = evopolicy.fit(path, **PROBLEMS[name] | changes)
    return run, run.prescribe(path)


def test_mail_to_all_shows_the_trials_own_difference(shared_data):
    run, _ = fitted(shared_data, "hillstrom_email.csv.gz")
    gain = run.summary["policies"][-1]["gain"]["visit"]
    assert gain["low"] < 0.1828 - 0.1468 < gain["high"]
    assert not run.summary["warnings"]


def test_noisy_spend_claims_nothing_for_targeting(shared_data):
    run, _ = fitted(shared_data, "hillstrom_email.csv.gz", maximize="spend")
    assert recommended(run)["against"]["untargeted"]["spend"]["low"] <= 0
    assert "better" not in (run.summary["targeting"] or "")


def test_the_stroke_trial_is_accepted_and_a_late_column_is_named(shared_data):
    name = "stroke_trial.csv.gz"
    run, rows = fitted(shared_data, name, context=PROBLEMS[name]["context"] + ",FDEAD")
    assert run.summary["rows"]["left_out"] == {"without an outcome": 150}
    assert set(rows["prescribed_RXHEP"]) <= {"N", "L", "M"}
    assert [warning.split(" gives")[0] for warning in run.summary["warnings"]] == ["Context column 'FDEAD'"]


def test_corn_gets_only_the_rates_of_its_year(shared_data):
    run, rows = fitted(shared_data, "lasrosas_corn.tsv")
    rows = run.prescribe(rows.select(pl.exclude("^prescribed.*$")), policy="all")
    tried = set(rows.select("year", pl.col("nitro").cast(float)).rows())
    assert set(rows.select("year", "prescribed_nitro").rows()) <= tried


def test_every_prescribed_concrete_is_near_a_tested_one(shared_data):
    run, _ = fitted(shared_data, "concrete.csv")
    assert (
        far_mixes(run, pl.read_csv(shared_data / "decisions" / "concrete.csv", infer_schema_length=None)) == 0
    )


def test_juice_prices_stay_in_each_brands_range_and_were_not_randomized(shared_data):
    run, rows = fitted(shared_data, "orange_juice.csv")
    price = pl.col("price").cast(float)
    assert rows.select(
        pl.col("prescribed_price").is_between(price.min().over("brand"), price.max().over("brand")).all()
    ).item()
    # The stores share each week's price, so a few weeks lie behind any one price.
    assert run.summary["rows"]["groups"] < 1000
    assert run.verdict in ("cannot-judge", "no-evidence")
    with pytest.raises(evopolicy.InputError, match="brand"):
        fitted(shared_data, "orange_juice.csv", randomized=True)
