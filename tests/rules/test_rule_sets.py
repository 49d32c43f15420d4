import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import SYMBOLS, Column, Vocabulary, size_of
from evopolicy.genomes.rules.parsing import parse_rules, read_rules
from evopolicy.genomes.rules.program import Coverage
from evopolicy.genomes.rules.rounding import round_cuts
from evopolicy.genomes.rules.text import as_text, list_lines
from evopolicy.spaces import Action, ActionSpace, Mixture

LABELS = ("it's", "#2, AND", "Zürich")
CUTS = (-1.0, -0.25, 0.0, 0.5, 2.0)
WORDS = Vocabulary(
    columns=(
        Column(name="x", cuts=CUTS, gaps=True),
        Column(name='unit "price" then', cuts=CUTS),
        Column(name="town", kind="label", keys=tuple(map(str.lower, LABELS)), labels=LABELS, gaps=True),
        Column(name="member", kind="boolean", keys=("false", "true"), labels=("false", "true")),
        Column(name="day", kind="date", cuts=(1.0, 2.0)),
    ),
    space=ActionSpace(
        actions=(
            Action(name="offer", kind="choice", low=0, high=2, span=(0, 2), levels=(0, 1, 2), labels=LABELS),
            Action(name="dose", kind="real", low=0, high=10, span=(0, 10), gated=True),
            *(Action(name=name, kind="share", low=0, high=1, span=(0, 1)) for name in "ab"),
        ),
        mixtures=(Mixture(members=(2, 3), total=30),),
    ),
    lags=1,
)
GENOME = RulesGenome(vocabulary=WORDS, most=20)
REST = "ALWAYS offer = 'Zürich'\nALWAYS a = 10, b = 20\n"
SIGNS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}


def evolved(seed):
    rng = np.random.default_rng(seed)
    population = GENOME.create(8, rng)
    for _ in range(12):
        population = GENOME.breed(population, rng.integers(8, size=(8, 2)), rng)
    return population


def observations(seed, rows=40):
    rng = np.random.default_rng(seed)
    values = rng.choice([*CUTS, 0.3, 3.0, np.nan], (5, rows))
    values[2], values[3] = rng.choice([-1, 0, 1, 2, np.nan], rows), rng.integers(2, size=rows)
    return values


def by_hand(rule_set, steps):
    """One row's actions from the rules themselves. `steps` are the present values, then the last."""

    def value(operand):
        return steps[operand.lag][operand.column] ** operand.power

    def holds(condition):
        left, test = value(condition.left), SYMBOLS[condition.test]
        right = condition.value + (condition.factor * value(condition.right) if condition.right else 0)
        if math.isnan(left) or math.isnan(right) or test == "IS NULL":
            return test == "IS NULL" and math.isnan(left)
        if test.endswith("IN"):
            return (left >= 0 and condition.labels >> int(left) & 1 == 1) == (test == "IN")
        return test == "IS NOT NULL" or SIGNS[test](left, right)

    actions = {}
    for rule_list in rule_set:
        rule = next(rule for rule in rule_list.rules if all(map(holds, rule.conditions)))
        actions |= dict(zip(rule_list.actions, rule.then.numbers, strict=True))
    return [actions[index] for index in range(4)]


def text_of(rule_set):
    return as_text([list_lines(own, WORDS) for own in rule_set])


@given(st.integers(0, 10**6))
def test_the_kernel_does_what_the_rules_say(seed):
    population, state, before, now = evolved(seed), {}, observations(seed), observations(seed + 1)
    first, second = (GENOME.actions(population, each, state) for each in (before, now))
    for index, rule_set in enumerate(GENOME.unpack(population)):
        assert first[index].T.tolist() == [by_hand(rule_set, [row, [math.nan] * 5]) for row in before.T]
        assert second[index].T.tolist() == [
            by_hand(rule_set, rows) for rows in zip(now.T, before.T, strict=True)
        ]


@given(st.integers(0, 10**6))
def test_printed_rules_read_back_the_same_and_stay_small(seed):
    population = evolved(seed)
    rule_sets = GENOME.unpack(population)
    assert [parse_rules(text_of(each), WORDS) for each in rule_sets] == rule_sets
    assert GENOME.sizes(population).tolist() == list(map(size_of, rule_sets))
    assert GENOME.sizes(population).max() <= GENOME.most


@given(st.integers(0, 10**6))
def test_pruning_changes_no_decision(seed):
    coverage = Coverage(WORDS, np.concatenate([observations(seed, 6), observations(seed + 1, 6)]))
    rule_sets = GENOME.unpack(evolved(seed))
    pruned = [tuple(map(coverage.pruned, each)) for each in rule_sets]
    assert (coverage.actions(pruned) == coverage.actions(rule_sets)).all()
    assert all(
        set(coverage.deciders(own)) >= set(range(len(own.rules) - 1)) for each in pruned for own in each
    )


def test_a_shared_formula_is_written_once_and_kept_within_range():
    text = "LET base = 2 * x\nIF member = true THEN dose = base + 5\nOTHERWISE dose = base - 1"
    rule_set = parse_rules(REST + text, WORDS)
    values = np.zeros((5, 4))
    values[0], values[3] = [1, 4, np.nan, 0], [1, 1, 1, 0]
    assert GENOME.actions(GENOME.pack([rule_set]), values)[0, 1].tolist() == [7, 10, 5, 0]
    assert size_of(rule_set) == 2
    assert [line.text for line in list_lines(rule_set[1], WORDS)] == text.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rules_as_people_type_and_save_them(encoding, tmp_path):
    clean = "IF x >= 1000 AND x <= 2000 AND town != 'Zürich' THEN dose = 1\nOTHERWISE dose = 0"
    typed = "  if X between 1,000 and 2e3 and Town <> \u2018zürich\u2019 then Dose == 1.0; # mine\r\n\r\nelse dose=0"
    (tmp_path / "a.txt").write_bytes((REST + typed).encode(encoding))
    assert read_rules(tmp_path / "a.txt", WORDS) == parse_rules(REST + clean, WORDS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("IF membr = true THEN dose = 1", "Did you mean 'member'"),
        ("IF town = 'Zurick' THEN dose = 1", "Did you mean 'Zürich'"),
        ("IF x > 1 OR x < 0 THEN dose = 1", "a rule of its own"),
        ("IF x > 1 THEN dose = 1", "Add OTHERWISE"),
        ("IF town > 1 THEN dose = 1", "holds labels"),
        ("IF town = 'open THEN dose = 1", "not closed"),
        ("IF x^9 > 1 THEN dose = 1", "between 1 and 3"),
        ("IF day > 'soon' THEN dose = 1", "Write a date"),
        ("IF x > 1 THEN offer = 'Zürich'", "already settles"),
        ("__import__('os')", "Expected IF"),
    ],
)
def test_a_mistake_is_reported_with_its_line(line, message):
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        parse_rules(f"{REST}# a note\n{line}\n\n", WORDS)


def test_shares_must_add_up_and_every_action_be_set():
    with pytest.raises(InputError, match="add up to 30, not 31"):
        parse_rules("ALWAYS a = 11, b = 20", WORDS)
    with pytest.raises(InputError, match="No rule sets 'dose'"):
        parse_rules(REST, WORDS)


def test_cuts_are_round_and_part_every_two_values():
    assert round_cuts(np.array([0.0, 1, 1, 27.3, 31.9, 1234]))[0].tolist() == [1, 10, 30, 1000]
    assert {20_000, 30_000, 50_000} <= set(round_cuts(np.random.default_rng(0).lognormal(10.5, 0.6, 5000))[0])
