"""Rule sets as flat arrays, and running them on rows.

Each array is (individuals, entries, fields), padded with -1. Values are float64 (slots, rows) in their
own units, where the slot of a column is `lag * columns + column`.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import and_

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import Condition, Operand, Rule, RuleList, RuleSet, Then, Vocabulary
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Population
from evopolicy.threads import spread

# The fields of "conditions". A float64 holds only half of the 64 bits of a set of labels.
RULE, TEST, LEFT, LEFT_POWER, RIGHT, RIGHT_POWER, FACTOR, VALUE, LOW_LABELS, HIGH_LABELS = range(10)
# "rules" has the list's size (in its first rule only), then each action's number or NaN.
# "addends" has the rule, then an Addend.
_ARRAYS = ("conditions", "rules", "addends")
_BLOCK = 512  # rows
_REMEMBERED = 2048  # conditions, of which a Coverage keeps the rows


def pack(rule_sets: Sequence[RuleSet], vocabulary: Vocabulary) -> Population:
    width, actions = len(vocabulary.columns), len(vocabulary.space.actions)
    entries: list[list[list[Sequence[float]]]] = [[[] for _ in rule_sets] for _ in _ARRAYS]
    conditions, rules, addends = entries
    for index, rule_set in enumerate(rule_sets):
        for rule_list in rule_set:
            for place, (tests, then) in enumerate(rule_list.rules):
                number, numbers = len(rules[index]), dict(zip(rule_list.actions, then.numbers, strict=True))
                conditions[index] += [_fields(number, test, width) for test in tests]
                addends[index] += [(number, *addend) for addend in then.addends]
                size = 0 if place else rule_list.size
                rules[index].append([size, *(numbers.get(action, np.nan) for action in range(actions))])
    return dict(zip(_ARRAYS, map(_padded, entries, _widths(vocabulary), strict=True), strict=True))


def _widths(vocabulary: Vocabulary) -> tuple[int, int, int]:
    return HIGH_LABELS + 1, 1 + len(vocabulary.space.actions), 1 + len(grammar.Addend._fields)


def _fields(rule: int, condition: Condition, width: int) -> tuple[float, ...]:
    left, test, value, right, factor, labels = condition
    other = (right.lag * width + right.column, right.power) if right else (-1, 1)
    slot = left.lag * width + left.column
    return rule, test, slot, left.power, *other, factor, value, labels & 0xFFFFFFFF, labels >> 32


def _padded(entries: Sequence[Sequence[Sequence[float]]], fields: int) -> Array:
    result = np.full((len(entries), max([1, *map(len, entries)]), fields), -1.0)
    for row, listed in zip(result, entries, strict=True):
        if listed:
            row[: len(listed)] = listed
    return result


def unpack(population: Population, index: int, vocabulary: Vocabulary) -> RuleSet:
    width = len(vocabulary.columns)
    conditions, rules, addends = (
        [entry for entry in population[name][index].tolist() if entry[0] >= 0] for name in _ARRAYS
    )

    def operand(slot: float, power: float) -> Operand:
        return Operand(int(slot) % width, int(slot) // width, int(power))

    tests: list[list[Condition]] = [[] for _ in rules]
    for rule, test, left, power, right, right_power, factor, value, low, high in conditions:
        other = operand(right, right_power) if right >= 0 else None
        labels = int(low) | int(high) << 32
        tests[int(rule)].append(Condition(operand(left, power), int(test), value, other, factor, labels))
    terms: list[list[grammar.Addend]] = [[] for _ in rules]
    for rule, action, column, factor in addends:
        terms[int(rule)].append(grammar.Addend(int(action), int(column), factor))
    lists: dict[tuple[int, ...], list[Rule]] = {}
    for place, (_, *numbers) in enumerate(rules):
        actions = tuple(action for action, number in enumerate(numbers) if number == number)
        then = Then(tuple(numbers[action] for action in actions), tuple(terms[place]))
        lists.setdefault(actions, []).append(Rule(tuple(tests[place]), then))
    return tuple(RuleList(actions, tuple(listed)) for actions, listed in lists.items())


def tunable(population: Population) -> Arrays:
    """Masks of the thresholds and factors in a population's arrays."""
    conditions, addends = population["conditions"], population["addends"]
    in_conditions, in_addends = np.zeros(conditions.shape, bool), np.zeros(addends.shape, bool)
    in_conditions[:, :, VALUE] = (conditions[:, :, RULE] >= 0) & (conditions[:, :, TEST] < grammar.AMONG)
    in_conditions[:, :, FACTOR] = conditions[:, :, RIGHT] >= 0
    in_addends[:, :, -1] = addends[:, :, RULE] >= 0
    return {"conditions": in_conditions, "addends": in_addends}


def check(population: Population, vocabulary: Vocabulary) -> None:
    """Refuse arrays that are not rule sets. The kernel checks no index, and a run's files can be edited."""
    width, count = len(vocabulary.columns), len(population.get("rules", ()))
    fields = dict(zip(_ARRAYS, _widths(vocabulary), strict=True))
    forms = {name: (array.dtype, array.ndim, array.shape[::2]) for name, array in population.items()}
    if forms != {name: (np.dtype(float), 3, (count, last)) for name, last in fields.items()}:
        raise ValueError("the arrays of a population of rule sets do not fit together")
    slots, columns = population["conditions"][:, :, [LEFT, RIGHT]], population["addends"][:, :, 2]
    for places, end in ((slots, width * (vocabulary.lags + 1)), (columns, width)):
        if not ((places >= -1) & (places < end)).all():
            raise ValueError("a rule reads a column that does not exist")


def run(population: Population, values: Array, vocabulary: Vocabulary) -> Array:
    """The actions (individuals, actions, rows) for values (individuals or 1, slots, rows).

    An amount with addends is kept within its range.
    """
    actions = vocabulary.space.actions
    arrays = tuple(np.ascontiguousarray(population[name]) for name in _ARRAYS)
    result = np.empty((len(arrays[0]), len(actions), values.shape[2]))
    ranges = np.array([(action.low, action.high, action.kind == "integer") for action in actions], float)
    spread(_run, values.shape[2], arrays, ranges, values, result, grain=_BLOCK)
    return result


class Coverage:
    """Which rows of `values` (slots, rows) each condition and rule covers, and pruning by that."""

    def __init__(self, vocabulary: Vocabulary, values: Array) -> None:
        self.vocabulary, self.values = vocabulary, np.ascontiguousarray(values, np.float64)
        self.rows = values.shape[1]
        self.everywhere = np.ones(self.rows, bool)
        self.holds = lru_cache(_REMEMBERED)(self._holds)

    def _holds(self, condition: Condition) -> Array:
        kept = np.ones(self.rows, np.bool_)
        _narrow(np.array(_fields(0, condition, len(self.vocabulary.columns)), float), self.values, 0, kept)
        return kept

    def fires(self, conditions: Sequence[Condition]) -> Array:
        return reduce(and_, map(self.holds, conditions)) if conditions else self.everywhere

    def deciders(self, rule_list: RuleList) -> Array:
        """(rows,) the rule that decides each."""
        return np.array([self.fires(rule.conditions) for rule in rule_list.rules]).argmax(axis=0)

    def actions(self, rule_sets: Sequence[RuleSet]) -> Array:
        """(rule sets, actions, rows)."""
        return run(pack(rule_sets, self.vocabulary), self.values[None], self.vocabulary)

    def pruned(self, rule_list: RuleList) -> RuleList:
        """Without the rules that never decide and the conditions that never matter on these rows."""
        rules, undecided = [], self.everywhere
        for conditions, then in rule_list.rules[:-1]:
            decided = np.count_nonzero(undecided & self.fires(conditions))
            if not decided:
                continue
            for condition in conditions:
                fewer = tuple(other for other in conditions if other != condition)
                if np.count_nonzero(undecided & self.fires(fewer)) == decided:
                    conditions = fewer
            rules.append(Rule(conditions, then))
            undecided = undecided & ~self.fires(conditions)
        return grammar.tidied(rule_list.with_rules([*rules, rule_list.rules[-1]]))


@kernel
def _narrow(condition: Array, values: Array, first: int, kept: Array) -> None:
    """Clear `kept` where the condition fails, for the rows from `first` on."""
    test, left = int(condition[TEST]), values[int(condition[LEFT]), first:]
    if test >= grammar.MISSING:
        for row in range(len(kept)):
            kept[row] &= (left[row] == left[row]) == (test == grammar.PRESENT)
    elif test >= grammar.AMONG:
        labels = int(condition[LOW_LABELS]) | int(condition[HIGH_LABELS]) << 32
        for row in range(len(kept)):
            listed = left[row] >= 0 and labels >> int(left[row]) & 1 == 1
            kept[row] &= (left[row] == left[row]) & (listed != (test == grammar.NOT_AMONG))
    else:
        less = test in (grammar.BELOW, grammar.AT_MOST, grammar.UNEQUAL)
        more = test in (grammar.ABOVE, grammar.AT_LEAST, grammar.UNEQUAL)
        same = test in (grammar.AT_MOST, grammar.AT_LEAST, grammar.EQUAL)
        paired, right = condition[RIGHT] >= 0, values[max(0, int(condition[RIGHT])), first:]
        factor, value = condition[FACTOR], condition[VALUE]
        left_power, right_power = condition[LEFT_POWER], condition[RIGHT_POWER]
        for row in range(len(kept)):
            tested = _raised(left[row], left_power)
            bound = factor * _raised(right[row], right_power) + value if paired else value
            kept[row] &= (less & (tested < bound)) | (more & (tested > bound)) | (same & (tested == bound))


@borrowing
def _raised(value: float, power: float) -> float:
    return value * (value if power > 1 else 1.0) * (value if power > 2 else 1.0)


@kernel
def _run(start: int, stop: int, arrays: tuple[Array, ...], ranges: Array, seen: Array, result: Array) -> None:
    conditions, rules, addends = arrays
    marks, numbers = np.empty(_BLOCK, np.bool_), np.empty(_BLOCK)
    for first in range(start, stop, _BLOCK):
        fires, amounts = marks[: stop - first], numbers[: stop - first]
        for individual in range(len(rules)):
            values, terms = seen[min(individual, len(seen) - 1)], addends[individual]
            # Last rule first, so that an earlier one overwrites it.
            at = conditions.shape[1] - 1
            for rule in range(rules.shape[1] - 1, -1, -1):
                if rules[individual, rule, 0] < 0:
                    continue
                for row in range(len(fires)):
                    fires[row] = True
                while at >= 0 and not 0 <= conditions[individual, at, RULE] < rule:
                    if conditions[individual, at, RULE] == rule:
                        _narrow(conditions[individual, at], values, first, fires)
                    at -= 1
                for action in range(len(ranges)):
                    number, given = rules[individual, rule, 1 + action], result[individual, action, first:]
                    if number == number:
                        for row in range(len(fires)):
                            amounts[row] = number
                        _add_terms(terms, rule, action, ranges[action], values, first, amounts)
                        for row in range(len(fires)):
                            given[row] = amounts[row] if fires[row] else given[row]


@borrowing
def _add_terms(
    addends: Array, rule: int, action: int, limits: Array, values: Array, first: int, amounts: Array
) -> None:
    """Add one rule's formula for one action, for the rows from `first` on."""
    computed = False
    for at in range(len(addends)):
        if addends[at, 0] == rule and addends[at, 1] == action:
            computed, column, factor = True, values[int(addends[at, 2]), first:], addends[at, 3]
            for row in range(len(amounts)):
                amounts[row] += factor * column[row] if column[row] == column[row] else 0.0
    if computed:
        low, high, whole = limits[0], limits[1], limits[2]
        for row in range(len(amounts)):
            amounts[row] = min(high, max(low, np.floor(amounts[row] + 0.5) if whole else amounts[row]))
