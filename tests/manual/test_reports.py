"""What docs/report.md says of the reports of `learn` and `update`."""

import numpy as np
from browsing import visit
from manual import stand_ins

import evopolicy

SMALL = {"population": 8, "generations": 2}


def test_a_dense_learner_has_no_plot_of_growth(browser, tmp_path):
    run = evopolicy.learn("sine", tmp_path, episodes=8, **SMALL)
    with visit(browser, (tmp_path / "report.html").as_uri()) as page:
        assert len(page.evaluate("byId('fitness').data[0].y")) == run.summary["learning"]["rounds"] > 1
        assert page.locator("#species, #size").count() == 0


def test_an_update_says_so_and_gives_no_colour_twice(browser, tmp_path):
    stand_ins.mail_run().save(tmp_path / "old")
    new = stand_ins.decisions(900, seed=3)
    run = evopolicy.update(tmp_path / "old", new, out=tmp_path / "new", randomized=True, generations=2)
    run.summary["contributions"] = many = {f"expert {number}": 1 / 12 for number in range(12)}
    for policy in run.summary["policies"]:
        policy["ancestry"] = many
    run.save(tmp_path / "new", overwrite=True)
    with visit(browser, (tmp_path / "new/report.html").as_uri()) as page:
        assert "an update with 900 new rows" in page.inner_text("#verdict")
        shares = page.evaluate("byId('ancestry').data.map((each) => each.y)")
        assert len(shares) == page.evaluate("SERIES.length")
        np.testing.assert_allclose(np.sum(shares, axis=0), 1)
