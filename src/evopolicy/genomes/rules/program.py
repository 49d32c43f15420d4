"""Rule sets as flat arrays, and the kernel that runs a population of them.

Each array is (individuals, entries, fields), padded with -1. Values are float64 (slots, rows) in their
own units, where the slot of a column is `lag * columns + column`.
"""

from collections.abc import Sequence

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.genomes.rules.grammar import (
    ABOVE,
    AMONG,
    AT_LEAST,
    AT_MOST,
    BELOW,
    EQUAL,
    MISSING,
    NOT_AMONG,
    PRESENT,
    UNEQUAL,
    Addend,
    Condition,
    Operand,
    Rule,
    RuleList,
    RuleSet,
    Then,
    Vocabulary,
)
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Population
from evopolicy.threads import spread

# The fields of "conditions". A float64 holds only half of the 64 bits of a set of labels.
RULE, TEST, LEFT, LEFT_POWER, RIGHT, RIGHT_POWER, FACTOR, VALUE, LOW_LABELS, HIGH_LABELS = range(10)
# "rules" has the list's size (in its first rule only), then each action's number or NaN.
# "addends" has the rule, then an Addend.
_BLOCK = 512


def pack(rule_sets: Sequence[RuleSet], vocabulary: Vocabulary) -> Population:
    width, actions = len(vocabulary.columns), len(vocabulary.space.actions)
    conditions: list[list[Sequence[float]]] = [[] for _ in rule_sets]
    rules: list[list[Sequence[float]]] = [[] for _ in rule_sets]
    addends: list[list[Sequence[float]]] = [[] for _ in rule_sets]
    for index, rule_set in enumerate(rule_sets):
        for rule_list in rule_set:
            for place, (tests, then) in enumerate(rule_list.rules):
                number, numbers = len(rules[index]), dict(zip(rule_list.actions, then.numbers, strict=True))
                conditions[index] += [_fields(number, test, width) for test in tests]
                addends[index] += [(number, *addend) for addend in then.addends]
                rules[index].append(
                    [0 if place else rule_list.size, *(numbers.get(a, np.nan) for a in range(actions))]
                )
    return {
        "conditions": _padded(conditions, HIGH_LABELS + 1),
        "rules": _padded(rules, 1 + actions),
        "addends": _padded(addends, 4),
    }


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
        [entry for entry in population[name][index].tolist() if entry[0] >= 0]
        for name in ("conditions", "rules", "addends")
    )

    def operand(slot: float, power: float) -> Operand:
        return Operand(int(slot) % width, int(slot) // width, int(power))

    by_rule: list[list[Condition]] = [[] for _ in rules]
    for rule, test, left, left_power, right, right_power, factor, value, low, high in conditions:
        other = operand(right, right_power) if right >= 0 else None
        labels = int(low) | int(high) << 32
        by_rule[int(rule)].append(
            Condition(operand(left, left_power), int(test), value, other, factor, labels)
        )
    lists: dict[tuple[int, ...], list[Rule]] = {}
    for place, (tests, (_, *numbers)) in enumerate(zip(by_rule, rules, strict=True)):
        actions = tuple(action for action, number in enumerate(numbers) if number == number)
        added = tuple(
            Addend(int(a), int(column), factor) for rule, a, column, factor in addends if rule == place
        )
        lists.setdefault(actions, []).append(
            Rule(tuple(tests), Then(tuple(numbers[a] for a in actions), added))
        )
    return tuple(RuleList(actions, tuple(listed)) for actions, listed in lists.items())


def tunable(population: Population) -> Arrays:
    """Masks of the thresholds and factors in a population's arrays."""
    conditions, addends = population["conditions"], population["addends"]
    in_conditions, in_addends = np.zeros(conditions.shape, bool), np.zeros(addends.shape, bool)
    in_conditions[:, :, VALUE] = (conditions[:, :, RULE] >= 0) & (conditions[:, :, TEST] < AMONG)
    in_conditions[:, :, FACTOR] = conditions[:, :, RIGHT] >= 0
    in_addends[:, :, -1] = addends[:, :, RULE] >= 0
    return {"conditions": in_conditions, "addends": in_addends}


def check(population: Population, vocabulary: Vocabulary) -> None:
    """Refuse arrays that are not rule sets. The kernel checks no index, and a run's files can be edited."""
    width, count = len(vocabulary.columns), len(population.get("rules", ()))
    fields = {"conditions": HIGH_LABELS + 1, "rules": 1 + len(vocabulary.space.actions), "addends": 4}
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
    space = vocabulary.space
    arrays = [np.ascontiguousarray(population[name]) for name in ("conditions", "rules", "addends")]
    result = np.empty((len(arrays[0]), len(space.actions), values.shape[2]))
    ranges = np.array(
        [(action.low, action.high, action.kind == "integer") for action in space.actions], float
    )
    spread(_run, values.shape[2], *arrays, ranges, values, result, grain=_BLOCK)
    return result


def holds(condition: Condition, values: Array, width: int) -> Array:
    """(rows,) where one condition holds."""
    result = np.ones(values.shape[1], np.bool_)
    _narrow(np.array(_fields(0, condition, width), float), values, 0, result)
    return result


@kernel
def _narrow(condition: Array, values: Array, first: int, kept: Array) -> None:
    """Clear `kept` where the condition fails, for the rows from `first` on."""
    test, left = int(condition[TEST]), values[int(condition[LEFT]), first:]
    if test >= MISSING:
        for row in range(len(kept)):
            kept[row] &= (left[row] == left[row]) == (test == PRESENT)
    elif test >= AMONG:
        labels = int(condition[LOW_LABELS]) | int(condition[HIGH_LABELS]) << 32
        for row in range(len(kept)):
            listed = left[row] >= 0 and labels >> int(left[row]) & 1 == 1
            kept[row] &= (left[row] == left[row]) & (listed != (test == NOT_AMONG))
    else:
        less, more = test in (BELOW, AT_MOST, UNEQUAL), test in (ABOVE, AT_LEAST, UNEQUAL)
        same = test in (AT_MOST, AT_LEAST, EQUAL)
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
def _run(
    start: int,
    stop: int,
    conditions: Array,
    rules: Array,
    addends: Array,
    ranges: Array,
    observed: Array,
    result: Array,
) -> None:
    marks, numbers = np.empty(_BLOCK, np.bool_), np.empty(_BLOCK)
    for first in range(start, stop, _BLOCK):
        fires, amounts = marks[: stop - first], numbers[: stop - first]
        for individual in range(len(rules)):
            values = observed[min(individual, len(observed) - 1)]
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
                        _fill(
                            number, addends[individual], rule, action, ranges[action], values, first, amounts
                        )
                        for row in range(len(fires)):
                            given[row] = amounts[row] if fires[row] else given[row]


@borrowing
def _fill(
    number: float,
    addends: Array,
    rule: int,
    action: int,
    limits: Array,
    values: Array,
    first: int,
    amounts: Array,
) -> None:
    """What one rule says of one action, for the rows from `first` on."""
    for row in range(len(amounts)):
        amounts[row] = number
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
