"""Each row's best action at a sweep of trade-offs, and the best constant actions, under a judge's predictor."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.judges.table import TableJudge, all_combinations
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.spaces import ActionSpace

MOST_CONSTANTS = 24
_TRIED_CONSTANTS = 128
_TRIED_TRADE_OFFS, _ROWS_FOR_TRADE_OFFS = 256, 256
_POLISHING_STEPS = (0.5, 0.25, 0.12, 0.06)  # in outputs, where a whole range is 2
_MOST_POLISHING_MOVES = 32


@dataclass(frozen=True)
class Menu:
    """Constant actions, as each row's guard and requirements leave them, with their values."""

    constants: Array  # (constants, actions)
    actions: Array  # (constants, actions, rows)
    losses: Array  # (constants, objectives, rows), all to be minimised


def try_constants(judge: TableJudge, taken: Array, rng: Generator) -> Menu:
    """Every combination if there are few; otherwise the ends, a diagonal, actions `taken`, and random ones."""
    constants = all_combinations(judge.space)
    if constants is None:
        constants = _varied_constants(judge.space, taken, rng)
    outputs = judge.space.outputs_for(constants[:, :, None])
    actions = judge.restrict(np.broadcast_to(outputs, (*outputs.shape[:2], len(judge.contexts))))[0]
    return Menu(constants, actions, _losses(judge, actions))


def best_constants(judge: TableJudge, menu: Menu, most: int = MOST_CONSTANTS) -> Array:
    """(constants, actions) spread along the constants' own front. Limits aside: a blend of two may keep them."""
    means = judge.mean_of(menu.losses)
    front = front_of(means, np.zeros(len(means)))
    return menu.constants[front[spread_evenly(means[front], most)]]


def best_per_row(judge: TableJudge, menu: Menu, count: int, rng: Generator) -> tuple[Array, Array]:
    """Actions (count, actions, rows) at `count` trade-offs, and what is at stake (count, rows) on each row."""
    weights = _trade_offs(judge, menu, count, rng)
    rows = np.arange(len(judge.contexts))
    actions, stakes = np.empty((count, *menu.actions.shape[1:])), np.empty((count, len(rows)))
    for index, weight in enumerate(weights):
        priced = np.einsum("o,cor->cr", weight, menu.losses)
        actions[index] = menu.actions[priced.argmin(axis=0), :, rows].T
        stakes[index] = priced.mean(axis=0) - priced.min(axis=0)
    if all_combinations(judge.space) is None:
        actions = _polished(judge, actions, weights, rng)
    typical = np.maximum(judge.mean_of(stakes)[:, None], 1e-300)
    return actions, np.clip(stakes / typical, 0.05, 5)


def _losses(judge: TableJudge, actions: Array) -> Array:
    losses = judge.value(actions) * judge.goals.signs[:, None]
    return np.where(np.isfinite(losses), losses, 1e30)


def _varied_constants(space: ActionSpace, taken: Array, rng: Generator) -> Array:
    count, width = _TRIED_CONSTANTS // 4, len(space.actions)
    diagonal = np.repeat(np.linspace(0, 1, count)[:, None], width, axis=1)
    # A third of the random amounts lie at either end, where best actions often do.
    places = np.concatenate([diagonal, np.clip(rng.uniform(-0.25, 1.25, (2 * count, width)), 0, 1)])
    constants = np.empty_like(places)
    for index, action in enumerate(space.actions):
        if action.discrete:
            positions = (places[:, index] * len(action.levels)).astype(int)
            constants[:, index] = np.take(action.levels, positions, mode="clip")
        else:
            constants[:, index] = np.interp(places[:, index], (0, 1), action.span)
    return np.unique(np.concatenate([constants, [space.typical(taken)], taken[:, : count - 1].T]), axis=0)


def _trade_offs(judge: TableJudge, menu: Menu, count: int, rng: Generator) -> Array:
    """(count, objectives) weights whose best actions lie evenly along the part of the front that is allowed."""
    sample = rng.permutation(len(judge.contexts))[:_ROWS_FOR_TRADE_OFFS]
    losses, counts = menu.losses[:, :, sample], judge.counts[sample]
    objectives = losses.shape[1]
    spans = np.median(np.ptp(losses, axis=0), axis=1)
    drawn = np.exp(rng.normal(0, 1.3, (_TRIED_TRADE_OFFS, objectives)))
    raw = np.concatenate([np.eye(objectives) + 1e-6, drawn])
    weights = raw[: 1 if objectives == 1 else None] / np.where(spans > 0, spans, 1.0)
    by_row = np.ascontiguousarray(losses.transpose(2, 0, 1))
    picks = np.array([(weights @ row.T).argmin(axis=1) for row in by_row])
    picked = np.take_along_axis(by_row, picks[:, :, None], axis=1)
    points = np.einsum("r,rwo->wo", counts / counts.sum(), picked)
    # Those that keep the limits, and the nearest misses, which evolution can pull inside.
    violation = judge.goals.violation(points * judge.goals.signs)
    near = np.argsort(violation, kind="stable")[: np.count_nonzero(violation <= 0) + count // 4]
    return weights[np.resize(near[spread_evenly(points[near], count)], count)]


def _polished(judge: TableJudge, actions: Array, weights: Array, rng: Generator) -> Array:
    """Coordinate descent: change one action at a time on all rows, and keep the change where it helps."""
    space = judge.space
    priced = np.einsum("wo,wor->wr", weights, _losses(judge, actions))
    moves = [(index, step) for step in _POLISHING_STEPS for index in range(len(space.actions))]
    for index, step in moves[: max(_MOST_POLISHING_MOVES, 2 * len(space.actions))]:
        # Up and down are tried together, since the judge scores policies side by side.
        action, first = space.actions[index], space.first_outputs[index]
        outputs = np.tile(space.outputs_for(actions), (2, 1, 1))
        if action.kind == "choice":
            outputs[:, first : first + action.outputs] = rng.random((len(outputs), action.outputs, 1))
        else:
            stride = max(step, 2 / (len(action.levels) - 1) if action.discrete else 0)
            outputs[:, first] += np.repeat([stride, -stride], len(actions))[:, None]
        if action.gated:
            outputs[:, first + 1] = 1
        both = judge.restrict(outputs)[0]
        for moved, losses in zip(np.split(both, 2), np.split(_losses(judge, both), 2), strict=True):
            moved_priced = np.einsum("wo,wor->wr", weights, losses)
            np.copyto(actions, moved, where=(moved_priced < priced)[:, None])
            priced = np.minimum(priced, moved_priced)
    return actions
