"""Weight steps that adapt within a species.

This is the matrix adaptation evolution strategy (Beyer and Sendhoff 2017), a form of CMA-ES that needs
no eigendecomposition, so links can come and go by adding and dropping rows and columns.
"""

import math
from functools import cache

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.parts import Population

_FULL_UP_TO = 100  # weights; beyond that correlations cost too much to learn, and only scales adapt
_STEP_RANGE = (1e-12, 1e3)


class MaEs(Record):
    network: Population  # gives the links
    mean: Array
    step: float
    path: Array
    shape: Array  # (weights, weights), or its diagonal

    @staticmethod
    def around(network: Population, weights: Array, step: float) -> "MaEs":
        count = len(weights)
        shape = np.eye(count) if count <= _FULL_UP_TO else np.ones(count)
        return MaEs(
            network=network, mean=weights.astype(np.float64), step=step, path=np.zeros(count), shape=shape
        )

    def moved_to(self, network: Population, weights: Array, matches: Array) -> "MaEs":
        """Centred on another network. `matches` gives each of its links' index here, or -1 if new."""
        fresh = MaEs.around(network, weights, self.step)
        kept, old = np.flatnonzero(matches >= 0), matches[matches >= 0]
        if not len(kept):
            return fresh
        scales = np.linalg.norm(self.shape, axis=1) if self.shape.ndim == 2 else self.shape
        shape, path = fresh.shape * np.median(scales), fresh.path
        path[kept] = self.path[old]
        if shape.ndim == self.shape.ndim == 2:
            shape[np.ix_(kept, kept)] = self.shape[np.ix_(old, old)]
        else:
            shape[(kept,) * shape.ndim] = scales[old]
        return fresh.model_copy(update={"shape": shape, "path": path})

    def _shaped(self, noise: Array) -> Array:
        return noise @ self.shape.T if self.shape.ndim == 2 else noise * self.shape

    def weights(self, noise: Array) -> Array:
        return self.mean + self.step * self._shaped(noise)

    def noise(self, pairs: int, rng: Generator) -> Array:
        """(1 + 2 pairs, weights): zero for the centre, which under luck is usually the best, then mirrored pairs."""
        noise = np.zeros((1 + 2 * pairs, len(self.mean)))
        noise[1::2] = drawn = rng.standard_normal((pairs, len(self.mean)))
        noise[2::2] = -drawn
        return noise

    def updated(self, noise: Array, merit: Array) -> "MaEs":
        """Move towards the better half of the children that `noise` gave."""
        count, noise, merit = len(self.mean), noise[1:], merit[1:]
        shares, effective = _shares(len(noise))
        order = (-merit).argsort(kind="stable")
        worth, axes = np.zeros(len(noise)), noise[::2]
        worth[order[: len(shares)]] = shares
        # A pair's difference pulls the centre along its axis, and its sum widens that axis.
        pulls, widths = worth[::2] - worth[1::2], worth[::2] + worth[1::2]
        move = pulls @ axes
        # Scaled so that, if fitness were random, the path would stay standard normal.
        path_rate = (effective + 2) / (count + effective + 5)
        path = (1 - path_rate) * self.path + math.sqrt(path_rate * (2 - path_rate) / (pulls @ pulls)) * move

        haste = 1.0 if self.shape.ndim == 2 else (count + 2) / 3
        one = haste * 2 / ((count + 1.3) ** 2 + effective)
        many = min(1 - one, haste * 2 * (effective - 2 + 1 / effective) / ((count + 2) ** 2 + effective))
        if self.shape.ndim == 2:
            change = self.shape @ (one * path * path[:, None] + (axes.T * (many * widths)) @ axes)
        else:
            change = self.shape * (one * path**2 + many * widths @ axes**2)

        expected = math.sqrt(count) * (1 - 1 / (4 * count) + 1 / (21 * count**2))
        damping = 1 + path_rate + 2 * max(0.0, math.sqrt((effective - 1) / (count + 1)) - 1)
        growth = min(1.0, path_rate / damping * (math.sqrt(path @ path) / expected - 1))
        # Where most children tie, the steps are too small to tell them apart.
        growth += 0.2 * (merit[order[0]] == merit[order[len(order) * 7 // 10]])
        return MaEs(
            network=self.network,
            mean=self.mean + self.step * self._shaped(move),
            step=min(max(self.step * math.exp(growth), _STEP_RANGE[0]), _STEP_RANGE[1]),
            path=path,
            shape=(1 - (one + many) / 2) * self.shape + change / 2,
        )


@cache
def _shares(children: int) -> tuple[Array, float]:
    """The weights of the better half, and the number of equal parents that they amount to."""
    shares = math.log((children + 1) / 2) - np.log(np.arange(1, children // 2 + 1))
    shares /= shares.sum()
    return shares, float(1 / (shares @ shares))
