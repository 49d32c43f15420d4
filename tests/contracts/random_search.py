"""A strategy as a user writes one."""

import numpy as np

from evopolicy import Array, Brood, Population, Record, Result


class Best(Record):
    population: Population
    objectives: Array | None = None  # None until the founders are judged
    violation: Array | None = None


class RandomSearch:
    """Draws every generation afresh, and keeps the best individual so far."""

    state_type = Best

    def __init__(self, genome, size):
        self.genome, self.size = genome, size

    def init(self, founders, seed):
        return Best(population=founders)

    def ask(self, state, rng):
        if state.objectives is None:
            return Brood(population=state.population)
        return Brood(population=self.genome.create(self.size, rng))

    def tell(self, state, brood, scores, rng):
        pool, objectives, violation = brood.population, scores.objectives, scores.violation
        if state.objectives is not None:
            pool = self.genome.join([state.population, pool])
            objectives = np.concatenate([state.objectives, objectives])
            violation = np.concatenate([state.violation, violation])
        best = np.lexsort((objectives[:, 0], violation))[:1]
        kept = self.genome.take(pool, best)
        return Best(population=kept, objectives=objectives[best], violation=violation[best])

    def finished(self, state):
        return None

    def result(self, state):
        return Result(state.population, state.objectives)
