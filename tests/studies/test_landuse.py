import json

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import evopolicy
from evopolicy.errors import InputError
from evopolicy.studies import landuse
from evopolicy.studies.landuse.cells import (
    COLUMNS,
    CONTEXT,
    DIFFS,
    GLOBAL,
    LAT,
    LON,
    MOVES,
    USES,
    Reservoir,
    read_cells,
)
from evopolicy.studies.landuse.emissions import CellFeatures, fit_linear
from evopolicy.studies.landuse.moves import Landscape
from evopolicy.studies.landuse.simulator import carbon_stocks

PRESCRIBED = [f"prescribed_{name}" for name in DIFFS]


@pytest.fixture(scope="module")
def run(land_folder):
    return evopolicy.load(land_folder)


def test_the_simulator_keeps_its_books(land_rows):
    shares, changes = (land_rows.select(names).to_numpy().reshape(171, 400, 8) for names in (USES, DIFFS))
    np.testing.assert_allclose(np.diff(shares, axis=0), changes[:-1], atol=1e-6)
    assert (
        shares.min() >= 0 and shares.sum(axis=2).max() < 1 + 1e-6 and np.abs(changes.sum(axis=2)).max() < 1e-6
    )


def test_the_simulator_matches_the_published_statistics(shared_data):
    rows = landuse.simulate(cells=2000)
    real = pl.read_csv(shared_data / "landuse/eluc_real_rows.csv").drop("time_idx", "lat_idx", "lon_idx")
    assert set(rows.columns) == {*real.columns, "simulated"}
    published = json.loads((shared_data / "landuse/eluc_field_statistics.json").read_text())
    for name in (*USES[:-1], *DIFFS[:-1], "ELUC"):
        column = rows.filter(pl.col("time") < 2012)[name]
        assert column.mean() == pytest.approx(published[name]["mean"], rel=0.25), name
        assert 0.5 < column.std() / published[name]["std_dev"] < 2, name


def test_least_squares_uses_every_row_and_the_sample_is_uniform(land_rows):
    table = land_rows.select(COLUMNS).to_numpy().T.astype(float)
    sample, rng = Reservoir(2000), np.random.default_rng(0)
    for part in np.array_split(table, 40, axis=1):
        sample.add(part, rng.random(part.shape[1]))
    assert sample.table().shape[1] == 2000 and sample.table()[CONTEXT.index("time")].mean() == pytest.approx(
        1936, abs=4
    )
    terms = np.vstack([np.ones(table.shape[1]), table[len(CONTEXT) : -2]]).T
    expected = terms @ np.linalg.lstsq(terms, table[-1])[0]
    np.testing.assert_allclose(
        fit_linear(sample.products, CellFeatures(years=(0, 1))).predict(table), expected, atol=1e-4
    )


def test_years_regions_gaps_and_crop_kinds(land_rows):
    rows = land_rows.drop("crop", "crop_diff").with_columns(pl.when(pl.col("time") != 1900).then("ELUC"))
    cells = read_cells(rows, 2012, 10**6, np.random.default_rng(0))
    assert (cells.training[GLOBAL].rows, cells.test[GLOBAL].rows, cells.incomplete) == (
        160 * 400,
        10 * 400,
        400,
    )
    assert (
        cells.test["SA"].rows
        == len(rows.filter(pl.col("time") > 2011, country_name="Simulated South America"))
        > 0
    )
    assert cells.test[GLOBAL].table()[0].mean() == pytest.approx(land_rows[-4000:]["crop"].mean(), rel=1e-4)


def test_the_front_beats_the_heuristics_and_nears_the_optimum(run):
    shares = {name: own["share"] for name, own in run.summary["methods"].items()}
    assert shares["Even"] < shares["Perfect"] < 0.95 < shares["evolved"] < 1.001
    errors = {row["model"]: row[GLOBAL] for row in run.summary["errors"] if row["trained on"] == GLOBAL}
    assert errors["neural"] < errors["linear"] and len(run.summary["errors"]) == 12
    assert run.summary["simulated"] and run.summary["verdict"] is None


def test_the_predictor_is_near_the_truth_far_outside_its_data(run):
    cells = run.study.cells
    land = Landscape(run.study.model, cells)
    changes = land.prescribe(run.network(run.within(0.2)))[0]
    truth = -(carbon_stocks(cells[LAT], cells[LON])[MOVES] * changes).sum(axis=0).mean()
    assert land.means(changes)[0] == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize("prices", [(0, 0), (40, 0), (20, 50)])
def test_the_optimum_is_that_of_a_linear_program(run, prices):
    land = Landscape(run.study.model, run.study.cells[:, :25].astype(float), True)
    ours = np.array([1, *prices]) @ land.outcomes(land.optimum(*prices)) - land.rates.base
    for cell, value in enumerate(ours):
        mean, gap = land.rates.mean[:, cell], land.rates.gap[:, cell]
        friction = gap + (prices[0] / 2 + prices[1] * np.eye(5)[0]) / land.land[cell]
        # A use gains or loses, never both; try each as the one that may gain.
        signs = 2 * np.eye(5) - 1
        best = min(
            linprog(
                own * mean + friction,
                A_eq=own[None],
                b_eq=[0],
                bounds=np.column_stack([0 * own, np.where(own > 0, 1, land.shares[:, cell])]),
            ).fun
            for own in signs
        )
        assert value == pytest.approx(best, abs=1e-3)


def test_the_heuristics_by_hand(run):
    land = Landscape(run.study.model, np.array([[0.1, 0.2, 0.3, 0, 0.1, 0.1, 0, 0, 5e4, 0, 0, 2015]]).T)
    np.testing.assert_allclose(land.even(0.25)[:, 0], [-0.05, -0.1, -0.05, 0.2, 0])
    published = np.array([110, 59, -56, 22, 28, -17, 27, 72])
    np.testing.assert_allclose(land.perfect(0.25, published)[:, 0], [-0.1, -0.1, 0, 0.2, 0])
    assert land.means(land.even(1))[1] == pytest.approx(0.5)


def test_prescriptions_conserve_area_and_spare_primary_and_urban_land(
    command, land_folder, land_rows, tmp_path
):
    cells = land_rows[-400:].select(CONTEXT).with_columns(pl.when(pl.int_range(400) != 3).then("range"))
    cells.write_csv(tmp_path / "cells.csv", separator=";", decimal_comma=True)
    status, printed = command(
        "landuse",
        "prescribe",
        land_folder,
        tmp_path / "cells.csv",
        "--out",
        tmp_path / "out.parquet",
        "--change",
        0.3,
    )
    assert status == 0 and "simulated" in printed
    rows = pl.read_parquet(tmp_path / "out.parquet")
    assert rows["simulated"].all() and rows[PRESCRIBED[0]].is_null().arg_true().to_list() == [3]
    changes, shares = (
        rows.select(PRESCRIBED).drop_nulls().to_numpy(),
        cells.drop_nulls().select(USES).to_numpy(),
    )
    assert np.abs(changes.sum(axis=1)).max() < 1e-12 and (shares + changes).min() > -1e-7
    assert not np.delete(changes, MOVES, axis=1).any()
    assert rows["predicted_change"].mean() == pytest.approx(0.3, abs=0.04)


def test_simulate_and_fit_with_crop_change(command, tmp_path):
    assert command("landuse", "simulate", "--out", tmp_path / "rows.csv", "--cells", 60)[0] == 0
    options = ("--crop-change", "--predictor", "linear", "--sample", 500, "--generations", 3)
    status, printed = command("landuse", "fit", tmp_path / "rows.csv", "--out", tmp_path / "run", *options)
    assert status == 0 and "simulated data" in printed
    summary = evopolicy.load(tmp_path / "run").summary
    assert summary["objectives"] == ["ELUC", "change", "crop_change"]
    assert summary["methods"]["evolved"]["hypervolume"] > summary["methods"]["Perfect"]["hypervolume"]
    assert "landuse prescribe" in command("export", tmp_path / "run", "--out", tmp_path / "policy.py")[1]
    assert "holds a landuse run" in command("covid", "score", tmp_path / "run")[1]


def test_the_real_rows(shared_data, run):
    real = shared_data / "landuse/eluc_real_rows.csv"
    rows = landuse.prescribe(run, real, change=1)
    assert len(rows) == 10 and (rows["predicted_ELUC"] < 0).all()
    with pytest.raises(InputError, match="0 complete rows before 2012 and 10 from then on"):
        landuse.fit(real)


def test_percentages_are_refused(run, land_rows):
    with pytest.raises(InputError, match="Shares are fractions"):
        landuse.prescribe(run, land_rows.head().with_columns(pl.col(USES) * 100))
