"""A rule set as a program."""

import operator
from collections.abc import Callable
from functools import reduce

from evopolicy.exports.contexts import Nullable, as_number
from evopolicy.exports.program import FALSE, Value, among, clip, every, floor, value_of, where
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import AMONG, MISSING, Condition, Operand, Then
from evopolicy.search.parts import Population

# In the order of `grammar.SYMBOLS`.
_COMPARISONS: tuple[Callable[[Value, Value], Value], ...] = (
    operator.lt,
    operator.le,
    operator.gt,
    operator.ge,
    Value.equals,
    lambda a, b: ~a.equals(b),
)


def rule_actions(
    genome: RulesGenome, individual: Population, read: Callable[[int, int], Nullable]
) -> list[Value]:
    """Each action's amount, or its level's position. `read(column, lag)` is a column's value some steps ago."""
    columns, actions = genome.vocabulary.columns, genome.vocabulary.space.actions

    def raised(operand: Operand) -> Value:
        return reduce(operator.mul, [as_number(read(operand.column, operand.lag))] * operand.power)

    def holds(condition: Condition) -> Value:
        left, test, value, right, factor, labels = condition
        cell = read(left.column, left.lag)
        if test >= MISSING:
            return cell.gap if test == MISSING else ~cell.gap
        if test >= AMONG:
            keys = [key for bit, key in enumerate(columns[left.column].keys) if labels >> bit & 1]
            is_truth = cell.kind == "boolean"
            listed = (
                where(cell.value, "true" in keys, "false" in keys) if is_truth else among(cell.value, keys)
            )
            return ~cell.gap & (listed if test == AMONG else ~listed)
        bound = factor * raised(right) + value if right else value_of(value)
        gap = cell.gap | (read(right.column, right.lag).gap if right else FALSE)
        return ~gap & _COMPARISONS[test](raised(left), bound)

    def amount_of(index: int, number: float, then: Then) -> Value:
        action, amount = actions[index], value_of(number)
        if action.discrete:
            return value_of(action.levels.index(number))
        if not then.formula(index):
            return amount
        for _, column, factor in then.formula(index):
            amount += where(read(column, 0).gap, 0, factor * as_number(read(column, 0)))
        return clip(floor(amount + 0.5) if action.kind == "integer" else amount, action.low, action.high)

    numbers: dict[int, Value] = {}
    for rule_list in genome.unpack(individual)[0]:
        for conditions, then in reversed(rule_list.rules):
            fires = every(map(holds, conditions))
            for index, number in zip(rule_list.actions, then.numbers, strict=True):
                said = amount_of(index, number, then)
                numbers[index] = where(fires, said, numbers.get(index, said))
    return [numbers[index] for index in range(len(actions))]
