"""Printing a rule set so that it says what is really prescribed, once the guard and the requirements have acted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evopolicy.experts.imitation.training_set import amended
from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import Condition, Operand, Rule, RuleList, RuleSet, Then
from evopolicy.genomes.rules.program import Coverage
from evopolicy.genomes.rules.rounding import shortest
from evopolicy.genomes.rules.text import MOST_LISTED, Line, list_lines, range_of
from evopolicy.policies.projection import INFEASIBLE, POLICY
from evopolicy.policies.table_policy import Restrict, overridden
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

# Of a rule's rows. An amount that fewer get is where a moving bound happened to be, and new rows go past it.
_PLATEAU = 0.02


class GuardedActions(NamedTuple):
    actions: Array  # (actions, rows)
    moved: Array  # where that is not what the rules say
    statuses: Array  # (rows,)


Restate = Callable[[ActionSpace, list[int], Then, Array], Then]  # from what a rule's rows really get
Reworded = tuple[RuleSet, GuardedActions]


@dataclass(frozen=True)
class Guarded:
    coverage: Coverage
    restrict: Restrict  # for the same rows
    base: Array | None = None  # (actions, rows) of a policy that the rules only amend

    def prescribed(self, rule_set: RuleSet) -> GuardedActions:
        space = self.coverage.vocabulary.space
        said = amended(self.coverage.actions([rule_set]), self.base)[0]
        (taken,), (statuses,) = self.restrict(space.outputs_for(said[None]))
        moved = self._differ(said, taken) | (statuses == INFEASIBLE)
        return GuardedActions(np.where(moved, taken, said), moved, statuses)

    def reworded(self, rule_set: RuleSet) -> Reworded:
        """It prescribes the same on these rows, is no larger, and is overridden on as few as possible."""
        given = self.prescribed(rule_set)
        if not given.moved.any():
            return rule_set, given
        layouts = dict.fromkeys([rule_set, _joined(rule_set) if self.base is None else rule_set])
        tries = [self._restated(_ends, *self._restated(_commonest, each, given)) for each in layouts]
        best, now = min(tries, key=lambda each: each[1].moved.sum())
        return (best if best == rule_set else tuple(map(grammar.tidied, best))), now

    def _differ(self, ours: Array, theirs: Array) -> Array:
        statuses = np.full((1, ours.shape[1]), POLICY)
        return overridden(self.coverage.vocabulary.space, ours[None], theirs[None], statuses)[0]

    def _restated(self, restate: Restate, rule_set: RuleSet, given: GuardedActions) -> Reworded:
        """All overridden rules are restated at once. Those that then change a row's action are taken back."""
        space, edits = self.coverage.vocabulary.space, []
        for number, rule_list in enumerate(rule_set):
            deciders, actions = self.coverage.deciders(rule_list), list(rule_list.actions)
            for place, (conditions, then) in enumerate(rule_list.rules):
                decided = (deciders == place) & (given.statuses == POLICY)
                if grammar.UNCHANGED not in then.numbers and given.moved[actions][:, decided].any():
                    new = restate(space, actions, then, given.actions[actions][:, decided])
                    edits += [(number, place, Rule(conditions, new), decided)] * (new != then)
        while edits:
            rules = [list(rule_list.rules) for rule_list in rule_set]
            for number, place, rule, _ in edits:
                rules[number][place] = rule
            now = self.prescribed(trial := tuple(map(RuleList.with_rules, rule_set, rules, strict=True)))
            changed = self._differ(given.actions, now.actions)
            harmless = [edit for edit in edits if not changed[:, edit[-1]].any()]
            if len(harmless) == len(edits):
                return trial, now
            edits = harmless
        return rule_set, given


def _commonest(space: ActionSpace, actions: list[int], then: Then, taken: Array) -> Then:
    """The combination that most of the rule's rows get."""
    combinations, counts = np.unique(taken, axis=1, return_counts=True)
    if counts.max() < _PLATEAU * counts.sum():
        return then
    pairs = zip(actions, combinations[:, counts.argmax()].tolist(), strict=True)
    return Then(tuple(shortest(space.actions[index], number) for index, number in pairs))


def _ends(space: ActionSpace, actions: list[int], then: Then, taken: Array) -> Then:
    """Action by action: the one value that all rows get, or the end of their range that the rule overshoots."""
    numbers, addends = list(then.numbers), then.addends
    for place, (index, amounts) in enumerate(zip(actions, taken, strict=True)):
        action, end = space.actions[index], float(np.clip(numbers[place], amounts.min(), amounts.max()))
        share = np.mean(amounts == end)
        ranged = action.kind != "choice" and not then.formula(index) and share >= _PLATEAU
        if action.kind != "share" and (share == 1 or ranged):
            numbers[place] = shortest(action, end)
            addends = tuple(addend for addend in addends if addend.action != index)
    return Then(tuple(numbers), addends)


def _joined(rule_set: RuleSet) -> RuleSet:
    """With each ALWAYS moved into the longest list, since the guard allows actions only in combinations."""
    host = max(rule_set, key=lambda each: len(each.rules))
    guests = [each for each in rule_set if len(each.rules) == 1 and each is not host]
    actions = [action for each in (host, *guests) for action in each.actions]

    def together(then: Then) -> Then:
        thens = [then, *(each.rules[0].then for each in guests)]
        numbers = sorted(zip(actions, (number for each in thens for number in each.numbers), strict=True))
        addends = sorted((addend for each in thens for addend in each.addends), key=lambda each: each.action)
        return Then(tuple(number for _, number in numbers), tuple(addends))

    rules = tuple(Rule(conditions, together(then)) for conditions, then in host.rules)
    others = [each for each in rule_set if each is not host and each not in guests]
    return tuple(sorted([RuleList(tuple(sorted(actions)), rules), *others]))


def measured_lines(
    rule_set: RuleSet,
    coverage: Coverage,
    given: GuardedActions | None = None,
    rows: slice = slice(None),
    guarded_by: Coverage | None = None,
) -> tuple[tuple[Line, ...], ...]:
    """With the share of `rows` that each rule decides, and what is `given` where its word does not stand.

    `guarded_by` has the same rows in all the columns that the guard reads, which may tell who gets what.
    """
    lists, vocabulary = [], coverage.vocabulary
    at_an_end = (coverage.actions([rule_set]) == vocabulary.space.bounds[:, :, None]).max(axis=0)
    for rule_list in rule_set:
        actions = list(rule_list.actions)
        decided = coverage.deciders(rule_list) == np.arange(len(rule_list.rules))[:, None]
        wishes = {
            (place, action)
            for place, its in enumerate(decided)
            for action in actions
            if given and 2 * given.moved[action, its].sum() > its.sum()
        }
        lines = list_lines(rule_list, vocabulary, wishes)
        for place, its in enumerate(decided, len(lines) - len(rule_list.rules)):
            lost = given and its & given.moved[actions].any(axis=0)
            lines[place] = Line(
                text=lines[place].text,
                share=float(its[rows].mean()),
                overridden=None if lost is None else float(lost[rows].mean()),
                instead=_instead(given, actions, its, guarded_by or coverage) if given else "",
                note=lines[place].note if at_an_end[actions][:, its].any() else "",
            )
        lists.append(tuple(lines))
    return tuple(lists)


def _instead(given: GuardedActions, actions: list[int], decided: Array, coverage: Coverage) -> str:
    feasible = decided & (given.statuses != INFEASIBLE)
    moved = [action for action in actions if given.moved[action, feasible].any()]
    rows = feasible & given.moved[moved].any(axis=0)
    parts = _by_label(moved, given.actions[moved], rows, feasible, coverage) if moved else []
    return "; or ".join(parts + ["nothing feasible"] * bool((decided != feasible).any()))


def _by_label(actions: list[int], taken: Array, rows: Array, decided: Array, coverage: Coverage) -> list[str]:
    """What `rows` get, and for which labels if one column tells that of all the `decided` rows."""
    vocabulary = coverage.vocabulary
    combinations, combination = np.unique(taken[:, rows], axis=1, return_inverse=True)
    for column, labels in enumerate(coverage.values if combinations.shape[1] <= MOST_LISTED else ()):
        if not vocabulary.columns[column].keys or not (labels[rows] >= 0).all():
            continue
        sets = [np.unique(labels[rows][combination.ravel() == each]) for each in range(combinations.shape[1])]
        if sum(np.isin(labels[decided], each).sum() for each in sets) == rows.sum():
            masks = (sum(1 << int(bit) for bit in each) for each in sets)
            whom = (Condition(Operand(column), grammar.AMONG, labels=mask) for mask in masks)
            return [range_of(actions, each[:, None], vocabulary, next(whom)) for each in combinations.T]
    return [range_of(actions, taken[:, rows], vocabulary)]
