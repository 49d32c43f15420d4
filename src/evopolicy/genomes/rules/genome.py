"""The rules genome."""

from collections.abc import Callable, Sequence
from typing import Literal, final

import numpy as np
from numpy.random import Generator
from pydantic import Field

from evopolicy.genomes.rules import program
from evopolicy.genomes.rules.grammar import RuleList, RuleSet, Vocabulary, size_of
from evopolicy.genomes.rules.variation import Variation
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.parts import Genome, Population, by_individual

USUAL_SIZE, MOST_SIZE = 12, 100
_REDRAWS = 5


@final
class RulesGenome(Record):
    """Its observations are float64 values in their own units, so that what is printed is what runs."""

    kind: Literal["rules"] = "rules"
    vocabulary: Vocabulary
    most: int = USUAL_SIZE  # the size beyond which no child grows
    # The chances that a child is a crossing, or only has a number moved. The rest change in structure.
    crossing: float = 0.25
    nudging: float = 0.45
    # A repair operator, which each list of each newborn passes through. It serves a search, and is never saved.
    repair: Callable[[RuleList], RuleList] | None = Field(default=None, exclude=True, repr=False)

    @property
    def inputs(self) -> int:
        return len(self.vocabulary.columns)

    @property
    def outputs(self) -> int:
        return self.vocabulary.space.outputs

    @property
    def recurrent(self) -> bool:
        return self.vocabulary.lags > 0

    def pack(self, rule_sets: Sequence[RuleSet]) -> Population:
        return program.pack(rule_sets, self.vocabulary)

    def unpack(self, population: Population) -> list[RuleSet]:
        return [program.unpack(population, i, self.vocabulary) for i in range(self.count(population))]

    def with_repair(self, repair: Callable[[RuleList], RuleList]) -> RulesGenome:
        return self.model_copy(update={"repair": repair})

    def repaired(self, rule_sets: Sequence[RuleSet]) -> Population:
        repair = self.repair
        return self.pack([tuple(map(repair, lists)) for lists in rule_sets] if repair else rule_sets)

    def create(self, count: int, rng: Generator) -> Population:
        variation, blocks = Variation(self.vocabulary, rng), self.vocabulary.blocks()
        together = [tuple(range(len(self.vocabulary.space.actions)))]
        layouts = [blocks if 3 * len(blocks) <= self.most and n % 2 else together for n in range(count)]
        return self.repaired([tuple(map(variation.create, layout)) for layout in layouts])

    def breed(self, population: Population, parents: Array, rng: Generator) -> Population:
        return self.repaired(self.children(self.unpack(population), parents, rng))

    def children(self, rule_sets: Sequence[RuleSet], parents: Array, rng: Generator) -> list[RuleSet]:
        variation = Variation(self.vocabulary, rng)

        def child(first: RuleSet, second: RuleSet) -> RuleSet:
            for _ in range(_REDRAWS):
                kind = variation.random.random()
                if kind < self.crossing:
                    drawn = variation.cross(first, second)
                elif kind < self.crossing + self.nudging:
                    drawn = variation.nudge(first)
                    drawn = variation.nudge(drawn) if variation.chance(0.4) else drawn
                else:
                    drawn = variation.mutate(first)
                if drawn not in (first, second) and size_of(drawn) <= max(self.most, size_of(first)):
                    return drawn
            return first

        return [child(rule_sets[first], rule_sets[second]) for first, second in parents.tolist()]

    count, take, graphs = Genome.count, Genome.take, Genome.graphs

    def join(self, populations: Sequence[Population]) -> Population:
        joined = {}
        for name, first in populations[0].items():
            parts = [population[name] for population in populations]
            shape = (sum(map(len, parts)), max(part.shape[1] for part in parts), first.shape[2])
            joined[name], at = np.full(shape, -1.0), 0
            for part in parts:
                joined[name][at : at + len(part), : part.shape[1]] = part
                at += len(part)
        return joined

    def sizes(self, population: Population) -> Array:
        return np.maximum(population["rules"][:, :, 0], 0).sum(axis=1).astype(np.int64)

    def weights(self, population: Population) -> Array:
        """The thresholds and factors. What a rule prescribes must stay a valid action, so only breeding moves it."""
        tunable = program.tunable(population)
        rows = [population[name].reshape(len(mask), -1) for name, mask in tunable.items()]
        return np.hstack(rows)[np.hstack([mask.reshape(len(mask), -1) for mask in tunable.values()])]

    def reweighted(self, individual: Population, weights: Array) -> Population:
        copies, first = self.take(individual, np.zeros(len(weights), int)), 0
        for name, (mask,) in program.tunable(individual).items():
            copies[name][:, mask] = weights[:, first : first + mask.sum()]
            first += mask.sum()
        return copies

    def check(self, population: Population) -> None:
        program.check(population, self.vocabulary)

    def actions(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        """What the rules say (individuals, actions, rows). `state` holds the steps that lags look back at."""
        values = by_individual(self, population, observations, np.float64)
        if self.vocabulary.lags:
            unknown = np.full((len(values), self.vocabulary.lags * self.inputs, values.shape[2]), np.nan)
            values = np.concatenate([values, (state or {}).get("past", unknown)], axis=1)
            if state is not None:
                state["past"] = values[:, : -self.inputs]
        return program.run(population, values, self.vocabulary)

    def act(self, population: Population, observations: Array, state: Arrays | None = None) -> Array:
        return self.vocabulary.space.outputs_for(self.actions(population, observations, state))


def as_rules(genome: Genome) -> RulesGenome | None:
    """The genome if it is of rules, which alone read unscaled values and have a text."""
    return genome if isinstance(genome, RulesGenome) else None
