"""The user's own cells come back whole. Workbooks are checked with openpyxl, which we do not read with."""

import csv
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from evopolicy import InputError
from evopolicy.spaces import Reading
from evopolicy.tables.files import read_table, write_table
from evopolicy.tables.lists import read_list
from evopolicy.tables.values import read_values

IDS = [1234567890123456789, 1234567890123456788]


def hand_back(table, out, times=1, **kinds):
    given = read_list(table, {name: Reading(kind=kind) for name, kind in kinds.items()})
    return given.hand_back(pl.DataFrame({"policy": ["p1"] * len(given.frame) * times}), out)


def sheet_columns(path):
    """With each cell's type, since True equals 1."""
    sheet = openpyxl.load_workbook(path, data_only=True).active
    return [with_types(column) for column in zip(*sheet.values, strict=True)]


def with_types(cells):
    return [(cell, type(cell)) for cell in cells]


def test_a_text_file_s_cells_in_a_sheet(tmp_path):
    columns = [
        (["ID", "1", "-2"], [1, -2]),
        (["id", *map(str, IDS)], None),
        (["Policy", "007", "12"], None),
        (["x", "1.50", "NA"], [1.5, "NA"]),
        (["x", "0.30000000000000004", "1e-20"], [0.1 + 0.2, 1e-20]),
        (["phone", "+4412", "+4413"], None),
        (["store", "11", "12"], None),
        (["day", "2024-01-31", "2024-02-01"], [datetime(2024, 1, 31), datetime(2024, 2, 1)]),
        (["unclear", "01/02/2024", "03/04/2024"], None),
        (["member", "true", "FALSE"], [True, False]),
        (["text", "{=1+1}", "=1+1"], None),
        (["markup", "<r>a</r>", " http://a.example "], None),
    ]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(zip(*(cells for cells, _ in columns), strict=True))
    hand_back(tmp_path / "a.csv", tmp_path / "b.xlsx", store="text")
    expected = [[cells[0], *(typed or cells[1:])] for cells, typed in columns] + [["policy", "p1", "p1"]]
    assert sheet_columns(tmp_path / "b.xlsx") == [with_types(column) for column in expected]


def test_decimal_commas_are_numbers_in_a_sheet(tmp_path):
    (tmp_path / "a.csv").write_text("a;b\n1,5;1.200\n2,25;3.400\n")
    hand_back(tmp_path / "a.csv", tmp_path / "b.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "b.xlsx").active.values)[1] == (1.5, 1200, "p1")


def test_a_sheet_s_cells_in_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["code", "mixed", "when", "flag", "clock", "span", "x"],
        ["123", 7, datetime(2024, 1, 31, 10, 5, 3, 250_000), True, time(9, 30), timedelta(hours=36), 1 / 3],
        ["456", "7", date(2024, 2, 1), False, None, timedelta(minutes=1), "#N/A"],
    ):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    returned = hand_back(tmp_path / "a.xlsx", tmp_path / "b.xlsx", times=2)
    assert sheet_columns(tmp_path / "b.xlsx")[:-1] == [
        own + own[1:] for own in sheet_columns(tmp_path / "a.xlsx")
    ]
    assert returned.dtypes[:6] == [pl.String, pl.String, pl.Datetime, pl.Boolean, pl.Time, pl.Duration]
    assert read_table(tmp_path / "a.xlsx")["x"].to_list() == [1 / 3, None]


RICH = pl.DataFrame(
    {
        "id": IDS,
        "price": [Decimal("1.10"), None],
        "small": pl.Series([0.1, float("inf")], dtype=pl.Float32),
        "born": [date(1850, 1, 1), date(2000, 1, 1)],
        "seen": [datetime(2024, 1, 31, 10, tzinfo=ZoneInfo("Asia/Kolkata")), None],
        "wait": [timedelta(days=1, seconds=5), None],
        "tags": [["a", "é"], []],
        "place": [{"x": 1}, None],
        "key": [b"\xff\x00", None],
    }
)


def test_types_that_a_format_lacks_become_text_that_loses_nothing(tmp_path):
    for name in ("a.csv", "a.xlsx", "a.parquet"):
        hand_back(RICH, tmp_path / name)
    assert pl.read_parquet(tmp_path / "a.parquet").drop("policy").equals(RICH)
    nested = ['["a", "é"]', '{"x": 1}', "ff00", "p1"]
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        assert list(csv.reader(file))[1][5:] == ["P1DT5S", *nested]
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)[1] == (
        *(str(IDS[0]), 1.1, 0.1, "1850-01-01", "2024-01-31 10:00:00+05:30", timedelta(days=1, seconds=5)),
        *nested,
    )


def test_a_cell_too_long_for_a_sheet_is_refused(tmp_path):
    write_table(pl.DataFrame({"a": ["x" * 32_767]}), tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="'a' has 32,768 characters in data row 2"):
        write_table(pl.DataFrame({"a": ["x", "x" * 32_768]}), tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").rows() == [("x" * 32_767,)]


@pytest.mark.parametrize("stray", ["5 inch", '5" pipe'])
@pytest.mark.parametrize(("name", "separator"), [("b.csv", ","), ("b.tsv", "\t")])
def test_a_text_file_s_cells_and_header_in_a_text_file(name, separator, stray, tmp_path):
    (tmp_path / "a.csv").write_bytes(
        f',note, x ,note\r\n007,NA, a ,"b\r\nc"\r\n1.50,{stray},null,\r\n'.encode()
    )
    hand_back(tmp_path / "a.csv", tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        assert list(csv.reader(file, delimiter=separator)) == [
            ["", "note", " x ", "note", "policy"],
            ["007", "NA", " a ", "b\r\nc", "p1"],
            ["1.50", stray, "null", "", "p1"],
        ]


@pytest.fixture
def book(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as made:
        made.add_worksheet("About").write("A1", "Read me")
        sheet = made.add_worksheet("List")
        for row, cells in {
            0: ["Customers"],
            2: ["name", "x"],
            3: ["Ann", 1],
            5: ["Bo"],
            6: ["Total", 3],
        }.items():
            sheet.write_row(row, 1, cells)
        sheet.write_formula("C6", "=C4*2", None, 2)
        for place in ("D4", "G4"):
            sheet.write_blank(place, None, made.add_format({"border": 1}))
        (chart := made.add_chart({"type": "bar"})).add_series({"values": "=List!$C$4:$C$6"})
        sheet.insert_chart("J1", chart)
    return path


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/sheet2.xml")}


def test_writing_onto_the_workbook_only_adds_columns(book):
    before = parts_of(book)
    book.chmod(0o600)
    added = pl.DataFrame({"offer": ["=A & <b>", None], "dose": ["10", "20"]})
    read_list(book, {}).hand_back(added, book)
    assert (parts_of(book), book.stat().st_mode & 0o777) == (before, 0o600)
    rows = [
        row[1:5] for row in openpyxl.load_workbook(book, read_only=True)["List"].iter_rows(values_only=True)
    ]
    assert [rows[0][0], *rows[2:]] == [
        "Customers",
        ("name", "x", "offer", "dose"),
        ("Ann", 1, "=A & <b>", 10),
        (None, None, None, None),
        ("Bo", "=C4*2", None, 20),
        ("Total", 3, None, None),
    ]
    assert read_table(book)["x"].to_list() == [1, 2]


def test_added_columns_go_past_formulas_without_a_saved_result(tmp_path):
    book = openpyxl.Workbook()
    for row in (["name", "x"], ["Ann", 1, "=B2*2"]):
        book.active.append(row)
    book.save(path := tmp_path / "a.xlsx")
    hand_back(path, path)
    assert list(openpyxl.load_workbook(path).active.values)[1] == ("Ann", 1, "=B2*2", "p1")


def test_a_file_is_not_replaced_by_less_than_it_holds(book, tmp_path):
    (titled := tmp_path / "a.csv").write_text("Customers\n\nname,x\nAnn,1\nBo,2\n")
    before = book.read_bytes(), titled.read_bytes()
    for table, out, times in ((book, book, 2), (titled, book, 1), (titled, titled, 1)):
        with pytest.raises(InputError, match=r"los[et]"):
            hand_back(table, out, times)
    assert (book.read_bytes(), titled.read_bytes()) == before


@pytest.mark.parametrize("offset", ["+05:30", "-03:30"])
def test_a_time_zone_that_is_a_bare_offset(offset, tmp_path):
    frame = pd.DataFrame({"x": [1, 2], "seen": pd.to_datetime([f"2024-01-31 10:00{offset}", None])})
    frame.to_parquet(tmp_path / "a.parquet")
    for table in (frame, tmp_path / "a.parquet"):
        hand_back(table, tmp_path / "b.csv")
        assert (tmp_path / "b.csv").read_text() == f"x,seen,policy\n1,2024-01-31 10:00:00{offset},p1\n2,,p1\n"
        assert read_values(read_table(table), {"seen": Reading(kind="date")})[0, 0] == datetime(
            2024, 1, 31, 10
        )


def test_a_pandas_frame_may_repeat_a_name(tmp_path):
    frame = pd.DataFrame([["007", 1, 2]], columns=["id", "n", "n"])
    pd.testing.assert_frame_equal(hand_back(frame, tmp_path / "a.csv").iloc[:, :3], frame)
    assert (tmp_path / "a.csv").read_text() == "id,n,n,policy\n007,1,2,p1\n"


WITHOUT_PYARROW = """
import csv, sys
sys.modules["pyarrow"] = None
limit, dialects = csv.field_size_limit(), csv.list_dialects()
import pandas as pd, polars as pl
from evopolicy.tables.delimited import read_delimited
from evopolicy.tables.lists import read_list

frame = pd.DataFrame({"a": ["x", None], "b": pd.Categorical(["y", None]), "c": pd.array([2**60 + 1, None])})
given = read_list(frame.assign(d=pd.array([True, None]), e=pd.to_datetime(["2024-01-31", None])), {})
assert given.frame.rows() == [("x", "y", 2**60 + 1, True, pd.Timestamp("2024-01-31")), (None,) * 5]
assert given.hand_back(pl.DataFrame({"z": ["p", "q"]}), None)["z"].tolist() == ["p", "q"]
assert len(next(read_delimited("a,b\\n1," + "x" * 2 * limit)[0])) == 2
assert (csv.field_size_limit(), csv.list_dialects()) == (limit, dialects)
"""


def test_reading_needs_no_pyarrow_and_leaves_the_csv_module_alone():
    subprocess.run([sys.executable, "-c", WITHOUT_PYARROW], check=True)
