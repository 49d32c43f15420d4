"""What was really tried in similar contexts. It is small, bounded in size and holds no context rows.

A tree sorts contexts into cells of like practice. A cell allows the levels and the regions of the
joint action space that its rows used, and a band around the usual amount of each continuous action.
"""

from typing import NamedTuple

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts


class Tried(NamedTuple):
    """The guard as it applies to some rows."""

    cell: Array  # (rows,)
    unfamiliar: Array  # (rows,)
    usual: Array  # (rows, outputs): the policy outputs that ask for the usual action
    low: Array  # (rows, actions)
    high: Array
    cell_levels: Array  # (cells, all levels)
    cell_regions: Array  # (cells, regions)
    regions: Array  # (regions, 2, actions): boxes, as low and high corners


class CellTree(Record):
    """A tree over the features and, after them, a few weighted sums of the features."""

    sums: Array  # (sums, features)
    feature: Array  # (splits,); a value above the threshold goes right
    threshold: Array
    children: Array  # (splits, 2); one below 0 is the cell ~child

    @staticmethod
    def unsplit(sums: Array) -> CellTree:
        no_splits = np.empty(0, np.int64)
        return CellTree(sums=sums, feature=no_splits, threshold=np.empty(0), children=no_splits.reshape(0, 2))

    def inputs(self, features: Array) -> Array:
        return np.concatenate([features, self.sums @ features], dtype=np.float32)

    def of(self, features: Array) -> Array:
        if not len(self.feature):
            return np.zeros(features.shape[1], np.int64)
        return _descend(self.inputs(features), self.feature, self.threshold, self.children)


class Guard(Record):
    active: bool
    cells: CellTree
    trend: Array  # (actions, features): how the usual amounts move with the features
    usual: Array  # (cells, actions), added to the trend
    band: Array  # (cells, 2, actions), added to the trend
    extent: Array  # (cells, 2, actions): the least and most that the cell's rows took
    cell_levels: Array
    cell_regions: Array
    regions: Array
    # Weighted sums of the features that hardly varied, and their familiar ranges (2, sums). A context
    # outside them combines ordinary values in a way never seen.
    ties: Array
    tie_ranges: Array

    def tried(self, space: ActionSpace, contexts: Contexts) -> Tried:
        cell = self.cells.of(contexts.features)
        shift = (self.trend @ contexts.features).T
        offsets = np.array([self.band[cell, 0], self.band[cell, 1], self.usual[cell]])
        low, high, usual = np.clip(shift + offsets, self.extent[cell, 0], self.extent[cell, 1])
        tied = (self.ties @ contexts.features).T
        strange = ((tied < self.tie_ranges[0]) | (tied > self.tie_ranges[1])).any(axis=1)
        unfamiliar = (contexts.unfamiliar | strange) & self.active
        by_row = map(np.ascontiguousarray, (space.outputs_for(usual.T).T, low, high))
        return Tried._make([cell, unfamiliar, *by_row, self.cell_levels, self.cell_regions, self.regions])


class Reach(Record):
    """A guard's fields of these names, cut down to what one policy uses."""

    extent: Array
    cell_levels: Array
    cell_regions: Array
    regions: Array
    band: Array | None = None  # a narrower one, for a cautious policy


def open_guard(space: ActionSpace, features: int, usual: Array) -> Guard:
    """A guard that allows every action in every context."""
    nothing = np.empty((0, features), np.float32)
    everything = np.ascontiguousarray(space.bounds[None])
    return Guard(
        active=False,
        cells=CellTree.unsplit(nothing),
        trend=np.zeros((len(space.actions), features)),
        usual=usual[None],
        band=everything,
        extent=everything,
        cell_levels=np.ones((1, space.first_levels[-1]), bool),
        cell_regions=np.ones((1, 1), bool),
        regions=everything,
        ties=nothing,
        tie_ranges=np.empty((2, 0)),
    )


@kernel
def _descend(inputs: Array, feature: Array, threshold: Array, children: Array) -> Array:
    cells = np.empty(inputs.shape[1], np.int64)
    for row in range(len(cells)):
        node = 0
        while node >= 0:
            node = children[node, np.int64(inputs[feature[node], row] > threshold[node])]
        cells[row] = ~node
    return cells
