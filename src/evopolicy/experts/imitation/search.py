"""Behaviour cloning into rule sets: a front, from none to many conditions, that imitates a teacher ever better.

Each list is evolved by itself, by NSGA-II on cost and size with local search as its repair operator. The
lists are then combined in the best way for each total size, and those combinations are judged whole.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.experts.imitation.consequents import Consequents, always, constants, formulas
from evopolicy.experts.imitation.local_search import LocalSearch, Splits
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.search.fronts import front_of
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Result, Scores

_FORMULA_WORTH_RULES, _NEARLY = 0.3, 0.02  # shares of an amount's variance
_BESIDE_A_FORMULA = 10  # plain amounts
_CLOSE_ENOUGH = 0.02  # of the cost that the largest rule set saves


class Imitator(NamedTuple):
    rule_set: RuleSet
    cost: float


class SearchEffort(NamedTuple):
    """For all the lists together. Seconds, if given, take the place of children."""

    children: int
    seconds: float | None = None

    def budget(self, generations: int) -> Budget:
        return Budget(seconds=max(self.seconds, 0.001)) if self.seconds else Budget(generations)


def imitate(training_set: TrainingSet, most: int, effort: SearchEffort, rng: Generator) -> list[Imitator]:
    """By size, up to `most`; each costs less than all before it."""
    layouts, splits = _layouts(training_set), Splits(training_set)
    searches: list[tuple[Consequents, int]] = []
    lists: dict[tuple[int, ...], list[Imitator]] = {}
    for layout in layouts:
        for members in (each for each in layout if each not in lists):
            largest = most if len(layout) <= 2 else min(most, max(3, 2 * most // len(layout)))
            sums = formulas(training_set, members[0], most) if len(members) == 1 else []
            lists[members] = [_unconditional(training_set, formula) for formula, _ in sums]
            searches.append((constants(training_set, members), largest))
            if short := sums[: max(largest - 1, 0)]:
                # The shortest formula that does nearly as well as any, for some rules; plain amounts for others.
                formula, explained = next(each for each in short if each[1] > short[-1][1] - _NEARLY)
                if explained > _FORMULA_WORTH_RULES:
                    plain = constants(training_set, members, _BESIDE_A_FORMULA)
                    searches.append((Consequents(members, formula.thens + plain.thens), largest))
    share = SearchEffort(effort.children // len(searches), effort.seconds and effort.seconds / len(searches))
    for consequents, largest in searches:
        local_search = LocalSearch(training_set, splits, consequents, largest, rng)
        lists[consequents.members] += _evolve_list(local_search, share, rng)

    finalists = [each for layout in layouts for each in _combined(map(lists.__getitem__, layout), most)]
    rule_sets = list(dict.fromkeys(each.rule_set for each in finalists))
    costs = training_set.costs(training_set.actions(rule_sets)).sum(axis=1)
    return _front(list(map(Imitator, rule_sets, costs.tolist(), strict=True)))


def smallest_good(front: list[Imitator]) -> int:
    """The place of the first that saves nearly as much as the last."""
    enough = front[-1].cost + _CLOSE_ENOUGH * (front[0].cost - front[-1].cost)
    return next(place for place, each in enumerate(front) if each.cost <= enough)


@dataclass(frozen=True)
class _FunctionJudge:
    function: Callable[[Population], Scores]

    def score(self, population: Population, rng: Generator) -> Scores:
        return self.function(population)


def evolve_rules(
    strategy: Nsga2,
    score: Callable[[Population], Scores],
    start: Nsga2State,
    seed: int,
    budget: Budget,
    go_on: Callable[[], bool] | None = None,
) -> Result:
    """The front that a search ends with. `go_on` is asked after each generation."""
    judge, search = _FunctionJudge(score), Search[Nsga2State](state=start, seed=seed)
    while True:
        stretch = replace(budget, generations=search.generations + 1) if go_on else budget
        search = run_search(strategy, judge, search, stretch)
        if search.stopped != "budget" or budget.spent(search) >= 1 or (go_on and not go_on()):
            return strategy.result(search.state)


def _layouts(training_set: TrainingSet) -> list[tuple[tuple[int, ...], ...]]:
    """Ways to share the actions out among lists: each apart, those with levels together, all together."""
    blocks, discrete = training_set.coverage.vocabulary.blocks(), tuple(training_set.space.discrete)
    amounts = [block for block in blocks if block[0] not in discrete]
    by_kind = sorted([discrete, *amounts]) if discrete else blocks
    together = [tuple(range(len(training_set.targets)))]
    return list(dict.fromkeys(map(tuple, (blocks, by_kind, together))))


def _unconditional(training_set: TrainingSet, formula: Consequents) -> Imitator:
    costs = formula.costs(training_set).sum(axis=1)
    return Imitator((always(formula.members, formula.thens[costs.argmin()]),), float(costs.min()))


def _evolve_list(local_search: LocalSearch, effort: SearchEffort, rng: Generator) -> list[Imitator]:
    most, (members, thens) = local_search.most, local_search.consequents
    genome = RulesGenome(vocabulary=local_search.coverage.vocabulary, most=most, crossing=0.2, nudging=0.05)

    def score(population: Population) -> Scores:
        # Rounded, so that an error of summing never makes a longer list look better.
        points = np.array([(round(local_search.costs[r], 5), r.size) for (r,) in genome.unpack(population)])
        return Scores(objectives=points, violation=np.maximum(points[:, 1] - most, 0))

    memetic, size = genome.with_repair(local_search.improve), int(np.clip(effort.children // 30, 10, 32))
    plain = (always(members, thens[0]),)
    founders = memetic.repaired([plain, *genome.children([plain], np.zeros((size - 1, 2), int), rng)])
    start = Nsga2State(founders=founders, scale=np.array([[0, 0], [1.0, most + 1]]))
    nsga2 = Nsga2(memetic, size, mate_nearby=False, patience=None if effort.seconds else 20, tolerance=2e-4)
    budget = effort.budget(max(6, effort.children // size))
    front = evolve_rules(nsga2, score, start, int(rng.integers(2**31)), budget)
    return list(map(Imitator, genome.unpack(front.population), front.objectives[:, 0].tolist(), strict=True))


def _front(imitators: list[Imitator]) -> list[Imitator]:
    points = np.array([(size_of(each.rule_set), round(each.cost, 5)) for each in imitators])
    front = front_of(points, np.zeros(len(points)))
    return [imitators[index] for index in front[np.argsort(points[front, 0])]]


def _combined(fronts: Iterable[list[Imitator]], most: int) -> list[Imitator]:
    """One from each front, for each total size that pays: a multiple-choice knapsack."""
    best = [Imitator((), 0.0)]
    for front in fronts:
        joined = (Imitator(a.rule_set + b.rule_set, a.cost + b.cost) for a in best for b in front)
        best = _front([each for each in joined if size_of(each.rule_set) <= most])
    return best
