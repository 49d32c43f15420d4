"""Scoring a population on a table's contexts, through a predictor."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import NamedTuple, final

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import kernel
from evopolicy.compiled.lanes import LANES
from evopolicy.policies.table_policy import Harness, Restrict, observations
from evopolicy.predictors.predictor import FittedPredictor, Predictor
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population, Scores
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import with_actions
from evopolicy.tables.contexts import Contexts, chunks
from evopolicy.tables.decisions import number_combinations
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.objectives import Goals
from evopolicy.threads import map_threads, spread

type Valuer = Callable[[Array], Array]
"""From actions (policies, actions, rows) to expected objectives (policies, objectives, rows)."""

MOST_LOOKED_UP = 256  # combinations of levels
_POLICIES_A_BATCH = 128
_CELLS_A_STRIP = 6144  # rows times outputs


def valuer(goals: Goals, space: ActionSpace, predictor: Predictor, contexts: Contexts) -> Valuer:
    predict = predictor.specialise(contexts)
    coefficients = (sql for objective in goals.objectives for sql in objective.terms.values())
    needed = list(dict.fromkeys(name for sql in coefficients for name in columns_of(from_sql(sql))))

    def value(actions: Array) -> Array:
        frame = with_actions(space, contexts.values, actions, needed)
        targets = {target: values.ravel() for target, values in predict(actions).items()}
        result = np.empty((len(actions), len(goals.objectives), len(contexts)))
        for index, objective in enumerate(goals.objectives):
            result[:, index] = objective.combine(frame, targets).reshape(len(actions), -1)
        return result

    return value


def value_rows(
    goals: Goals, space: ActionSpace, predictor: Predictor, contexts: Contexts, actions: Array
) -> Array:
    """A valuer's result for any number of rows, in chunks of bounded memory."""
    parts = [
        valuer(goals, space, predictor, contexts.take(rows))(actions[:, :, rows])
        for rows in chunks(len(contexts))
    ]
    return np.concatenate(parts, axis=2)


def all_combinations(space: ActionSpace) -> Array | None:
    """(combinations, actions), if the actions are all discrete and have few enough."""
    if space.continuous or prod(len(action.levels) for action in space.actions) > MOST_LOOKED_UP:
        return None
    return np.array(list(product(*(action.levels for action in space.actions))))


class _Strip(NamedTuple):
    """So few rows that a whole batch's outputs, actions and values on them stay in the processor's cache."""

    rows: slice
    observations: Array
    restrict: Restrict
    value: Valuer


@final
class TableJudge:
    """A policy's score is each objective's mean over fixed contexts. Equal contexts are scored once."""

    def __init__(
        self, genome: Genome, harness: Harness, goals: Goals, predictor: Predictor, contexts: Contexts
    ) -> None:
        same = number_combinations(contexts.values, contexts.values.columns)
        _, self.first, self.inverse, self.counts = np.unique_all(same)
        self.contexts = contexts.take(self.first)
        self.genome, self.goals, self.space = genome, goals, harness.space
        seen = observations(genome, self.contexts)

        def strip(rows: slice) -> _Strip:
            part = self.contexts.take(rows)
            value = _looked_up(self.space, valuer(goals, self.space, predictor, part), len(part))
            return _Strip(rows, np.ascontiguousarray(seen[:, rows]), harness.restrictor(part), value)

        # The user's own model gets few and large calls, from one thread.
        size = max(2, _CELLS_A_STRIP // (self.space.outputs * LANES)) * LANES
        size = size if isinstance(predictor, FittedPredictor) else len(self.first)
        self._strips = map_threads(strip, chunks(len(self.first), size))

    def restrict(self, outputs: Array) -> tuple[Array, Array]:
        """Actions (policies, actions, rows) and statuses (policies, rows), as a harness gives them."""
        parts = map_threads(lambda strip: strip.restrict(outputs[:, :, strip.rows]), self._strips)
        actions, statuses = (np.concatenate(side, axis=-1) for side in zip(*parts, strict=True))
        return actions, statuses

    def value(self, actions: Array) -> Array:
        """Expected objectives (policies, objectives, rows) for actions (policies, actions, rows)."""
        parts = map_threads(lambda strip: strip.value(actions[:, :, strip.rows]), self._strips)
        return np.concatenate(parts, axis=2)

    def mean_of(self, per_row: Array, rows: slice = slice(None)) -> Array:
        """With `rows`, what those contribute to the mean."""
        return np.einsum("...r,r->...", per_row, self.counts[rows].astype(float)) / self.counts.sum()

    def means(self, population: Population) -> Array:
        """(individuals, objectives) in the objectives' own units and senses."""
        everyone = np.arange(self.genome.count(population))
        batches = chunks(len(everyone), _POLICIES_A_BATCH)
        parts = [self._means(self.genome.take(population, everyone[batch])) for batch in batches]
        return np.concatenate(parts)

    def _means(self, batch: Population) -> Array:
        def share(strip: _Strip) -> Array:
            actions = strip.restrict(self.genome.act(batch, strip.observations))[0]
            return self.mean_of(strip.value(actions), strip.rows)

        return np.sum(map_threads(share, self._strips), axis=0)

    def score(self, population: Population, rng: Generator) -> Scores:
        means = self.means(population)
        return Scores(objectives=means * self.goals.signs, violation=self.goals.violation(means))


def _looked_up(space: ActionSpace, value: Valuer, rows: int) -> Valuer:
    """Where actions are few, value each once for each row."""
    combinations = all_combinations(space)
    if combinations is None:
        return value
    batches = (combinations[batch, :, None] for batch in chunks(len(combinations), LANES))
    table = np.concatenate([value(np.repeat(batch, rows, axis=2)) for batch in batches])
    levels, first_levels = np.concatenate([action.levels for action in space.actions]), space.first_levels

    def look_up(actions: Array) -> Array:
        result = np.empty((len(actions), *table.shape[1:]))
        spread(_look_up, len(actions), table, levels, first_levels, np.ascontiguousarray(actions), result)
        return result

    return look_up


@kernel
def _look_up(
    start: int, stop: int, table: Array, levels: Array, first_levels: Array, actions: Array, result: Array
) -> None:
    combination = np.empty(actions.shape[2], np.uint64)
    for policy in range(start, stop):
        combination[:] = 0
        for action in range(actions.shape[1]):
            options, taken = levels[first_levels[action] : first_levels[action + 1]], actions[policy, action]
            for row in range(len(taken)):
                combination[row] *= np.uint64(len(options))
            for level in options[1:]:
                for row in range(len(taken)):
                    combination[row] += np.uint64(taken[row] >= level)
        for objective in range(table.shape[1]):
            for row in range(len(combination)):
                result[policy, objective, row] = table[combination[row], objective, row]
