"""Actions as the columns that models read: continuous amounts, ordered levels' ranks, then one-hot choices."""

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace


def coded_actions(space: ActionSpace) -> list[int]:
    """For each coded column, the action that it comes from."""
    ordered = [index for index in space.discrete if space.actions[index].kind == "ordered"]
    choices = [index for index in space.discrete if index not in ordered]
    return [*space.continuous, *ordered, *(index for index in choices for _ in space.actions[index].levels)]


def numeric_columns(space: ActionSpace) -> int:
    """How many coded columns come before the one-hot ones."""
    return sum(action.kind != "choice" for action in space.actions)


def code_actions(
    space: ActionSpace, actions: Array, origins: Array | None = None, units: Array | None = None
) -> Array:
    """(..., coded columns, rows) for actions (..., actions, rows).

    Given each column's origin (columns, 1 or rows) and unit, it is in those and float32, as models read it.
    """
    sources = coded_actions(space)
    shape = (*actions.shape[:-2], len(sources), actions.shape[-1])
    coded = np.empty(shape, float if units is None else np.float32)
    if origins is None or units is None:
        origins, units = np.zeros((len(sources), 1)), np.ones(len(sources))
    for index in dict.fromkeys(sources):
        action, numbers, first = space.actions[index], actions[..., index, :], sources.index(index)
        if action.kind == "choice":
            span = slice(first, first + len(action.levels))
            off, on = (((mark - origins[span]) / units[span, None]).astype(coded.dtype) for mark in (0, 1))
            chosen = numbers[..., None, :].astype(np.float32) == np.arange(len(on), dtype=np.float32)[:, None]
            coded[..., span, :] = off
            np.copyto(coded[..., span, :], on, where=chosen)
        else:
            numbers = action.positions(numbers) if action.discrete else numbers
            coded[..., first, :] = (numbers - origins[first]) / units[first]
    return coded
