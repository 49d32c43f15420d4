"""Whatever a genome asks for, the guard gives only what was tried in like contexts."""

import numpy as np
import polars as pl
import pytest
from builders import decisions_of, open_harness

from evopolicy.policies.guard_fitting import fit_guard
from evopolicy.policies.projection import FALLBACK, POLICY
from evopolicy.predictors.propensity import learn_propensity
from evopolicy.runs.record import pack
from evopolicy.tables.values import read_values

ROWS = 6000


def guarded(contexts, actions, **problem):
    rows = len(next(iter(actions.values())))
    frame = {**contexts, **actions, "y": np.arange(rows)}
    decisions = decisions_of(frame, context=list(contexts), action=list(actions), maximize="y", **problem)
    harness, encoded = open_harness(decisions)
    taken, rng = decisions.rows.actions, np.random.default_rng(0)
    propensities = learn_propensity(harness.space, encoded, taken, np.arange(rows) % 2)[1]
    guard = fit_guard(encoded.features, harness.encoder.measurements, taken, propensities, rng)
    return harness.model_copy(update={"guard": guard})


def wild(harness, contexts):
    """Actions (actions, policies, rows) and statuses for policies that ask for anything at all."""
    encoded = harness.encoder.encode(read_values(pl.DataFrame(contexts), harness.encoder.readings))
    outputs = np.random.default_rng(1).uniform(-1.5, 1.5, (60, harness.space.outputs, len(encoded)))
    actions, statuses = harness.restrictor(encoded)(outputs)
    return actions.swapaxes(0, 1), statuses


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_dose_stays_near_the_usual_one_for_its_context(rng):
    x = rng.uniform(-2, 2, ROWS)
    harness = guarded({"x": x}, {"dose": 5 * x + 3 * (x > 0.5) + rng.standard_normal(ROWS)})
    new = np.array([-1.5, -0.5, 0.2, 1.0, 1.7])
    (dose,), _ = wild(harness, {"x": new})
    away = dose - 5 * new - 3 * (new > 0.5)
    assert np.abs(away).max() < 3
    assert (np.ptp(away, axis=0) > 3).all()


def test_randomized_amounts_keep_their_whole_range(rng):
    harness = guarded({"x": rng.random(ROWS)}, {name: rng.random(ROWS) for name in "abcd"})
    actions, _ = wild(harness, {"x": rng.random(50)})
    assert (actions > 0.99).all(axis=0).any()
    assert (actions < 0.01).all(axis=0).any()


def test_a_choice_never_given_to_a_kind_of_row_is_not_given(rng):
    age = rng.uniform(0, 90, ROWS)
    drug = np.where(age < 18, rng.choice(["a", "b"], ROWS), rng.choice(["a", "b", "c"], ROWS))
    (given,), _ = wild(guarded({"age": age}, {"drug": drug}), {"age": [10, 50]})
    assert [set(own) for own in given.T] == [{0, 1}, {0, 1, 2}]


def test_levels_of_one_context_are_not_given_in_another_with_the_same_mean(rng):
    site = rng.choice(["a", "b"], ROWS)
    level = np.where(site == "a", rng.choice([0, 3], ROWS), rng.choice([1, 2], ROWS))
    (given,), _ = wild(guarded({"site": site}, {"level": level}), {"site": ["a", "b"]})
    assert [set(own) for own in given.T] == [{0, 3}, {1, 2}]


def test_amounts_never_high_together_are_not_given_together(rng):
    a, b = rng.random((2, ROWS))
    kept = (a < 0.7) | (b < 0.7)
    harness = guarded({"x": rng.random(kept.sum())}, {"a": a[kept], "b": b[kept]})
    (a, b), _ = wild(harness, {"x": rng.random(50)})
    assert np.minimum(a, b).max() < 0.78
    assert min(a.max(), b.max()) > 0.98


def test_a_gap_and_a_mass_at_zero_are_respected(rng):
    x = rng.standard_normal(ROWS)
    dose = np.where(rng.random(ROWS) < 0.5, 0, rng.uniform(40, 100, ROWS))
    (given,), _ = wild(guarded({"x": x}, {"dose": dose}), {"x": x[:50]})
    assert ((given == 0) | (given >= 40)).all()
    assert (given == 0).any(axis=0).all()


def test_an_amount_goes_only_with_the_choice_that_had_it(rng):
    offer = rng.choice(["cut", "none"], ROWS)
    harness = guarded(
        {"x": rng.random(ROWS)}, {"offer": offer, "size": (offer == "cut") * rng.uniform(5, 30, ROWS)}
    )
    (offer, size), _ = wild(harness, {"x": rng.random(50)})
    assert np.array_equal(offer == 1, size == 0)


def test_a_context_unlike_any_seen_gets_the_usual_action(rng):
    height = rng.normal(170, 10, ROWS)
    contexts = {
        "height": height,
        "reach": height + rng.normal(0, 2, ROWS),
        "town": rng.choice(["a", "b"], ROWS),
    }
    harness = guarded(contexts, {"drug": rng.choice(["rare", "usual"], ROWS, p=[0.3, 0.7])})
    new = {
        "height": [170, 400, 150, 170, None],
        "reach": [171, 400, 190, 170, 170],
        "town": ["a", "a", "a", "new", "a"],
    }
    (drug,), statuses = wild(harness, new)
    assert statuses[0].tolist() == [POLICY, FALLBACK, FALLBACK, FALLBACK, FALLBACK]
    assert (drug[:, 1:] == 1).all()


def test_a_requirement_outranks_the_guard(rng):
    x = rng.uniform(0, 10, ROWS)
    harness = guarded({"x": x}, {"dose": 3 * x + rng.standard_normal(ROWS)}, require="dose <= 10")
    (dose,), statuses = wild(harness, {"x": [1, 9]})
    assert statuses[0].tolist() == [POLICY, FALLBACK]
    assert (dose[:, 1] == 10).all()


def test_the_guard_does_not_grow_with_the_table(rng):
    x = rng.standard_normal((3, 50_000))
    actions = {"a": np.sin(3 * x[0]) + 0.1 * x[1], "b": np.sin(3 * x[0]) ** 2 + 0.05 * x[2]}
    assert sum(map(len, pack(guarded({"x": x[0]}, actions).guard))) < 60_000
