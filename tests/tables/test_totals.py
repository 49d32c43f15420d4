"""Subtotals leave a table of decisions, and rows of data never do."""

import numpy as np
import polars as pl
import pytest

from evopolicy import InputError
from evopolicy.spaces import Reading
from evopolicy.tables.files import read_table, write_table
from evopolicy.tables.lists import read_list


def shops(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    store = np.sort(rng.integers(8, size=rows))
    return pl.DataFrame(
        {
            "region": [f"R{n // 4}" for n in store],
            "store": [f"S{n}" for n in store],
            "age": rng.integers(18, 80, rows).astype(float),
            "mail": rng.choice(["yes", "no"], rows),
            "sales": rng.normal(50, 10, rows).round(2),
        }
    )


def grouped(table, by, *totals, above=False):
    parts = []
    for rows in table.partition_by(by) if by else [table]:
        data = rows.drop_nulls("mail").filter(pl.col("mail") != "Total")
        own = [data.select(**total) for total in totals]
        parts += [*own, rows] if above else [rows, *own]
    return pl.concat(parts, how="diagonal_relaxed")[table.columns]


def called(form, column="store"):
    return {column: pl.format(form, pl.first(column)) if "{}" in form else pl.lit(form)}


SUM = {"sales": pl.sum("sales").round(2)}
MEANS = {"age": pl.mean("age").round(1), "sales": pl.mean("sales").round(2)}
KEY, GRAND = {"store": pl.first("store")}, called("Grand Total", "region") | SUM
CLEAN = shops()
FORMS = {
    "in the action": grouped(CLEAN, "store", KEY | {"mail": pl.lit("Total")} | SUM),
    **{
        label: grouped(CLEAN, "store", called(label) | SUM)
        for label in ("{} Total", "Subtotal", "{} Ergebnis", "Sous-total", "{} 集計", "Jumlah {}")
    },
    "no label": grouped(CLEAN, "store", SUM),
    "only the key": grouped(CLEAN, "store", KEY | SUM),
    "means": grouped(CLEAN, "store", called("{} Average") | MEANS),
    "means without a label": grouped(CLEAN, "store", MEANS),
    "sums and means": grouped(CLEAN, "store", called("Total") | SUM, called("Mean") | MEANS),
    "above their rows": grouped(CLEAN, "store", KEY | SUM, above=True),
    "rounded": grouped(CLEAN, "store", called("Total") | {"sales": pl.sum("sales").round()}),
    "no gaps": grouped(
        CLEAN, "store", called("{}", "region") | KEY | {"mail": pl.lit("Total"), "age": pl.sum("age")} | SUM
    ),
    "nested": grouped(
        grouped(
            grouped(CLEAN, "store", called("{}", "region") | KEY | SUM),
            "region",
            called("{}", "region") | SUM,
        ),
        None,
        GRAND,
    ),
    "one in the middle": pl.concat([grouped(CLEAN[:100], None, SUM), CLEAN[100:]]),
}


def read_back(table, path):
    write_table(table, path)
    return read_table(path, drop_subtotals=True).cast(table.schema)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_with_subtotals_is_the_clean_one(form, tmp_path):
    assert read_back(FORMS[form], tmp_path / "a.csv").equals(CLEAN)
    assert read_table(FORMS[form], drop_subtotals=True).equals(CLEAN)


def test_subtotals_in_a_sheet_and_with_decimal_commas(tmp_path):
    assert read_back(FORMS["{} Total"], tmp_path / "a.xlsx").equals(CLEAN)
    FORMS["no label"].write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True, null_value="NA")
    assert len(read_table(tmp_path / "a.csv", drop_subtotals=True)) == len(CLEAN)


@pytest.mark.parametrize("form", ["{} Total", "no label"])
def test_data_that_looks_like_its_subtotals_stays(form):
    row = pl.int_range(pl.len())
    table = CLEAN.with_columns(
        pl.when(row != 70).then(pl.col("age", "mail")),
        region=pl.when(row % 50 == 9).then(pl.lit("Colgate Total")).when(row != 70).then("region"),
    )
    total = (called(form) if "{}" in form else {}) | SUM
    parts = [part for rows in table.partition_by("store") for part in (rows, rows.select(**total))]
    assert read_table(pl.concat(parts, how="diagonal"), drop_subtotals=True).equals(table)


@pytest.mark.parametrize("seed", range(8))
def test_gaps_and_labels_alone_drop_nothing(seed):
    rng = np.random.default_rng(seed)
    table = shops(rows := [40, 1500][seed % 2], seed).with_columns(
        sales=(rng.random(rows) < [0.02, 0.5][seed // 4]) * 1.0,
        year=2024,
        rating=rng.choice(["Average", "Total", "All", "Good"], rows),
    )
    table = table.with_columns(
        pl.when(pl.Series(rng.random(rows) > 0.1)).then(name) for name in table.columns
    )
    for columns in (table.columns, ["store", "sales"], ["rating", "age"]):
        assert len(read_table(table[columns], drop_subtotals=True)) == rows


def test_a_country_below_its_regions_is_no_total(tmp_path):
    (tmp_path / "a.csv").write_text("country,region,people\nUK,England,56001\nUK,Wales,3107\nUK,,59108\n")
    assert len(read_table(tmp_path / "a.csv")) == 3


def test_totals_that_do_not_add_up_are_refused():
    table = grouped(CLEAN, "store", called("{} Total") | {"sales": pl.sum("sales") * 1.2})
    with pytest.raises(InputError, match=r"'S0 Total' and has no 'region'.*8 in all"):
        read_table(table, drop_subtotals=True)


@pytest.mark.parametrize(
    ("last", "stays"),
    [
        ("Total Wine & More,Ayr,40", True),  # the mean
        ("Total Wine & More,,200", True),  # the sum
        ("Total,Ayr,40", True),
        (",,200", True),
        ("Total,,200", False),
        ("Source: the tills,,", False),
    ],
)
def test_a_list_keeps_every_row_with_a_context(last, stays, tmp_path):
    rows = "".join(f"Shop {age},Ayr,{age}\n" for age in (20, 30, 40, 50, 60))
    (tmp_path / "a.csv").write_text(f"name,town,age\n{rows}{last}\n")
    context = {"town": Reading(kind="text"), "age": Reading(kind="number")}
    assert len(read_list(tmp_path / "a.csv", context).frame) == 5 + stays


def test_a_name_that_is_the_context_is_no_note(tmp_path):
    (tmp_path / "a.csv").write_text("name,age\nAcme,3\nBolt,4\n\nSource One Ltd,\n")
    assert len(read_list(tmp_path / "a.csv", {"name": Reading(kind="text")}).frame) == 3
