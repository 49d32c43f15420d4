import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import epidemics

import evopolicy
from evopolicy.runs.record import pack, unpack
from evopolicy.studies import covid
from evopolicy.studies.covid.history import MAXIMA
from evopolicy.studies.covid.lstm import TwoChannelLstm, growth_ratios
from evopolicy.studies.covid.lstm_training import fit_lstm, next_ratio
from evopolicy.studies.covid.models import forecast_band, under_plans
from evopolicy.studies.covid.response import fit_response


@pytest.fixture(scope="module")
def study(covid_folder):
    return evopolicy.load(covid_folder).study


@pytest.fixture(scope="module")
def known(study):
    return study.history.before(study.known)


@pytest.fixture(scope="module")
def lstm(known):
    return unpack(TwoChannelLstm, *pack(fit_lstm(known, "cases", 0, np.random.default_rng(0), epochs=2)))


def random_plans(rng, *shape):
    return np.floor(rng.random((*shape[:-1], 12, shape[-1])) * (MAXIMA[:, None] + 1)).astype(np.float32)


def test_the_true_effects_are_learned(study):
    np.testing.assert_allclose(study.model.response.weights * MAXIMA, epidemics.EFFECTS, atol=0.04)


def test_no_effect_is_learned_where_there_is_none(known):
    unrelated = known.model_copy(update={"levels": np.roll(known.levels, 1, axis=2)})
    assert fit_response(unrelated, "cases", 0).weights @ MAXIMA < 0.25 * epidemics.EFFECTS.sum()


@given(st.integers(0, 2**31), st.sampled_from([1e-3, 0.1, 1]), st.sampled_from([3e4, 2e7]))
def test_a_stricter_plan_never_gives_more_cases_and_none_pass_the_population(
    study, known, seed, share, people
):
    rng = np.random.default_rng(seed)
    history = known.before(int(rng.integers(1, 60))).take(np.arange(4))
    history = history.model_copy(update={"populations": np.full(4, people)})
    lax, other = random_plans(rng, 2, 200, 4) * (rng.random((2, 1, 12, 4)) < 0.5)
    strict = np.where(rng.random(lax.shape) < share, np.maximum(lax, other), lax)
    totals = under_plans(study.model.outset(history, 200), np.array([lax, strict])).cumsum(axis=1)
    assert (totals[1] <= totals[0] * (1 + 1e-6)).all()
    assert (totals[0, -1] <= np.maximum(people - history.totals[0, -1], 0) * (1 + 1e-9)).all()


def test_the_lstm_rolls_out_by_the_published_formula(lstm, known):
    history, plan = known.take(np.arange(3)), random_plans(np.random.default_rng(0), 10, 3)
    daily, levels = list(history.daily("cases")), list(history.levels.astype(np.float32))
    ratios = list(growth_ratios(history, "cases").clip(0, 2))
    total = history.totals[0, -1].copy()
    for today in plan:
        levels.append(today)
        windows = np.array(ratios[-21:], np.float32)[:, :, None], np.array(levels[-21:]).swapaxes(1, 2)
        ratios.append(np.asarray(next_ratio([own for _, own in lstm.channels], *windows)))
        daily.append(
            np.maximum((ratios[-1] * (1 - total / history.populations) - 1) * sum(daily[-7:]) + daily[-7], 0)
        )
        total += daily[-1]
    np.testing.assert_allclose(under_plans(lstm.outset(history, 10), plan[None])[0], daily[-10:], rtol=2e-3)


@given(st.integers(0, 2**31))
def test_the_lstm_s_next_ratio_never_rises_with_a_level(lstm, seed):
    rng = np.random.default_rng(seed)
    ratios, (lax, other) = rng.uniform(0, 2, (21, 1, 50)), random_plans(rng, 2, 21, 50)
    lower, higher = (lstm.channels.read(ratios, own)[0] for own in (np.maximum(lax, other), lax))
    assert (lower <= higher + 1e-6).all() and (lower < higher).any()


def test_the_lstm_s_band_widens_with_time(lstm, known):
    band = forecast_band(
        lstm,
        known.take(np.arange(2)),
        np.repeat(known.levels[-1:, :, :2], 20, axis=0),
        np.random.default_rng(0),
    )
    assert (np.diff(band, axis=0) >= 0).all() and (band[3, -1] / band[0, -1] > band[3, 0] / band[0, 0]).all()


def test_the_backtest_is_right_and_blind_to_the_future(oxford, tmp_path):
    def run(rows, name):
        options = {
            "first": "2020-12-01",
            "last": "2020-12-31",
            "model": ["default", "lightgbm", "linear", "last-week"],
        }
        return covid.backtest(
            rows, populations=epidemics.populations(), out=tmp_path / name, **options
        ), pl.read_csv(tmp_path / name)

    table, forecasts = run(oxford, "plain.csv")
    errors = {(model, days): error for model, days, _, error, *_ in table.rows()}
    assert errors["default", 28] < min(errors["last-week", 28], errors["lightgbm", 28])
    assert table["in_90"][1] > 0.7

    totals = oxford["ConfirmedCases"].to_numpy().reshape(len(epidemics.PLACES), -1)
    last_week, actual = totals[:, 334] - totals[:, 327], totals[:, 348] - totals[:, 334]
    assert errors["last-week", 14] == pytest.approx(
        np.abs(2 * last_week - actual)[last_week >= 350].mean() / 200
    )

    later = pl.col("Date") >= pl.date(2020, 12, 1)
    _, changed = run(oxford.with_columns(pl.col("^Confirmed.*$") * (1 + later)), "changed.csv")
    assert changed["predicted"].equals(forecasts["predicted"]) and not changed["actual"].equals(
        forecasts["actual"]
    )
