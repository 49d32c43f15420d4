"""A rule set in plain terms, for exports and reports. Every field is a JSON value."""

from typing import Literal

from evopolicy.genomes.rules.grammar import SYMBOLS, Condition, Operand, Rule, RuleSet, Vocabulary
from evopolicy.runs.record import Record


class PlainOperand(Record):
    """A column's value `lag` steps ago, multiplied by itself to `power`. A date is days since 1970."""

    column: str
    kind: Literal["number", "date", "label", "boolean"]
    lag: int
    power: int


class PlainCondition(Record):
    """`left test factor * right + value` in float64, or `left test keys` for IN and NOT IN.

    As in SQL, nothing but IS NULL holds where either side is a gap, or lies before the first step.
    """

    left: PlainOperand
    test: str  # one of <, <=, >, >=, =, !=, IN, NOT IN, IS NULL, IS NOT NULL
    value: float
    right: PlainOperand | None
    factor: float
    keys: tuple[str, ...]  # labels as the encoder keys them; "false" and "true" for a boolean


class PlainAddend(Record):
    action: int  # a position in the action space
    column: str
    factor: float


class PlainRule(Record):
    """Each addend in turn adds `factor * column` to its action's number, or nothing for a gap. An action that
    has any is then rounded half up if it is an integer, and clipped to its `low` and `high`.
    """

    conditions: tuple[PlainCondition, ...]  # all must hold; the last rule of a list has none
    then: tuple[float, ...]  # for each action of the list, its number as `spaces` defines it
    addends: tuple[PlainAddend, ...]


class PlainList(Record):
    """The first rule that holds sets the list's actions."""

    actions: tuple[int, ...]  # positions in the action space
    rules: tuple[PlainRule, ...]


class Description(Record):
    """The genome's outputs are `ActionSpace.outputs_for` the actions that these lists give."""

    lists: tuple[PlainList, ...]


def describe(rule_set: RuleSet, vocabulary: Vocabulary) -> Description:
    columns = vocabulary.columns

    def operand(own: Operand) -> PlainOperand:
        column = columns[own.column]
        return PlainOperand(column=column.name, kind=column.kind, lag=own.lag, power=own.power)

    def condition(own: Condition) -> PlainCondition:
        return PlainCondition(
            left=operand(own.left),
            test=SYMBOLS[own.test],
            value=own.value,
            right=operand(own.right) if own.right else None,
            factor=own.factor,
            keys=tuple(key for bit, key in enumerate(columns[own.left.column].keys) if own.labels >> bit & 1),
        )

    def rule(own: Rule) -> PlainRule:
        addends = (PlainAddend(action=a, column=columns[c].name, factor=f) for a, c, f in own.then.addends)
        conditions = tuple(map(condition, own.conditions))
        return PlainRule(conditions=conditions, then=own.then.numbers, addends=tuple(addends))

    lists = (PlainList(actions=own.actions, rules=tuple(map(rule, own.rules))) for own in rule_set)
    return Description(lists=tuple(lists))
