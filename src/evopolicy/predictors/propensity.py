"""Propensity models: how past actions depended on the context.

For discrete actions the propensity is e(a | x) = P(A = a | X = x) (Rosenbaum and Rubin 1983). For an
amount, only its mean e(x) = E[A | X = x] is modelled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from numpy.random import Generator
from pydantic import Field

from evopolicy.predictors.coding import code_actions, coded_actions
from evopolicy.predictors.nuisance import NuisanceModel, cross_fit_classes, cross_fit_mean, softmax
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts

_MOST_COMBINATIONS = 64
_DRAWS = 32


class Bundle(Record):
    """Discrete actions whose propensities are modelled jointly, as the combinations of them that were taken."""

    members: tuple[int, ...]
    combinations: Array  # (combinations, members)

    def find(self, actions: Array) -> Array:
        """Each row's combination, or -1."""
        found = np.full(actions.shape[1], -1)
        taken = actions[list(self.members)]
        for index, combination in enumerate(self.combinations):
            found[(taken == combination[:, None]).all(axis=0)] = index
        return found


@dataclass(frozen=True)
class Propensities:
    """A propensity model's answers on some rows."""

    space: ActionSpace
    bundles: tuple[Bundle, ...]
    centres: Array  # (continuous actions, rows) e(x)
    chances: list[Array]  # for each bundle (combinations, rows) e(a | x)

    def expected(self) -> Array:
        """(coded columns, rows) the mean of the coded actions."""
        sources = np.array(coded_actions(self.space))
        expected = np.empty((len(sources), self.centres.shape[1]))
        expected[: len(self.centres)] = self.centres
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            actions = np.zeros((len(self.space.actions), len(chances)))
            actions[list(bundle.members)] = bundle.combinations.T
            columns = np.isin(sources, bundle.members)
            expected[columns] = code_actions(self.space, actions)[columns] @ chances
        return expected

    def level_chances(self) -> Array:
        """(all levels, rows) each level's marginal propensity."""
        first_levels = self.space.first_levels
        result = np.zeros((first_levels[-1], self.centres.shape[1]))
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            for index, levels in zip(bundle.members, bundle.combinations.T, strict=True):
                np.add.at(result, first_levels[index] + self.space.actions[index].positions(levels), chances)
        return result

    def take(self, chosen: Array | slice) -> Propensities:
        chances = [joint[:, chosen] for joint in self.chances]
        return Propensities(self.space, self.bundles, self.centres[:, chosen], chances)

    def usual(self) -> Array:
        """(actions, rows) the mean amounts and the likeliest levels."""
        actions = np.empty((len(self.space.actions), self.centres.shape[1]))
        actions[self.space.continuous] = self.centres
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            actions[list(bundle.members)] = bundle.combinations[chances.argmax(axis=0)].T
        return actions

    def chance_of(self, actions: Array) -> Array:
        """(rows,) the propensity of each row's discrete actions; 0 for a combination never taken."""
        chance = np.ones(actions.shape[1])
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            found = bundle.find(actions)
            chance *= np.where(found >= 0, chances[found, np.arange(len(found))], 0.0)
        return chance


class LearnedPropensity(Record):
    kind: Literal["learned"] = "learned"
    bundles: tuple[Bundle, ...]
    centres: tuple[NuisanceModel, ...]
    chances: tuple[NuisanceModel, ...]

    def propensities(self, space: ActionSpace, contexts: Contexts) -> Propensities:
        features = np.ascontiguousarray(contexts.features)
        scores = [model.scores(features) for model in (*self.centres, *self.chances)]
        return _from_scores(space, self.bundles, scores)


class RandomizedPropensity(Record):
    """Plain averages within each stratum. The last column is the whole table's, for any other row."""

    kind: Literal["randomized"] = "randomized"
    bundles: tuple[Bundle, ...]
    columns: tuple[str, ...]
    strata: tuple[str, ...]
    centres: Array  # (continuous actions, strata + 1)
    chances: tuple[Array, ...]

    def propensities(self, space: ActionSpace, contexts: Contexts) -> Propensities:
        stratum = np.full(len(contexts), len(self.strata))
        if self.strata and set(self.columns) <= set(contexts.values.columns):
            found = _stratum_names(contexts.values, self.columns).cast(pl.Enum(self.strata), strict=False)
            stratum = found.to_physical().cast(pl.Int64).fill_null(len(self.strata)).to_numpy()
        return Propensities(space, self.bundles, self.centres, list(self.chances)).take(stratum)


type PropensityModel = Annotated[LearnedPropensity | RandomizedPropensity, Field(discriminator="kind")]


def learn_propensity(
    space: ActionSpace, contexts: Contexts, actions: Array, folds: Array, weights: Array | None = None
) -> tuple[PropensityModel, Propensities]:
    """The model for new rows, and these rows' cross-fitted propensities."""
    bundles, features, amounts = _bundles(space, actions), contexts.features, len(space.continuous)
    fitted = [cross_fit_mean(features, actions[index], folds, weights) for index in space.continuous]
    for bundle in bundles:
        taken, count = bundle.find(actions), len(bundle.combinations)
        fitted.append(cross_fit_classes(features, taken, count, folds, weights))
    models, scores = zip(*fitted, strict=True)
    model = LearnedPropensity(bundles=bundles, centres=models[:amounts], chances=models[amounts:])
    return model, _from_scores(space, bundles, scores)


def count_propensity(
    space: ActionSpace, contexts: Contexts, actions: Array, by: Sequence[str], weights: Array | None = None
) -> tuple[PropensityModel, Propensities]:
    """Where actions were randomized within the strata that the columns `by` make: e = (sum + 2 mean) / (n + 2)."""
    bundles = _bundles(space, actions)
    strata, stratum = np.empty(0), np.zeros(len(contexts), np.int64)
    if by:
        strata, stratum = np.unique(_stratum_names(contexts.values, by).to_numpy(), return_inverse=True)
    sizes = np.bincount(stratum, None if weights is None else weights / weights.mean())

    def means(values: Array) -> Array:
        """Each stratum's mean of (any, rows), pulled towards the whole table's by two rows' worth."""
        values = values if weights is None else values * weights / weights.mean()
        overall = values.mean(axis=1, keepdims=True)
        sums = np.array([np.bincount(stratum, row) for row in values]).reshape(len(values), len(sizes))
        return np.concatenate([((sums + 2 * overall) / (sizes + 2))[:, : len(strata)], overall], axis=1)

    taken = (bundle.find(actions) == np.arange(len(bundle.combinations))[:, None] for bundle in bundles)
    centres, chances = means(actions[space.continuous]), tuple(map(means, taken))
    model = RandomizedPropensity(
        bundles=bundles, columns=tuple(by), strata=tuple(strata), centres=centres, chances=chances
    )
    return model, model.propensities(space, contexts)


def propensity_strata(expected: Array, size: int) -> list[Array]:
    """Sets of `size` to twice as many rows with like propensities `expected` (columns, rows), by a k-d tree."""
    spread = expected.std(axis=1, keepdims=True)
    # A column that barely varies is left small, so that it is split last.
    scaled = expected / np.maximum(spread, 1e-9 * np.abs(expected).max(axis=1, keepdims=True) + 1e-300)
    waiting, finished = [np.arange(expected.shape[1])], []
    while waiting:
        rows = waiting.pop()
        values = scaled[scaled[:, rows].std(axis=1).argmax(), rows]
        if len(rows) < 2 * size or np.ptp(values) < 1e-6:
            finished.append(rows)
            continue
        # Equal values stay together, as a stratum must.
        cut = np.median(values)
        right = min(values > cut, values >= cut, key=lambda side: abs(side.mean() - 0.5))
        waiting += [rows[right], rows[~right]]
    return finished


def peers_of(expected: Array, rng: Generator) -> Array:
    """(draws, rows) rows of each row's propensity stratum. Their actions are draws from its e(a | x)."""
    peers = np.empty((_DRAWS, expected.shape[1]), np.int64)
    for rows in propensity_strata(expected, 2 * _DRAWS):
        peers[:, rows] = rng.choice(rows, (_DRAWS, len(rows)))
    return peers


def _from_scores(space: ActionSpace, bundles: tuple[Bundle, ...], scores: Sequence[Array]) -> Propensities:
    """`scores` are each amount's mean, then each bundle's logits."""
    centres = np.concatenate([scores[0][:0].astype(float), *scores[: len(space.continuous)]])
    return Propensities(space, bundles, centres, list(map(softmax, scores[len(centres) :])))


def _bundles(space: ActionSpace, actions: Array) -> tuple[Bundle, ...]:
    members: list[list[int]] = []
    for index in space.discrete:
        if members and len(space.combinations(actions, [*members[-1], index])[0]) <= _MOST_COMBINATIONS:
            members[-1].append(index)
        else:
            members.append([index])
    return tuple(
        Bundle(members=tuple(joint), combinations=space.combinations(actions, joint)[0]) for joint in members
    )


def _stratum_names(values: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    texts = (values[name].cast(pl.String).fill_null("") for name in columns)
    return pl.select(pl.concat_str(texts, separator="\t")).to_series()
