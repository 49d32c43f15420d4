"""Profiles, hidden columns, lotteries and the verdict in exports, on policies that are built by hand."""

import logging
import runpy
from datetime import datetime, timedelta

import duckdb
import numpy as np
import onnx
import polars as pl
import pytest
from by_hand import decided, harness_of, in_two_cells, network, run_of, with_guard
from exported import RUNNERS, differences

import evopolicy
from evopolicy.policies.encoder import Profile, as_numbers
from evopolicy.policies.table_policy import Lottery, constant_policies

formats = pytest.mark.parametrize("format", RUNNERS)
PROBLEM = {"action": "offer,price", "maximize": "sales"}


def shop(rows, seed=0, products=150):
    rng = np.random.default_rng(seed)
    columns = {
        "x": rng.normal(size=rows),
        "product": [f"Item {each}" for each in rng.integers(products, size=rows)],
        "store": rng.integers(products, size=rows) * 1.0,
        "day": [datetime(2024, 1, 1) + timedelta(days=int(each)) for each in rng.integers(400, size=rows)],
        "email": [f"person{each}@example.org" for each in rng.integers(products // 5, size=rows)],
        "offer": rng.choice(["Call", "Mail", "None"], rows),
        "price": rng.uniform(1, 9, rows),
    }
    return pl.DataFrame(columns).with_columns(sales=rng.normal(size=rows))


def profiled(hidden=("email",)):
    table, rng = shop(600), np.random.default_rng(0)
    keys = {name: sorted(set(table[name].str.to_lowercase())) for name in ("product", "email")}
    keys |= {name: np.unique(as_numbers(table[name])).tolist() for name in ("store", "day")}
    profiles = tuple(
        Profile(name=name, keys=own, table=rng.normal(size=(2, len(own))).astype("f"), matters=0, steers=0)
        for name, own in keys.items()
    )
    encoding = {"profiles": profiles, "hidden": hidden, "unread": hidden, "private": ("email",)}
    return harness_of(table, encoding, context="x,product,store,day,email", **PROBLEM)


def export(harness, policy, format, folder, **options):
    return evopolicy.export(run_of(harness, policy), folder / "policy", format=format, **options)


@formats
def test_profiles_are_looked_up_and_unread_columns_left_out(format, tmp_path):
    harness, table = profiled(), shop(500, seed=1, products=165)
    table = table.with_columns(
        pl.when(pl.col("x") < 1.5).then(pl.col("product").str.to_uppercase() + " "),
        pl.when(pl.col("x") > -1.5).then("store"),
    )
    policy = network(harness, size=0.3)
    path, expected = export(harness, policy, format, tmp_path), decided(harness, policy, table)
    assert differences(expected, RUNNERS[format](path, table)).max() < 1e-5
    assert "policy" in expected.filter(email="person32@example.org")["prescribed_status"]  # a new address
    assert b"person" not in path.read_bytes()


@formats
def test_a_network_that_may_read_nothing_holds_no_label(format, tmp_path):
    harness, table = profiled(("x", "product", "store", "day", "email")), shop(20, seed=1)
    path = export(harness, network(harness), format, tmp_path)
    assert differences(decided(harness, network(harness), table), RUNNERS[format](path, table)).max() < 1e-5
    assert b"item" not in path.read_bytes().lower().replace(b".items()", b"")


@formats
def test_a_level_that_no_row_can_get_is_left_out(format, tmp_path):
    table = shop(300).with_columns(price=pl.Series(np.resize([1.25, 2.625, 3.5, 4.75], 300)))
    harness = harness_of(table, context="x", **PROBLEM)
    levels, ends = np.array([[1, 0, 1, 1, 0, 1, 1]], bool), harness.space.bounds[None].copy()
    harness = with_guard(
        harness, cell_levels=levels, regions=ends, cell_regions=np.ones((1, 1), bool), usual=ends[:, 0]
    )
    path = export(harness, policy := network(harness, seed=1), format, tmp_path)
    assert differences(decided(harness, policy, table), RUNNERS[format](path, table)).max() == 0
    assert not any(each in path.read_bytes() for each in (b"Mail", b"2.625", np.float64(2.625).tobytes()))


def lottery(shares, usual_amounts=False):
    harness = harness_of(shop(600), context="x", require="price <= 8 OR offer = 'None'", **PROBLEM)
    harness = in_two_cells(harness, 0, usual=np.array([[0, 3.0], [2, 6.0]]))
    members = constant_policies(harness, np.array([[0, 2.0], [1, 4.0], [1, 5.0], [2, 7.0]]))
    return harness, Lottery(members=members, shares=np.array(shares), usual_amounts=usual_amounts)


@formats
def test_a_lottery_agrees_with_decide_on_the_same_lots(format, tmp_path):
    harness, policy = lottery([[0.2, 0, 0.5, 0.3], [0, 0, 0.25, 0.75]], usual_amounts=True)
    lots = np.append(np.random.default_rng(0).random(296), [0, 0.2, 0.25, 0.7])
    table = shop(300, seed=1).with_columns(ticket=lots)
    actual = RUNNERS[format](export(harness, policy, format, tmp_path, lot="ticket"), table)
    assert differences(decided(harness, policy, table, lots), actual).max() < 1e-5
    assert set(actual["prescribed_price"].round(4)) == {3, 6}


@formats
def test_a_lottery_draws_once_a_row_and_keeps_its_shares(format, tmp_path):
    harness, policy = lottery([[0.2, 0, 0.5, 0.3]])
    table = pl.DataFrame({"x": np.zeros(3000)})
    actual = RUNNERS[format](export(harness, policy, format, tmp_path), table)
    counts = actual.group_by("prescribed_offer", pl.col("prescribed_price").round(4)).len()
    shares = {(offer, price): count / 3000 for offer, price, count in counts.iter_rows()}
    assert shares == pytest.approx({("Call", 2): 0.2, ("Mail", 5): 0.5, ("None", 7): 0.3}, abs=0.05)


@formats
def test_the_verdict_is_said_and_stands_in_the_file_as_text(format, tmp_path, caplog):
    harness, policy = lottery([[1.0, 0, 0, 0]])
    run = run_of(
        harness, policy, verdict="worse", sentence='It loses {0} \\N """ */\r\nraise; \0 \u6771\u4eac"'
    )
    with pytest.raises(evopolicy.InputError, match="--policy p01"):
        evopolicy.export(run, tmp_path / "policy", format=format)
    with caplog.at_level(logging.INFO, "evopolicy"):
        path = evopolicy.export(run, tmp_path / "policy", format=format, policy="p01")
    read = {
        "python": lambda: runpy.run_path(path)["__doc__"],
        "sql": lambda: path.read_text("utf-8").splitlines()[2],
        "onnx": lambda: {each.key: each.value for each in onnx.load(path).metadata_props}["verdict"],
    }
    said = 'Verdict: worse. It loses {0} \\N """ */\\r\\nraise; \\x00 \u6771\u4eac"'
    assert said in read[format]() and said in caplog.text
    assert RUNNERS[format](path, shop(1))["prescribed_offer"].to_list() == ["Call"]


def test_onnx_has_no_cosine_of_doubles(tmp_path):
    """onnxruntime 1.27 has none."""
    harness = profiled()
    model = onnx.load(export(harness, network(harness), "onnx", tmp_path))
    operators = {each.op_type for each in model.graph.node}
    assert "Sin" in operators and "Cos" not in operators


def through_a_csv(trained, cells, folder, source="'{}'", **problem):
    """The prices of a policy on one text column: by `prescribe`'s reading, and by DuckDB's."""
    table = shop(120).with_columns(c=np.resize(trained, 120))
    harness = harness_of(table, context="c", action="price", maximize="sales", **problem)
    policy, listed = network(harness, size=0.3), pl.DataFrame({"c": cells, "id": range(len(cells))})
    listed.write_csv(folder / "list.csv")
    query = export(harness, policy, "sql", folder, overwrite=True).read_text("utf-8")
    with duckdb.connect() as database:
        database.sql(f"CREATE VIEW contexts AS FROM {source.format(folder / 'list.csv')}")
        return differences(decided(harness, policy, listed), database.sql(query).pl()).max()


US_DATES = ["01/31/2024", "06/02/2024", "12/25/2024"]
AS_TEXT = {"columns": {"c": {"text": True}}}


@pytest.mark.parametrize(
    ("trained", "cells", "options"),
    [
        (["Yes", "No"], ["Yes", "No", None], {}),
        (["t", "f", "maybe"], ["t", "f"], {}),
        (["007", "012", "x"], ["007", "012", "99"], {"source": "read_csv('{}', types = {{'c': 'INT'}})"}),
        (["1.50", "2.0", "x"], ["1.50", "2.0", "3.5"], {}),
        (US_DATES, ["03/04/2024", "03/14/2024"], {}),
        (["31/01/2024", "25/12/2024"], ["03/04/2024", "05/06/2024"], {}),
    ],
)
def test_sql_undoes_the_types_that_duckdb_guessed(trained, cells, options, tmp_path):
    assert through_a_csv(trained, cells, tmp_path, **options) < 1e-5


@pytest.mark.parametrize(
    ("trained", "cells", "options"),
    [
        (US_DATES, ["03/04/2024", "05/06/2024"], {}),
        (US_DATES, ["03/04/24", "05/06/24"], {}),
        (["2024-01-01 10:00", "2024-03-01 18:00"], ["2024-02-01 10:00+05:00"], {}),
        (["1.234,5", "7,5"], ["1.100"], {}),
        (["1.5", "1.50", "x"], ["1.50"], {}),
        (["10:30", "11:00"], ["10:30"], AS_TEXT),
    ],
)
def test_sql_stops_where_a_guess_lost_the_text_and_its_advice_works(trained, cells, options, tmp_path):
    with pytest.raises(duckdb.Error, match=r"olumn 'c'.*all_varchar"):
        through_a_csv(trained, cells, tmp_path, **options)
    assert through_a_csv(trained, cells, tmp_path, "read_csv('{}', all_varchar = true)", **options) < 1e-5
