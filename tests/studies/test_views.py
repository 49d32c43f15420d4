import numpy as np
import pytest
from browsing import PHONE, served, visit
from fastapi.testclient import TestClient
from playwright.sync_api import expect

import evopolicy
from evopolicy.studies import covid

QUESTION = {"place": "<b>Isle</b> / North", "start": "2020-11-01"}


def client_of(folder):
    return TestClient(evopolicy.load(folder).app(), base_url="http://localhost")


def test_the_covid_scratchpad_agrees_with_predict_and_with_the_table(covid_folder, oxford):
    client, rows = client_of(covid_folder), oxford.filter(RegionName="North")
    real = client.post("/api/what-if", json=QUESTION).json()
    predicted = covid.predict(
        covid_folder, start_date="2020-11-01", end_date="2021-01-29", interventions_plan=rows
    )
    assert real["chosen"]["total"] == pytest.approx(predicted["PredictedDailyNewCases"].sum(), rel=1e-4)
    assert real["actual_total"] == rows["ConfirmedCases"][394] - rows["ConfirmedCases"][304]
    assert (np.diff(real["chosen"]["band"], axis=0) >= 0).all() and not real["seen_in_training"]
    third = client.post("/api/what-if", json=QUESTION | {"policy": "p03"}).json()
    assert third["chosen"]["daily"] == pytest.approx(third["front"][3]["daily"], rel=1e-4)
    for bad in (
        {"place": "Atlantis"},
        {"start": "2019-01-01"},
        {"policy": "p999"},
        {"schedule": [[4] * 12] * 90},
        {"schedule": []},
    ):
        assert client.post("/api/what-if", json=QUESTION | bad).status_code == 422


def test_the_land_scratchpad_keeps_the_requirements(land_folder):
    client, question = client_of(land_folder), {"cell": 5, "policy": "p050"}
    answer = client.post("/api/what-if", json=question).json()
    assert answer["prescribed"]["ELUC"] == pytest.approx(
        client.get("/api/map/p050").json()["ELUC"][5], abs=0.06
    )
    now = {use: answer["context"][use] for use in answer["yours"]["shares"]}
    assert client.post("/api/what-if", json=question | {"shares": now}).json()["yours"]["change"] == 0
    for bad in ({"shares": dict.fromkeys(now, 0.9)}, {"shares": now | {"primf": 0}}, {"cell": -1}):
        assert client.post("/api/what-if", json=question | bad).status_code == 422


def test_editing_a_schedule_in_a_browser(browser, covid_folder):
    with served(covid_folder) as url, visit(browser, url) as page:
        page.select_option("#place", "<b>Isle</b>")
        page.locator("#slide").fill("0")
        expect(page.locator("#whose")).to_have_text("Prescriptor p00", timeout=20_000)
        before = page.inner_text("#totals b")
        page.click("#schedule button.name")
        expect(page.locator("#whose")).to_have_text("Your own schedule", timeout=20_000)
        assert int(page.inner_text("#totals b").replace(",", "")) < int(before.replace(",", ""))
    with visit(browser, (covid_folder / "report.html").as_uri(), PHONE) as page:
        assert "stand-in" in page.inner_text("#contributions") and "RHEA" in page.inner_text("#metrics")


def test_moving_land_in_a_browser(browser, land_folder):
    with served(land_folder) as url, visit(browser, url) as page:
        emitted = page.locator("#outcomes tr:nth-child(2) td:last-child")
        expect(emitted).to_contain_text("\u2212", timeout=20_000)
        before = emitted.inner_text()
        page.get_by_label("Crop").press("End")
        expect(emitted).not_to_have_text(before, timeout=20_000)
        assert page.locator("#uses td:last-child").all_inner_texts()[1:] == ["0.0%"] * 4
    with visit(browser, (land_folder / "report.html").as_uri(), PHONE) as page:
        assert "simulated" in page.inner_text("h1") and "forest" in page.inner_text("#errors")
