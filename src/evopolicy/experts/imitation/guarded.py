"""Rule sets inside the guard and the requirements, reworded to say what they really prescribe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evopolicy.experts.imitation.options import amended
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.grammar import UNCHANGED, Rule, RuleList, RuleSet, Then, tidied
from evopolicy.genomes.rules.rounding import shortest
from evopolicy.policies.projection import INFEASIBLE, POLICY
from evopolicy.policies.table_policy import Restrict, overridden
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

# Of a rule's rows. An amount that fewer get is where a moving bound happened to be, and new rows go past it.
_PLATEAU = 0.02


class Prescribed(NamedTuple):
    actions: Array  # (actions, rows)
    moved: Array  # where that is not what the rules say
    statuses: Array  # (rows,)


@dataclass(frozen=True)
class Guarded:
    coverage: Coverage
    restrict: Restrict  # for the same rows
    before: Array | None = None  # (actions, rows) of a policy that the rules only amend

    @property
    def _space(self) -> ActionSpace:
        return self.coverage.vocabulary.space

    def prescribed(self, rule_set: RuleSet) -> Prescribed:
        said = amended(self.coverage.actions([rule_set]), self.before)[0]
        taken, statuses = (own[0] for own in self.restrict(self._space.outputs_for(said[None])))
        moved = self._differ(said, taken) | (statuses == INFEASIBLE)
        return Prescribed(np.where(moved, taken, said), moved, statuses)

    def reworded(self, rule_set: RuleSet) -> tuple[RuleSet, Prescribed]:
        """It prescribes the same on these rows, is no larger, and its own word stands on as many as possible."""
        given = self.prescribed(rule_set)
        if not given.moved.any():
            return rule_set, given
        layouts = dict.fromkeys([rule_set, _joined(rule_set) if self.before is None else rule_set])
        tries = [self._restated(_ends, *self._restated(_commonest, own, given)) for own in layouts]
        best, now = min(tries, key=lambda each: each[1].moved.sum())
        return (best if best == rule_set else tuple(map(tidied, best))), now

    def _differ(self, ours: Array, theirs: Array) -> Array:
        return overridden(self._space, ours[None], theirs[None], np.full((1, ours.shape[1]), POLICY))[0]

    def _restated(
        self,
        restate: Callable[[ActionSpace, RuleList, Then, Array], Then],
        rule_set: RuleSet,
        given: Prescribed,
    ) -> tuple[RuleSet, Prescribed]:
        """All overridden rules are restated at once. Those that then change a row's action are taken back."""
        thens: dict[tuple[int, int], Then] = {}
        rows = {}
        for number, own in enumerate(rule_set):
            deciders, actions = self.coverage.deciders(own), list(own.actions)
            for place, rule in enumerate(own.rules):
                rows[number, place] = decided = (deciders == place) & (given.statuses == POLICY)
                if UNCHANGED not in rule.then.numbers and given.moved[actions][:, decided].any():
                    then = restate(self._space, own, rule.then, given.actions[actions][:, decided])
                    thens |= {(number, place): then} if then != rule.then else {}
        while thens:
            trial = tuple(
                own.with_rules(
                    [Rule(rule.conditions, thens.get((n, p), rule.then)) for p, rule in enumerate(own.rules)]
                )
                for n, own in enumerate(rule_set)
            )
            now = self.prescribed(trial)
            changed = self._differ(given.actions, now.actions)
            harmless = {at: then for at, then in thens.items() if not changed[:, rows[at]].any()}
            if len(harmless) == len(thens):
                return trial, now
            thens = harmless
        return rule_set, given


def _commonest(space: ActionSpace, own: RuleList, then: Then, taken: Array) -> Then:
    """The combination that most of the rule's rows get."""
    combinations, counts = np.unique(taken, axis=1, return_counts=True)
    if counts.max() < _PLATEAU * counts.sum():
        return then
    pairs = zip(own.actions, combinations[:, counts.argmax()].tolist(), strict=True)
    return Then(tuple(shortest(space.actions[index], number) for index, number in pairs))


def _ends(space: ActionSpace, own: RuleList, then: Then, taken: Array) -> Then:
    """Action by action: the one value that all rows get, or the end of their range that the rule overshoots."""
    numbers, addends = list(then.numbers), then.addends
    for place, (index, amounts) in enumerate(zip(own.actions, taken, strict=True)):
        action, end = space.actions[index], float(np.clip(numbers[place], amounts.min(), amounts.max()))
        share = np.mean(amounts == end)
        ranged = action.kind != "choice" and not then.formula(index) and share >= _PLATEAU
        if action.kind != "share" and (share == 1 or ranged):
            numbers[place] = shortest(action, end)
            addends = tuple(addend for addend in addends if addend.action != index)
    return Then(tuple(numbers), addends)


def _joined(rule_set: RuleSet) -> RuleSet:
    """With each ALWAYS moved into the longest list, since the guard allows actions only in combinations."""
    host = max(rule_set, key=lambda own: len(own.rules))
    guests = [own for own in rule_set if len(own.rules) == 1 and own is not host]
    actions = [action for own in (host, *guests) for action in own.actions]

    def together(then: Then) -> Then:
        thens = [then, *(own.rules[0].then for own in guests)]
        numbers = sorted(zip(actions, (number for each in thens for number in each.numbers), strict=True))
        addends = sorted((addend for each in thens for addend in each.addends), key=lambda each: each.action)
        return Then(tuple(number for _, number in numbers), tuple(addends))

    joined = RuleList(
        tuple(sorted(actions)), tuple(Rule(tests, together(then)) for tests, then in host.rules)
    )
    return tuple(sorted([joined, *(own for own in rule_set if own is not host and own not in guests)]))
