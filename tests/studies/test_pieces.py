"""The library's pieces that studies are built from, against plain NumPy, JAX and closed forms."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evopolicy.compiled.gradients import apply_lstm, new_lstm
from evopolicy.errors import InputError
from evopolicy.genomes.dense import DenseGenome
from evopolicy.policies.schedules import describe_schedules
from evopolicy.policies.timed_policy import Window, choose_levels
from evopolicy.policies.transfers import transfer, transfer_space
from evopolicy.predictors import recurrent
from evopolicy.predictors.rio_draws import fit_draws
from evopolicy.studies.covid.history import MAXIMA, SPACE
from evopolicy.tables import files, streams

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 150))
def test_each_network_acts_on_its_own_window(seed, rows):
    rng = np.random.default_rng(seed)
    genome = DenseGenome(inputs=5 * 2 + 3, outputs=12)
    population, past, fixed = genome.create(3, rng), rng.normal(size=(5, 2, rows)), rng.normal(size=(3, rows))
    window, pushed = Window(past, fixed, 3, 4), rng.normal(size=(2, 2, 3, rows))
    for step in pushed:
        window.push(*step)
    levels = choose_levels(SPACE, population, window)
    for own in range(3):
        seen = np.vstack([past[2:].reshape(-1, rows), pushed[:, :, own].reshape(-1, rows), fixed])
        outputs = genome.act(genome.take(population, [own]), seen)[0]
        exact = np.clip((outputs + 1) / 2, 0, 1) * MAXIMA[:, None]
        assert np.abs(levels[own] - exact).max() <= 0.5 + 1e-5
    assert (levels == levels.round()).all()


@pytest.mark.parametrize(("inputs", "rows"), [(1, 3), (12, 130)])
def test_the_lstm_is_the_same_in_numba_and_jax(inputs, rows):
    rng = np.random.default_rng(0)
    layer = 2 * new_lstm(32, inputs, rng)
    windows = rng.uniform(0, 4, (21, inputs, rows)).astype(np.float32)
    expected = apply_lstm(layer, windows.swapaxes(1, 2)).T
    np.testing.assert_allclose(recurrent.last_hidden(layer, windows), expected, atol=1e-4)


def test_schedule_measures_by_hand():
    levels = np.zeros((28, 3, 3))
    levels[14:, 0, 0] = 2  # one step up
    levels[np.arange(28) % 7 < 2, 1, 1] = 3  # two days a week
    measures = {name: values.tolist() for name, values in describe_schedules(levels).items()}
    assert measures == {
        "swing": [2, 3, 0],
        "separability": [2, 2, 0],
        "focus": [2, 2, 3],
        "agility": [1, 7, 0],
        "periodicity": [0, 1, 0],
    }


@given(seeds)
def test_transfers_conserve_the_sum_and_do_what_was_asked(seed):
    rng = np.random.default_rng(seed)
    shares, given_up, receiver = rng.random((4, 9)), rng.integers(3, size=(4, 9)) / 2, rng.integers(4, size=9)
    outputs = transfer_space("abcd").outputs_for(np.vstack([given_up, receiver])[None])
    expected = shares * (1 - given_up)
    expected[receiver, np.arange(9)] += (shares * given_up).sum(axis=0)
    np.testing.assert_allclose(shares + transfer(outputs, shares)[0], expected, atol=1e-12)
    wild = transfer(rng.normal(0, 5, (3, 8, 9)), shares)
    assert np.abs(wild.sum(axis=1)).max() < 1e-12 and (shares + wild >= 0).all()


def test_rio_draws_have_the_true_skew_and_spread():
    rng = np.random.default_rng(0)

    def outcomes(size):
        return 0.5 + (1 + 2 * (size > 0)) * (rng.exponential(size=len(size)) - 1)

    sizes = rng.uniform(-1, 1, 4000)
    draws = fit_draws(sizes[None], np.zeros(4000), outcomes(sizes))
    for size in (np.full(4000, -0.7), np.full(4000, 0.7)):
        drawn, true = (
            np.quantile(own, [0.25, 0.5, 0.9])
            for own in (draws.draw(size[None], 0 * size, rng), outcomes(size))
        )
        np.testing.assert_allclose(drawn, true, atol=0.15 * np.ptp(true))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_large_table_is_streamed_whole_and_in_order(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "_SMALL_BYTES", 500)
    monkeypatch.setattr(files, "BATCH_ROWS", 300)
    frame, path = pl.DataFrame({"n": range(2000), "name": "a, b"}), tmp_path / f"rows{suffix}"
    assert streams.write_batches(frame.iter_slices(700), path) == 2000
    batches = list(streams.read_batches(tmp_path))
    assert len(batches) > 3 and pl.concat(batches).cast({"n": pl.Int64}).equals(frame)


def test_a_refusal_halfway_writes_nothing(tmp_path):
    def batches():
        yield pl.DataFrame({"n": [1]})
        raise InputError("a bad row")

    with pytest.raises(InputError, match="a bad row"):
        streams.write_batches(batches(), tmp_path / "rows.csv")
    assert not list(tmp_path.iterdir())


def test_the_example_of_a_third_study_beats_steady_watering():
    page = (Path(__file__).parents[2] / "docs" / "writing-a-study.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    front, steady = names["front"].objectives, names["steady"]
    assert ((front[:, 0] < steady[1, 0] / 2) & (front[:, 1] < steady[1, 1])).any()
