"""What a rule set is made of.

A rule set is one or more lists, and each action belongs to one list. In a list the first rule that
holds decides, and the last rule has no condition. The published rules vote instead, which a reader
cannot follow without adding up every rule.
"""

import math
from itertools import groupby
from typing import Literal, NamedTuple

from evopolicy.runs.record import Record
from evopolicy.spaces import ActionSpace, Mixture

SYMBOLS = ("<", "<=", ">", ">=", "=", "!=", "IN", "NOT IN", "IS NULL", "IS NOT NULL")
BELOW, AT_MOST, ABOVE, AT_LEAST, EQUAL, UNEQUAL, AMONG, NOT_AMONG, MISSING, PRESENT = range(len(SYMBOLS))
OPPOSITE = (AT_LEAST, ABOVE, AT_MOST, BELOW, UNEQUAL, EQUAL, NOT_AMONG, AMONG, PRESENT, MISSING)
MOST_POWER, MOST_LAG = 3, 16
UNCHANGED = math.inf  # as an action, in rules that amend another policy: whatever that one does


class Column(Record):
    """Something that rules can look at. A gap is NaN, and a date is days since 1970.

    A label is its position in `keys`, or -1 for any other; a boolean has the keys false and true.
    """

    name: str
    kind: Literal["number", "date", "label", "boolean"] = "number"
    keys: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    # What evolution draws on. A finished rule set needs none of it.
    cuts: tuple[float, ...] = ()  # round thresholds, ascending
    whole: bool = False
    gaps: bool = False


class Vocabulary(Record):
    """The words of a rule set: what it can look at, and what it can do."""

    columns: tuple[Column, ...]
    space: ActionSpace
    lags: int = 0  # how many steps back a condition may look

    def bare(self) -> Vocabulary:
        """Without what only evolution needs."""
        columns = tuple(column.model_copy(update={"cuts": ()}) for column in self.columns)
        return self.model_copy(update={"columns": columns})

    def mixture_of(self, action: int) -> Mixture | None:
        return next((mixture for mixture in self.space.mixtures if action in mixture.members), None)

    def blocks(self) -> list[tuple[int, ...]]:
        """The actions, each by itself except that a mixture's shares stay together."""
        mixed = {member: mixture.members for mixture in self.space.mixtures for member in mixture.members}
        return sorted({tuple(sorted(mixed.get(index, (index,)))) for index in range(len(self.space.actions))})

    def unit(self, action: int) -> float:
        """What 1 inside is when written: a share's fixed total, 100 (per cent) of a total that varies, or 1."""
        total = mixture.total if (mixture := self.mixture_of(action)) else 1.0
        return 100.0 if isinstance(total, str) else total


class Operand(NamedTuple):
    column: int
    lag: int = 0
    power: int = 1


class Condition(NamedTuple):
    """`left test factor * right + value`. With a gap on either side, as before the first step, only IS NULL holds."""

    left: Operand
    test: int
    value: float = 0.0
    right: Operand | None = None
    factor: float = 0.0
    labels: int = 0  # for IN and NOT IN, a bit for each of the column's keys


class Addend(NamedTuple):
    """`factor * column`, added to an amount. A gap adds nothing."""

    action: int
    column: int
    factor: float


class Then(NamedTuple):
    numbers: tuple[float, ...]  # one for each action of the list
    addends: tuple[Addend, ...] = ()  # by action

    def formula(self, action: int) -> tuple[Addend, ...]:
        return tuple(addend for addend in self.addends if addend.action == action)


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    then: Then


class RuleList(NamedTuple):
    actions: tuple[int, ...]
    rules: tuple[Rule, ...]

    @property
    def formulas(self) -> list[tuple[Addend, ...]]:
        """The different sums of columns in its amounts. One that several rules share is written once."""
        thens = [rule.then for rule in self.rules if rule.then.addends]
        formulas = dict.fromkeys(then.formula(action) for then in thens for action in self.actions)
        return [terms for terms in formulas if terms]

    @property
    def size(self) -> int:
        """How often its text names a column: once in most conditions, twice where two are compared."""
        named = sum(1 + (condition.right is not None) for rule in self.rules for condition in rule.conditions)
        return named + sum(map(len, self.formulas))

    def with_rules(self, rules: list[Rule]) -> RuleList:
        return RuleList(self.actions, tuple(rules))


RuleSet = tuple[RuleList, ...]


def size_of(rule_set: RuleSet) -> int:
    return sum(rule_list.size for rule_list in rule_set)


def longest_lag(rule_set: RuleSet) -> int:
    tests = [test for rule_list in rule_set for rule in rule_list.rules for test in rule.conditions]
    return max((side.lag for test in tests for side in (test.left, test.right) if side), default=0)


def tidied(rule_list: RuleList) -> RuleList:
    """The same decisions on any rows, without conditions and rules that can never matter."""
    rules: list[Rule] = []
    for rule in rule_list.rules:
        conditions = _tightest(rule.conditions)
        if not any(set(earlier.conditions) <= set(conditions) for earlier in rules):
            rules.append(Rule(conditions, rule.then))
    while len(rules) > 1 and rules[-2].then == rules[-1].then:
        del rules[-2]
    return rule_list.with_rules(rules)


def _tightest(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """In the order of their columns, lower bounds first; of two bounds on one side, only the tighter."""
    if len(conditions) < 2:
        return conditions

    def side(condition: Condition) -> tuple[object, ...]:
        operands = (condition.left, condition.right or (), condition.factor)
        if condition.test <= AT_LEAST:
            return (*operands, 0 if condition.test in (ABOVE, AT_LEAST) else 1)
        return (*operands, 2, condition.test, condition.value, condition.labels)

    def looseness(condition: Condition) -> tuple[float, bool]:
        bound = condition.value if condition.test <= AT_MOST else -condition.value
        return bound, condition.test in (AT_MOST, AT_LEAST)

    return tuple(min(alike, key=looseness) for _, alike in groupby(sorted(conditions, key=side), key=side))
