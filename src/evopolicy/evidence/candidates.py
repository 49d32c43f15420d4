"""Policies that could be recommended, and lotteries among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from scipy.optimize import linprog

from evopolicy.genomes.rules.grammar import RuleSet
from evopolicy.policies.table_policy import Lottery, Policy, TablePolicy
from evopolicy.runs.record import Array
from evopolicy.tables.objectives import Goals

type PolicyKind = Literal["constant", "lottery", "rules", "network"]

_WORTH_A_LOTTERY = 0.06  # of the gain over the poorest candidate that qualifies
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Entry:
    """A policy that could be listed, with the predictor's means for it."""

    policy: Policy
    kind: PolicyKind
    means: Array
    individual: int | None = None  # its id in the lineage
    size: int | None = None  # of rules
    constant: Array | None = None  # the actions of a constant
    margins: Array | float = 0.0  # (limits,) the room that doubt about an outcome's mean demands
    members: tuple[tuple[float, "Entry"], ...] = ()  # of a lottery, with their shares, the largest first
    expert: str | None = None  # the name of the expert that it copies
    given: bool = False  # whether that expert cannot have learned from these rows

    @property
    def targeted(self) -> bool:
        return self.kind in ("rules", "network") or any(each.targeted for _, each in self.members)

    @property
    def is_practice(self) -> bool:
        return self.kind == "lottery" and not self.members

    @property
    def rule_set(self) -> RuleSet:
        """Of an entry of the kind `rules`."""
        return cast(RuleSet, cast(TablePolicy, self.policy).rule_set)


def excesses(goals: Goals, means: Array, practice: Array, margins: Array | float = 0.0) -> Array:
    """(policies, conditions), none above 0 where a policy qualifies.

    It must keep the limits or, without limits, be no worse than practice on the other objectives.
    """
    if goals.limits:
        return (goals.overshoots(means) + margins) / [abs(limit.bound) or 1.0 for limit in goals.limits]
    sizes = np.maximum(np.abs(means).max(axis=0), 1e-300)
    return np.delete((means - practice) * goals.signs / sizes, goals.main, axis=1)


def shortfalls(goals: Goals, means: Array, practice: Array, margins: Array | float = 0.0) -> Array:
    """(policies,) 0 for those that qualify."""
    beyond = excesses(goals, means, practice, margins)
    return np.where(beyond > _TOLERANCE, beyond, 0).sum(axis=1)


def means_and_margins(goals: Goals, entries: Sequence[Entry]) -> tuple[Array, Array]:
    margins = [np.broadcast_to(entry.margins, len(goals.limits)) for entry in entries]
    return np.array([entry.means for entry in entries]), np.array(margins)


def best_within(goals: Goals, entries: Sequence[Entry], beyond: Array) -> Entry | None:
    """The best on the main objective with no excess in `beyond` (entries, conditions).

    That is a lottery among them, unless one alone comes close.
    """
    means, margins = means_and_margins(goals, entries)
    losses, shares = means[:, goals.main] * goals.signs[goals.main], best_blend(goals, means, beyond)
    alone = np.flatnonzero((beyond <= _TOLERANCE).all(axis=1))
    if len(alone):
        best = alone[losses[alone].argmin()]
        least = losses[best] if shares is None else shares @ losses
        if losses[best] - least <= _WORTH_A_LOTTERY * (losses[alone].max() - least) + _TOLERANCE * np.ptp(
            losses
        ):
            return entries[best]
    if shares is None:
        return None
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > _TOLERANCE)]
    shares = shares[order] / shares[order].sum()
    members = tuple((float(share), entries[index]) for share, index in zip(shares, order, strict=True))
    lottery = Lottery(members=tuple(entry.policy for _, entry in members), shares=shares[None])
    return Entry(lottery, "lottery", shares @ means[order], margins=shares @ margins[order], members=members)


def best_constant(goals: Goals, constants: Array) -> int:
    """Among the constants' means (constants, objectives): the best on the main objective that keeps the limits."""
    return int(
        np.lexsort((constants[:, goals.main] * goals.signs[goals.main], goals.violation(constants)))[0]
    )


def dearer_than(goals: Goals, means: Array, policy: Array) -> Array:
    """(policies, other objectives) how much worse `means` are than a policy's."""
    return np.delete((means - policy) * goals.signs, goals.main, axis=1)


def best_blend(goals: Goals, means: Array, excess: Array) -> Array | None:
    """The best shares of some policies under which no column of `excess` (policies, conditions) has a positive mean."""
    loss = means[:, goals.main] * goals.signs[goals.main]
    excess = excess / np.maximum(np.abs(excess).max(axis=0), 1e-300)
    if excess.shape[1] <= 1:
        return _best_pair(loss, excess.sum(axis=1))
    solution = linprog(
        (loss - loss.min()) / (np.ptp(loss) or 1.0),
        A_ub=excess.T,
        b_ub=np.zeros(excess.shape[1]),
        A_eq=np.ones((1, len(loss))),
        b_eq=[1.0],
    )
    return solution.x if solution.success else None


def _best_pair(loss: Array, excess: Array) -> Array | None:
    """Under one condition the best blend has at most two members, and trying all pairs beats a solver."""
    if not len(within := np.flatnonzero(excess <= _TOLERANCE)):
        return None
    gaps = excess - excess[within, None]
    shares = np.divide(-excess[within, None], gaps, out=np.zeros(gaps.shape), where=excess > _TOLERANCE).clip(
        0
    )
    blended = loss[within, None] + shares * (loss - loss[within, None])
    first, second = np.unravel_index(blended.argmin(), blended.shape)
    share = shares[first, second]
    return np.bincount([within[first], second], [1 - share, share], len(loss))
