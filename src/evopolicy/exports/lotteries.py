"""A lottery as a program: `policies.table_policy.outputs_of`."""

from collections.abc import Callable

import numpy as np

from evopolicy.exports.contexts import read_column
from evopolicy.exports.program import Value, pick, random_lot, total, where
from evopolicy.policies.table_policy import Lottery, TablePolicy
from evopolicy.spaces import Reading


def lot_of(column: str | None) -> Value:
    """The engine draws wherever the column gives no lot, so that the shares hold all the same."""
    if not column:
        return random_lot()
    given = read_column(column, Reading(kind="number"))
    return where(~given.gap & (given.value >= 0) & (given.value < 1), given.value, random_lot())


def drawn(
    lottery: Lottery, asked_by: Callable[[TablePolicy], list[Value]], cell: Value, lot: Value
) -> list[Value]:
    """The outputs of the member that the lot falls on."""
    playing = np.flatnonzero(lottery.shares.any(axis=0))
    ends = lottery.shares.cumsum(axis=1)[:, playing[:-1]].T
    by_cell = len(lottery.shares) > 1
    winner = total(where(lot >= (pick(end, cell) if by_cell else end[0]), 1, 0) for end in ends)
    asked = [asked_by(lottery.members[index]) for index in playing]
    return [pick(options, winner) for options in zip(*asked, strict=True)]
