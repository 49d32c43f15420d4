"""Actions on a mixture that exists already: give up part of some shares, and add it all to one.

A policy that names the new shares outright must copy its inputs to leave a mixture alone. Here leaving
it alone is the easy case, and the sum is conserved by construction.
"""

from collections.abc import Sequence

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionSpace


def transfer_space(members: Sequence[str]) -> ActionSpace:
    """For each member the fraction given up, then the member that receives it."""
    given_up = (Action(name=name, kind="real", low=0, high=1, span=(0, 1)) for name in members)
    count, names = len(members), tuple(members)
    receiver = Action(
        name="receiver",
        kind="choice",
        low=0,
        high=count - 1,
        span=(0, count - 1),
        levels=tuple(range(count)),
        values=names,
        labels=names,
    )
    return ActionSpace(actions=(*given_up, receiver))


def transfer(outputs: Array, shares: Array) -> Array:
    """The changes (policies, members, rows) that outputs (policies, 2 * members, rows) make to shares (members, rows).

    They have the precision of `shares`, add up to 0, and leave no share negative.
    """
    if outputs.shape[1:] != (2 * len(shares), shares.shape[1]):
        raise ValueError(f"outputs of shape {outputs.shape} do not fit shares of shape {shares.shape}")
    changes = np.empty((len(outputs), *shares.shape), shares.dtype)
    _transfer(np.ascontiguousarray(outputs, np.float32), np.ascontiguousarray(shares), changes)
    return changes


@kernel
def _transfer(outputs: Array, shares: Array, changes: Array) -> None:
    members, rows = shares.shape
    receiver, best, moved = np.empty(rows, np.int32), np.empty(rows, np.float32), np.empty(rows, shares.dtype)
    half, zero, one = np.float32(0.5), np.float32(0), np.float32(1)
    for policy in range(len(outputs)):
        receiver[:], best[:], moved[:] = 0, -np.inf, 0
        for member in range(members):
            bids = outputs[policy, members + member]
            for row in range(rows):
                receiver[row] = member if bids[row] > best[row] else receiver[row]
                best[row] = max(bids[row], best[row])
        for member in range(members):
            asked, held, change = outputs[policy, member], shares[member], changes[policy, member]
            for row in range(rows):
                given = min(max(asked[row] * half + half, zero), one) * held[row]
                change[row] = zero if receiver[row] == member else zero - given
                moved[row] -= change[row]
        for row in range(rows):
            changes[policy, receiver[row], row] = moved[row]
