"""Cells in further spellings, and a table that is spelt otherwise than the one fitted."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from builders import MAILING, decisions_of, mailing, open_harness

from evopolicy import InputError
from evopolicy.spaces import Reading
from evopolicy.tables import values
from evopolicy.tables.decisions import read_cells
from evopolicy.tables.problem import state_problem
from evopolicy.tables.values import infer_readings, read_values

ROWS = np.arange(40)


def read_after(fitted, new=None):
    frame = pl.DataFrame(fitted)
    readings = infer_readings(frame, dict.fromkeys(frame.columns, Reading(kind="text")))
    return read_values(pl.DataFrame(new or fitted), readings).row(0)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,200", 1200),
        ("EUR 5.50", 5.5),
        ("R$ 1.234,50", 1234.5),
        ("-12,5 kr", -12.5),
        ("Fri, 1st March 2024", datetime(2024, 3, 1)),
        ("Sept. 5, 2024 9:30 pm EST", datetime(2024, 9, 5, 21, 30)),
        ("05JAN2024", datetime(2024, 1, 5)),
        ("2024-02", datetime(2024, 2, 1)),
        ("Feb 2024", datetime(2024, 2, 1)),
        ("eur5", "eur5"),
        ("Monday", "monday"),
        ("Plan 2024", "plan 2024"),
    ],
)
def test_a_cell(cell, value):
    assert read_after({"c": [cell]}) == (value,)


@pytest.mark.parametrize("mark", ",.")
def test_thousands_show_beside_smaller_whole_numbers(mark):
    cells = [f"{number:,}".replace(",", mark) for number in range(3000, 100, -150)]
    assert read_after({"c": cells}) == (3000,)


def test_three_decimals_beside_a_code_for_a_gap_stay_decimals():
    assert read_after({"c": [*(f"{number / 8:.3f}" for number in range(24, 8, -1)), "-999"]}) == (3,)


def test_amounts_with_a_unit_do_not_become_labels():
    with pytest.raises(InputError, match="'0 kg' in data row 1, where a number"):
        read_after({"c": [f"{number} kg" for number in range(20)]})


@pytest.mark.parametrize(
    ("fitted", "new", "expected"),
    [
        (("1.5", "2.5"), ("1,250", "2,5"), (1.25, 2.5)),
        (("1500", "2.5"), ("1.250", "2,5"), (1250, 2.5)),
        (("1,5", "2,5"), ("1.250", "2.5"), (1.25, 2.5)),
        (("1,5", "2,5"), ("1.250", "2"), (1250, 2)),
        (("1,5", "2.5"), ("1.250", "2.5"), (1250, 2.5)),
        (("31/01/2024",) * 2, ("01/02/2024", "01/31/2024"), (datetime(2024, 1, 2), datetime(2024, 1, 31))),
        (("2024-01-31",) * 2, ("01.02.2024", "31.01.2024"), (datetime(2024, 2, 1), datetime(2024, 1, 31))),
        (("2024-01-31", "1"), ("20240201", "TRUE"), (datetime(2024, 2, 1), 1)),
        (("true", "true"), ("1.0", "FALSCH"), (True, False)),
    ],
)
def test_a_later_table_in_another_spelling(fitted, new, expected):
    tables = ({"a": [a], "b": [b]} for a, b in (fitted, new))
    assert read_after(*tables) == expected


def test_an_update_s_unclear_dates_are_read_as_the_first_table_s():
    first = decisions_of(
        {"day": ["31/01/2024"] * 40, "a": ROWS % 2, "y": ROWS}, context="day", action="a", maximize="y"
    )
    new = pl.DataFrame({"day": ["01/02/2024"], "a": [1], "y": [1]})
    assert read_cells(new, first.roles, first.readings)[1]["day"][0] == datetime(2024, 2, 1)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_long_ids_stay_apart_as_groups(dtype):
    table = mailing(40).with_columns(card=pl.Series(10**18 + ROWS // 2).cast(dtype))
    assert decisions_of(table, **MAILING, group="card").rows.groups.tolist() == (ROWS // 2).tolist()


def test_an_id_column_costs_one_feature_and_few_spellings(monkeypatch):
    monkeypatch.setattr(values, "MOST_SPELLINGS", 10)
    table = mailing(400).with_columns(id=pl.format("Id {}", pl.int_range(400)))
    decisions = decisions_of(table, **MAILING | {"context": "x,id", "where": "id != 'Id 399'"})
    assert (len(decisions.rows), len(decisions.labels["id"])) == (399, 10)
    assert open_harness(decisions)[0].encoder.width == 2


def test_labels_that_look_alike_are_named(capsys):
    decisions_of(mailing(40).with_columns(town=np.array(["Ayr", "Ayr."])[ROWS % 2]), **MAILING)
    assert "'Ayr' and 'Ayr.' count as two labels" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_problem_as_notepad_saves_it(encoding, tmp_path):
    text = 'context = ["Größe"]\r\naction = "a"\r\nmaximize = "y"\r\n'
    (tmp_path / "p.toml").write_bytes(text.encode(encoding))
    assert state_problem(tmp_path / "p.toml", {}).context == ("Größe",)
    (tmp_path / "p.toml").write_bytes((text + "time = \u201cday\u201d").encode(encoding))
    with pytest.raises(InputError, match=r"line 4.*curly quotes"):
        state_problem(tmp_path / "p.toml", {})
