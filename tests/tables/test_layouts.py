"""Tables among titles, totals, notes and other sheets."""

import csv
import gzip
import io

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import evopolicy
from evopolicy import InputError
from evopolicy.spaces import Reading
from evopolicy.tables.delimited import read_delimited
from evopolicy.tables.encoding import decoding
from evopolicy.tables.files import read_table
from evopolicy.tables.lists import read_list

HEADER = "shop,price,sales"
ROWS = [(f"Shop {n}", f"{n}.5", f"{10 * n}") for n in range(1, 7)]
BODY = "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def from_content(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return from_content


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for position, row in enumerate(rows):
                sheet.write_row(position, 1, row)
    return path


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Sales, 2024\n", ""),
        ("Report,2024\nBy,Sales\n\n", ""),
        ("Sales, by shop, final\n\n", ""),
        ("# shop, price, sales, in euros\n", ""),
        ('The 5" range\n\n', ""),
        ("A long preface\n" * 70, ""),
        ("", "Total,,210\n"),
        ("", "\nGrand total,24,210\nAverage,4,35\n"),
        ("", ",24,210\n"),
        ("", "Total,24,210\n\nFigures are provisional\nSource: the tills\n"),
        ("", "(6 rows affected)\n\x1a"),
        ("", f"{HEADER}\n"),
    ],
)
def test_what_surrounds_a_table_is_no_part_of_it(read, above, below):
    frame = read(f"{above}{HEADER}\n{BODY}{below}")
    assert (frame.columns, frame.rows()) == (HEADER.split(","), ROWS)


@pytest.mark.parametrize("last", ["Total,3.5,40", "Shop 7,24,210", "Shop 7,,", ",3.5,210"])
def test_a_last_row_of_data_stays(read, last):
    assert read(f"{HEADER}\n{BODY}{last}\n").rows()[6:] == [tuple(cell or None for cell in last.split(","))]


@pytest.mark.parametrize(
    ("content", "columns", "first"),
    [
        ("Preis, netto;Menge, kg\n1,5;2,5\n1,2;3,5\n", ["Preis, netto", "Menge, kg"], ("1,5", "2,5")),
        ("id,tags\n1,a;b\n2,c;d\n", ["id", "tags"], ("1", "a;b")),
        ('a, b\n1, "x, y"\n2, "z"\n', ["a", "b"], ("1", "x, y")),
        ('a,b\n5" pipe,1\n6" pipe,2\n', ["a", "b"], ('5" pipe', "1")),
        (",b\n0,7\n1,8\n", ["column_1", "b"], ("0", "7")),
        ("a,b\n\nx,y\n\nz,1\n", ["a", "b"], ("x", "y")),
        ("a,b,c\n1,2\n3,4,5\n", ["a", "b", "c"], ("1", "2", None)),
        ("a,b\n1,2,\n3,4,\n", ["a", "b"], ("1", "2")),
        ("id,x,id\n1,2,1\n3,4,3\n", ["id", "x", "id (2)"], ("1", "2", "1")),
        ("note,x,note\na,2,b\nc,4,d\n", ["note (1)", "x", "note (2)"], ("a", "2", "b")),
        ('"a" "b c"\n1.5 "x, y"\nNA "z"\n', ["a", "b c"], ("1.5", "x, y")),
        ('"a" "b"\n"1" 1,5 "5\\" pipe"\n"2" 2,5 "z"\n', ["column_1", "a", "b"], ("1", "1,5", '5" pipe')),
        ('"a"\n"1" 7\n"2" 8\n', ["column_1", "a"], ("1", "7")),
        ("a b\n1 x\n2 y\n", ["a", "b"], ("1", "x")),
        ("a b\r\nr1 1 x\r\nr2 2 y\r\n", ["column_1", "a", "b"], ("r1", "1", "x")),
        ("   a   b\n   1 2.5\n  10 3.5\n", ["a", "b"], ("1", "2.5")),
        ("a b c\n1  x\n2 3 y\n", ["a", "b", "c"], ("1", None, "x")),
        ('"a"\t"b"\n"1"\t7\t"x"\n"2"\t8\t"y"\n', ["column_1", "a", "b"], ("1", "7", "x")),
        ("full name\nAnn Lee\nBo Ray\n", ["full name"], ("Ann Lee",)),
        ("unit price\n1,5\n2\n", ["unit price"], ("1,5",)),
        ("x\r\n-1.200,5 €\r\n2,25 €\r\n", ["x"], ("-1.200,5 €",)),
        ('a,b\r\r\n1,"x\ry"\r\r\n2,z\r\r\n', ["a", "b"], ("1", "x\ry")),
        pytest.param(f"a,b\n1,{'x' * 200_000}\n2,y\n", ["a", "b"], ("1", "x" * 200_000), id="long cell"),
    ],
)
def test_awkward_separators_quotes_and_headers(read, content, columns, first):
    frame = read(content)
    assert (frame.columns, frame.row(0), len(frame)) == (columns, first, 2)


@given(
    st.lists(st.tuples(*[st.text("x1,;\t|\"'\né", min_size=1, max_size=5)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_any_cells_that_the_csv_module_writes_read_back(pairs, separator):
    rows, text = [("n", "a", "b"), *((str(n), *pair) for n, pair in enumerate(pairs))], io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    assert next(read_delimited(text.getvalue())[0]).rows() == rows


def test_an_accent_far_down_a_windows_file(read):
    content = f"{HEADER}\n{BODY * 20_000}Zürich,1,2\n".encode("cp1252")
    with decoding("windows-1252"):
        assert read(content).row(-1) == ("Zürich", "1", "2")


@pytest.mark.parametrize(
    ("encoding", "town"), [("windows-1250", "Łódź"), ("shift-jis", "東京"), ("cp1252", "Köln")]
)
def test_a_code_page_is_stated_and_never_guessed(read, command, tmp_path, encoding, town):
    text = f"town,x\n{town},1\nAyr,2\n"
    with pytest.raises(InputError, match=r"line 2.*--encoding"):
        read(text.encode(encoding))
    assert command("init", tmp_path / "a.csv", "--out", tmp_path / "p.toml", "--encoding", encoding)[0] == 0
    assert town in (tmp_path / "p.toml").read_text(encoding="utf-8")
    with decoding(encoding):
        assert [read(text.encode(own))[0, 0] for own in (encoding, "utf-8", "utf-16")] == [town] * 3


def test_the_encoding_is_a_setting_of_the_problem(tmp_path):
    (tmp_path / "a.csv").write_bytes("Łódź,a,y\n1,2,3\n".encode("cp1250"))
    for encoding, reached in (("cp1250", "Only 1 of 1 rows"), ("polish", "no encoding 'polish'")):
        (tmp_path / "p.toml").write_text(f'encoding = "{encoding}"')
        with pytest.raises(InputError, match=reached):
            evopolicy.fit(
                tmp_path / "a.csv", spec=tmp_path / "p.toml", context="Łódź", action="a", maximize="y"
            )


def test_a_list_of_one_column_is_not_split(tmp_path):
    (tmp_path / "a.csv").write_text("order month\nJan 2024\nFeb 2024\n")
    assert read_list(tmp_path / "a.csv", {"Order month": Reading(kind="date")}).frame.shape == (2, 1)


def test_a_damaged_archive_is_refused(read):
    with pytest.raises(InputError, match="Cannot read"):
        read(gzip.compress(BODY.encode() * 99)[:40] + b"x" * 300, "a.csv.gz")


def test_a_sheet_s_numbers_keep_their_digits(tmp_path):
    rows = [["Rates"], [], ["code", "rate", "mixed"], ["007", 1.25e-10, 3e-12], ["012", 0.1 + 0.2, "n.a."]]
    frame = read_table(workbook(tmp_path / "a.xlsx", Data=[*rows, ["Total", 0.3]]))
    assert frame.rows() == [("007", 1.25e-10, "3e-12"), ("012", 0.3, "n.a.")]


def test_the_sheet_is_the_largest_or_the_one_named(tmp_path):
    past, new = [["x", "y"], [1, 2], [3, 4]], [["x"], [5]]
    assert read_table(workbook(tmp_path / "a.xlsx", About=[["Read me"]], Past=past)).rows() == [
        (1, 2),
        (3, 4),
    ]
    book = workbook(tmp_path / "b.xlsx", New=new, Past=past)
    with pytest.raises(InputError, match=r"'New', 'Past'.*b\.xlsx:Past"):
        read_table(book)
    assert read_table(f"{book}:new").rows() == [(5,)]
    with pytest.raises(InputError, match="Did you mean 'Past'"):
        read_table(f"{book}:Pasts")


def test_a_pandas_index_bins_and_sparse_columns():
    frame = pd.DataFrame(
        {"band": pd.cut([1, 9], [0, 5, 10]), "mark": pd.arrays.SparseArray([1, 0])},
        index=pd.Index(["a", "b"], name="shop"),
    )
    assert read_table(frame).equals(
        pl.DataFrame({"shop": ["a", "b"], "band": ["(0, 5]", "(5, 10]"], "mark": [1, 0]})
    )
