import html
import json
import re

import numpy as np
import polars as pl
import pytest
from browsing import LAPTOP, PHONE, click_point, visit
from by_hand import contexts_of, harness_of
from exported import AWKWARD, AWKWARD_ACTIONS, SCRIPT, awkward_run, clinic, fitted

import evopolicy
from evopolicy.policies.table_policy import Lottery, constant_policies
from evopolicy.report.portraits import FEWEST_ROWS_A_GROUP, portray
from evopolicy.report.table_report import table_report
from evopolicy.tables.actions import to_numbers
from evopolicy.tables.values import read_values


def data_of(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])


def saved(run, folder):
    run.save(folder)
    return (folder / "report.html").as_uri()


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_choosing_a_point_shows_that_policy(browser, viewport, tmp_path):
    run = fitted("required")
    with visit(browser, saved(run, tmp_path), viewport) as page:
        assert run.summary["sentence"] in page.inner_text("main > :first-child")
        for plot in ("front", "overlap", "claims", "progress", "ancestry"):
            page.wait_for_selector(f"#{plot} .main-svg")
        before = page.inner_text("#whom")
        last = [each for each in run.summary["policies"] if each["id"] != "rules"][-1]
        page.locator("#place").fill("0")
        assert "Policy p01" in page.inner_text("#policy-name")
        assert page.inner_text("#whom") != before
        click_point(page, "front", "Predicted", -1)
        page.wait_for_selector(f"#policy-name:has-text('Policy {last['id']}')")
        assert f"{last['predicted']['dose']:.4g}" in page.inner_text("#policy")


def test_names_and_labels_stay_text(browser, tmp_path):
    with visit(browser, saved(awkward_run(), tmp_path)) as page:
        page.wait_for_selector("#front .main-svg")
        text = page.inner_text("body")
        assert all(name in text for name in (*AWKWARD_ACTIONS, SCRIPT, AWKWARD["group"], AWKWARD["action"]))
        assert AWKWARD["outcome"] in page.locator("#front .ytitle").text_content()
        assert page.locator("img, main script, main b:text('\u5730\u533a')").count() == 0


def test_a_report_without_a_recommendation_and_with_three_objectives(browser, tmp_path):
    run = evopolicy.fit(
        clinic(400, np.random.default_rng(0)),
        context="age,ward",
        action="dose,visits",
        maximize="health",
        minimize=["dose", "visits"],
        limit="health >= 1000",
        predictor="linear",
        generations=2,
        population=8,
    )
    assert run.recommended is None
    with visit(browser, saved(run, tmp_path)) as page:
        page.select_option("#across", index=1)
        assert page.locator("#front .xtitle").text_content() == "visits (lower is better)"
        assert "No policy keeps the limit" in page.inner_text("#verdict")


def test_a_notebook_shows_the_report_of_a_reopened_run(browser, tmp_path):
    fitted("choice").save(tmp_path / "run")
    frame = evopolicy.load(tmp_path / "run")._repr_html_()
    assert (
        html.unescape(re.search('srcdoc="(.*)"', frame, re.S)[1])
        == (tmp_path / "run/report.html").read_text()
    )
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{frame}")
    with visit(browser, (tmp_path / "notebook.html").as_uri()) as page:
        page.frame_locator("iframe").locator("#front .main-svg").first.wait_for()


def test_portraits_are_the_group_means_of_what_prescribe_gives():
    run, table = fitted("mixed"), clinic(900, np.random.default_rng(5))
    harness, name = run.policies.harness, run.summary["policies"][-1]["id"]
    contexts = harness.encoder.encode(read_values(table, harness.encoder.readings))
    taken = to_numbers(
        harness.space, table.with_columns(pl.col("route").str.to_lowercase(), pl.col("visits") * 1.0)
    )
    portraits = portray(harness, [run.policies.front[name]], contexts, taken)
    group = [each[:2] for each in portraits.groups].index(("insured", "true"))
    insured, (dose, _, _, route) = run.prescribe(table, policy=name).filter("insured"), portraits.actions
    np.testing.assert_allclose(
        dose.by_group[:, group, 0], insured["dose", "prescribed_dose"].mean().row(0), 1e-5
    )
    shares = [(insured["prescribed_route"] == label).mean() for label in route.labels]
    np.testing.assert_allclose(route.by_group[1, group], shares, atol=1e-5)
    assert min(share for *_, share in portraits.groups) * 900 >= FEWEST_ROWS_A_GROUP
    for column in portraits.telling:
        assert 0.97 < sum(share for name, _, share in portraits.groups if name == column) <= 1 + 1e-9


def test_experts_and_rules(browser, tmp_path):
    table = clinic(1500, np.random.default_rng(0))
    table.with_columns(dose=6 * pl.col("age")).write_csv(tmp_path / "careful.csv")
    problem = {"context": "age,area", "action": "dose", "maximize": "health", "minimize": "dose"}
    run = evopolicy.fit(table, **problem, expert=[tmp_path / "careful.csv"], generations=3, population=16)
    with visit(browser, saved(run, tmp_path / "run")) as page:
        assert run.summary["rules"]["text"].splitlines()[-1].split("#")[0].strip() in page.inner_text(
            "#rules"
        )
        assert run.summary["experts"][0]["name"] in page.inner_text("#experts")
        assert "Experts" in page.locator("#front .legend").text_content()
        assert "mixture of experts" in page.locator("#methods .legend").text_content()
        assert run.summary["experts"][0]["origin"] in page.evaluate("Object.keys(RUN.contributions)")


def test_the_report_holds_no_rows():
    page, table = fitted("mixed").report().html(), clinic(1500, np.random.default_rng(0))
    numbers = {f"{float(number):.7g}" for number in re.findall(r"\d+\.\d+", json.dumps(data_of(page)))}
    assert len(page.encode()) < 8e6
    for column in ("area", "score"):
        assert len(numbers & {f"{abs(cell):.7g}" for cell in table[column] if cell != -99}) <= 1  # by chance


def test_portraits_name_no_hidden_label_no_person_and_no_level_that_only_practice_took():
    table = clinic(600, np.random.default_rng(0)).with_columns(email=pl.format("{}@example.org", "route"))
    encoding = {"hidden": ("ward", "email"), "unread": ("email",), "private": ("email",)}
    harness = harness_of(table, encoding, context="age,ward,email", action="route,dose", maximize="health")
    members = constant_policies(harness, np.array([[0, 100.0], [1, 300.0]]))
    taken = to_numbers(harness.space, table.with_columns(pl.col("route").str.to_lowercase()))
    lottery = Lottery(members=members, shares=np.array([[0.3, 0.7]]))
    portraits = portray(harness, [lottery], contexts_of(harness, table), taken)
    assert {name for name, *_ in portraits.groups} == {"", "age"}
    assert {example["email"] for example in portraits.examples.values()} == {None}
    route, dose = portraits.actions
    assert dict(zip(route.labels, route.shares[1], strict=True)) == pytest.approx(
        {"Drip": 0.3, "Oral": 0.7, "other": 0}
    )
    assert all(edge % 10 == 0 for edge in dose.edges)


def test_after_worse_the_baseline_is_recommended_beside_the_broken_limit(browser, tmp_path):
    run, nothing = fitted("choice"), {"health": {"value": 0, "low": 0, "high": 0}}
    tested = run.summary["policies"][0]
    practice = tested | {
        "id": "practice",
        "kind": "lottery",
        "gain": nothing,
        "rules": "Go on as <b>before</b>",
    }
    check = {"limit": "health >= 9", "value": 1.25, "low": 1, "high": 1.5, "broken": True}
    summary = run.summary | {
        "verdict": "worse",
        "recommended": "practice",
        "tested": tested["id"],
        "rules": None,
    }
    summary |= {"policies": [tested, practice], "limit_checks": [check]}
    (tmp_path / "r.html").write_text(table_report(summary, run.provenance.roles, None).html(), "utf-8")
    with visit(browser, (tmp_path / "r.html").as_uri()) as page:
        assert page.inner_text("#policy-name") == "Current practice lottery recommended"
        assert page.inner_text("#rules") == "Go on as <b>before</b>"
        verdict = page.inner_text("#verdict")
        assert "Keep to current practice" in verdict and "1.25, broken" in verdict
        assert f"{tested['gain']['health']['value']:+.3g}" in verdict


def test_a_run_saved_without_portraits_still_reports(tmp_path):
    fitted("choice").save(tmp_path)
    (tmp_path / "portraits.json").unlink()
    assert "For whom" not in evopolicy.load(tmp_path).report().html()
