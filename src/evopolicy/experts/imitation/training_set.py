"""What rules are asked to imitate, and what each departure from it costs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace

_PLAIN_SHARE = 0.15  # of the cost, where stakes are known: disagreement counts even where nothing is at stake


def disagreement(space: ActionSpace, actions: Array, wanted: Array) -> Array:
    """(..., rows) the mean over actions of 1 for another level, or an amount's miss as a share of its range."""
    total = np.zeros(np.broadcast_shapes(actions.shape, wanted.shape)[:-2] + wanted.shape[-1:])
    for index, action in enumerate(space.actions):
        miss = np.abs(actions[..., index, :] - wanted[..., index, :])
        total += miss > 0 if action.discrete else np.minimum(miss / (action.span[1] - action.span[0]), 1)
    return total / len(space.actions)


def fidelity(space: ActionSpace, actions: Array, wanted: Array) -> Array:
    """(...) 1 less the mean disagreement. For one choice it is the share of rows with the same action."""
    return 1 - disagreement(space, actions, wanted).mean(axis=-1)


@dataclass(frozen=True)
class TrainingSet:
    coverage: Coverage
    wanted: Array  # (actions, rows)
    counts: Array  # (rows,) how much each row counts
    # From actions (n, actions, rows) to what is lost (n, rows) by taking them and not the wanted ones.
    stakes: Callable[[Array], Array] | None = None
    before: Array | None = None  # (actions, rows) of a policy that the rules only amend

    @property
    def space(self) -> ActionSpace:
        return self.coverage.vocabulary.space

    def costs(self, actions: Array) -> Array:
        """(n, rows). They add up to 0 for the wanted actions, and to 1 for the typical one or those before."""
        return sum(weight * part for weight, part in zip(self._weights, self._parts(actions), strict=True))  # type: ignore[return-value]

    def _parts(self, actions: Array) -> list[Array]:
        plain = disagreement(self.space, actions, self.wanted) * self.counts
        return [plain, self.stakes(actions) * self.counts] if self.stakes else [plain]

    @cached_property
    def _weights(self) -> list[float]:
        typical = np.broadcast_to(self.space.typical(self.wanted)[:, None], self.wanted.shape)
        totals = [part.sum() for part in self._parts((typical if self.before is None else self.before)[None])]
        shares = (_PLAIN_SHARE, 1 - _PLAIN_SHARE) if self.stakes and totals[1] > 0 else (1.0, 0.0)
        return [share / (total or 1.0) for share, total in zip(shares, totals, strict=False)]
