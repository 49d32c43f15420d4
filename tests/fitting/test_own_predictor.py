"""A predictor of the user's own is asked after loading as it was while fitting."""

import numpy as np
import polars as pl
import pytest

import evopolicy
from evopolicy.web.what_if import Scratchpad

WORTH = {f"Shop {number}": number / 10 for number in range(101)}
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"shop": list(WORTH)[:100] * 6, "x": RNG.random(600), "dose": RNG.random(600)})


def model(rows):
    """It fails on pandas, and on any other spelling."""
    return rows.select(pl.col("shop").replace_strict(WORTH) + pl.col("dose") * pl.col("x")).to_series()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    table, out = TABLE.with_columns(y=model(TABLE) + RNG.normal(0, 0.1, 600)), tmp_path_factory.mktemp("own")
    roles = {"context": "shop,x", "action": "dose", "maximize": "y", "randomized": True}
    run = evopolicy.fit(table, out=out, **roles, predictor=model, population=8, generations=1, conditions=0)
    (out / "rows.parquet").unlink()
    return run, evopolicy.load(out), run.summary["policies"][0]["id"]


def test_prescribe_spells_every_label_as_before_saving(fitted):
    run, loaded, policy = fitted
    rows = pl.DataFrame({"shop": [*(name.upper() for name in list(WORTH)[:100]), "Shop 100"], "x": 0.5})
    before = run.prescribe(rows, policy=policy, outcomes=True)
    after = loaded.prescribe(rows.to_pandas(), policy=policy, outcomes=True, predictor=model)
    np.testing.assert_array_equal(after["expected_y"], before["expected_y"])
    np.testing.assert_allclose(
        before["expected_y"] - before["prescribed_dose"] / 2, list(WORTH.values()), atol=0.2
    )


def test_rules_and_the_what_if_page_give_polars_and_the_tables_labels(fitted, tmp_path):
    _, loaded, policy = fitted
    (path := tmp_path / "half.rules").write_text("ALWAYS dose = 0.5")
    found = evopolicy.rules(loaded, policy=policy, read=path, predictor=model)
    assert found.best.means["y"] == pytest.approx(5.2, abs=1)
    page = Scratchpad(loaded, loaded.predictor(model))
    for shop, worth in (("shop 99", 9.9), ("Shop 100", 10)):
        answer = page.what_if({"shop": shop, "x": 0.5}, policy, {"dose": 0.5})
        assert answer.yours.outcomes["y"].value == pytest.approx(worth + 0.25, abs=0.2)
