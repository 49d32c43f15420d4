import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.tables.evaluation import numbers
from evopolicy.tables.expressions import from_sql, parse, parse_named, to_sql
from evopolicy.tables.objectives import Objective

FRAME = pl.DataFrame(
    {
        "a": [1.0, -2.0, None, 3.5, 0.0],
        "b": [2.0, 2.0, 1.0, None, -7.0],
        "unit price": [1.0, 2.0, 3.0, 4.0, 5.0],
        "order": [5.0, 4.0, 3.0, 2.0, 1.0],
        "a-b": [9.0] * 5,
        "t": ["x", "y", None, "x", "it's"],
    }
)


def evaluated(text):
    return numbers(from_sql(to_sql(parse(text, FRAME.columns))), FRAME)


def _conditions(amounts):
    simple = st.sampled_from(
        ["t = 'x'", "t IN ('y', 'it''s')", "t IS NULL", "t NOT LIKE 'i%'", "a IS NOT NULL"]
    )
    compared = st.builds(
        "{} {} {}".format, amounts, st.sampled_from(["<", "<=", "=", "<>", ">", ">="]), amounts
    )
    ranged = st.builds(
        "{} {}BETWEEN {} AND {}".format, amounts, st.sampled_from(["", "NOT "]), amounts, amounts
    )
    atom = simple | compared | ranged
    return atom | st.builds(
        "{}({}) {} ({})".format, st.sampled_from(["", "NOT "]), atom, st.sampled_from(["AND", "OR"]), atom
    )


amounts = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds(
            str.format,
            st.sampled_from(
                [
                    "({} / 4)",
                    "(-({}))",
                    "ABS({})",
                    "FLOOR({})",
                    "ROUND({})",
                    "({} % 3)",
                    "LOG(2, 1 + ABS({}))",
                ]
            ),
            inner,
        )
        | st.builds(
            "{}({}, {})".format, st.sampled_from(["COALESCE", "LEAST", "GREATEST", "NULLIF"]), inner, inner
        )
        | st.builds("CASE WHEN {} THEN {} ELSE {} END".format, _conditions(inner), inner, inner)
    ),
    max_leaves=8,
)


@given(amounts | _conditions(amounts))
def test_expressions_mean_what_they_mean_in_duckdb(text):
    expected = duckdb.sql(f"SELECT CAST(({text}) AS DOUBLE) AS value FROM FRAME").pl()["value"].to_numpy()
    np.testing.assert_allclose(evaluated(text), expected)


@given(amounts)
def test_an_objective_equals_the_sum_of_its_terms(text):
    objective = Objective.of("goal", "maximize", parse(text, FRAME.columns), known={"b", "t"})
    targets = {target: numbers(from_sql(target), FRAME) for target in objective.targets}
    np.testing.assert_allclose(objective.combine(FRAME, targets), evaluated(text), atol=1e-12)


WORDS = (
    "a b t 1 1e 'x' NULL + - * ( ) , = < AND NOT IN LIKE CASE WHEN THEN END FLOOR( ROUND( CAST( AS DATE ; ."
)


@settings(max_examples=500)
@given(
    st.text("ab 1+-*/()',\"=<.;_", max_size=12)
    | st.text(max_size=6)
    | st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=6).map(" ".join)
)
def test_any_text_is_computed_or_refused(text):
    try:
        assert len(evaluated(text)) == len(FRAME)
    except InputError as error:
        assert len(str(error)) > 20


def test_quotes_and_signs_from_a_word_processor():
    assert evaluated("t = \u2018it's\u2019 OR \u201cunit price\u201d \u2264 1").tolist()[::4] == [1, 1]
    assert to_sql(parse("t = '\u2264 \u2018a\u2019'", ["t"])) == "\"t\" = '\u2264 \u2018a\u2019'"


def test_exact_names_win():
    assert evaluated("unit price * order").tolist() == [5, 8, 9, 8, 5]
    assert evaluated("a-b").tolist() == [9] * 5
    assert parse_named("UNIT PRICE", FRAME.columns)[0] == "unit price"
    assert parse_named("CAST(a AS DOUBLE) as net gain", FRAME.columns)[0] == "net gain"


def test_only_what_is_not_linear_is_computed_before_predicting():
    def targets(text):
        return Objective.of("goal", "maximize", parse(text, FRAME.columns), known={"b"}).targets

    assert targets("(6.85 * a - b) / 2 + b * a") == ['"a"']
    assert targets("2 * (a <= 2) - b") == ['"a" <= 2']


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SUM(a) / SUM(b)", "many rows"),
        ("(SELECT 1)", "many rows"),
        ("a +", "brackets"),
        ("FLOOR(", "brackets"),
        ("2 * 1e", "brackets"),
        ("2 <= a <= 5", "chains comparisons"),
        ("unit prise", "Did you mean 'unit price'"),
        ("2 * ordr", "Did you mean 'order'"),
        ("t + 1", "Compare it with a label"),
        ("read_csv('x')", "Cannot compute"),
        ("ABS(a, b)", "Cannot"),
        ("(" * 200 + "a" + ")" * 200, "brackets|nested"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        evaluated(text)
