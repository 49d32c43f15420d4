import gzip
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.spaces import Reading
from evopolicy.tables.files import read_table, write_table
from evopolicy.tables.values import infer_readings, read_values
from evopolicy.web.what_if import frame_of

CLEAN = "town,spend,member,joined\nZürich,1234.5,true,2024-01-31\nAyr,-0.25,false,2023-12-01\nAyr,,true,\n"
EXPECTED = [
    ("zürich", 1234.5, True, datetime(2024, 1, 31)),
    ("ayr", -0.25, False, datetime(2023, 12, 1)),
    ("ayr", None, True, None),
]
EUROPEAN = "town;spend;member;joined\nZürich;1.234,5;TRUE;31.01.2024\n AYR ;-0,25;False;01.12.2023\nAyr;NA;true;n/a\n"
AMERICAN = 'town,spend,member,joined\nZürich,"$1,234.50",True,1/31/2024\nAyr,(0.25),False,"Dec 1, 2023"\nAyr,-,True,\n'


def values_of(table, **stated):
    frame = read_table(table)
    readings = infer_readings(frame, {name: Reading(kind="text", **stated) for name in frame.columns})
    return read_values(frame, readings)


def column(*cells, **stated):
    return values_of(pl.DataFrame({"c": cells}), **stated)["c"].to_list()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN.encode()),
        ("a.csv", CLEAN.encode("utf-8-sig")),
        ("a.csv", CLEAN.encode("utf-16")),
        ("a.csv", CLEAN.replace("\n", "\r\n").encode()),
        ("a.csv", CLEAN.replace("\n", "\r").encode()),
        ("a.csv", f"Customers 2024\n\n{CLEAN}\n,,,\n".encode()),
        ("a.csv", f"Customers,,,\n{CLEAN}".replace("\n", ",\n").encode()),
        ("a.csv", EUROPEAN.encode()),
        ("a.csv", AMERICAN.encode()),
        ("a[1].tsv", CLEAN.replace(",", "\t").encode()),
        ("a.tsv.gz", gzip.compress(CLEAN.replace(",", "\t").encode())),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    values = values_of(tmp_path / name)
    assert (values.columns, values.rows()) == (["town", "spend", "member", "joined"], EXPECTED)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.tsv", "a.parquet", "a.xlsx"])
def test_every_format_reads_back(tmp_path, name):
    write_table(pl.read_csv(CLEAN.encode(), try_parse_dates=True), tmp_path / name)
    assert values_of(tmp_path / name).rows() == EXPECTED


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_file_longer_than_its_sniffed_head(tmp_path, ending):
    content = ("Title\n\n" + CLEAN + CLEAN.partition("\n")[2] * 20_000).encode()
    (tmp_path / f"a.csv{ending}").write_bytes(gzip.compress(content) if ending else content)
    assert values_of(tmp_path / f"a.csv{ending}").rows() == EXPECTED * 20_001


def test_pandas_dtypes_do_not_matter():
    frame = pd.DataFrame(
        {
            "town": pd.Categorical(["Zürich", "Ayr", "Ayr"]),
            "spend": pd.Series([1234.5, "-0.25", None], dtype=object),
            "member": pd.array([True, False, True], dtype="boolean"),
            "joined": pd.to_datetime(["2024-01-31", "2023-12-01", None]).tz_localize("Asia/Tokyo"),
        }
    )
    assert values_of(frame).rows() == EXPECTED


def test_a_formula_stays_text_in_a_sheet(tmp_path):
    write_table(pl.DataFrame({"a": ["=1+1", "x"], "b": [1, 2]}), tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["a"].to_list() == ["=1+1", "x"]


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_numbers_in_any_locale(cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert column(*cells) == [amount / 100 for amount in cents]


def test_what_is_ambiguous_is_named_and_can_be_stated():
    with pytest.raises(InputError, match=r"'01/02/2024'.*day_first"):
        column("01/02/2024", "03/04/2024")
    assert column("01/02/2024 3:05 pm", day_first=True) == [datetime(2024, 2, 1, 15, 5)]
    with pytest.raises(InputError, match=r"'1,234'.*decimal_comma"):
        column("1,234", "5")
    assert column("1,234", "5", decimal_comma=True) == [1.234, 5]


def test_a_stray_word_among_numbers_is_reported_or_declared():
    cells = [*map(str, range(30)), "unknown"]
    with pytest.raises(InputError, match="'unknown' in data row 31"):
        column(*cells)
    assert column(*cells, missing=("unknown", "3"))[-1] is None
    assert column("9.0", "1", missing=("9",)) == [None, 1]


@pytest.mark.parametrize("kind", ["number", "date", "boolean", "text"])
def test_a_column_that_is_empty_in_every_row_has_gaps(kind):
    reading, dtypes = {"c": Reading(kind=kind)}, (pl.String, pl.Null, pl.Float64, pl.Date, pl.Boolean)
    frames = [pl.DataFrame({"c": [None, None]}, {"c": dtype}) for dtype in dtypes]
    frames += [pl.DataFrame({"c": cells}) for cells in (["", "NA"], [float("nan")] * 2)]
    full = read_values(pl.DataFrame({"c": ["2024-01-31" if kind == "date" else "1"]}), reading)
    for frame in (*frames, frame_of([{"c": None}, {"c": ""}], reading)):  # the last as the API has it
        values = read_values(frame, reading)
        assert (values.schema, values.rows()) == (full.schema, [(None,), (None,)])


def test_one_label_however_its_accent_is_encoded():
    assert len(set(column("Caf\u00e9", "cafe\u0301", "x"))) == 2


def test_a_trailing_minus():
    assert column("22.5-", "3") == [-22.5, 3]


def test_none_is_a_label_among_labels():
    assert column("None", "Mail", "N/A") == ["none", "mail", None]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"a,b\n", "no rows"),
        (b"Title\n\na,b\n1,Smith, John\n2,x\n", "line 4 has 3 cells, but the header has 2"),
        (b"a,b\n" + b"1,x\n" * 300 + b"1,Smith, John\n", "line 302 has 3 cells"),
        (b'a,b\n1,x\n2,"open\n3,y\n', "opens in line 3 is never closed"),
        (b"PK\x03\x04\x81\x8d\x90\x00\xd8", "not text"),
        (b"a\ninf" + b"".join(b"\n%d" % n for n in range(20)), "finite"),
    ],
)
def test_unusable_files(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        values_of(tmp_path / "a.csv")
