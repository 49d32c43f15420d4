"""A strategy for a network of fixed shape: ALF's adapted weight steps, with no species and no growth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.search.alf_parts import GrowingGenome
from evopolicy.search.maes import MaEs
from evopolicy.search.parts import Brood, Scores


class DrawnBrood(Brood):
    noise: Array  # behind the centre, then each pair


@dataclass(frozen=True)
class WeightSearch:
    """It minimises the first objective. The population is a distribution, and its centre is the champion."""

    genome: GrowingGenome
    size: int

    def ask(self, state: MaEs, rng: Generator) -> DrawnBrood:
        # Children come in mirrored pairs. The centre teaches nothing, so it only fills an odd place.
        noise = state.noise(self.size // 2, rng)
        children = self.genome.reweighted(state.network, state.weights(noise[-self.size :]))
        return DrawnBrood(population=children, parents=np.full((self.size, 2), -1), noise=noise)

    def tell(self, state: MaEs, brood: Brood, scores: Scores, rng: Generator) -> MaEs:
        assert isinstance(brood, DrawnBrood)
        merit = np.zeros(len(brood.noise))
        merit[-self.size :] = np.nan_to_num(-scores.objectives[:, 0], nan=-np.inf)
        return state.updated(brood.noise, merit)

    def finished(self, state: MaEs) -> None:
        """Only the budget ends it."""
