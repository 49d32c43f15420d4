"""The family tree of a search."""

import numpy as np

from evopolicy.runs.record import Array, Record


class Lineage(Record):
    """Who descends from whom. An individual's id is its position in order of birth."""

    # One array a generation, so that recording a generation copies none of the earlier ones.
    broods: tuple[Array, ...] = ()  # each (individuals, 2) parent ids, -1 for none
    born: int = 0

    def extended(self, parents: Array) -> tuple[Lineage, Array]:
        """The lineage with one more brood, and that brood's ids."""
        ids = np.arange(self.born, self.born + len(parents))
        return self.model_copy(update={"broods": (*self.broods, parents), "born": self.born + len(ids)}), ids

    def founder_shares(self, ids: Array) -> Array:
        """(ids, founders) each one's descent from the first brood: a child is half of each parent."""
        shares = np.zeros((self.born, len(ids)))
        shares[ids, np.arange(len(ids))] = 1.0
        end = self.born
        for parents in reversed(self.broods[1:]):
            children = shares[end - len(parents) : end]
            for side in parents.T:
                np.add.at(shares, side[side >= 0], children[side >= 0] / 2)
            end -= len(parents)
        return shares[:end].T
