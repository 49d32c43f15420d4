"""What is mended, weighted for or refused before anything is fitted."""

import numpy as np
import polars as pl
import pytest
from builders import DOSING, MAILED, MAILING, TRIAL, dosing, mailing, trial
from hypothesis import given
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.evidence.outliers import set_outliers_aside
from evopolicy.tables.problem import state_problem
from evopolicy.tables.roles import assign_roles
from evopolicy.tables.splitting import split_rows
from evopolicy.tabular.vetting import read_decisions

RNG = np.random.default_rng


def read(table, **problem):
    return read_decisions(table, assign_roles(state_problem(None, problem), table.columns))


def rows_of(table, **problem):
    return read(table, **TRIAL | problem)[0].rows


def null_trial(rows, **options):
    return trial(rows, lambda age, x: 0, **options)


def blank_where(table, lost):
    return table.with_columns(table["sales"].set(pl.Series(lost), None))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("make", "problem"), [(mailing, MAILING), (dosing, DOSING)])
def test_a_clean_table_is_left_as_it_is(make, problem, seed):
    decisions, warnings = read(make(3000, seed), **problem)
    assert (decisions.rows.groups.max(), decisions.rows.weights, warnings) == (2999, None, [])


@pytest.mark.parametrize("outcome", ["sales", "CAST(sales > 21 AS INTEGER)"])
@pytest.mark.parametrize("named", [False, True])
def test_copies_never_straddle_the_split(outcome, named):
    once = null_trial(500).with_columns(sales=pl.sql_expr(outcome), customer=pl.int_range(500))
    table = once[RNG(0).permutation(np.repeat(np.arange(500), RNG(1).integers(1, 9, 500)))]
    decisions = read(table if named else table.drop("customer"), **TRIAL)[0]
    split, forward = (split_rows(decisions, forward) for forward in (False, True))
    known, test = (set(rows.values["age", "x"].rows()) for rows in (split.known, split.test.open()))
    assert len(test) > 100
    assert not known & test
    assert forward.known.values.with_columns(block=forward.blocks)["age", "x", "block"].n_unique() == 500


def test_a_coarse_table_is_grouped_only_if_a_join_repeated_it():
    coarse = null_trial(4000).with_columns(pl.col("age") // 10, pl.col("x") > 0, sales=pl.col("sales") > 21)
    assert rows_of(coarse).groups.max() + 1 == 4000
    assert rows_of(coarse[np.repeat(np.arange(4000), 3)]).groups.max() + 1 == 4000


@pytest.mark.parametrize("drift", ["none", "one column", "all a little"])
def test_units_that_recur_are_found_by_their_context(drift):
    rng, unit = RNG(0), np.repeat(np.arange(400), 6)
    table = null_trial(400).with_columns(z=rng.standard_normal(400))[unit]
    noise = rng.standard_normal((3, len(unit)))
    table = table.with_columns(
        pl.col("sales") + noise[0] / 2, pl.col("z") + noise[1] * {"none": 0, "one column": 1}.get(drift, 0.01)
    )
    table = table.with_columns(pl.col("x") + noise[2] * 0.01 * (drift == "all a little"))
    groups = rows_of(table, context="age,x,z").groups
    assert 250 < groups.max() < 450
    assert np.mean(groups.reshape(400, 6).std(axis=1) == 0) > 0.9


def test_units_are_found_in_a_large_table_from_a_part_of_it():
    customer = np.repeat(np.arange(40_000), 3)
    table = null_trial(40_000).with_columns(customer=pl.format("C{}", pl.int_range(40_000)))[customer]
    table = table.with_columns(pl.col("x", "sales") + RNG(1).normal(0, 0.3, len(customer)))
    assert rows_of(table).groups.max() + 1 == 40_000


def test_labels_whose_rows_get_different_actions_are_not_units():
    rng = RNG(0)
    store = rng.integers(200, size=4000)
    table = trial(4000, lambda age, x: 2 * rng.standard_normal(200)[store]).with_columns(
        store=store, region=store % 7
    )
    assert rows_of(table, context="age,x,store").groups.max() == 3999


def test_blanks_that_would_change_the_answer_as_zeros_are_refused_until_stated():
    table = trial(4000, lambda age, x: -4)
    table = blank_where(table, RNG(1).random(4000) > table.select(0.2 + 0.2 * MAILED).to_series().to_numpy())
    with pytest.raises(
        InputError, match=r"left out, mail = 'yes' changes sales by -[34].*as 0, by \+2.*sales=zero"
    ):
        rows_of(table)
    assert rows_of(table, gaps="sales=zero").targets['"sales"'].sum() == pytest.approx(table["sales"].sum())
    assert len(rows_of(table, columns={"sales": {"gaps": "unknown"}})) == table["sales"].count()
    with pytest.raises(InputError, match="sales=unknown"):
        rows_of(table, gaps="sales=maybe")


def test_a_code_for_unknown_says_nothing_of_the_blanks():
    table = trial(4000, lambda age, x: -4)
    bought = RNG(1).random(4000) < np.where(table["mail"] == "yes", 0.4, 0.2)
    coded = {"columns": {"sales": {"missing": [-1]}}}
    assert (
        len(rows_of(table.with_columns(table["sales"].set(pl.Series(~bought), -1)), **coded)) == bought.sum()
    )
    both = blank_where(table, ~bought)
    both = both.with_columns(both["sales"].scatter(range(100), -1))
    with pytest.raises(InputError, match="what a blank means"):
        rows_of(both, **coded)
    assert len(rows_of(both, gaps="sales=zero", **coded)) == 3900


def test_an_outcome_that_is_only_ever_ticked_is_refused():
    table = null_trial(3000).with_columns(
        sales=pl.when(pl.lit(RNG(1).random(3000)) < 0.1 + 0.1 * MAILED).then(pl.lit("x"))
    )
    with pytest.raises(InputError, match="what a blank means"):
        rows_of(table, maximize="sales = 'x' AS bought")


@pytest.mark.parametrize(("effect", "lost"), [(2, (0.3, 0.3)), (0, (0.3, 0.3)), (5, (0.3, 0.2))])
def test_blanks_that_leave_the_answer_alone_are_not_refused(effect, lost):
    table = trial(4000, lambda age, x: effect)
    table = blank_where(table, RNG(1).random(4000) < np.where(table["mail"] == "yes", lost[1], lost[0]))
    assert len(rows_of(table)) == table["sales"].count()


def test_weights_give_back_what_uneven_gaps_took():
    table = (
        null_trial(8000)
        .with_columns(sales=pl.col("sales") - 20 + 3 * pl.col("x"))
        .with_columns(pl.col("sales").clip(0))
    )
    tilt = np.where(table["mail"] == "yes", 1, -1) * table["x"].to_numpy()
    rows = rows_of(blank_where(table, RNG(1).random(8000) < 0.6 / (1 + np.exp(-2 * tilt))))
    mailed, sales = rows.actions[0] == 1, rows.targets['"sales"']
    assert sales[~mailed].mean() - sales[mailed].mean() > 0.6
    for arm in (mailed, ~mailed):
        assert np.average(sales[arm], weights=rows.weights[arm]) == pytest.approx(
            table["sales"].mean(), abs=0.1
        )


def test_blanks_are_tested_by_context_and_beside_a_few_written_zeros():
    table = trial(8000, lambda age, x: np.where(age < 49, -4, 4))
    helped = (table["mail"] == "yes") == (table["age"] < 49)
    table = table.with_columns(table["sales"].scatter(range(0, 8000, 30), 0))
    with pytest.raises(InputError, match="half of the values of 'age'"):
        rows_of(blank_where(table, RNG(1).random(8000) > 0.2 + 0.2 * helped.to_numpy()))


def test_a_blank_action_that_fares_differently_is_refused_until_stated():
    discount = RNG(1).choice([np.nan, 10, 20], 3000)
    table = null_trial(3000).with_columns(pl.col("sales") + np.isnan(discount), mail=discount)
    with pytest.raises(InputError, match=r"Action 'mail' is blank.*mail=zero"):
        rows_of(table)
    assert set(rows_of(table, gaps="mail=zero").actions[0]) == {0, 10, 20}


def test_a_join_that_adds_a_column_is_found_by_its_outcomes():
    customer = np.repeat(np.arange(500), RNG(1).integers(1, 14, 500))
    table = null_trial(500)[customer].with_columns(x=RNG(2).standard_normal(len(customer)))
    assert rows_of(table).groups.max() + 1 == 500


def test_a_few_stores_that_each_got_one_action_are_the_units():
    store = np.arange(3000) % 8
    table = null_trial(3000).with_columns(
        pl.col("sales") + RNG(1).normal(size=8)[store], mail=store < 4, store=store
    )
    assert rows_of(table).groups.max() + 1 == 8


def test_an_outcome_that_follows_a_coarse_context_makes_no_copies():
    table = null_trial(3000, noise=0.2).with_columns(age=pl.col("age") % 5, x=pl.col("x") > 0)
    assert rows_of(table.with_columns((pl.col("sales") + pl.col("age")).round())).groups.max() == 2999


def logged(rows=4000):
    rng = RNG(0)
    table = null_trial(rows)
    chance = np.clip(1 / (1 + np.exp(-table["x"].to_numpy() - rng.standard_normal(rows))), 0.15, 0.85)
    mailed = rng.random(rows) < chance
    return (
        table.with_columns(mail=np.where(mailed, "yes", "no")),
        chance,
        np.where(mailed, chance, 1 - chance),
    )


def test_one_arms_chance_on_every_row_is_read_as_such():
    table, chance, own = logged()
    for column in (own, chance, 1 - chance):
        np.testing.assert_allclose(
            rows_of(table.with_columns(p=column), propensity="p", randomized=None).logged, own
        )


def test_chances_that_did_not_draw_the_actions_are_refused():
    table, _, own = logged()
    for column in (own**2, np.full(4000, 0.5), RNG(1).uniform(0.1, 0.9, 4000)):
        with pytest.raises(InputError, match=r"--propensity p does not.*drop --propensity"):
            rows_of(table.with_columns(p=column), propensity="p", randomized=None)


def test_a_wrong_constant_chance_gives_way_to_the_arms_shares():
    table = null_trial(4000, share=0.8).with_columns(p=0.5)
    rows = rows_of(table, propensity="p", randomized=None)
    np.testing.assert_allclose(rows.logged, np.where(rows.actions[0] == 1, 0.8, 0.2), atol=0.02)


def rare_leak():
    table = null_trial(20_000)
    bought = table.select(pl.lit(RNG(1).random(20_000)) < 0.007 + 0.006 * MAILED).to_series().to_numpy()
    return table.with_columns(x=bought * RNG(2).gamma(2, 50, 20_000), sales=1 * bought)


@pytest.mark.parametrize("randomized", [False, True])
@pytest.mark.parametrize(
    "table",
    [
        rare_leak,
        lambda: trial(3000, lambda age, x: 1).with_columns(x=pl.col("sales") + RNG(1).normal(0, 0.1, 3000)),
        lambda: trial(3000, lambda age, x: np.sign(age - 49)).with_columns(x=pl.col("sales").exp()),
    ],
)
def test_a_leak_is_refused_until_it_is_said_to_be_known_before(table, randomized):
    with pytest.raises(InputError, match=r"'x' gives the outcome 'sales' away.*--known-before"):
        rows_of(table(), randomized=randomized)
    assert read(table(), **TRIAL | {"randomized": randomized, "known_before": "x"})[1] == []


def test_a_count_that_is_0_exactly_where_the_outcome_is_leaks():
    table = trial(4000, lambda age, x: -3)
    orders = RNG(1).poisson(np.where(table["mail"] == "yes", 1.0, 0.5))
    with pytest.raises(InputError, match="in practically every row where x = 0"):
        rows_of(table.with_columns(pl.col("sales") * orders, x=orders), randomized=False)


def test_a_strong_foreteller_or_confounder_is_no_leak():
    table = trial(3000, lambda age, x: 0.5).with_columns(pl.col("sales") + 10 * pl.col("x"))
    assert len(rows_of(table)) == 3000
    steered = null_trial(3000).with_columns(
        pl.col("sales") + 8 * pl.col("x"), mail=pl.col("x") + RNG(1).standard_normal(3000) > 0
    )
    assert read(steered, **TRIAL | {"randomized": False})[1] == []


def freaks_in(sales, mail=None, **problem):
    table = pl.DataFrame(
        {
            "age": 0.0,
            "x": 0.0,
            "mail": np.arange(len(sales)) % 2 == 0 if mail is None else mail,
            "sales": sales,
        }
    )
    values, warnings = set_outliers_aside(
        table, assign_roles(state_problem(None, TRIAL | problem), table.columns)
    )
    return values["sales"].is_null().arg_true().to_list(), warnings


@pytest.mark.parametrize("cell", [999_999, 2150, -9999])
def test_a_freak_cell_is_named_and_read_as_a_gap(cell):
    sales = RNG(0).normal(21, 3, 2000)
    sales[7] = cell
    rows, (warning,) = freaks_in(sales)
    assert rows == [7]
    assert f"holds {cell} in data row 8" in warning
    assert freaks_in(sales, keep_extremes="sales") == ([], [])


def test_a_code_for_gaps_is_found_however_common():
    sales = np.where(np.arange(2000) % 21 == 0, 9999, RNG(0).normal(21, 3, 2000))
    assert freaks_in(sales)[0] == list(range(0, 2000, 21))


@pytest.mark.parametrize("cells", [[-3000, -3500, -3900], [999] * 100, [-1] * 100])
def test_rare_huge_outcomes_and_codes_that_follow_the_action_are_refused(cells):
    sales, mail = RNG(0).normal(100, 3, 9000), np.arange(9000) % 2 == 0
    sales[: 2 * len(cells) : 2] = cells
    with pytest.raises(InputError, match=r"go with the action 'mail'.*--keep-extremes"):
        freaks_in(sales, mail)


@given(st.integers(0, 10_000), st.sampled_from([0.02, 1.0]), st.sampled_from([0.8, 1.5, 3]))
def test_a_heavy_tail_has_no_freaks(seed, share, index):
    rng = RNG(seed)
    assert freaks_in(rng.pareto(index, 3000) * (rng.random(3000) < share)) == ([], [])
