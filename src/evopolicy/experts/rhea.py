"""NSGA-II that never forgets its experts."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Brood, Scores


@dataclass(frozen=True)
class Rhea:
    """A share of each brood has an expert for a parent, even one that selection has long dropped.

    An expert that is weak as a whole can still be the only one that knows some contexts.
    """

    search: Nsga2
    experts: Array  # their positions among the founders
    share: float = 0.1

    def ask(self, state: Nsga2State, rng: Generator) -> Brood:
        brood, genome = self.search.ask(state, rng), self.search.genome
        if state.parents is None or not len(self.experts):
            return brood
        count = max(1, round(self.share * self.search.size))
        eligible = max(1, round(len(state.parents.ids) * self.search.breeding_share))
        mates, experts = rng.integers(eligible, size=count), rng.choice(self.experts, count)
        pool = genome.join(
            [genome.take(state.parents.population, mates), genome.take(state.founders, experts)]
        )
        children = genome.breed(pool, np.arange(2 * count).reshape(2, count).T, rng)
        others = np.arange(len(brood.parents) - count)
        return Brood(
            population=genome.join([genome.take(brood.population, others), children]),
            parents=np.concatenate(
                [brood.parents[others], np.column_stack([state.parents.ids[mates], experts])]
            ),
        )

    def tell(self, state: Nsga2State, brood: Brood, scores: Scores, rng: Generator) -> Nsga2State:
        return self.search.tell(state, brood, scores, rng)

    def finished(self, state: Nsga2State) -> str | None:
        return self.search.finished(state)
