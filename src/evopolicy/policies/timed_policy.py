"""Policies over time: each step's actions follow from a window on what came before.

A whole population acts at once, every individual on its own rollouts. Actions are ordered levels.
"""

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.compiled.lanes import LANES, clip, load, store
from evopolicy.compiled.layers import gather_block, new_block, scatter_block
from evopolicy.genomes.dense import DenseGenome
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.parts import Genome, Population
from evopolicy.spaces import ActionSpace

_ROUNDER = np.float32(3 * 2**22)  # adding it and taking it away rounds a float32 to a whole number


class Window:
    """The last steps of some series, for each individual and row, and what never changes for a row."""

    def __init__(self, past: Array, fixed: Array, individuals: int, steps: int) -> None:
        """`past` is (width, series, rows), oldest first, and `fixed` is (inputs, rows)."""
        self.width, self.series, rows = past.shape
        self.fixed, self.step = np.ascontiguousarray(fixed, np.float32), 0
        self.trail = np.empty((individuals, (self.width + steps) * self.series, rows), np.float32)
        self.trail[:, : self.width * self.series] = past.reshape(-1, rows)

    def push(self, *newest: Array) -> None:
        """Add a step: one (individuals, rows) array for each series."""
        for offset, values in enumerate(newest):
            self.trail[:, (self.width + self.step) * self.series + offset] = values
        self.step += 1

    def inputs(self, individual: int, step: int) -> Array:
        """(inputs, rows) what a network saw at a step that has come: the window, then the fixed inputs."""
        seen = self.trail[individual, step * self.series : (step + self.width) * self.series]
        return np.concatenate([seen, self.fixed])

    def observations(self) -> Array:
        """(individuals, inputs, rows) what each individual sees at the present step."""
        seen = self.trail[:, self.step * self.series : (self.step + self.width) * self.series]
        return np.concatenate([seen, np.broadcast_to(self.fixed, (len(seen), *self.fixed.shape))], axis=1)


def choose_levels(
    space: ActionSpace,
    population: Population,
    window: Window,
    genome: Genome | None = None,
    state: Arrays | None = None,
) -> Array:
    """float32 (individuals, actions, rows): each individual's levels, counted from 0, on its own window.

    Without a `genome`, the population is of dense networks. `state` is as for `Genome.act`.
    """
    outputs = (genome or DenseGenome.of(population)).act(population, window.observations(), state)
    if outputs.shape[1] != len(space.actions):
        raise ValueError(f"expected {len(space.actions)} outputs, one an action, got {outputs.shape[1]}")
    levels = np.array(outputs, np.float32, order="C")
    _round_to_levels(levels, np.array([len(action.levels) - 1 for action in space.actions], np.float32))
    return levels


@kernel
def _round_to_levels(outputs: Array, tops: Array) -> None:
    block = new_block(len(tops))
    for individual in range(len(outputs)):
        for first in range(0, outputs.shape[2], LANES):
            gather_block(outputs[individual], first, block)
            for action, top in enumerate(tops):
                half = top / np.float32(2)
                level = clip(load(block, action * LANES) * half + half, 0.0, top)
                store(block, action * LANES, level + _ROUNDER - _ROUNDER)
            scatter_block(block, first, outputs[individual])
