"""What the rules of one list may say: round amounts, levels, or combinations like the teacher's."""

from typing import NamedTuple

import numpy as np

from evopolicy.experts.imitation.training_set import TrainingSet, disagreement
from evopolicy.genomes.rules.grammar import UNCHANGED, Addend, Rule, RuleList, RuleSet, Then, Vocabulary
from evopolicy.genomes.rules.rounding import (
    clean,
    multiples,
    round_amount,
    round_ends,
    round_shares,
    round_step,
    shortest,
)
from evopolicy.runs.record import Array
from evopolicy.spaces import Action

_AMOUNTS, _COMBINATIONS, _ROWS_FOR_COMBINATIONS = 32, 32, 400
_FINEST_SHARES = 10**7
_OFFSETS, _MOST_ADDENDS, _LEAST_EXPLAINED = 20, 6, 0.01


class Options(NamedTuple):
    members: tuple[int, ...]  # the list's actions
    thens: list[Then]

    def always(self, then: Then) -> RuleList:
        return RuleList(self.members, (Rule((), then),))

    def actions(self, training_set: TrainingSet) -> Array:
        """(options, actions, rows), with the other lists' actions as wanted."""
        actions = np.repeat(training_set.wanted[None], len(self.thens), axis=0)
        said = training_set.coverage.actions([(self.always(then),) for then in self.thens])
        actions[:, self.members] = said[:, self.members]
        return amended(actions, training_set.before)


def amended(actions: Array, before: Array | None) -> Array:
    return actions if before is None else np.where(actions == UNCHANGED, before, actions)


def rounded(constant: Array, vocabulary: Vocabulary, parts: int | None = None) -> RuleSet:
    """The rule set that always takes these actions. With `parts`, amounts are rounded to that much of their range."""
    numbers = constant.astype(float)
    for index, action in enumerate(vocabulary.space.actions):
        if parts and action.kind in ("real", "integer"):
            numbers[index] = np.clip(round_amount(action, numbers[index], parts), *round_ends(action))
        else:
            amount = np.floor(numbers[index] + 0.5) if action.kind == "integer" else numbers[index]
            numbers[index] = shortest(action, amount)
    for mixture in vocabulary.space.mixtures:
        shares, whole = list(mixture.members), parts or _FINEST_SHARES
        numbers[shares] = round_shares(numbers[shares] + 1e-12, whole) / whole
    blocks = vocabulary.blocks()
    return tuple(Options(own, []).always(Then(tuple(numbers[list(own)].tolist()))) for own in blocks)


def options_for(training_set: TrainingSet, members: tuple[int, ...], amounts: int = _AMOUNTS) -> Options:
    action = training_set.space.actions[members[0]]
    if len(members) > 1:
        thens = _combinations(training_set, members)
    elif action.discrete:
        levels, counts = np.unique(training_set.wanted[members[0]], return_counts=True)
        thens = [(level,) for level in levels[np.argsort(-counts, kind="stable")[:64]].tolist()]
    else:
        thens = [(amount,) for amount in _amounts(action, training_set.wanted[members[0]], amounts)]
    thens += [(UNCHANGED,) * len(members)] * (training_set.before is not None)
    return Options(members, [Then(numbers) for numbers in thens])


def _grid(action: Action, amounts: Array, count: int) -> list[float]:
    low, high = np.quantile(amounts, [0.005, 0.995]).tolist()
    step = round_step(max((high - low) / count, (action.span[1] - action.span[0]) / 500))
    step = max(step, 1.0) if action.kind == "integer" else step
    return multiples(step, low - step / 2, high + step / 2)


def _amounts(action: Action, wanted: Array, count: int) -> list[float]:
    """Round amounts within the action's range, and those that the teacher gives exactly and often."""
    values, counts = np.unique(wanted, return_counts=True)
    often = [clean(value, 6) for value in values[counts >= 0.02 * len(wanted)]]
    often = [value for value in often if value == clean(value, 3) and action.low <= value <= action.high]
    return np.unique(np.append(np.clip(_grid(action, wanted, count), *round_ends(action)), often)).tolist()


def _combinations(training_set: TrainingSet, members: tuple[int, ...]) -> list[tuple[float, ...]]:
    """Of the teacher's own actions, rounded, the few that leave each row nearest to one of them."""
    space, wanted = training_set.space, training_set.wanted
    some = wanted[:, :: -(-wanted.shape[1] // _ROWS_FOR_COMBINATIONS)]
    rounded = np.column_stack([some, space.typical(wanted)])
    for index in members:
        if space.actions[index].kind in ("real", "integer"):
            amounts = np.array(_amounts(space.actions[index], wanted[index], 20))
            rounded[index] = amounts[np.abs(rounded[index][:, None] - amounts).argmin(axis=1)]
    for mixture in space.mixtures:
        shares = list(mixture.members)
        rounded[shares] = np.array([round_shares(own + 1e-12) for own in rounded[shares].T]).T / 20
    thens = np.unique(rounded[list(members)].T, axis=0)
    tried = np.repeat(some[None], len(thens), axis=0)
    tried[:, members] = thens[:, :, None]
    distances = disagreement(space, tried, some)
    chosen, nearest = [], np.full(some.shape[1], np.inf)
    for _ in range(min(_COMBINATIONS, len(thens))):
        chosen.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return [tuple(thens[index].tolist()) for index in dict.fromkeys(chosen)]


def trends(training_set: TrainingSet, index: int, most: int) -> list[tuple[Options, float]]:
    """Ever longer sums of columns for an amount, each with the share of its variance that they explain."""
    action, wanted, values = (
        training_set.space.actions[index],
        training_set.wanted[index],
        training_set.coverage.values,
    )
    columns = training_set.coverage.vocabulary.columns
    usable = [i for i, each in enumerate(columns) if each.kind == "number" and not np.isnan(values[i]).any()]
    # At either end of the range the amount is cut off, and says little of the slope.
    inside = np.abs(wanted - (action.low + action.high) / 2) < 0.495 * (action.high - action.low)
    if (
        action.kind not in ("real", "integer")
        or not usable
        or inside.sum() < 30
        or training_set.before is not None
    ):
        return []
    inputs, target = (
        own - own.mean(axis=-1, keepdims=True) for own in (values[usable][:, inside], wanted[inside])
    )
    rest, left, total = inputs.copy(), target.copy(), float(target @ target) or 1.0
    found: list[tuple[Options, float]] = []
    chosen: list[int] = []
    while len(chosen) < min(most, _MOST_ADDENDS):
        gains = (rest @ left) ** 2 / (np.sum(rest**2, axis=1) + 1e-9 * np.sum(inputs**2, axis=1) + 1e-300)
        if gains.max() < _LEAST_EXPLAINED * total:
            break
        chosen.append(int(gains.argmax()))
        direction = rest[chosen[-1]] / np.linalg.norm(rest[chosen[-1]])
        rest, left = rest - np.outer(rest @ direction, direction), left - (left @ direction) * direction
        factors = [clean(each, 2) for each in np.linalg.lstsq(inputs[chosen].T, target)[0]]
        named = [usable[each] for each in chosen]
        offsets = _grid(action, (wanted - factors @ values[named])[inside], _OFFSETS)
        addends = tuple(Addend(index, column, factor) for column, factor in zip(named, factors, strict=True))
        found.append(
            (Options((index,), [Then((each,), addends) for each in offsets]), 1 - left @ left / total)
        )
    return found
