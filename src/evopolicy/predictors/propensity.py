"""Current practice: which actions a context usually got, and how likely each was."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
import polars as pl
from pydantic import Field

from evopolicy.predictors.coding import code_actions, coded_actions
from evopolicy.predictors.nuisance import Forecast, forecast_amount, forecast_class, softmax
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts

_MOST_COMBINATIONS = 64


class Bundle(Record):
    """Discrete actions whose chances are modelled jointly, as the combinations of them that were taken."""

    members: tuple[int, ...]
    combinations: Array  # (combinations, members)

    def find(self, actions: Array) -> Array:
        """Each row's combination, or -1."""
        found = np.full(actions.shape[1], -1)
        own = actions[list(self.members)]
        for index, combination in enumerate(self.combinations):
            found[(own == combination[:, None]).all(axis=0)] = index
        return found


@dataclass(frozen=True)
class Propensities:
    """What practice does on some rows."""

    space: ActionSpace
    bundles: tuple[Bundle, ...]
    centres: Array  # (continuous actions, rows)
    chances: list[Array]  # for each bundle (combinations, rows)

    def expected(self) -> Array:
        """(coded columns, rows) the mean of the coded actions."""
        sources = np.array(coded_actions(self.space))
        expected = np.empty((len(sources), self.centres.shape[1]))
        expected[: len(self.centres)] = self.centres
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            actions = np.zeros((len(self.space.actions), len(chances)))
            actions[list(bundle.members)] = bundle.combinations.T
            own = np.isin(sources, bundle.members)
            expected[own] = code_actions(self.space, actions)[own] @ chances
        return expected

    def level_chances(self) -> Array:
        """(all levels, rows)."""
        first_levels = self.space.first_levels
        result = np.zeros((first_levels[-1], self.centres.shape[1]))
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            for index, levels in zip(bundle.members, bundle.combinations.T, strict=True):
                for position, own in zip(self.space.actions[index].positions(levels), chances, strict=True):
                    result[first_levels[index] + position] += own
        return result

    def take(self, chosen: Array | slice) -> "Propensities":
        return Propensities(
            self.space, self.bundles, self.centres[:, chosen], [own[:, chosen] for own in self.chances]
        )

    def usual(self) -> Array:
        """(actions, rows) the mean amounts and the likeliest levels."""
        actions = np.empty((len(self.space.actions), self.centres.shape[1]))
        actions[self.space.continuous] = self.centres
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            actions[list(bundle.members)] = bundle.combinations[chances.argmax(axis=0)].T
        return actions

    def chance_of(self, actions: Array) -> Array:
        """(rows,) the chance of each row's discrete actions; 0 for a combination never taken."""
        chance = np.ones(actions.shape[1])
        for bundle, chances in zip(self.bundles, self.chances, strict=True):
            found = bundle.find(actions)
            chance *= np.where(found >= 0, chances[found, np.arange(len(found))], 0.0)
        return chance


class LearnedPropensity(Record):
    kind: Literal["learned"] = "learned"
    bundles: tuple[Bundle, ...]
    centres: tuple[Forecast, ...]
    chances: tuple[Forecast, ...]

    def propensities(self, space: ActionSpace, contexts: Contexts) -> Propensities:
        features = np.ascontiguousarray(contexts.features)
        centres, chances = (
            [model.scores(features) for model in models] for models in (self.centres, self.chances)
        )
        return _from_scores(space, self.bundles, centres, chances, len(contexts))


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
        return Propensities(
            space, self.bundles, self.centres[:, stratum], [each[:, stratum] for each in self.chances]
        )


PropensityModel: TypeAlias = Annotated[LearnedPropensity | RandomizedPropensity, Field(discriminator="kind")]


def learn_propensity(
    space: ActionSpace, contexts: Contexts, actions: Array, folds: Array, weights: Array | None = None
) -> tuple[PropensityModel, Propensities]:
    """The model for new rows, and these rows' out-of-fold habits."""
    bundles = _bundles(space, actions)
    centres = [
        forecast_amount(contexts.features, actions[index], folds, weights) for index in space.continuous
    ]
    chances = [
        forecast_class(contexts.features, each.find(actions), len(each.combinations), folds, weights)
        for each in bundles
    ]
    practice = LearnedPropensity(
        bundles=bundles,
        centres=tuple(model for model, _ in centres),
        chances=tuple(model for model, _ in chances),
    )
    scores = [[own for _, own in fitted] for fitted in (centres, chances)]
    return practice, _from_scores(space, bundles, scores[0], scores[1], len(contexts))


def count_propensity(
    space: ActionSpace,
    contexts: Contexts,
    actions: Array,
    columns: Sequence[str],
    weights: Array | None = None,
) -> tuple[PropensityModel, Propensities]:
    """Practice where actions were drawn at random within the strata that `columns` make."""
    bundles = _bundles(space, actions)
    strata, stratum = np.empty(0), np.zeros(len(contexts), np.int64)
    if columns:
        strata, stratum = np.unique(_stratum_names(contexts.values, columns).to_numpy(), return_inverse=True)

    sizes = np.bincount(stratum, None if weights is None else weights / weights.mean())

    def means(values: Array) -> Array:
        """Each stratum's mean of (any, rows), pulled towards the whole table's by two rows' worth."""
        values = values if weights is None else values * weights / weights.mean()
        overall = values.mean(axis=1, keepdims=True)
        sums = np.array([np.bincount(stratum, own) for own in values]).reshape(len(values), stratum.max() + 1)
        return np.concatenate([((sums + 2 * overall) / (sizes + 2))[:, : len(strata)], overall], axis=1)

    practice = RandomizedPropensity(
        bundles=bundles,
        columns=tuple(columns),
        strata=tuple(strata),
        centres=means(actions[space.continuous]),
        chances=tuple(
            means(each.find(actions) == np.arange(len(each.combinations))[:, None]) for each in bundles
        ),
    )
    return practice, practice.propensities(space, contexts)


def propensity_strata(expected: Array, size: int) -> list[Array]:
    """Sets of `size` to twice as many rows on which practice is alike, from its `expected` (columns, rows)."""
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


def _from_scores(
    space: ActionSpace, bundles: tuple[Bundle, ...], centres: list[Array], chances: list[Array], rows: int
) -> Propensities:
    return Propensities(
        space, bundles, np.concatenate([np.empty((0, rows)), *centres]), list(map(softmax, chances))
    )


def _bundles(space: ActionSpace, actions: Array) -> tuple[Bundle, ...]:
    members: list[list[int]] = []
    for index in space.discrete:
        if members and len(space.combinations(actions, [*members[-1], index])[0]) <= _MOST_COMBINATIONS:
            members[-1].append(index)
        else:
            members.append([index])
    return tuple(
        Bundle(members=tuple(own), combinations=space.combinations(actions, own)[0]) for own in members
    )


def _stratum_names(values: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    texts = (values[name].cast(pl.String).fill_null("") for name in columns)
    return pl.select(pl.concat_str(texts, separator="\t")).to_series()
