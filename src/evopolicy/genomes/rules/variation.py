"""Creating, crossing and mutating rule sets, after EVOTER (Shahrzad, Hodjat and Miikkulainen)."""

from bisect import bisect_left
from random import Random

import numpy as np

from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import Condition, Operand, Rule, RuleList, RuleSet, Then, Vocabulary
from evopolicy.genomes.rules.rounding import clean, round_amount, round_ends, round_shares, round_step

_SHARE_PARTS = 20


def threshold(vocabulary: Vocabulary, left: Operand, value: float, below: bool) -> Condition:
    """`left < value` or `left >= value`, in the way that one says it of that column."""
    column = vocabulary.columns[left.column]
    if column.whole and left.power == 1 and column.cuts == (1.0,):
        return Condition(left, grammar.EQUAL, 0.0 if below else 1.0)
    if column.whole and below and value <= 20 and value.is_integer():
        return Condition(left, grammar.AT_MOST, value - 1)
    return Condition(left, grammar.BELOW if below else grammar.AT_LEAST, value)


def membership(vocabulary: Vocabulary, left: Operand, labels: int, inside: bool) -> Condition:
    """`left IN labels` or `left NOT IN labels`. A boolean is always tested with IN."""
    if vocabulary.columns[left.column].kind == "boolean" and not inside:
        return Condition(left, grammar.AMONG, labels=labels ^ 3)
    return Condition(left, grammar.AMONG if inside else grammar.NOT_AMONG, labels=labels)


class Variation:
    def __init__(self, vocabulary: Vocabulary, rng: np.random.Generator) -> None:
        self.vocabulary, self.columns, self.actions = vocabulary, vocabulary.columns, vocabulary.space.actions
        self.random = Random(int(rng.integers(2**63)))  # far quicker than NumPy for one number at a time
        self.usable = [index for index, column in enumerate(self.columns) if column.cuts or column.keys]
        self.numbers = [i for i in self.usable if self.columns[i].kind == "number" and self._spread(i) > 0]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def create(self, actions: tuple[int, ...]) -> RuleList:
        rules = [self.rule(actions) for _ in range(self.random.randint(1, 2))]
        return grammar.tidied(RuleList(actions, (*rules, Rule((), self.then(actions)))))

    def rule(self, actions: tuple[int, ...]) -> Rule:
        count = (1 + self.chance(0.3)) * bool(self.usable)
        return Rule(tuple(self.condition() for _ in range(count)), self.then(actions))

    def condition(self) -> Condition:
        left = self._operand(self.usable)
        column = self.columns[left.column]
        if column.gaps and self.chance(0.1):
            return Condition(left, self.random.choice((grammar.MISSING, grammar.PRESENT)))
        if column.keys:
            label = 1 << self.random.randrange(len(column.keys))
            return membership(self.vocabulary, left, label, self.chance(0.6))
        if left.column in self.numbers and self.chance(0.15):
            return self._paired(Condition(left, self.random.choice((grammar.BELOW, grammar.AT_LEAST))))
        return threshold(self.vocabulary, left, self.random.choice(column.cuts), self.chance(0.5))

    def then(self, actions: tuple[int, ...]) -> Then:
        numbers = {}
        for index in actions:
            action = self.actions[index]
            if action.discrete:
                allowed = [level for level in action.levels if action.low <= level <= action.high]
                numbers[index] = self.random.choice(allowed)
            else:
                numbers[index] = self._amount(index, self.random.uniform(*action.span))
        for mixture in self.vocabulary.space.mixtures:
            if mixture.members[0] in actions:
                parts = round_shares(np.array([self.random.expovariate(1) for _ in mixture.members]))
                numbers |= dict(zip(mixture.members, (parts / _SHARE_PARTS).tolist(), strict=True))
        return Then(tuple(numbers[index] for index in actions))

    def cross(self, first: RuleSet, second: RuleSet) -> RuleSet:
        """In one list: the other's whole, or a head of one's rules with a tail of the other's."""
        others = {rule_list.actions: rule_list for rule_list in second}
        place = self.random.randrange(len(first))
        rule_list = first[place]
        other = others.get(rule_list.actions, rule_list)
        if len(first) > 1 and self.chance(0.5):
            return _replaced(first, place, other)
        head = list(rule_list.rules[: self.random.randrange(len(rule_list.rules))])
        tail = list(other.rules[self.random.randrange(len(other.rules)) :])
        if head and len(tail) > 1 and self.chance(0.3):
            at = self.random.randrange(len(head))
            head[at] = Rule(head[at].conditions + tail.pop(0).conditions, head[at].then)
        return _replaced(first, place, rule_list.with_rules(head + tail))

    def mutate(self, rule_set: RuleSet) -> RuleSet:
        """Change the structure of one list."""
        place = self.random.randrange(len(rule_set))
        rule_list = rule_set[place]
        *rules, default = rule_list.rules
        at, kind = self.random.randrange(max(1, len(rules))), self.random.random()
        if not rules or kind < 0.3:
            rules.insert(self.random.randint(0, len(rules)), self.rule(rule_list.actions))
        elif kind < 0.4:
            del rules[at]
        elif kind < 0.48:
            rules.insert(self.random.randrange(len(rules)), rules.pop(at))
        elif kind < 0.55 and grammar.UNCHANGED not in default.then.numbers:
            # The other way round: the last rule's case becomes the default, which frees its place.
            last = rules.pop()
            flipped = self._opposite(self.random.choice(last.conditions))
            rules.insert(self.random.randint(0, len(rules)), Rule((flipped,), default.then))
            default = Rule((), last.then)
        elif kind < 0.62:
            rules.insert(at, Rule((*rules[at].conditions, self.condition()), self.then(rule_list.actions)))
        else:
            rules[at] = self._edited(rules[at], rule_list.actions)
        return _replaced(rule_set, place, rule_list.with_rules([*rules, default]))

    def nudge(self, rule_set: RuleSet) -> RuleSet:
        """Move one number a little, and keep the structure."""
        place = self.random.randrange(len(rule_set))
        rule_list = rule_set[place]
        if rule_list.formulas and self.chance(0.25):
            old = self.random.choice(self.random.choice(rule_list.formulas))
            new = old._replace(factor=self._scaled(old.factor))
            changed = [
                Rule(conditions, Then(numbers, tuple(new if term == old else term for term in addends)))
                for conditions, (numbers, addends) in rule_list.rules
            ]
            return _replaced(rule_set, place, rule_list.with_rules(changed))
        rules = list(rule_list.rules)
        conditions, then = rules[at := self.random.randrange(len(rules))]
        if conditions and self.chance(0.65):
            which = self.random.randrange(len(conditions))
            conditions = (*conditions[:which], self._shifted(conditions[which]), *conditions[which + 1 :])
        elif grammar.UNCHANGED not in then.numbers:
            then = self._moved(rule_list, then)
        rules[at] = Rule(conditions, then)
        return _replaced(rule_set, place, rule_list.with_rules(rules))

    def _edited(self, rule: Rule, actions: tuple[int, ...]) -> Rule:
        conditions, kind = list(rule.conditions), self.random.random()
        edited = conditions[at := self.random.randrange(len(conditions))]
        if kind < 0.15:
            return Rule(rule.conditions, self.then(actions))
        if kind < 0.55:
            conditions.append(self.condition())
        elif kind < 0.7 and len(conditions) > 1:
            del conditions[at]
        elif kind < 0.85 and edited.test <= grammar.AT_LEAST and edited.left.column in self.numbers:
            conditions[at] = self._reshaped(edited)
        else:
            conditions[at] = self.condition()
        return Rule(tuple(conditions), rule.then)

    def _operand(self, among: list[int]) -> Operand:
        lagged = self.vocabulary.lags and self.chance(0.3)
        column = self.random.choice(among)
        return Operand(column, self.random.randint(1, self.vocabulary.lags) if lagged else 0)

    def _spread(self, column: int) -> float:
        cuts = self.columns[column].cuts
        return cuts[-1 - len(cuts) // 6] - cuts[len(cuts) // 6] if cuts else 0.0

    def _paired(self, condition: Condition) -> Condition:
        left, right = condition.left, self._operand(self.numbers)
        if right[:2] == left[:2]:
            return condition
        factor = self._spread(left.column) ** left.power / self._spread(right.column)
        factor *= self.random.choice((-1, 1)) * self.random.lognormvariate(0, 0.7)
        return condition._replace(right=right, factor=1.0 if self.chance(0.2) else clean(factor, 1))

    def _reshaped(self, condition: Condition) -> Condition:
        """With another power or lag, or compared with another column, or no longer so."""
        left, right = condition.left, condition.right
        if self.chance(0.5):
            return condition._replace(right=None, factor=0.0) if right else self._paired(condition)
        power = self.random.randint(1, grammar.MOST_POWER)
        if right:
            factor = clean(condition.factor * self._spread(right.column) ** (right.power - power), 2)
            return condition._replace(right=right._replace(power=power), factor=factor)
        left = Operand(left.column, self._operand(self.numbers).lag, min(power, 2))
        value = clean(self.random.choice(self.columns[left.column].cuts) ** left.power, 2)
        return condition._replace(left=left, value=value)

    def _opposite(self, condition: Condition) -> Condition:
        if condition.test in (grammar.AMONG, grammar.NOT_AMONG):
            inside = condition.test != grammar.AMONG
            return membership(self.vocabulary, condition.left, condition.labels, inside)
        return condition._replace(test=grammar.OPPOSITE[condition.test])

    def _steps(self) -> int:
        return self.random.choice((-1, 1)) * (1 + int(self.random.expovariate(0.4)))

    def _scaled(self, factor: float) -> float:
        return clean(factor * self.random.lognormvariate(0, 0.2), 2)

    def _shifted(self, condition: Condition) -> Condition:
        left, column = condition.left, self.columns[condition.left.column]
        if condition.test in (grammar.AMONG, grammar.NOT_AMONG):
            labels = condition.labels ^ 1 << self.random.randrange(len(column.keys))
            return condition._replace(labels=labels) if labels and column.kind == "label" else condition
        if condition.test > grammar.AT_LEAST or not self._spread(left.column):
            return condition
        if condition.right and self.chance(0.5):
            return condition._replace(factor=self._scaled(condition.factor))
        if condition.right or left.power > 1:
            step = round_step(self._spread(left.column) ** left.power / 100)
            return condition._replace(value=clean(step * (round(condition.value / step) + self._steps())))
        at = bisect_left(column.cuts, condition.value + (condition.test == grammar.AT_MOST and column.whole))
        cut = column.cuts[min(max(at + self._steps(), 0), len(column.cuts) - 1)]
        return threshold(self.vocabulary, left, cut, condition.test <= grammar.AT_MOST)

    def _amount(self, index: int, near: float, steps: int = 0, bounded: bool = True) -> float:
        action = self.actions[index]
        amount, (low, high) = round_amount(action, near, steps=steps), round_ends(action)
        return min(max(amount, low), high) if bounded else amount

    def _moved(self, rule_list: RuleList, then: Then) -> Then:
        numbers = dict(zip(rule_list.actions, then.numbers, strict=True))
        action = self.actions[index := self.random.choice(rule_list.actions)]
        if mixture := self.vocabulary.mixture_of(index):
            giver, taker = self.random.sample(mixture.members, 2)
            moved = min(numbers[giver], 1 / _SHARE_PARTS)
            numbers[giver], numbers[taker] = clean(numbers[giver] - moved), clean(numbers[taker] + moved)
        elif action.kind == "ordered":
            at = action.levels.index(numbers[index]) + self.random.choice((-1, 1))
            numbers[index] = action.levels[min(max(at, 0), len(action.levels) - 1)]
        elif action.kind == "choice":
            numbers[index] = self.random.choice(action.levels)
        else:
            numbers[index] = self._amount(index, numbers[index], self._steps(), bounded=not then.addends)
        return Then(tuple(numbers.values()), then.addends)


def _replaced(rule_set: RuleSet, place: int, rule_list: RuleList) -> RuleSet:
    return (*rule_set[:place], grammar.tidied(rule_list), *rule_set[place + 1 :])
