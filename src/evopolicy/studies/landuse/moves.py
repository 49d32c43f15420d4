"""Changes of land use and their outcomes: policies, the two published heuristics, and each cell's optimum.

Changes here are (..., movable uses, rows). Primary and urban land have no row, so nothing can touch them.
"""

import numpy as np
from numpy.random import Generator

from evopolicy.genomes.dense import DenseGenome
from evopolicy.policies.transfers import transfer, transfer_space
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population, Scores
from evopolicy.studies.landuse.cells import MOVABLE, MOVES, SHARES
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.threads import map_threads

SPACE = transfer_space(MOVABLE)
OBJECTIVES = ("ELUC", "change", "crop_change")
_CROP, _FOREST = MOVABLE.index("crop"), MOVABLE.index("secdf")
_UNITS, _BATCH = 64, 8


class Landscape:
    """Some cells under one predictor. As a judge, it scores dense networks."""

    def __init__(self, model: Bookkeeper, contexts: Array, crop_change: bool = False) -> None:
        self.features, self.rates = model.lens.features(contexts), model.rates(contexts).of_uses(MOVES)
        self.shares, land = contexts[MOVES], contexts[SHARES].sum(axis=0)
        self.land, self.objectives = np.where(land > 0, land, 1), OBJECTIVES[: 2 + crop_change]
        self.genome = DenseGenome(inputs=len(self.features), outputs=SPACE.outputs, units=_UNITS)

    def prescribe(self, population: Population) -> Array:
        return transfer(self.genome.act(population, self.features), self.shares)

    def outcomes(self, changes: Array) -> Array:
        """(..., objectives, rows) emissions in tC/ha, and the shares of the land changed."""
        changed, crop_changed = np.abs(changes).sum(axis=-2) / 2, np.abs(changes[..., _CROP, :])
        each = self.rates.emissions(changes), changed / self.land, crop_changed / self.land
        return np.stack(each[: len(self.objectives)], axis=-2)

    def means(self, changes: Array) -> Array:
        return self.outcomes(changes).mean(axis=-1).astype(float)

    def score(self, population: Population, rng: Generator | None = None) -> Scores:
        count = self.genome.count(population)
        chosen = np.array_split(np.arange(count), -(-count // _BATCH))
        batches = (self.genome.take(population, batch) for batch in chosen)
        means = map_threads(lambda batch: self.means(self.prescribe(batch)), batches)
        return Scores(objectives=np.concatenate(means), violation=np.zeros(count))

    def even(self, budget: float) -> Array:
        """Turn that share of the land into forest, taking from the other movable uses by their size."""
        others = np.delete(self.shares, _FOREST, axis=0)
        taken = np.minimum(budget * self.land / np.maximum(others.sum(axis=0), 1e-12), 1)
        return _into_forest(others * taken)

    def perfect(self, budget: float, coefficients: Array) -> Array:
        """The same, emptying first the uses that the linear rates (uses,) call worst."""
        others = np.delete(self.shares, _FOREST, axis=0)
        order = np.argsort(-np.delete(coefficients[MOVES], _FOREST))
        so_far = np.minimum(others[order].cumsum(axis=0), budget * self.land)
        return _into_forest(np.diff(so_far, axis=0, prepend=0)[order.argsort()].astype(others.dtype))

    def savings(self, crop_price: float = 0.0) -> Array:
        """(receivers, givers, rows) the tC/ha saved for each share of the land moved, less the price of crop."""
        gained, lost = self.rates.mean + self.rates.gap, self.rates.mean - self.rates.gap
        is_crop = np.arange(len(MOVABLE)) == _CROP
        moves_crop = (is_crop | is_crop[:, None])[:, :, None]
        saved = (lost - gained[:, None]) * self.land - np.float32(crop_price) * moves_crop
        saved[np.diag_indices(len(MOVABLE))] = 0
        return saved

    def best_actions(self, price: float, crop_price: float = 0.0) -> Array:
        """(actions of SPACE, rows) that minimise emissions + price * change + crop_price * crop change.

        That sum is linear in what each use gains and in what each loses. So its least value has one
        receiver, and every other use gives all or nothing: this is the exact optimum.
        """
        saved = self.savings(crop_price)
        gains = (np.maximum(saved - np.float32(price), 0) * self.shares).sum(axis=1)
        receiver = np.where(gains.max(axis=0) > 0, gains.argmax(axis=0), saved.max(axis=1).argmax(axis=0))
        gives = price < saved[receiver, :, np.arange(len(receiver))].T
        return np.vstack([gives, receiver]).astype(np.float32)

    def optimum(self, price: float, crop_price: float = 0.0) -> Array:
        return transfer(SPACE.outputs_for(self.best_actions(price, crop_price)[None]), self.shares)[0]

    def prices(self, count: int) -> Array:
        """(about `count`, 2) prices of change and of crop change, whose optima lie evenly along the front."""
        pairs = []
        levels = np.linspace(0, 1, int(np.sqrt(count / 2)) if len(self.objectives) > 2 else 1)
        from_crop = np.maximum(self.savings()[:, _CROP].max(axis=0), 0)
        quantiles = np.quantile(from_crop, levels, weights=self.shares[_CROP] + 1e-12, method="inverted_cdf")
        for crop_price in quantiles * (levels > 0):
            saved = np.maximum(self.savings(crop_price).max(axis=0), 0)
            weights = self.shares / self.land * (saved > 0) + 1e-12
            steps = np.linspace(0, 1, count // len(levels))[1:]
            found = np.quantile(saved.ravel(), steps, weights=weights.ravel(), method="inverted_cdf")
            pairs += [(price, crop_price) for price in (0.0, *found)]
        return np.array(pairs)


def _into_forest(taken: Array) -> Array:
    return np.insert(-taken, _FOREST, taken.sum(axis=0), axis=0)
