"""Rules files as people write them, well and badly."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.genomes.rules.grammar import Column, Vocabulary
from evopolicy.genomes.rules.parsing import parse_rules, read_rules
from evopolicy.genomes.rules.text import as_text, list_lines
from evopolicy.spaces import Action, ActionSpace

TOWNS, RATES = ("it's", "Zürich"), (0.0, 0.05)
WORDS = Vocabulary(
    columns=(
        Column(name="x"),
        Column(name="unit price"),
        Column(name="town", kind="label", keys=tuple(map(str.lower, TOWNS)), labels=TOWNS),
        Column(name="day", kind="date"),
    ),
    space=ActionSpace(
        actions=(
            Action(name="dose", kind="real", low=0, high=10, span=(0, 10)),
            Action(
                name="rate",
                kind="ordered",
                low=0,
                high=1,
                span=(0, 1),
                levels=RATES,
                values=RATES,
                labels=("0%", "5%"),
            ),
        )
    ),
)
RULES = """LET base = 2 * x - "unit price"
IF x BETWEEN 1 AND 2.5 AND town IN ( 'it''s' , 'Zürich' ) THEN dose = base + 1 , rate = '5%'
ELSE IF day < '2024-01-31' AND x ^ 2 >= 3 * "unit price" THEN dose = base , rate = 0
OTHERWISE dose = 0 , rate = 0
"""
PIECES = re.findall(r"""'(?:[^']|'')*'|"[^"]*"|\S+|\n""", RULES)
STRAYS = [
    *PIECES,
    "-",
    "%",
    "[",
    "]",
    "1e308",
    "0,5",
    "NULL",
    "IS",
    "NOT",
    "OR",
    "'",
    "\u2018",
    "#",
    "\x00",
    "",
]


def plain_lines(rule_set, vocabulary):
    return [list_lines(own, vocabulary) for own in rule_set]


def printed(text):
    return as_text(plain_lines(parse_rules(text, WORDS), WORDS))


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, len(PIECES) - 1), st.sampled_from(STRAYS), st.booleans()), max_size=2)
)
def test_a_slip_is_reported_with_its_line_or_gives_rules_that_read_back(slips):
    pieces = list(PIECES)
    for place, stray, replaces in slips:
        pieces[place] = stray if replaces else f"{stray} {pieces[place]}"
    try:
        rule_set = parse_rules(" ".join(pieces), WORDS)
    except InputError as error:
        assert re.match(r"In the rules, line \d: \S", str(error))
    else:
        assert parse_rules(as_text(plain_lines(rule_set, WORDS)), WORDS) == rule_set


@given(st.data())
def test_case_and_spacing_change_nothing(data):
    cases, spaces = st.sampled_from([str, str.upper, str.lower]), st.sampled_from([" ", "\t", " \u00a0"])
    text = "".join(data.draw(cases)(piece) + data.draw(spaces) for piece in PIECES)
    assert parse_rules(text, WORDS) == parse_rules(RULES, WORDS)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("\u2018it\u2019s\u2019", "'it''s'"),
        ("\u201eZürich\u201c", "'Zürich'"),
        ("'Zu\u0308rich'", "'Zürich'"),
    ],
)
def test_labels_from_a_word_processor(typed, meant):
    text = "IF town = {} THEN dose = 1, rate = 5%\nOTHERWISE dose = 0, rate = '0%'"
    assert printed(text.format(typed)) == text.format(meant).replace("5%", "'5%'")


def test_formulas_built_on_formulas_stay_short():
    doubling = "".join(f"LET f{n + 1} = f{n} + f{n}\n" for n in range(40))
    assert f"dose = {2**40} * x," in printed(f"LET f0 = x\n{doubling}ALWAYS dose = f40, rate = 0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ALWAYS dose = 0,125", "decimals with a point"),
        ("ALWAYS dose = 1e308 + 1e308", "too large"),
        ("LET x = 2", "'x' is a context column"),
        ("#" * 100_001, "the limit is 100,000"),
        ("IF x>1 THEN dose=1\n" * 5001, "line 5001: A list has more than 5,000 rules"),
        ("\n" * 1_000_001, "more than 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, cause, tmp_path):
    (tmp_path / "a.rules").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_rules(tmp_path / "a.rules", WORDS)
