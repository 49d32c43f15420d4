"""From an observation to a network's inputs, and from its outputs to an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evopolicy.compiled.kernel import borrowing
from evopolicy.compiled.lanes import LANES
from evopolicy.runs.record import Array, Record
from evopolicy.tasks.spaces import Space

INPUT_LIMIT = np.float32(1e6)
_ZERO = np.float32(0.0)
_SPREAD = 2.0  # root mean squares, within which most values of an input lie
# How one number of an action is read from the outputs.
CHOICE, SWITCH, SPAN, WHOLE_SPAN, OPEN = range(5)


class Coding(Record):
    """An input is (feature - centre) x scale, within INPUT_LIMIT, and 0 for NaN."""

    observations: Space
    actions: Space
    scaling: Array  # float32 (inputs, 2): centre and scale
    plan: Array  # (action numbers, 3): how it is read, its least and its greatest value

    @staticmethod
    def of(observations: Space, actions: Space, seen: Sequence[Any] = ()) -> "Coding":
        """With observations `seen`, the inputs are normalised so that most of those fall within [-1, 1]."""
        leaves = list(observations.leaves())
        widths = [leaf.width for leaf in leaves]
        scaling = np.tile([0.0, 1.0], (sum(widths), 1))
        if len(seen):
            features = np.nan_to_num(np.array(seen, np.float64), posinf=0, neginf=0)
            by_leaf = zip(leaves, np.split(features, np.cumsum(widths)[:-1], axis=1), strict=True)
            scaling = np.concatenate([_scaling(leaf, part) for leaf, part in by_leaf])
        plan = np.array([row for leaf in actions.leaves() for row in _plan(leaf)], np.float64)
        return Coding(
            observations=observations, actions=actions, scaling=scaling.astype(np.float32), plan=plan
        )

    @property
    def inputs(self) -> int:
        return len(self.scaling)

    @property
    def outputs(self) -> int:
        choices = self.plan[self.plan[:, 0] == CHOICE]
        return len(self.plan) + int((choices[:, 2] - choices[:, 1]).sum())


def _scaling(leaf: Space, features: Array) -> Array:
    least, most = features.min(axis=0), features.max(axis=0)
    if leaf.is_image:
        # One scale for all pixels: one that has not changed yet must not be blown up when it does.
        centre, reach = features.mean(axis=0), np.full(len(least), np.ptp(features))
    else:
        # Zero often means upright, still or on target, so it stays in place unless it is far from all seen.
        far = np.minimum(np.abs(least), np.abs(most)) > 2 * (most - least)
        centre = np.where(far & (least * most > 0) & (most > least), (least + most) / 2, 0.0)
        reach = np.abs(features - centre).max(axis=0)
        if leaf.kind == "box":
            # By its usual size: one spike must not mute an input, and a rare signal must be able to decide.
            reach = np.minimum(reach, _SPREAD * np.sqrt(np.mean((features - centre) ** 2, axis=0)))
    return np.stack([centre, 1 / np.where(reach > 1e-12, reach, 1.0)], axis=1)


def _plan(leaf: Space) -> list[tuple[int, float, float]]:
    def reading(low: float, high: float) -> int:
        if leaf.kind != "box":
            return CHOICE if leaf.kind == "choice" else SWITCH
        if high - low > 1e15:
            return OPEN
        return SPAN if np.issubdtype(leaf.dtype, np.floating) else WHOLE_SPAN

    bounds = zip(*(side.ravel().tolist() for side in leaf.bounds), strict=True)
    return [(reading(low, high), low, high) for low, high in bounds]


@borrowing
def encode(feature: float, centre: float, scale: float) -> float | np.float32:
    value = (np.float32(feature) - centre) * scale
    return min(max(value, -INPUT_LIMIT), INPUT_LIMIT) if value == value else _ZERO


@borrowing
def decode(plan: Array, outputs: Array, lanes: int, actions: Array) -> None:
    """Fill the first `lanes` of `actions` from `outputs`. Both are flat, with LANES entries a row."""
    at = 0
    for number in range(len(plan)):
        reading, low, high = plan[number, 0], plan[number, 1], plan[number, 2]
        given, action = outputs[at:], actions[number * LANES :]
        width = int(high - low) + 1 if reading == CHOICE else 1
        at += width * LANES
        if reading == CHOICE:
            for lane in range(lanes):
                best, largest = 0, given[lane]
                for option in range(1, width):
                    output = given[option * LANES + lane]
                    best, largest = (option, output) if output > largest else (best, largest)
                action[lane] = low + best
        elif reading == SWITCH:
            for lane in range(lanes):
                action[lane] = given[lane] > 0
        else:
            middle, half = (0.0, 1.0) if reading == OPEN else ((low + high) / 2, (high - low) / 2)
            for lane in range(lanes):
                value = min(max(middle + half * given[lane], low), high)
                # Rounded to float32, as a Box would hand it to the task.
                action[lane] = (
                    np.rint(value) if reading == WHOLE_SPAN else min(max(np.float32(value), low), high)
                )
