import duckdb
import numpy as np
import polars as pl
import pytest
from builders import decisions_of, open_harness
from hypothesis import given, settings
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.policies.feasibility import check_feasible
from evopolicy.policies.projection import INFEASIBLE

_rng = np.random.default_rng(0)
ROWS = 60
TABLE = pl.DataFrame(
    {
        "age": np.where(_rng.random(ROWS) < 0.15, np.nan, _rng.integers(5, 90, ROWS)),
        "town": _rng.choice(["Ayr", "Bude"], ROWS),
        "dose": np.linspace(0, 10, ROWS),
        "boost": np.linspace(-2, 4, ROWS),
        "days": np.arange(ROWS) % 21,
        "level": np.array([0, 1, 5])[np.arange(ROWS) % 3],
        "drug": np.array(["A", "B", "C"])[np.arange(ROWS) % 3],
        "y": _rng.random(ROWS),
    },
    nan_to_null=True,
)
CONTEXT, ACTIONS = ["age", "town"], ["dose", "boost", "days", "level", "drug"]
ATOMS = [
    "age < 18", "age IS NULL", "town = 'Ayr'", "drug = 'A'", "drug IN ('B', 'C')", "level >= 1", "dose = 0",
    "dose <= 0.1 * age", "dose > 7", "3 * dose + 1 >= age / 7", "dose BETWEEN 2 AND 3", "days IN (3, 14)",
    "days <> 20", "dose + 2 * boost <= 3", "dose - boost > 4", "days + level <= 5", "dose * age < 100 + days",
]  # fmt: skip
conditions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("NOT ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=4,
)


def harness_for(require, table=TABLE, context=CONTEXT, action=ACTIONS, **problem):
    return open_harness(
        decisions_of(table, context=context, action=action, maximize="y", require=require, **problem)
    )


def prescribed(harness, contexts, table, outputs):
    """Each policy's rows, with the contexts and the actions under their own names."""
    frames = []
    for actions, statuses in zip(*harness.restrictor(contexts)(outputs), strict=True):
        columns = harness.prescribed_columns(contexts.values, actions, statuses)
        named = [column.alias(column.name.removeprefix("prescribed_")) for column in columns]
        frames.append(table.with_columns(named).with_row_index("row"))
    return pl.concat(frames)


def random_outputs(harness, policies=20):
    return np.random.default_rng(1).normal(0, 1.5, (policies, harness.space.outputs, ROWS))


@settings(max_examples=120)
@given(conditions)
def test_a_requirement_holds_wherever_any_action_could_keep_it(condition):
    harness, contexts = harness_for(condition)
    rows = prescribed(harness, contexts, TABLE, random_outputs(harness))  # noqa: F841
    assert not duckdb.sql(f"FROM rows WHERE status <> 'infeasible' AND ({condition}) IS NOT TRUE").fetchall()
    missed = f"""
        FROM (SELECT DISTINCT age, town FROM rows WHERE status = 'infeasible'), range(11) a(dose),
            range(-2, 5, 2) b(boost), (VALUES (0), (3), (14), (20)) c(days), (VALUES (0), (1), (5)) d(level),
            (VALUES ('A'), ('B')) e(drug)
        WHERE {condition} LIMIT 1"""
    assert not duckdb.sql(missed).fetchall()


def test_an_action_that_keeps_the_requirements_is_left_alone():
    free, contexts = harness_for([])
    bound, _ = harness_for("dose + boost <= 6 OR drug = 'A'")
    outputs = random_outputs(free)
    wished, given_ = prescribed(free, contexts, TABLE, outputs), prescribed(bound, contexts, TABLE, outputs)
    fine = (wished["dose"] + wished["boost"] <= 6) | (wished["drug"] == "A")
    assert 0.3 < fine.mean() < 0.9
    assert wished.filter(fine).equals(given_.filter(fine))


def test_the_nearest_allowed_point_is_found():
    harness, contexts = harness_for("dose / 10 + (boost + 2) / 6 <= 1", action=["dose", "boost"])
    actions, _ = harness.restrictor(contexts)(np.ones((1, 2, ROWS)))
    np.testing.assert_allclose(actions[0, :, 0], [5, 1], atol=1e-9)


def test_a_bound_is_reached_exactly():
    harness, contexts = harness_for("dose <= 0.1 * age", action=["dose"])
    actions, statuses = harness.restrictor(contexts)(np.full((1, 1, ROWS), 5.0))
    assert np.array_equal(statuses[0] == INFEASIBLE, TABLE["age"].is_null())
    assert np.array_equal(
        actions[0, 0, statuses[0] != INFEASIBLE], 0.1 * TABLE["age"].drop_nulls().to_numpy()
    )


@pytest.mark.parametrize("total", ["100", "budget"])
def test_shares_keep_their_sum_and_the_requirements(total):
    budget = np.full(ROWS, 100.0) if total == "100" else np.linspace(50, 200, ROWS)
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], ROWS).T * budget
    table = pl.DataFrame({"budget": budget, **dict(zip("abc", shares, strict=True)), "y": TABLE["y"]})
    harness, contexts = harness_for(
        ["a >= 10", "b <= 2 * c"], table, "budget", "a,b,c", mixtures=[f"a,b,c={total}"]
    )
    rows = prescribed(harness, contexts, table, random_outputs(harness))
    assert (rows["status"] == "policy").all()
    np.testing.assert_allclose(rows["a"] + rows["b"] + rows["c"], rows["budget"], rtol=1e-9)
    assert ((rows["a"] >= 10) & (rows["b"] <= 2 * rows["c"]) & (rows["b"] >= 0)).all()


@pytest.mark.parametrize(
    ("require", "cause"),
    [
        (["dose >= 12.5"], r'"dose" >= 12.5 on any row. The nearest miss is by 2.5\.'),
        (["dose <= 3", "dose + boost >= 8"], r'together with "dose" <= 3 .* by 1\.'),
        (["dose * boost <= 1"], "cannot keep"),
        (["drug = 'A' AND drug = 'B'"], "a choice of A, B, C"),
    ],
)
def test_what_cannot_be_kept_is_named(require, cause):
    with pytest.raises(InputError, match=cause):
        check_feasible(*harness_for(require))
