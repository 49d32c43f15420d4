"""Which of some rows each condition and rule covers, and pruning by that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import and_

import numpy as np
from numpy.random import Generator

from evopolicy.genomes.rules import program
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import Condition, Rule, RuleList, RuleSet, Vocabulary, tidied
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Genome, Population

_REMEMBERED = 2048


class Coverage:
    """`values` is (slots, rows), with the earlier steps below the present one where there are lags."""

    def __init__(self, vocabulary: Vocabulary, values: Array) -> None:
        self.vocabulary, self.values = vocabulary, np.ascontiguousarray(values, np.float64)
        self.rows, width = values.shape[1], len(vocabulary.columns)
        self.everywhere = np.ones(self.rows, bool)
        self.holds = lru_cache(_REMEMBERED)(lambda condition: program.holds(condition, self.values, width))

    def fires(self, conditions: Sequence[Condition]) -> Array:
        return reduce(and_, map(self.holds, conditions)) if conditions else self.everywhere

    def deciders(self, rule_list: RuleList) -> Array:
        """(rows,) the rule that decides each."""
        return np.array([self.fires(rule.conditions) for rule in rule_list.rules]).argmax(axis=0)

    def actions(self, rule_sets: Sequence[RuleSet]) -> Array:
        """(rule sets, actions, rows)."""
        return program.run(program.pack(rule_sets, self.vocabulary), self.values[None], self.vocabulary)

    def pruned(self, rule_list: RuleList) -> RuleList:
        """Without the rules that never decide and the conditions that never matter on these rows."""
        rules, undecided = [], self.everywhere
        for conditions, then in rule_list.rules[:-1]:
            decided = np.count_nonzero(undecided & self.fires(conditions))
            if not decided:
                continue
            for condition in conditions:
                fewer = tuple(other for other in conditions if other != condition)
                if np.count_nonzero(undecided & self.fires(fewer)) == decided:
                    conditions = fewer
            rules.append(Rule(conditions, then))
            undecided = undecided & ~self.fires(conditions)
        return tidied(rule_list.with_rules([*rules, rule_list.rules[-1]]))


@dataclass(frozen=True)
class Repaired(Genome):
    """The rules genome, with each list of each newborn passed through the operator `repair` before it is judged."""

    genome: RulesGenome
    repair: Callable[[RuleList], RuleList]

    @property
    def inputs(self) -> int:
        return self.genome.inputs

    @property
    def outputs(self) -> int:
        return self.genome.outputs

    def repaired(self, rule_sets: Sequence[RuleSet]) -> Population:
        return self.genome.pack([tuple(map(self.repair, rule_set)) for rule_set in rule_sets])

    def create(self, count: int, rng: Generator) -> Population:
        return self.repaired(self.genome.unpack(self.genome.create(count, rng)))

    def breed(self, population: Population, parents: Array, rng: Generator) -> Population:
        return self.repaired(self.genome.children(self.genome.unpack(population), parents, rng))

    def weights(self, population: Population) -> Array:
        return self.genome.weights(population)

    def reweighted(self, individual: Population, weights: Array) -> Population:
        return self.genome.reweighted(individual, weights)

    def join(self, populations: Sequence[Population]) -> Population:
        return self.genome.join(populations)

    def sizes(self, population: Population) -> Array:
        return self.genome.sizes(population)

    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        return self.genome.act(population, observations, state)
