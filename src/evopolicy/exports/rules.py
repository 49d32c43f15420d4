"""A rule set as a program: `genomes.rules.program`, from its plain description."""

import operator
from collections.abc import Callable
from functools import reduce

from evopolicy.exports.contexts import Nullable, as_number
from evopolicy.exports.program import FALSE, Value, among, clip, every, floor, value_of, where
from evopolicy.genomes.rules.description import (
    Description,
    PlainCondition,
    PlainOperand,
    PlainRule,
)
from evopolicy.spaces import ActionSpace

_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": Value.equals,
    "!=": lambda left, right: ~left.equals(right),
}


def rule_actions(rules: Description, space: ActionSpace, cell: Callable[[str, int], Nullable]) -> list[Value]:
    """Each action's amount, or its level's position. `cell(column, lag)` is a column's value some steps ago."""
    numbers: dict[int, Value] = {}
    for own in rules.lists:
        for rule in reversed(own.rules):
            fires = every(_holds(condition, cell) for condition in rule.conditions)
            for action, number in zip(own.actions, rule.then, strict=True):
                said = _amount(number, rule, action, space, cell)
                numbers[action] = where(fires, said, numbers.get(action, said))
    return [numbers[action] for action in range(len(space.actions))]


def _holds(condition: PlainCondition, cell: Callable[[str, int], Nullable]) -> Value:
    def raised(operand: PlainOperand) -> Value:
        return reduce(operator.mul, [as_number(cell(operand.column, operand.lag))] * operand.power)

    left, right = cell(condition.left.column, condition.left.lag), condition.right
    if condition.test.endswith("NULL"):
        return left.gap if condition.test == "IS NULL" else ~left.gap
    if condition.test.endswith("IN"):
        if left.kind == "boolean":
            listed = where(left.value, "true" in condition.keys, "false" in condition.keys)
        else:
            listed = among(left.value, condition.keys)
        return ~left.gap & (listed if condition.test == "IN" else ~listed)
    bound = condition.factor * raised(right) + condition.value if right else value_of(condition.value)
    gap = left.gap | (cell(right.column, right.lag).gap if right else FALSE)
    return ~gap & _COMPARISONS[condition.test](raised(condition.left), bound)


def _amount(
    number: float, rule: PlainRule, index: int, space: ActionSpace, cell: Callable[[str, int], Nullable]
) -> Value:
    action, amount = space.actions[index], value_of(number)
    if action.discrete:
        return value_of(action.levels.index(number))
    addends = [(each.factor, cell(each.column, 0)) for each in rule.addends if each.action == index]
    for factor, own in addends:
        amount += where(own.gap, 0, factor * as_number(own))
    if not addends:
        return amount
    return clip(floor(amount + 0.5) if action.kind == "integer" else amount, action.low, action.high)
