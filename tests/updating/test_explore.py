import numpy as np
import polars as pl
import pytest
from builders import DOSING, MAILING, decisions_of, dosing, mailing, open_harness

import evopolicy
from evopolicy import InputError
from evopolicy.policies.table_exploration import explore

ROWS = 20_000


def explored(columns, share, wish, **problem):
    """Exploration around a constant wish, with no guard but the actions' ranges."""
    rng = np.random.default_rng(0)
    table = {"x": rng.standard_normal(ROWS), "y": rng.standard_normal(ROWS), **columns}
    decisions = decisions_of(table, context="x", action=list(columns), maximize="y", **problem)
    harness, contexts = open_harness(decisions)
    outputs = harness.space.outputs_for(np.tile(np.array(wish, float)[None, :, None], ROWS))
    actions, statuses = harness.restrictor(contexts)(outputs)
    return table["x"], explore(harness, contexts, actions[0], statuses[0], share, rng)


def test_levels_are_drawn_evenly_among_those_allowed_with_exact_chances():
    columns = {"a": np.resize([0, 1, 2], ROWS), "b": np.resize([0, 1], ROWS)}
    x, found = explored(columns, 0.3, [0, 0], require="x > 0 OR a + b <= 1")
    a, b = found.actions
    assert (a + b)[x <= 0].max() == 1
    expected = 0.3 / np.where(x > 0, 6, 3) + 0.7 * ((a == 0) & (b == 0))
    assert found.propensity == pytest.approx(expected)
    assert np.mean((a == 2) & (b == 1), where=x > 0) == pytest.approx(0.05, abs=0.007)


def test_inverse_densities_integrate_over_a_region_cut_by_a_requirement():
    evenly = np.linspace(0, 1, ROWS)
    _, found = explored({"a": evenly, "b": evenly[::-1]}, 0.5, [0.2, 0.2], require="a + b <= 1")
    a, b = found.actions
    assert (a + b).max() <= 1 + 1e-6
    assert np.mean(1 / found.propensity) == pytest.approx(1 / 2, rel=0.03)
    assert np.mean(a * b / found.propensity) == pytest.approx(1 / 24, rel=0.04)


def test_whole_amounts_have_plain_chances():
    _, found = explored({"a": np.resize(np.arange(20), ROWS)}, 0.4, [7])
    assert found.propensity == pytest.approx(0.4 / 20 + 0.6 * (found.actions[0] == 7))
    assert np.bincount(found.actions[0].astype(int))[[0, 19]] / ROWS == pytest.approx(0.02, abs=0.004)


def test_a_mixture_keeps_its_sum():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], ROWS).T
    _, found = explored(dict(zip("abc", shares, strict=True)), 1.0, [0.2, 0.3, 0.5], mixtures=["a,b,c=1"])
    assert found.actions.sum(axis=0) == pytest.approx(1)
    assert found.actions.mean(axis=1) == pytest.approx(1 / 3, abs=0.01)


def test_amounts_stay_within_the_guard_and_reach_a_mass_at_zero():
    table = dosing().with_columns(dose=pl.when(pl.int_range(pl.len()) % 3 > 0).then("dose").otherwise(0))
    run = evopolicy.fit(
        table, **DOSING, require="dose <= 13", predictor="linear", generations=1, conditions=0
    )
    rows = pl.DataFrame({"severity": [-1.0, 1.0] * 2000 + [40.0], "marker": 0.0})
    result = run.prescribe(rows, explore=1, seed=0)
    dose = result["prescribed_dose"].to_numpy()[:-1]
    assert dose.max() <= 13
    assert 0.05 < np.mean(dose == 0) < 0.4
    assert np.quantile(dose[::2], 0.99) < table.filter(pl.col("severity") < 0)["dose"].max()
    assert result[-1].drop("propensity").equals(run.prescribe(rows[-1]))


def test_the_seed_fixes_the_draws_and_bad_shares_are_refused():
    run = evopolicy.fit(table := mailing(), **MAILING, predictor="linear", generations=1, conditions=0)
    first, again, other = (run.prescribe(table, explore=0.5, seed=seed) for seed in (1, 1, None))
    assert first.equals(again) and not first.equals(other)
    changed = first["prescribed_mail"] != run.prescribe(table)["prescribed_mail"]
    assert changed.mean() == pytest.approx(0.25, abs=0.03)
    assert first["propensity"].to_numpy() == pytest.approx(np.where(changed, 0.25, 0.75))
    for options, message in (
        ({"explore": 10}, "between 0 and 1"),
        ({"explore": 0.1, "policy": "all"}, "one policy"),
    ):
        with pytest.raises(InputError, match=message):
            run.prescribe(table, **options)
