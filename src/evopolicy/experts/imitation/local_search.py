"""Improves a newborn rule list before it is judged: the best action for each rule, and for a few
conditions the best replacement of all. Evolution is then left to find only the structure.
"""

from random import Random

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.experts.imitation.options import Options
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.experts.imitation.views import GAP, GAPS, INSIDE, NO_GAPS, OUTSIDE, OVER, UNDER, Views
from evopolicy.genomes.rules.grammar import Condition, Rule, RuleList
from evopolicy.runs.record import Array

_A_LABEL = 0.001  # what a label must earn to be listed
_ANY_CONDITION = 0.001
_REVISITED = 2  # old conditions a child
_WITH_PAIRS, _SPROUTING = 0.35, 0.4  # shares of the children
_ROWS_TO_SPROUT_FROM = 24


class LocalSearch:
    def __init__(
        self, training_set: TrainingSet, views: Views, options: Options, most: int, rng: Generator
    ) -> None:
        self.most = most
        self.coverage, self.views, self.options = training_set.coverage, views, options
        self.random = Random(int(rng.integers(2**63)))
        self._costs = np.ascontiguousarray(training_set.costs(options.actions(training_set)).T, np.float32)
        self._positions = {then: position for position, then in enumerate(options.thens)}
        self._amends = training_set.before is not None  # then the last rule is always the last option
        self._chosen: set[Condition] = set()
        self._costs_of: dict[RuleList, float] = {}

    def cost(self, own: RuleList) -> float:
        """Of a list that `improve` returned."""
        return self._costs_of[own]

    def improve(self, own: RuleList) -> RuleList:
        conditions = [list(rule.conditions) for rule in own.rules]
        anything = self.random.randrange(len(self._positions))
        picks = np.array([self._positions.get(rule.then, anything) for rule in own.rules])
        fires = np.array([self.coverage.fires(each) for each in conditions])
        if own.size + 2 <= self.most and self.random.random() < _SPROUTING:
            fires, picks = self._sprout(conditions, fires, picks)
        views = len(self.views.views) if self.random.random() < _WITH_PAIRS else self.views.singles

        def revisit(places: list[tuple[int, Condition]]) -> float:
            for rule, condition in places:
                if condition in conditions[rule]:
                    conditions[rule].remove(condition)
                    conditions[rule] += self._replacement(
                        fires, rule, conditions[rule], condition, picks, views
                    )
                    fires[rule] = self.coverage.fires(conditions[rule])
            sums = _option_sums(fires, self._costs)
            picks[:] = sums.argmin(axis=1)
            picks[-1] = len(self._positions) - 1 if self._amends else picks[-1]
            return float(sums[np.arange(len(picks)), picks].sum())

        def places() -> list[tuple[int, Condition]]:
            return [(rule, each) for rule, some in enumerate(conditions) for each in some]

        revisit([place for place in places() if place[1] not in self._chosen])
        cost = revisit(self.random.sample(places(), min(_REVISITED, len(places()))))
        rules = (
            Rule(tuple(some), self.options.thens[pick]) for some, pick in zip(conditions, picks, strict=True)
        )
        improved = self.coverage.pruned(RuleList(own.actions, tuple(rules)))
        self._costs_of[improved] = cost
        return improved

    def _sprout(self, conditions: list[list[Condition]], fires: Array, picks: Array) -> tuple[Array, Array]:
        """Insert a rule that gives a badly served row its best option.

        Its first conditions are chosen as if harm counted little, since each alone may do more harm than good.
        """
        rows = [self.random.randrange(self.coverage.rows) for _ in range(_ROWS_TO_SPROUT_FROM)]
        deciders, costs = fires[:, rows].argmax(axis=0), self._costs[rows]
        worst = int((costs[np.arange(len(rows)), picks[deciders]] - costs.min(axis=1)).argmax())
        at = self.random.randint(0, int(deciders[worst]))
        fires, picks = np.insert(fires, at, True, axis=0), np.insert(picks, at, costs[worst].argmin())
        found: list[Condition] = []
        for harm in (0.05, 0.3, 1.0)[self.random.randrange(2) :]:
            sums, reached = np.zeros((self.views.singles, GAP + 1)), self.coverage.fires(found)
            everywhere, _ = _bin_changes(
                fires, at, reached, reached, picks, self._costs, self.views.bins, sums, harm
            )
            best, view, form, cut, labels = _best_cut(sums, self.views.penalties, self.views.labels)
            if best < min(0, everywhere - _ANY_CONDITION):
                found.append(self.views.condition(view, form, cut, int(labels)))
        if not found:
            return np.delete(fires, at, axis=0), np.delete(picks, at)
        conditions.insert(at, found)
        fires[at] = self.coverage.fires(found)
        return fires, picks

    def _replacement(
        self, fires: Array, rule: int, others: list[Condition], old: Condition, picks: Array, views: int
    ) -> list[Condition]:
        """The best condition to stand beside the rule's `others`; none if it does as well without."""
        sums = np.zeros((views, GAP + 1))
        reached, held = self.coverage.fires(others), self.coverage.holds(old)
        everywhere, now = _bin_changes(
            fires, rule, reached, held, picks, self._costs, self.views.bins, sums, 1.0
        )
        best, view, form, cut, labels = _best_cut(sums, self.views.penalties, self.views.labels)
        if others and everywhere < min(best, now) + _ANY_CONDITION:
            return []
        # A condition that evolution made, and that no view offers, stays if it does better.
        new = (
            old
            if best >= 0 or (old.right and now + 0.01 < best)
            else self.views.condition(view, form, cut, int(labels))
        )
        self._chosen.add(new)
        return [new]


@kernel
def _option_sums(fires: Array, costs: Array) -> Array:
    """(rules, options) the cost of each option on the rows that each rule decides."""
    sums = np.zeros((len(fires), costs.shape[1]), np.float32)
    for row in range(len(costs)):
        rule = _first_firing(fires, 0, row)
        for option in range(costs.shape[1]):
            sums[rule, option] += costs[row, option]
    return sums


@borrowing
def _first_firing(fires: Array, rule: int, row: int) -> int:
    while not fires[rule, row]:
        rule += 1
    return rule


@kernel
def _bin_changes(
    fires: Array,
    rule: int,
    reached: Array,
    held: Array,
    picks: Array,
    costs: Array,
    bins: Array,
    sums: Array,
    harm: float,
) -> tuple[float, float]:
    """Sum by bin how the cost changes where the rule decides instead of a later one. Also return that
    change over all the rows that it could take, and over those where `held`. A rise counts `harm` times.
    """
    everywhere, now = 0.0, 0.0
    for row in range(len(costs)):
        if reached[row] and _first_firing(fires, 0, row) >= rule:
            change = costs[row, picks[rule]] - costs[row, picks[_first_firing(fires, rule + 1, row)]]
            change *= harm if change > 0 else 1.0
            everywhere += change
            now += change * held[row]
            for view in range(len(sums)):
                sums[view, bins[row, view]] += change
    return everywhere, now


@kernel
def _best_cut(sums: Array, penalties: Array, labels: Array) -> tuple[float, int, int, int, np.uint64]:
    """The least change with its penalty, and its (view, form, cut, labels)."""
    none = np.uint64(0)
    best = (np.inf, 0, 0, 0, none)
    for view in range(len(sums)):
        present, under = 0.0, 0.0
        for place in range(GAP):
            present += sums[view, place]
        for cut in range(penalties.shape[1]):
            under += sums[view, cut]
            for form, change in ((UNDER, under), (OVER, present - under)):
                if change + penalties[view, cut] < best[0]:
                    best = (change + penalties[view, cut], view, form + 0, cut, none)
        inside, outside, listed, left_out = -_A_LABEL, present - _A_LABEL / 2, none, none
        for label in range(labels[view]):
            change, bit = sums[view, label + 1], np.uint64(1) << np.uint64(label)
            if change < -_A_LABEL:
                inside, listed = inside + change + _A_LABEL, listed | bit
            if change > _A_LABEL:
                outside, left_out = outside - change + _A_LABEL, left_out | bit
        if listed and inside < best[0]:
            best = (inside, view, INSIDE, 0, listed)
        if left_out and outside < best[0]:
            best = (outside, view, OUTSIDE, 0, left_out)
        for form, change in ((GAPS, sums[view, GAP]), (NO_GAPS, present)):
            if sums[view, GAP] != 0 and change < best[0]:
                best = (change, view, form + 0, 0, none)
    return best
