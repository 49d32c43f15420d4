from datetime import date

import numpy as np
import polars as pl
import pytest
from studies import epidemics

import evopolicy
from evopolicy.errors import InputError
from evopolicy.studies import covid
from evopolicy.studies.covid.contest import domination_points
from evopolicy.studies.covid.history import MAXIMA, NAMES

DATES = {"start_date": "2020-11-01", "end_date": "2020-11-30"}
KEYS, PREDICTED = ["CountryName", "RegionName", "Date"], "PredictedDailyNewCases"


def test_the_front_beats_its_rivals_and_uses_what_works(covid_folder):
    summary = evopolicy.load(covid_folder).summary
    volumes = {name: own["hypervolume"] for name, own in summary["methods"].items()}
    assert volumes["RHEA"] > max(volumes["experts"], volumes["evolution alone"], volumes["real schedules"])
    assert summary["verdict"] is None and summary["effect"]["none"] > 3 * summary["effect"]["all"]
    assert max(summary["interventions"], key=lambda own: own["use"])["name"] == NAMES[0]
    experts = summary["experts"]
    assert (
        sum(own["stand_in"] for own in experts) >= 30
        and 0.5 < sum(own["contribution"] for own in experts) < 1 + 1e-9
    )
    # The file's expert holds every level at 1, and a place's costs add up to 12.
    assert (experts[-1]["name"], experts[-1]["predicted"]["stringency"]) == ("table 1 #7", pytest.approx(12))
    assert experts[-1]["distilled"]["stringency"] == pytest.approx(12, abs=0.5)


def test_fit_on_deaths_and_a_window_from_the_command_line(command, oxford, tmp_path):
    oxford.write_csv(tmp_path / "oxford.csv")
    epidemics.populations().write_csv(tmp_path / "people.csv")
    fit = (
        "covid",
        "fit",
        tmp_path / "oxford.csv",
        "--populations",
        tmp_path / "people.csv",
        "--out",
        tmp_path / "run",
    )
    status, printed = command(
        *fit, "--outcome", "deaths", "--window", 200, "--generations", 2, "--population", 8
    )
    assert (
        status == 0 and "deaths a day per 100,000 with no measures" in printed and "extrapolation" in printed
    )
    rows = covid.predict(tmp_path / "run", interventions_plan=oxford, **DATES)
    deaths = oxford.filter(pl.col("Date").is_in([date(2020, 10, 31), date(2020, 11, 30)]))["ConfirmedDeaths"]
    assert rows["PredictedDailyNewDeaths"].sum() == pytest.approx(deaths.diff()[1::2].sum(), rel=0.25)
    assert command(*fit)[0] == 2


def test_predict_with_the_contest_s_flags(command, covid_folder, oxford, tmp_path):
    plan = pl.concat([oxford, oxford.head(1).with_columns(CountryName=pl.lit("Atlantis"))]).select(
        *KEYS, *NAMES
    )
    (tmp_path / "plan.csv").write_bytes(plan.write_csv().encode("latin-1"))
    flags = (
        "-s",
        "2020-11-08",
        "--end_date",
        "2020-11-30",
        "-ip",
        tmp_path / "plan.csv",
        "--encoding",
        "latin-1",
        "-o",
        tmp_path / "out.csv",
    )
    status, printed = command("covid", "predict", covid_folder, *flags, "--bands")
    assert status == 0 and "Atlantis" in printed and "7 days after it are predicted too" in printed
    rows = pl.read_csv(tmp_path / "out.csv", try_parse_dates=True)
    assert rows.columns[:4] == [*KEYS, PREDICTED] and len(rows) == 23 * (len(epidemics.PLACES) + 1)
    assert rows.filter(CountryName="Atlantis")[PREDICTED].sum() == 0
    # Rolling through a gap gives the same days as asking for them all.
    whole = covid.predict(covid_folder, interventions_plan=plan, **DATES).filter(pl.col("Date").dt.day() >= 8)
    assert rows.select(KEYS).equals(whole.select(KEYS))
    np.testing.assert_allclose(rows[PREDICTED], whole[PREDICTED])
    assert command("covid", "predict", covid_folder, *flags)[0] == 2


def test_prescriptions_are_valid_and_beat_blind_greedy(command, covid_folder, oxford, tmp_path):
    strangers = [("Land 1", "East"), ("Atlantis", None)]
    past = pl.concat(
        [oxford, pl.DataFrame(strangers, KEYS[:2], orient="row").with_columns(Date=date(2020, 1, 1))],
        how="diagonal",
    )
    past.write_csv(tmp_path / "past.csv")
    epidemics.equal_costs(epidemics.PLACES + strangers).write_csv(tmp_path / "costs.csv")
    flags = (
        "-s",
        "2020-11-03",
        "-e",
        "2020-12-31",
        "-ip",
        tmp_path / "past.csv",
        "-c",
        tmp_path / "costs.csv",
    )
    assert command("covid", "prescribe", covid_folder, *flags, "-o", tmp_path / "out.csv")[0] == 0
    rows = pl.read_csv(tmp_path / "out.csv")
    assert (
        rows.columns == ["PrescriptionIndex", *KEYS, *NAMES]
        and not rows.select(rows.columns[:4]).is_duplicated().any()
    )
    levels = rows.select(NAMES).to_numpy().reshape(10, len(epidemics.PLACES) + 2, 59, 12)
    assert levels.dtype.kind == "i" and ((levels >= 0) & (levels <= MAXIMA)).all()
    assert (np.diff(levels.sum(axis=(2, 3)), axis=0) >= 0).all()
    points = covid.score(covid_folder, prescriptions=rows, intervention_costs=tmp_path / "costs.csv")[
        "points"
    ]
    assert points[0] > points[1]


def test_the_predictors_score_by_hand(covid_folder, oxford):
    daily = oxford.select(*KEYS, pl.col("ConfirmedCases").diff().alias(PREDICTED)).filter(
        pl.col("Date").dt.month() == 11
    )
    # 200 too many a day is 1 per 100,000, once the weekly mean has filled: 3 days' worth is missing.
    scores = covid.score(covid_folder, predictions=[daily.with_columns(pl.col(PREDICTED) + 200), daily])
    assert scores["error"].to_list() == pytest.approx([27, 0]) and scores["mean_rank"].to_list() == [2, 1]
    with pytest.raises(InputError, match="missing or negative value for Côte d'Ivoire on 2020-11-01"):
        covid.score(covid_folder, predictions=[daily, daily[1:]])


def test_a_point_needs_a_strict_win_on_both():
    first, second = np.array([[1, 1], [1.5, 0.5]]), np.array([[2, 2], [1, 3], [0, 0.1]])
    assert domination_points([first[:, :, None], second[:, :, None]]) == [1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"until": "31/10/2020"}, "YYYY-MM-DD"),
        ({"until": "2024-01-01"}, "the data run from 2020-01-01 to 2021-02-23"),
        ({"until": "2020-01-20"}, "too little to learn from"),
        ({"outcome": "death"}, "Did you mean 'deaths'"),
        ({"window": 3}, "--window must be"),
        ({"costs": epidemics.equal_costs([("Atlantis", "")])}, "no costs for"),
    ],
)
def test_bad_fits_are_refused(oxford, options, words):
    with pytest.raises(InputError, match=words):
        covid.fit(oxford, populations=epidemics.populations(), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"end_date": "2020-10-01"}, "before the start"),
        ({"end_date": "2030-01-01"}, "the limit is 730"),
        ({"start_date": "2019-01-01"}, "no days before"),
    ],
)
def test_bad_dates_are_refused(covid_folder, oxford, options, words):
    with pytest.raises(InputError, match=words):
        covid.predict(covid_folder, interventions_plan=oxford, **DATES | options)


def test_the_contest_s_own_files(shared_data):
    folder = shared_data / "covid"
    examples = {
        name: folder / f"xprize/2020-08-01_2020-08-04_{name}.csv"
        for name in ("ip", "predictions_example", "prescriptions_example")
    }
    costs = folder / "xprize/uniform_random_costs.csv"
    run = covid.fit(
        folder / "oxcgrt_national_2020_2022.csv.gz",
        populations=folder / "populations.csv",
        until="2020-07-31",
        costs=costs,
        expert=examples["prescriptions_example"],
        population=16,
        generations=2,
    )
    assert sum(not own["stand_in"] for own in run.summary["experts"]) == 10
    days = {"start_date": "2020-08-01", "end_date": "2020-08-04"}
    ours = covid.predict(run, interventions_plan=examples["ip"], **days)
    assert len(ours) == 964
    errors = covid.score(run, predictions=[examples["predictions_example"]])["error"]
    assert 0 < covid.score(run, predictions=ours)["error"][0] < 2 * errors[0]
    rows = covid.prescribe(
        run, interventions_past=folder / "xprize/future_ip.csv", intervention_costs=costs, **days
    )
    assert len(rows) == 10 * 2 * 4
