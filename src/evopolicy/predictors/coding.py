"""Actions as the columns that models read: continuous amounts, ordered levels' places, then choices' marks."""

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace


def coded_actions(space: ActionSpace) -> list[int]:
    """For each coded column, the action that it comes from."""
    ordered = [index for index in space.discrete if space.actions[index].kind == "ordered"]
    choices = [index for index in space.discrete if index not in ordered]
    return [*space.continuous, *ordered, *(index for index in choices for _ in space.actions[index].levels)]


def numeric_columns(space: ActionSpace) -> int:
    """How many coded columns come before the marks."""
    return sum(action.kind != "choice" for action in space.actions)


def code_actions(space: ActionSpace, actions: Array) -> Array:
    """(..., coded columns, rows) for actions (..., actions, rows)."""
    sources = coded_actions(space)
    coded = np.empty((*actions.shape[:-2], len(sources), actions.shape[-1]))
    for column, index in enumerate(sources):
        action, numbers = space.actions[index], actions[..., index, :]
        if action.kind == "choice":
            coded[..., column, :] = numbers == column - sources.index(index)
        else:
            coded[..., column, :] = action.positions(numbers) if action.discrete else numbers
    return coded
