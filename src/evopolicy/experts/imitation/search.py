"""A front of rule sets, from none to many conditions, that imitate a lesson's teacher ever better.

Each list is evolved by itself, with the other actions as wanted. The lists are then combined in the
best way for each total size, and those combinations are judged whole.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from evopolicy.experts.imitation.local_search import LocalSearch
from evopolicy.experts.imitation.options import Options, amended, options_for, trends
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.experts.imitation.views import Views, views_of
from evopolicy.genomes.rules.coverage import Repaired
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleList, RuleSet, size_of
from evopolicy.search.fronts import front_of
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Scores

Members: TypeAlias = tuple[int, ...]

_FORMULA_WORTH_RULES, _NEARLY = 0.3, 0.02  # shares of an amount's variance
_BESIDE_A_FORMULA = 10  # plain amounts
_CLOSE_ENOUGH = 0.02  # of the cost that the largest rule set saves


class Imitator(NamedTuple):
    rule_set: RuleSet
    cost: float


@dataclass(frozen=True)
class Effort:
    """For all the lists together."""

    children: int
    seconds: float | None = None


def imitate(training_set: TrainingSet, most: int, effort: Effort, rng: Generator) -> list[Imitator]:
    """By size, up to `most`; each costs less than all before it."""
    layouts, views = _layouts(training_set), views_of(training_set)
    searched: list[tuple[Options, int]] = []
    lists: dict[Members, list[Imitator]] = {}
    for layout in layouts:
        for members in (each for each in layout if each not in lists):
            largest = most if len(layout) <= 2 else min(most, max(3, 2 * most // len(layout)))
            sums = trends(training_set, members[0], most) if len(members) == 1 else []
            lists[members] = [_without_rules(training_set, options) for options, _ in sums]
            searched.append((options_for(training_set, members), largest))
            if short := [(own, explained) for own, explained in sums if len(own.thens[0].addends) < largest]:
                # The shortest formula that does nearly as well as any, for some rules; plain amounts for others.
                formula, explained = next(each for each in short if each[1] > short[-1][1] - _NEARLY)
                either = Options(
                    members, formula.thens + options_for(training_set, members, _BESIDE_A_FORMULA).thens
                )
                searched += [(either, largest)] * bool(explained > _FORMULA_WORTH_RULES)
    share = Effort(effort.children // len(searched), effort.seconds and effort.seconds / len(searched))
    for options, largest in searched:
        lists[options.members] += _evolve_list(training_set, views, options, largest, share, rng)

    finalists = [each for layout in layouts for each in _combined([lists[own] for own in layout], most)]
    rule_sets = list(dict.fromkeys(each.rule_set for each in finalists))
    costs = training_set.costs(amended(training_set.coverage.actions(rule_sets), training_set.before)).sum(
        axis=1
    )
    return _front(list(map(Imitator, rule_sets, costs.tolist())))


def smallest_good(front: list[Imitator]) -> int:
    """The place of the first that saves nearly as much as the last."""
    enough = front[-1].cost + _CLOSE_ENOUGH * (front[0].cost - front[-1].cost)
    return next(place for place, each in enumerate(front) if each.cost <= enough)


def _layouts(training_set: TrainingSet) -> list[list[Members]]:
    """Ways to share the actions out among lists: each apart, those with levels together, all together."""
    blocks, discrete = training_set.coverage.vocabulary.blocks(), tuple(training_set.space.discrete)
    amounts = [block for block in blocks if block[0] not in discrete]
    ways = [
        blocks,
        sorted([discrete, *amounts]) if discrete else blocks,
        [tuple(range(len(training_set.wanted)))],
    ]
    return [list(way) for way in dict.fromkeys(map(tuple, ways))]


def _without_rules(training_set: TrainingSet, options: Options) -> Imitator:
    costs = training_set.costs(options.actions(training_set)).sum(axis=1)
    return Imitator((options.always(options.thens[int(costs.argmin())]),), float(costs.min()))


@dataclass(frozen=True)
class _ListJudge:
    genome: RulesGenome
    local_search: LocalSearch

    def score(self, population: Population, rng: Generator) -> Scores:
        # Rounded, so that an error of summing never makes a longer list look better.
        points = [
            (round(self.local_search.cost(own), 5), own.size) for (own,) in self.genome.unpack(population)
        ]
        objectives = np.array(points)
        return Scores(objectives=objectives, violation=np.maximum(objectives[:, 1] - self.genome.most, 0))


def _evolve_list(
    training_set: TrainingSet, views: Views, options: Options, most: int, effort: Effort, rng: Generator
) -> list[Imitator]:
    genome = RulesGenome(vocabulary=training_set.coverage.vocabulary, most=most, crossing=0.2, nudging=0.05)
    local_search = LocalSearch(training_set, views, options, most, rng)
    schooled, size = Repaired(genome, local_search.improve), int(np.clip(effort.children // 30, 10, 32))
    plain: RuleList = options.always(options.thens[0])
    varied = genome.children([(plain,)], np.zeros((size - 1, 2), int), rng)
    start = Nsga2State(
        founders=schooled.repaired([(plain,), *varied]), scale=np.array([[0, 0], [1.0, most + 1]])
    )
    strategy = Nsga2(
        schooled, size, mate_nearby=False, patience=None if effort.seconds else 20, tolerance=2e-4
    )
    budget = (
        Budget(seconds=max(effort.seconds, 0.001))
        if effort.seconds
        else Budget(max(6, effort.children // size))
    )
    search = Search[Nsga2State](state=start, seed=int(rng.integers(2**31)))
    archive = run_search(strategy, _ListJudge(genome, local_search), search, budget).state.archive
    assert archive is not None
    return list(map(Imitator, genome.unpack(archive.population), archive.objectives[:, 0].tolist()))


def _front(imitators: list[Imitator]) -> list[Imitator]:
    points = np.array([(size_of(each.rule_set), round(each.cost, 5)) for each in imitators])
    front = front_of(points, np.zeros(len(points)))
    return [imitators[index] for index in front[np.argsort(points[front, 0])]]


def _combined(fronts: list[list[Imitator]], most: int) -> list[Imitator]:
    """One from each front, for each total size that pays: a knapsack."""
    best = [Imitator((), 0.0)]
    for front in fronts:
        joined = (Imitator(a.rule_set + b.rule_set, a.cost + b.cost) for a in best for b in front)
        best = _front([each for each in joined if size_of(each.rule_set) <= most])
    return best
