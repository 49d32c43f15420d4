"""Random actions for a share of rows, within the guard and the requirements, with their true propensities.

Candidates are drawn evenly from a box, and those that the harness would leave as they are count as
allowed. Few combinations of levels are all listed, which makes propensities exact. Otherwise the allowed
share of the box is measured on the candidates themselves, which keeps inverse-propensity weights unbiased.
"""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.policies.projection import INFEASIBLE, POLICY
from evopolicy.policies.table_policy import Harness
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts

_MOST_LISTED = 256
_DRAWS_A_COLUMN, _MOST_DRAWS = 16, 256
# A policy's own real amount has no density. It is logged as if spread over this share of the range, so
# that weights by inverse density rest on the randomized rows alone.
_SLIVER = 1e-6
_CROWDED_END = 0.1  # a mass at an end, such as no dose, is drawn as often as this share of the range
_TOLERANCE = 1e-5  # of the range; outputs are float32


class Explored(NamedTuple):
    actions: Array  # (actions, rows)
    propensity: Array  # NaN where no action is feasible
    randomized: Array  # which rows got a random action
    cramped: Array  # which rows were drawn for one, but have no other action to try


class _Box(NamedTuple):
    """Each (actions, rows). Amounts are drawn from `below` under `low` to `above` over `high`, and clipped."""

    low: Array
    high: Array
    below: Array
    above: Array


def candidate_count(space: ActionSpace) -> int:
    return _listed_count(space) or min(_DRAWS_A_COLUMN * len(space.actions) ** 2, _MOST_DRAWS)


def explore(
    harness: Harness, contexts: Contexts, actions: Array, statuses: Array, share: float, rng: Generator
) -> Explored:
    """`actions` (actions, rows) and `statuses` are the policy's. A row that fell back is left alone."""
    space, rows = harness.space, np.arange(len(contexts))
    box, slack = _box(harness, contexts), _TOLERANCE * np.ptp(space.bounds, axis=0)[:, None]
    wishes, volume = _candidates(space, box, rng)
    candidates, their_statuses = harness.restrictor(contexts)(space.outputs_for(wishes))
    allowed = (np.abs(candidates - wishes) <= slack).all(axis=1) & (their_statuses == POLICY)
    varied = allowed & (np.abs(candidates - actions) > slack).any(axis=1)
    chance = share * (varied.any(axis=0) & (statuses == POLICY))

    lots = rng.random(len(rows))
    randomized = lots < chance
    picked = candidates[np.argmax(allowed * rng.random(allowed.shape), axis=0), :, rows].T
    taken = np.where(randomized, picked, actions)
    room = volume * np.maximum(allowed.sum(axis=0), 1) / len(allowed)
    as_prescribed = ~randomized | (np.abs(taken - actions) <= slack * _SLIVER).all(axis=0)
    propensity = chance / room + (1 - chance) * as_prescribed / _point_volume(space, box, actions)
    cramped = (lots < share) & (chance == 0) & (statuses == POLICY)
    return Explored(taken, np.where(statuses == INFEASIBLE, np.nan, propensity), randomized, cramped)


def _listed_count(space: ActionSpace) -> int:
    """How many combinations of levels there are, or 0 if they cannot all be listed."""
    count = prod(len(action.levels) for action in space.actions)
    return count if count <= _MOST_LISTED else 0


def _box(harness: Harness, contexts: Contexts) -> _Box:
    space, tried = harness.space, harness.guard.tried(harness.space, contexts)
    # Clauses narrow it, so that a tight requirement does not leave a row without candidates.
    clauses = harness.requirements.allowed(space, contexts.values)
    is_open = clauses.open[:, :, None]
    low = np.maximum(tried.low, np.where(is_open, clauses.low, np.inf).min(axis=1)).clip(*space.bounds)
    high = np.minimum(tried.high, np.where(is_open, clauses.high, -np.inf).max(axis=1))
    high = high.clip(low, space.bounds[1])
    kinds = np.array([action.kind for action in space.actions])
    whole = kinds == "integer"
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    at_bound = np.isclose(np.stack([low, high], axis=1), space.bounds)
    crowded = np.isinf(harness.guard.band[tried.cell]) & at_bound & (kinds == "real")
    beyond = np.where(whole, 0.5, crowded * _CROWDED_END * (high - low)[:, None])
    return _Box(low.T, np.maximum(low, high).T, beyond[:, 0].T, beyond[:, 1].T)


def _free_amounts(space: ActionSpace) -> list[int]:
    """A mixture's last share follows from the others."""
    last = {mixture.members[-1] for mixture in space.mixtures}
    return [index for index in space.continuous if index not in last]


def _candidates(space: ActionSpace, box: _Box, rng: Generator) -> tuple[Array, Array]:
    """(candidates, actions, rows), and for each row the volume that they are spread over. A level counts 1."""
    shape = (candidate_count(space), *box.low.shape)
    volume = np.full(shape[2], prod(float(len(space.actions[index].levels)) for index in space.discrete))
    if _listed_count(space):
        listed = np.array(list(product(*(action.levels for action in space.actions))))
        return np.broadcast_to(listed[:, :, None], shape), volume
    wishes = rng.uniform(box.low - box.below, box.high + box.above, shape)
    for index, action in enumerate(space.actions):
        wishes[:, index] = wishes[:, index].round() if action.kind == "integer" else wishes[:, index]
    wishes = wishes.clip(box.low, box.high)
    for index in space.discrete:
        wishes[:, index] = rng.choice(space.actions[index].levels, shape[::2])
    for mixture in space.mixtures:
        wishes[:, mixture.members[-1]] = 1 - wishes[:, list(mixture.members[:-1])].sum(axis=1)
    sides = np.maximum(box.high + box.above - box.low + box.below, _slivers(space))
    return wishes, volume * sides[_free_amounts(space)].prod(axis=0)


def _slivers(space: ActionSpace) -> Array:
    return _SLIVER * np.ptp(space.bounds, axis=0)[:, None]


def _point_volume(space: ActionSpace, box: _Box, actions: Array) -> Array:
    """(rows,) how much of the box gives exactly these actions."""
    sides = np.maximum(box.below * (actions <= box.low) + box.above * (actions >= box.high), _slivers(space))
    sides[[action.kind == "integer" for action in space.actions]] = 1.0
    return sides[_free_amounts(space)].prod(axis=0)
