"""Local search, the repair operator of a rule list: the best consequent for each rule, and for a few conditions
the best replacement, by histogram split finding as in gradient boosting. Evolution need only find the structure.
"""

from itertools import combinations
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, kernel
from evopolicy.experts.imitation.consequents import Consequents
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import Condition, Operand, Rule, RuleList
from evopolicy.genomes.rules.rounding import MOST_CUTS, clean, round_cuts
from evopolicy.genomes.rules.variation import membership, threshold
from evopolicy.runs.record import Array

GAP = MOST_CUTS + 1  # the last bin
UNDER, OVER, INSIDE, OUTSIDE, GAPS, NO_GAPS = range(6)
# What each must earn, as a share of a constant action's cost, to be worth being harder to read.
_A_CONDITION, _A_LABEL, _A_DIGIT, _A_POWER, _A_PAIR = 0.001, 0.001, 0.0012, 0.01, 0.005
_MOST_PLAIN, _MOST_PAIRS = 32, 10
_REVISITED = 2  # old conditions a child
_WITH_PAIRS, _GROWING = 0.35, 0.4  # shares of the children
_SEED_ROWS = 24


class _Feature(NamedTuple):
    """`left - factor * right`, as bins. A label's bin is its position plus 1, and 0 holds the other labels."""

    left: Operand
    right: Operand | None
    factor: float
    cuts: Array
    penalties: Array  # for each cut
    bins: Array  # (rows,)


class Splits:
    """The candidate conditions: columns, their squares and oblique pairs, each cut at every round threshold."""

    def __init__(self, training_set: TrainingSet) -> None:
        self._vocabulary, self._values = training_set.coverage.vocabulary, training_set.coverage.values
        columns, outputs_for = self._vocabulary.columns, training_set.space.outputs_for
        targets = outputs_for(training_set.targets).astype(float)
        if training_set.base is not None:
            targets = np.concatenate([targets, targets - outputs_for(training_set.base)])
        targets -= targets.mean(axis=1, keepdims=True)

        slots = range(len(self._values))
        plain = [self._split(Operand(slot % len(columns), slot // len(columns))) for slot in slots]
        if len(plain) > _MOST_PLAIN:
            plain = sorted(plain, key=lambda each: -_explained(each, targets))[:_MOST_PLAIN]
        numbers = [s for s in plain if columns[s.left.column].kind == "number" and len(s.cuts) > 8]
        signed = [each.left for each in numbers if each.cuts[4] < 0 < each.cuts[-5]]
        squares = [self._split(operand._replace(power=2)) for operand in signed]
        splits = plain + [each for each in squares if _explained(each, targets) > 0.03]
        self.singles = len(splits)  # those of one column, which come first
        if len(numbers) > 1:
            pairs = _telling_pairs(np.array([self._seen(each.left) for each in numbers]), targets)
            splits += [self._split(numbers[a].left, numbers[b].left, factor) for a, b, factor in pairs]

        self.splits, self._penalties = splits, np.full((len(splits), MOST_CUTS), np.inf)
        self.bins = np.empty((self._values.shape[1], len(splits)), np.uint8)
        for index, split in enumerate(splits):
            self._penalties[index, : len(split.cuts)], self.bins[:, index] = split.penalties, split.bins
        self._labels = np.array([len(columns[split.left.column].keys) for split in splits], int)

    def _seen(self, operand: Operand) -> Array:
        return self._values[operand.lag * len(self._vocabulary.columns) + operand.column] ** operand.power

    def _split(self, left: Operand, right: Operand | None = None, factor: float = 0.0) -> _Feature:
        column = self._vocabulary.columns[left.column]
        seen = self._seen(left) - factor * self._seen(right) if right else self._seen(left)
        ordered = seen[:0] if column.keys else seen
        cuts, fineness = round_cuts(np.floor(ordered) if column.kind == "date" else ordered)
        bins = np.where(np.isnan(seen), GAP, seen + 1 if column.keys else cuts.searchsorted(seen, "right"))
        penalties = _A_DIGIT * fineness + _A_POWER * (left.power > 1)
        penalties += _A_PAIR * (1 + (cuts != 0)) if right else 0
        return _Feature(left, right, factor, cuts, penalties, bins.astype(np.uint8))

    def best(self, histograms: Array, at_most: float) -> tuple[float, Condition | None]:
        """The least change in cost, with its penalty, and its condition if that change is below `at_most`."""
        change, index, form, cut, labels = _best_cut(histograms, self._penalties, self._labels)
        if not change < at_most:
            return change, None
        left, right, factor, cuts, *_ = self.splits[index]
        if form >= GAPS:
            return change, Condition(left, grammar.MISSING if form == GAPS else grammar.PRESENT)
        if form >= INSIDE:
            return change, membership(self._vocabulary, left, int(labels), form == INSIDE)
        if right is None:
            return change, threshold(self._vocabulary, left, float(cuts[cut]), form == UNDER)
        test = grammar.BELOW if form == UNDER else grammar.AT_LEAST
        return change, Condition(left, test, float(cuts[cut]), right, factor)


def _explained(split: _Feature, targets: Array) -> float:
    """The share of the targets' variance that lies between coarse bins, less what chance would give."""
    bins = split.bins // (1 + len(split.cuts) // 12)
    counts = np.bincount(bins)
    between = sum(np.sum(np.bincount(bins, target) ** 2 / np.maximum(counts, 1)) for target in targets)
    return float(between / (np.sum(targets**2) or 1.0) - np.count_nonzero(counts) / len(bins))


def _telling_pairs(numbers: Array, targets: Array) -> list[tuple[int, int, float]]:
    """(left, right, factor) along which a linear fit says that the targets move most."""
    spreads = np.nanstd(numbers, axis=1)
    standard = np.nan_to_num((numbers - np.nanmean(numbers, axis=1, keepdims=True)) / spreads[:, None])
    gram = standard @ standard.T / standard.shape[1] + 1e-3 * np.eye(len(numbers))
    strengths: dict[tuple[int, int, float], float] = {}
    for slopes in np.linalg.solve(gram, standard @ targets.T / standard.shape[1]).T:
        for left, right in combinations(np.argsort(-np.abs(slopes))[:4].tolist(), 2):
            if abs(slopes[right]) > 0.15 * np.abs(slopes).max():
                factor = -slopes[right] / slopes[left] * spreads[left] / spreads[right]
                for near, digits in ((factor, 2), (factor, 1)):
                    strengths[left, right, clean(near, digits)] = abs(slopes[left] * slopes[right])
    return sorted(strengths, key=lambda pair: -strengths[pair])[:_MOST_PAIRS]


class LocalSearch:
    def __init__(
        self, training_set: TrainingSet, splits: Splits, consequents: Consequents, most: int, rng: Generator
    ) -> None:
        self.coverage, self.consequents, self.most = training_set.coverage, consequents, most
        self.costs: dict[RuleList, float] = {}  # of the lists that `improve` returned
        self._splits, self._random = splits, Random(int(rng.integers(2**63)))
        self._row_costs = np.ascontiguousarray(consequents.costs(training_set).T, np.float32)
        self._positions = {then: position for position, then in enumerate(consequents.thens)}
        self._amends = training_set.base is not None  # then the last rule always has the last consequent
        self._chosen: set[Condition] = set()

    def improve(self, rule_list: RuleList) -> RuleList:
        conditions = [list(rule.conditions) for rule in rule_list.rules]
        anything = self._random.randrange(len(self._positions))
        picks = np.array([self._positions.get(rule.then, anything) for rule in rule_list.rules])
        fires = np.array([self.coverage.fires(each) for each in conditions])
        if rule_list.size + 2 <= self.most and self._random.random() < _GROWING:
            fires, picks = self._grow(conditions, fires, picks)
        splits = len(self._splits.splits) if self._random.random() < _WITH_PAIRS else self._splits.singles

        def revisit(places: list[tuple[int, Condition]]) -> float:
            for rule, old in places:
                if old in (others := conditions[rule]):
                    others.remove(old)
                    others += self._replacement(fires, rule, others, old, picks, splits)
                    fires[rule] = self.coverage.fires(others)
            sums = _consequent_costs(fires, self._row_costs)
            picks[:] = sums.argmin(axis=1)
            picks[-1] = len(self._positions) - 1 if self._amends else picks[-1]
            return float(sums[np.arange(len(picks)), picks].sum())

        def places() -> list[tuple[int, Condition]]:
            return [(rule, each) for rule, tests in enumerate(conditions) for each in tests]

        revisit([place for place in places() if place[1] not in self._chosen])
        cost = revisit(self._random.sample(places(), min(_REVISITED, len(places()))))
        rules = map(
            Rule, map(tuple, conditions), [self.consequents.thens[pick] for pick in picks], strict=True
        )
        improved = self.coverage.pruned(RuleList(rule_list.actions, tuple(rules)))
        self.costs[improved] = cost
        return improved

    def _grow(self, conditions: list[list[Condition]], fires: Array, picks: Array) -> tuple[Array, Array]:
        """Insert a rule that gives a badly served row its best consequent.

        Its first conditions are chosen as if harm counted little, since each alone may do more harm than good.
        """
        rows = [self._random.randrange(self.coverage.rows) for _ in range(_SEED_ROWS)]
        deciders, costs = fires[:, rows].argmax(axis=0), self._row_costs[rows]
        worst = int((costs[np.arange(len(rows)), picks[deciders]] - costs.min(axis=1)).argmax())
        at = self._random.randint(0, int(deciders[worst]))
        fires, picks = np.insert(fires, at, True, axis=0), np.insert(picks, at, costs[worst].argmin())
        found: list[Condition] = []
        bins = self._splits.bins
        for harm in (0.05, 0.3, 1.0)[self._random.randrange(2) :]:
            sums, reached = np.zeros((self._splits.singles, GAP + 1)), self.coverage.fires(found)
            without, _ = _histograms(fires, at, reached, reached, picks, self._row_costs, bins, sums, harm)
            if condition := self._splits.best(sums, min(0, without - _A_CONDITION))[1]:
                found.append(condition)
        if not found:
            return np.delete(fires, at, axis=0), np.delete(picks, at)
        conditions.insert(at, found)
        fires[at] = self.coverage.fires(found)
        return fires, picks

    def _replacement(
        self, fires: Array, rule: int, others: list[Condition], old: Condition, picks: Array, splits: int
    ) -> list[Condition]:
        """The best condition to stand beside the rule's `others`; none if it does as well without."""
        sums, bins = np.zeros((splits, GAP + 1)), self._splits.bins
        reached, held = self.coverage.fires(others), self.coverage.holds(old)
        without, now = _histograms(fires, rule, reached, held, picks, self._row_costs, bins, sums, 1.0)
        best, new = self._splits.best(sums, 0)
        if others and without < min(best, now) + _A_CONDITION:
            return []
        # A pair that evolution made, and that no split offers, stays if it does better.
        new = old if new is None or (old.right and now + 0.01 < best) else new
        self._chosen.add(new)
        return [new]


@kernel
def _consequent_costs(fires: Array, costs: Array) -> Array:
    """(rules, consequents) the cost of each consequent on the rows that each rule decides."""
    sums = np.zeros((len(fires), costs.shape[1]), np.float32)
    for row in range(len(costs)):
        rule = _first_firing(fires, 0, row)
        for consequent in range(costs.shape[1]):
            sums[rule, consequent] += costs[row, consequent]
    return sums


@borrowing
def _first_firing(fires: Array, rule: int, row: int) -> int:
    while not fires[rule, row]:
        rule += 1
    return rule


@kernel
def _histograms(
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
            for split in range(len(sums)):
                sums[split, bins[row, split]] += change
    return everywhere, now


@kernel
def _best_cut(sums: Array, penalties: Array, labels: Array) -> tuple[float, int, int, int, np.uint64]:
    """The least change with its penalty, and its (split, form, cut, labels)."""
    none = np.uint64(0)
    best = (np.inf, 0, 0, 0, none)
    for split in range(len(sums)):
        present, under = 0.0, 0.0
        for place in range(GAP):
            present += sums[split, place]
        for cut in range(penalties.shape[1]):
            under += sums[split, cut]
            for form, change in ((UNDER, under), (OVER, present - under)):
                if change + penalties[split, cut] < best[0]:
                    best = (change + penalties[split, cut], split, form + 0, cut, none)
        inside, outside, listed, left_out = -_A_LABEL, present - _A_LABEL / 2, none, none
        for label in range(labels[split]):
            change, bit = sums[split, label + 1], np.uint64(1) << np.uint64(label)
            if change < -_A_LABEL:
                inside, listed = inside + change + _A_LABEL, listed | bit
            if change > _A_LABEL:
                outside, left_out = outside - change + _A_LABEL, left_out | bit
        if listed and inside < best[0]:
            best = (inside, split, INSIDE, 0, listed)
        if left_out and outside < best[0]:
            best = (outside, split, OUTSIDE, 0, left_out)
        for form, change in ((GAPS, sums[split, GAP]), (NO_GAPS, present)):
            if sums[split, GAP] != 0 and change < best[0]:
                best = (change, split, form + 0, 0, none)
    return best
