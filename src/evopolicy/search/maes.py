"""MA-ES, the matrix adaptation evolution strategy (Beyer and Sendhoff 2017), on the weights of one network.

A child's weights are `mean + sigma * transform @ z`, for standard normal z. It is a form of CMA-ES that needs
no eigendecomposition, so links can come and go by adding and dropping rows and columns.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from evopolicy.runs.record import Array, Record
from evopolicy.search.parts import Brood, Genome, Population, Result, Scores

_FULL_UP_TO = 100  # weights; beyond that correlations cost too much to learn, and only scales adapt
_SIGMA_RANGE = (1e-12, 1e3)
_FIRST_SIGMA, _RESTART_SIGMAS = 0.3, (0.1, 0.5)


class MaEs(Record, validate_by_name=True, serialize_by_alias=True):
    """The distribution that children are drawn from."""

    network: Population  # gives the links
    mean: Array
    sigma: Annotated[float, Field(alias="step")]
    path: Array  # the evolution path
    transform: Annotated[Array, Field(alias="shape")]  # the transformation matrix, or its diagonal

    @staticmethod
    def around(network: Population, weights: Array, sigma: float) -> MaEs:
        mean, path = weights.astype(np.float64), np.zeros(len(weights))
        transform = np.eye(len(mean)) if len(mean) <= _FULL_UP_TO else np.ones(len(mean))
        return MaEs(network=network, mean=mean, sigma=sigma, path=path, transform=transform)

    def moved_to(self, network: Population, weights: Array, matches: Array) -> MaEs:
        """Centred on another network. `matches` gives each of its links' index here, or -1 if new."""
        fresh = MaEs.around(network, weights, self.sigma)
        kept, old = np.flatnonzero(matches >= 0), matches[matches >= 0]
        if not len(kept):
            return fresh
        scales = np.linalg.norm(self.transform, axis=1) if self.transform.ndim == 2 else self.transform
        transform, path = fresh.transform * np.median(scales), fresh.path
        path[kept] = self.path[old]
        if transform.ndim == self.transform.ndim == 2:
            transform[np.ix_(kept, kept)] = self.transform[np.ix_(old, old)]
        else:
            transform[(kept,) * transform.ndim] = scales[old]
        return fresh.model_copy(update={"transform": transform, "path": path})

    def restarted(self) -> MaEs:
        """Isotropic again, and neither too narrow nor too wide to follow a judge that has changed."""
        size = self.sigma * np.sqrt((self.transform**2).sum() / len(self.mean))
        return MaEs.around(self.network, self.mean, float(np.clip(size, *_RESTART_SIGMAS)))

    def centre(self, genome: Genome) -> Population:
        return genome.reweighted(self.network, self.mean[None])

    def _transformed(self, noise: Array) -> Array:
        return noise @ self.transform.T if self.transform.ndim == 2 else noise * self.transform

    def weights(self, noise: Array) -> Array:
        return self.mean + self.sigma * self._transformed(noise)

    def noise(self, pairs: int, rng: Generator) -> Array:
        """(1 + 2 pairs, weights): zero for the centre, which under noise is usually the best, then mirrored pairs."""
        noise = np.zeros((1 + 2 * pairs, len(self.mean)))
        noise[1::2] = drawn = rng.standard_normal((pairs, len(self.mean)))
        noise[2::2] = -drawn
        return noise

    def updated(self, noise: Array, fitness: Array) -> MaEs:
        """Move towards the better half of the children that `noise` gave."""
        count, noise, fitness = len(self.mean), noise[1:], fitness[1:]
        shares, mu_eff = _recombination_weights(len(noise))
        order = (-fitness).argsort(kind="stable")
        rank_weights, axes = np.zeros(len(noise)), noise[::2]
        rank_weights[order[: len(shares)]] = shares
        # A pair's difference pulls the centre along its axis, and its sum widens that axis.
        pulls, widths = rank_weights[::2] - rank_weights[1::2], rank_weights[::2] + rank_weights[1::2]
        move = pulls @ axes
        # Scaled so that, if fitness were random, the path would stay standard normal.
        path_rate = (mu_eff + 2) / (count + mu_eff + 5)
        path = (1 - path_rate) * self.path + math.sqrt(path_rate * (2 - path_rate) / (pulls @ pulls)) * move

        speedup = 1.0 if self.transform.ndim == 2 else (count + 2) / 3
        rank_one = speedup * 2 / ((count + 1.3) ** 2 + mu_eff)
        rank_mu = min(1 - rank_one, speedup * 2 * (mu_eff - 2 + 1 / mu_eff) / ((count + 2) ** 2 + mu_eff))
        if self.transform.ndim == 2:
            change = self.transform @ (rank_one * path * path[:, None] + (axes.T * (rank_mu * widths)) @ axes)
        else:
            change = self.transform * (rank_one * path**2 + rank_mu * widths @ axes**2)

        expected = math.sqrt(count) * (1 - 1 / (4 * count) + 1 / (21 * count**2))
        damping = 1 + path_rate + 2 * max(0.0, math.sqrt((mu_eff - 1) / (count + 1)) - 1)
        growth = min(1.0, path_rate / damping * (math.sqrt(path @ path) / expected - 1))
        # Where most children tie, the steps are too small to tell them apart.
        growth += 0.2 * (fitness[order[0]] == fitness[order[len(order) * 7 // 10]])
        return MaEs(
            network=self.network,
            mean=self.mean + self.sigma * self._transformed(move),
            sigma=min(max(self.sigma * math.exp(growth), _SIGMA_RANGE[0]), _SIGMA_RANGE[1]),
            path=path,
            transform=(1 - (rank_one + rank_mu) / 2) * self.transform + change / 2,
        )


class DrawnBrood(Brood):
    noise: Array  # behind the centre, then each pair


@dataclass(frozen=True)
class WeightSearch:
    """MA-ES alone, for a network of fixed shape. It minimises the first objective."""

    genome: Genome
    size: int
    state_type = MaEs

    def init(self, founders: Population, seed: int) -> MaEs:
        network = self.genome.take(founders, np.array([0]))
        return MaEs.around(network, self.genome.weights(network), _FIRST_SIGMA)

    def ask(self, state: MaEs, rng: Generator) -> DrawnBrood:
        # Children come in mirrored pairs. The centre teaches nothing, so it only fills an odd place.
        noise = state.noise(self.size // 2, rng)
        children = self.genome.reweighted(state.network, state.weights(noise[-self.size :]))
        return DrawnBrood(population=children, parents=np.full((self.size, 2), -1), noise=noise)

    def tell(self, state: MaEs, brood: Brood, scores: Scores, rng: Generator) -> MaEs:
        assert isinstance(brood, DrawnBrood)
        fitness = np.zeros(len(brood.noise))
        fitness[-self.size :] = np.nan_to_num(-scores.objectives[:, 0], nan=-np.inf)
        return state.updated(brood.noise, fitness)

    def finished(self, state: MaEs) -> None:
        """Only the budget ends it."""

    def result(self, state: MaEs) -> Result:
        """The distribution's centre."""
        return Result(state.centre(self.genome), np.full((1, 1), np.nan))

    def restarted(self, state: MaEs) -> MaEs:
        return state.restarted()


@cache
def _recombination_weights(children: int) -> tuple[Array, float]:
    """The weights of the better half, and the number of equal parents that they amount to."""
    shares = math.log((children + 1) / 2) - np.log(np.arange(1, children // 2 + 1))
    shares /= shares.sum()
    return shares, float(1 / (shares @ shares))
