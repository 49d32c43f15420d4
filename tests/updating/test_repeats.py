"""Old rows are known again, however the cumulative table was saved."""

import numpy as np
import polars as pl
import pytest

from evopolicy.spaces import Reading
from evopolicy.tables.files import read_table, write_table
from evopolicy.tables.ledger import marked, repeated_rows
from evopolicy.tables.values import read_values


def rows(count, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "x": pl.Series(rng.normal(size=count)).scatter(range(0, count, 9), None),
            "price": rng.uniform(1, 9, count).round(3),
            "sales": rng.lognormal(5, 3, count),
            "seen": np.datetime64("2024-01-01", "us") + rng.integers(10**13, size=count),
            "mail": rng.choice(["yes", "no"], count),
        }
    )


def printed(form):
    def each(cells):
        return pl.Series([None if cell is None else float(format(cell, form)) for cell in cells])

    return pl.col(pl.Float64).map_batches(each, pl.Float64)


OLD, NEW = rows(1000, 0), rows(300, 1)
SAVINGS = {
    "15 digits": printed(".15g"),
    "4 digits": printed(".4g"),
    "2 decimals": printed(".2f"),
    "halves away from 0": pl.col(pl.Float64).round(2, "half_away_from_zero"),
    "float32": pl.col(pl.Float64).cast(pl.Float32).cast(pl.Float64),
    "milliseconds": pl.col("seen").dt.round("1ms"),
    "seconds": pl.col("seen").dt.round("1s"),
    "minutes": pl.col("seen").dt.truncate("1m"),
    "days": pl.col("seen").dt.truncate("1d"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_all_old_rows_and_no_others_are_recognised(saving):
    order = np.random.default_rng(0).permutation(1300)
    full = pl.concat([OLD, NEW])[order]
    rounded, ledger = full.with_columns(SAVINGS[saving]), marked(OLD, 0, None)
    assert np.array_equal(repeated_rows(rounded, ledger), order < 1000)
    assert np.array_equal(repeated_rows(full, ledger.with_columns(SAVINGS[saving])), order < 1000)
    assert not repeated_rows(NEW.with_columns(SAVINGS[saving]), ledger).any()


def test_through_a_sheet(tmp_path):
    cumulative = pl.concat([OLD, NEW]).with_columns(SAVINGS["15 digits"], SAVINGS["milliseconds"])
    write_table(cumulative, tmp_path / "a.xlsx")
    kinds = {"seen": "date", "mail": "text"}
    values = read_values(
        read_table(tmp_path / "a.xlsx"),
        {name: Reading(kind=kinds.get(name, "number")) for name in OLD.columns},
    )
    assert np.array_equal(repeated_rows(values, marked(OLD, 0, None)), np.arange(1300) < 1000)


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_rounding_does_not_make_new_rows_of_a_narrow_table_old(decimals):
    old, cut = OLD["price", "mail"], pl.col("price").round(decimals, "half_away_from_zero")
    new = NEW["price", "mail"].with_columns(cut)
    assert not repeated_rows(new, marked(old, 0, None)).any()
    assert repeated_rows(pl.concat([old.with_columns(cut), new]), marked(old, 0, None)).sum() == len(old)


def test_one_batch_of_a_coarse_table_given_again_takes_no_other_rows_with_it():
    first, second, new = (rows(300, seed).select(pl.col("price").round(), "mail") for seed in range(3))
    ledger = pl.concat([marked(first, 0, None), marked(second, 1, None)])
    assert np.array_equal(repeated_rows(pl.concat([second, new]), ledger), np.arange(600) < 300)
