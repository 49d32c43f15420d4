"""Each format reads cells and computes expressions as the library does with Polars."""

import re
from datetime import date, datetime
from itertools import product

import duckdb
import numpy as np
import polars as pl
import pytest
from exported import RUNNERS
from hypothesis import given, settings
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.exports.cells import read_cell
from evopolicy.exports.contexts import read_column
from evopolicy.exports.expressions import number_of
from evopolicy.exports.onnx import _like, table_as_onnx
from evopolicy.exports.program import Output, like_as_regex, value_of, where
from evopolicy.exports.python import table_as_python
from evopolicy.exports.readers import instructions
from evopolicy.exports.sql import table_as_sql
from evopolicy.exports.table_program import TableProgram
from evopolicy.spaces import Reading
from evopolicy.tables.cells import key_of
from evopolicy.tables.evaluation import numbers
from evopolicy.tables.expressions import from_sql, parse, to_sql
from evopolicy.tables.values import read_values

WRITERS = {"python": table_as_python, "sql": table_as_sql, "onnx": table_as_onnx}
READINGS = {
    name: Reading(kind=kind)
    for name, kind in {
        "x": "number",
        "y": "number",
        "t": "text",
        "u": "text",
        "b": "boolean",
        "d": "date",
    }.items()
}
TABLE = pl.DataFrame(
    [
        (
            x,
            y,
            t,
            ["North", "zed"][place % 2],
            [True, False, None][place % 3],
            [datetime(2021, 3, 4), None][place % 2],
        )
        for place, (x, y, t) in enumerate(
            product([-2.5, 0.0, 0.5, 3.0, None], [-1.0, 0.0, 2.0, None], [" NORTH ", "south  east", None])
        )
    ],
    schema=list(READINGS),
    orient="row",
)
EXPRESSIONS = """x + y * 2 - x / y; -x % y; POWER(x, y); POWER(y, x); SQRT(x); LN(x); LOG(x); LOG(2, x); EXP(x); ABS(x)
FLOOR(x); CEIL(x); ROUND(x); ROUND(x / 7, 2); CAST(x AS INT); LEAST(x, y, 1); GREATEST(x, y); LEAST(SQRT(x), y)
GREATEST(SQRT(x), y); COALESCE(x, y, 9); NULLIF(x, 0); x < y; SQRT(x) > y; SQRT(x) <= y; x != y; NOT x >= y
x > 0 AND y > 0; x > 0 OR b; x IN (0, y); x NOT IN (3, NULL); x BETWEEN y AND 3; x IS NULL; t IS NOT NULL; b IS TRUE
b = 1; b + 1; x AND b; t = 'North'; t IN ('south east', 'x'); t LIKE '%th'; t NOT LIKE 's%h_east'; x > '0.5'
COALESCE(t, 'north') = 'north'; CASE t WHEN 'north' THEN x WHEN 'zed' THEN 2 END; IF(b, x, y); d > '2021-01-01'
d <= CAST('2021-03-04' AS DATE); CASE WHEN b THEN t ELSE 'zed' END LIKE 'z%'; NULLIF(t, 'north') IS NULL"""
TEXT_AGAINST_TEXT = ["t = u", "t < 'p'"]


def exported(format, readings, values, table, path):
    outputs = [Output(str(place), value) for place, value in enumerate(values)]
    path.write_bytes(
        WRITERS[format](TableProgram(readings, [*outputs, Output("status", value_of(0), ("",))]), "p")
    )
    result = RUNNERS[format](path, table)
    return [result[f"prescribed_{output.name}"].cast(pl.Float64).to_numpy() for output in outputs]


@pytest.mark.parametrize("format", RUNNERS)
def test_expressions(format, tmp_path):
    texts = re.split("; |\n", EXPRESSIONS) + TEXT_AGAINST_TEXT * (format != "onnx")
    row = {name: read_column(name, reading) for name, reading in READINGS.items()}
    results = exported(format, READINGS, [number_of(text, row) for text in texts], TABLE, tmp_path / "p")
    for text, result in zip(texts, results, strict=True):
        np.testing.assert_allclose(
            result, numbers(from_sql(text), read_values(TABLE, READINGS)), 1e-12, err_msg=text
        )


AMOUNTS = [
    -2.5,
    -0.5,
    0.0,
    0.1,
    0.25,
    0.49999999999999994,
    1.0,
    1.005,
    2.5,
    2.567,
    2.675,
    3.0,
    127.5,
    1250.0,
    None,
]
MOMENTS = [datetime(2024, 1, 31, 10), datetime(2024, 1, 31), datetime(1969, 12, 31, 23, 59), None]
EDGES = pl.DataFrame(
    [(x, y, MOMENTS[place % 4]) for place, (x, y) in enumerate(product(AMOUNTS, [0.0, 0.1, 1.0, 3.0, None]))],
    schema=["x", "y", "d"],
    orient="row",
)
TYPED = """CAST(d AS DATE) = '2024-01-31'; DATE(d) = '1969-12-31'; d::DATE = d; d::DATE IN ('2024-01-31 10:00:00')
d::TIMESTAMP > DATE '2024-01-31'; CAST(2.567 AS DECIMAL(10,1)); 1.005::DECIMAL(10,2); x::DECIMAL(10,2); x::NUMERIC
x::DECIMAL(9); TRY_CAST(x AS DECIMAL(3,1)); x::DECIMAL(9,3)::DECIMAL(9,2); x::DECIMAL(9,1) + 0.2 = 0.3
x::DECIMAL(9,1) * 3 - 0.1; x::DECIMAL(9,2) % 0.1; x::DECIMAL(9,1)::INT; x::INT; 2.5::INT; '-2.5'::INT; x::INT % y::INT
TRY_CAST(x AS TINYINT); TRY_CAST(x AS UTINYINT); TRY_CAST(x / y AS BIGINT); (CASE WHEN x > 1 THEN 2.5 END)::INT
x::FLOAT; x::FLOAT = 0.1; x::FLOAT * 3; x::FLOAT * y; CASE x::FLOAT WHEN 0.1 THEN 0.1::FLOAT ELSE 0.3 END; x::DOUBLE
ROUND(x); ROUND(x, 2); ROUND(x, -2); ROUND(1.005, 2); ROUND(x::DECIMAL(9,3), 2); x / 10; x % y; x = 0.3 - 0.2
FLOOR(LOG10(y * 1000)); FLOOR(LOG(y * 1000)); GREATEST(x / y, 1); LEAST(x / y, 1); x IS TRUE; x IS NOT FALSE"""


@pytest.mark.parametrize("format", ["library", *RUNNERS])
def test_casts_and_rounding_give_duckdbs_very_numbers(format, tmp_path):
    texts, readings = re.split("; |\n", TYPED), {name: READINGS[name] for name in EDGES.columns}
    expected = duckdb.sql(
        f"SELECT {', '.join(f'TRY(({text})::DOUBLE)' for text in texts)} FROM EDGES"
    ).fetchall()
    kept = [to_sql(parse(text, EDGES.columns)) for text in texts]
    if format == "library":
        results = [numbers(from_sql(sql), EDGES) for sql in kept]
    else:
        row = {name: read_column(name, reading) for name, reading in readings.items()}
        results = exported(format, readings, [number_of(sql, row) for sql in kept], EDGES, tmp_path / "p")
    for text, result, wanted in zip(texts, results, np.array(expected, float).T, strict=True):
        np.testing.assert_array_equal(result, wanted, err_msg=text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x::TINYINT", "127.5 does not fit TINYINT"),
        ("x::DECIMAL(3,1)", "127.5 does not fit"),
        *(
            (text, "CAST gives")
            for text in ("d::TIME", "d::TIMESTAMP_S", "x::BIT", "x::DECIMAL(2,5)", "x::TEXT")
        ),
        *((text, "ROUND takes") for text in ("ROUND(x, y)", "ROUND(x, 400)", "ROUND(x, 1, 2)")),
    ],
)
def test_what_would_not_be_as_in_sql_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        numbers(parse(text, EDGES.columns), EDGES)


def test_long_and_nested_exact_arithmetic_stays_small():
    for text, value in ((" + ".join(["0.1"] * 95), 9.5), ("ROUND(0.1 + " * 19 + "0.1" + ", 1)" * 19, 2)):
        assert numbers(parse(text, []), EDGES)[0] == value


@pytest.mark.parametrize("text", TEXT_AGAINST_TEXT)
def test_onnx_refuses_what_it_cannot_express(text, tmp_path):
    row = {name: read_column(name, reading) for name, reading in READINGS.items()}
    with pytest.raises(InputError, match="Export to python or sql"):
        exported("onnx", READINGS, [number_of(text, row)], TABLE, tmp_path / "p")


@given(st.text("a%_ ", min_size=1, max_size=5).map(key_of))
def test_like_on_raw_text_equals_like_on_keys(pattern):
    texts = pl.Series(
        [
            text
            for size in range(7)
            for letters in product("aB ", repeat=size)
            if (text := "".join(letters)).strip()
        ]
    )
    found = texts.str.contains(rf"(?is)^\s*(?:{_like(pattern)})\s*$")
    assert found.to_list() == [bool(re.fullmatch(like_as_regex(pattern), key_of(text))) for text in texts]


CELLS = [
    (
        Reading(kind="number"),
        ["1.5", " 2 ", "", "NA", "-", "$1,234.50", "12%", "(3)", "5-", "\u22124", "1e3", None],
    ),
    (Reading(kind="number", decimal_comma=True), ["1,5", "1.234", "1.234,5", "\u20ac 3", "1 000,25", "n/a"]),
    (
        Reading(kind="number", missing=("9", "unknown"), merge={"3+": "3", "7": "8"}),
        ["9.0", "Unknown", "3+", "7"],
    ),
    (Reading(kind="number", missing=("9",)), [9, 1, None]),
    (Reading(kind="number"), [0.1, float("nan"), None]),
    (Reading(kind="number"), [True, False]),
    (Reading(kind="number"), ["TRUE", "false", "EUR 5", "-US$6.50", "7 kr.", "#DIV/0!", "\\N"]),
    (Reading(kind="boolean"), ["1.0", "f", "WAHR"]),
    (Reading(kind="date"), ["Fri, 1st of March 2024", "Sept 5, 2024 9:00 pm EST", "05JAN2024", "20240105"]),
    (Reading(kind="date"), ["2024-02", "Jan 2024", "March 2024", "2024-01-05 10:00 UTC+2", "0000-00-00"]),
    (Reading(kind="boolean"), ["TRUE", "no", " Y", "0", "?", None]),
    (Reading(kind="boolean"), [1.0, 0.0, None]),
    (
        Reading(kind="date"),
        ["2021-03-04", "2021-03-04T10:30:15.25+02:00", "4 March 2021", "Mar 4, 2021 3:05 pm", ""],
    ),
    (Reading(kind="date", day_first=True), ["01/02/2021", "1.2.21 08:00", "NaT"]),
    (Reading(kind="date", day_first=False), ["01/02/2021", "12/31/99"]),
    (Reading(kind="date"), [date(2021, 3, 4), None]),
    (Reading(kind="date"), [datetime(2021, 3, 4, 5, 6, 7, 890)]),
]


@pytest.mark.parametrize("format", ["python", "sql"])
@pytest.mark.parametrize(("reading", "cells"), CELLS)
def test_cells_as_people_save_them(reading, cells, format, tmp_path):
    table, cell = pl.DataFrame({"key": cells}), read_column("key", reading)
    number = where(cell.value, 1, 0) if reading.kind == "boolean" else cell.value
    (actual,) = exported(format, {"key": reading}, [where(cell.gap, np.nan, number)], table, tmp_path / "p")
    expected = read_values(table, {"key": reading})["key"].to_physical().cast(pl.Float64).to_numpy()
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("format", ["python", "sql"])
@pytest.mark.parametrize(
    ("kind", "cell"),
    [("number", "old"), ("number", "1,234"), ("number", "inf"), ("boolean", "2"), ("date", "01/02/2021")],
)
def test_a_cell_that_prescribe_refuses_is_refused(kind, cell, format, tmp_path):
    table, readings = pl.DataFrame({"c": [cell]}), {"c": Reading(kind=kind)}
    with pytest.raises(InputError):
        read_values(table, readings)
    with pytest.raises(Exception, match=f"'c' holds '?{cell}'?, which is not clearly a {kind}"):
        exported(format, readings, [where(read_column("c", readings["c"]).gap, 1, 0)], table, tmp_path / "p")


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(["1", "0", "25", "500", ",", ".", "-", " ", "%", "$", "(", ")", "e", "'"]), max_size=5
    ),
    st.sampled_from([None, False, True]),
)
def test_python_reads_or_refuses_any_number_as_prescribe_does(pieces, decimal_comma):
    row, reading = {"c": "".join(pieces)}, Reading(kind="number", decimal_comma=decimal_comma)
    try:
        expected = read_values(pl.DataFrame([row]), {"c": reading})["c"].to_numpy()[0]
    except InputError:
        with pytest.raises(ValueError, match="not clearly a number"):
            read_cell(row, "c", instructions(reading))
    else:
        np.testing.assert_allclose(read_cell(row, "c", instructions(reading)), expected, 1e-15)
