"""Policies over time: each step's actions follow from a window on what came before.

A whole population acts at once, every network on its own rollouts. Actions are ordered levels.
"""

import numpy as np

from evopolicy.compiled.kernel import inlined, kernel
from evopolicy.compiled.lanes import LANES, clip, load, store
from evopolicy.compiled.layers import apply_layer, gather_block, new_block, scatter_block, squash
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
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


def choose_levels(space: ActionSpace, population: Population, window: Window) -> Array:
    """float32 (individuals, actions, rows): each dense network's levels, counted from 0, on its own window."""
    hidden, output = population["hidden"], population["output"]
    if hidden.shape[2] - 1 != (given := window.width * window.series + len(window.fixed)):
        raise ValueError(f"expected {hidden.shape[2] - 1} inputs, got {given}")
    tops = np.array([len(action.levels) - 1 for action in space.actions], np.float32)
    levels = np.empty((len(hidden), len(tops), window.trail.shape[2]), np.float32)
    _choose(hidden, output, window.trail, window.step * window.series, window.fixed, tops, levels)
    return levels


@inlined
def _round_to_levels(outputs: Array, tops: Array) -> None:
    for action, top in enumerate(tops):
        half = top / np.float32(2)
        level = clip(load(outputs, action * LANES) * half + half, 0.0, top)
        store(outputs, action * LANES, level + _ROUNDER - _ROUNDER)


@kernel
def _choose(
    hidden: Array, output: Array, trail: Array, oldest: int, fixed: Array, tops: Array, levels: Array
) -> None:
    seen = hidden.shape[2] - 1 - len(fixed)
    inputs, units, outputs = new_block(seen + len(fixed)), new_block(hidden.shape[1]), new_block(len(tops))
    for first in range(0, trail.shape[2], LANES):
        gather_block(fixed, first, inputs[seen * LANES :])
        for individual in range(len(hidden)):
            gather_block(trail[individual, oldest : oldest + seen], first, inputs)
            apply_layer(hidden[individual], inputs, units)
            for offset in range(0, len(units), LANES):
                store(units, offset, squash(load(units, offset)))
            apply_layer(output[individual], units, outputs)
            _round_to_levels(outputs, tops)
            scatter_block(outputs, first, levels[individual])
