"""The what-if page, worked in Chromium against the real command."""

import csv

import numpy as np
import pytest
from browsing import LAPTOP, PHONE, served, visit
from exported import AWKWARD, AWKWARD_ACTIONS, SCRIPT, a_network, awkward_run, clinic, fitted
from playwright.sync_api import expect

from evopolicy.report.shell import figure

TABLE = clinic(20, np.random.default_rng(4))


@pytest.fixture(scope="module")
def clinic_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    fitted("required").save(folder / "run")
    TABLE.write_csv(folder / "rows.csv")
    with served(folder / "run", "--table", folder / "rows.csv") as url:
        yield url


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_whole_session(browser, clinic_url, viewport):
    run, policy = fitted("required"), a_network(fitted("required"))
    expected = run.prescribe(TABLE, policy=policy, outcomes=True).row(2, named=True)
    with visit(browser, clinic_url, viewport, refusals=1) as page:
        dose, age = page.get_by_label("dose", exact=True), page.get_by_label("age", exact=True)
        page.fill("#row", "3")
        page.fill("#place", str(list(run.policies.front).index(policy)))
        expect(age).to_have_value(f"{expected['age']:g}")
        expect(dose).to_have_value(f"{expected['prescribed_dose']:.6g}")
        expect(page.locator(".outcome").first).to_contain_text(figure(expected["expected_health"]))
        expect(page.locator("#alerts")).to_be_empty()
        page.click("#pin")

        dose.fill("900")
        expect(page.locator("#alerts")).to_contain_text("Breaks a requirement")
        expect(page.locator("#alerts")).to_contain_text("Untried: dose is outside")
        page.get_by_role("button", name="Patch").click()
        expect(page.get_by_role("button", name="Patch")).to_have_attribute("aria-pressed", "true")
        page.click("#pin")
        expect(page.locator("#pinned")).to_contain_text("breaks a requirement")
        with page.expect_download() as download:
            page.click("#download")
        first, second = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        assert float(first["expected_health"]) == pytest.approx(expected["expected_health"], abs=1e-4)
        assert (float(second["dose"]), second["route"], first["cautions"]) == (900, "Patch", "")

        page.click("#recorded")
        expect(dose).to_have_value(f"{expected['dose']:.6g}")
        age.fill("old")
        expect(page.locator("#alerts")).to_contain_text("'age' holds 'old'")
        expect(page.locator("#pin")).to_be_disabled()


def test_the_openapi_page_works_offline(browser, clinic_url):
    with visit(browser, f"{clinic_url}/docs") as page:
        page.get_by_text("/api/what-if").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"policy_id"')


def test_shares_keep_their_sum(browser, tmp_path):
    fitted("mixture").save(tmp_path)
    with served(tmp_path) as url, visit(browser, url) as page:
        shares = [page.get_by_label(name, exact=True) for name in ("wheat", "maize", "beans")]
        expect(shares[0]).not_to_have_value("")
        shares[0].fill("5.5")
        expect(page.locator(".outcome").last).to_contain_text("5.5")
        total = float(page.get_by_label("area", exact=True).input_value())
        assert sum(float(share.input_value()) for share in shares) == pytest.approx(total, abs=1e-3)


def test_names_and_labels_stay_text(browser, tmp_path):
    awkward_run().save(tmp_path)
    with served(tmp_path) as url, visit(browser, url) as page:
        page.get_by_label(AWKWARD["group"], exact=True).fill(SCRIPT)
        page.get_by_role("button", name=SCRIPT).click()
        expect(page.get_by_role("button", name=SCRIPT)).to_have_attribute("aria-pressed", "true")
        page.click("#pin")
        expect(page.locator("#pinned")).to_contain_text(SCRIPT)
        assert all(name in page.inner_text("body") for name in (*AWKWARD.values(), *AWKWARD_ACTIONS))
        assert page.locator("img, main script").count() == 0
