"""What the rules of one list may say: round amounts, levels, combinations like the teacher's, or formulas."""

from typing import NamedTuple

import numpy as np

from evopolicy.experts.imitation.training_set import TrainingSet, amended, disagreement
from evopolicy.genomes.rules import rounding
from evopolicy.genomes.rules.grammar import UNCHANGED, Addend, Rule, RuleList, RuleSet, Then, Vocabulary
from evopolicy.runs.record import Array
from evopolicy.spaces import Action

_AMOUNTS, _LEVELS, _COMBINATIONS, _ROWS_FOR_COMBINATIONS = 32, 64, 32, 400
_FINEST_SHARES = 10**7
_INTERCEPTS, _MOST_ADDENDS, _LEAST_EXPLAINED, _ROWS_FOR_A_FORMULA = 20, 6, 0.01, 30


class Consequents(NamedTuple):
    members: tuple[int, ...]  # the list's actions
    thens: list[Then]

    def costs(self, training_set: TrainingSet) -> Array:
        """(consequents, rows), where the other lists' actions are the teacher's."""
        actions = np.repeat(training_set.targets[None], len(self.thens), axis=0)
        said = training_set.coverage.actions([(always(self.members, then),) for then in self.thens])
        actions[:, self.members] = said[:, self.members]
        return training_set.costs(amended(actions, training_set.base))


def always(members: tuple[int, ...], then: Then) -> RuleList:
    return RuleList(members, (Rule((), then),))


def rounded(constant: Array, vocabulary: Vocabulary, parts: int | None = None) -> RuleSet:
    """The rule set that always takes these actions. With `parts`, amounts are rounded to that much of their range."""
    numbers = constant.astype(float)
    for index, action in enumerate(vocabulary.space.actions):
        if parts and action.kind in ("real", "integer"):
            amount = rounding.round_amount(action, numbers[index], parts)
            numbers[index] = np.clip(amount, *rounding.round_ends(action))
        else:
            amount = np.floor(numbers[index] + 0.5) if action.kind == "integer" else numbers[index]
            numbers[index] = rounding.shortest(action, amount)
    for mixture in vocabulary.space.mixtures:
        shares, whole = list(mixture.members), parts or _FINEST_SHARES
        numbers[shares] = rounding.round_shares(numbers[shares] + 1e-12, whole) / whole
    return tuple(always(block, Then(tuple(numbers[list(block)].tolist()))) for block in vocabulary.blocks())


def constants(training_set: TrainingSet, members: tuple[int, ...], amounts: int = _AMOUNTS) -> Consequents:
    action, targets = training_set.space.actions[members[0]], training_set.targets[members[0]]
    if len(members) > 1:
        thens = _combinations(training_set, members)
    elif action.discrete:
        levels, counts = np.unique(targets, return_counts=True)
        thens = [(level,) for level in levels[np.argsort(-counts, kind="stable")[:_LEVELS]].tolist()]
    else:
        thens = [(amount,) for amount in _amounts(action, targets, amounts)]
    thens += [(UNCHANGED,) * len(members)] * (training_set.base is not None)
    return Consequents(members, [Then(numbers) for numbers in thens])


def _grid(action: Action, amounts: Array, count: int) -> list[float]:
    low, high = np.quantile(amounts, [0.005, 0.995]).tolist()
    step = rounding.round_step(max((high - low) / count, (action.span[1] - action.span[0]) / 500))
    step = max(step, 1.0) if action.kind == "integer" else step
    return rounding.multiples(step, low - step / 2, high + step / 2)


def _amounts(action: Action, targets: Array, count: int) -> list[float]:
    """Round amounts within the action's range, and those that the teacher gives exactly and often."""
    values, counts = np.unique(targets, return_counts=True)
    often = [rounding.clean(value, 6) for value in values[counts >= 0.02 * len(targets)]]
    often = [each for each in often if each == rounding.clean(each, 3) and action.low <= each <= action.high]
    return np.union1d(np.clip(_grid(action, targets, count), *rounding.round_ends(action)), often).tolist()


def _combinations(training_set: TrainingSet, members: tuple[int, ...]) -> list[tuple[float, ...]]:
    """Greedy k-medoids of the teacher's actions, rounded: the few that leave each row nearest to one of them."""
    space, targets = training_set.space, training_set.targets
    sample = targets[:, :: -(-targets.shape[1] // _ROWS_FOR_COMBINATIONS)]
    snapped = np.column_stack([sample, space.typical(targets)])
    for index in members:
        if space.actions[index].kind in ("real", "integer"):
            amounts = np.array(_amounts(space.actions[index], targets[index], 20))
            snapped[index] = amounts[np.abs(snapped[index][:, None] - amounts).argmin(axis=1)]
    for mixture in space.mixtures:
        shares = list(mixture.members)
        snapped[shares] = np.apply_along_axis(rounding.round_shares, 0, snapped[shares] + 1e-12) / 20
    thens = np.unique(snapped[list(members)].T, axis=0)
    tried = np.repeat(sample[None], len(thens), axis=0)
    tried[:, members] = thens[:, :, None]
    distances = disagreement(space, tried, sample)
    chosen, nearest = [], np.full(sample.shape[1], np.inf)
    for _ in range(min(_COMBINATIONS, len(thens))):
        chosen.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return [tuple(thens[index].tolist()) for index in dict.fromkeys(chosen)]


def formulas(training_set: TrainingSet, index: int, most: int) -> list[tuple[Consequents, float]]:
    """Forward stepwise regression of an amount on the columns: ever longer sums, each with its R squared."""
    action, amounts = training_set.space.actions[index], training_set.targets[index]
    if action.kind not in ("real", "integer") or training_set.base is not None:
        return []
    columns, values = training_set.coverage.vocabulary.columns, training_set.coverage.values
    usable = [i for i, each in enumerate(columns) if each.kind == "number" and not np.isnan(values[i]).any()]
    # At either end of the range the amount is cut off, and says little of the slope.
    inside = np.abs(amounts - (action.low + action.high) / 2) < 0.495 * (action.high - action.low)
    if not usable or inside.sum() < _ROWS_FOR_A_FORMULA:
        return []
    inputs, target = values[usable][:, inside], amounts[inside]
    inputs, target = inputs - inputs.mean(axis=1, keepdims=True), target - target.mean()
    rest, residual, total = inputs.copy(), target, float(target @ target) or 1.0
    found, chosen = [], []
    for _ in range(min(most, _MOST_ADDENDS)):
        gains = (rest @ residual) ** 2 / (np.sum(rest**2, axis=1) + 1e-9 * np.sum(inputs**2, axis=1) + 1e-300)
        if gains.max() < _LEAST_EXPLAINED * total:
            break
        chosen.append(int(gains.argmax()))
        unit = rest[chosen[-1]] / np.linalg.norm(rest[chosen[-1]])
        rest, residual = rest - np.outer(rest @ unit, unit), residual - (residual @ unit) * unit
        factors = [rounding.clean(each, 2) for each in np.linalg.lstsq(inputs[chosen].T, target)[0]]
        named = [usable[each] for each in chosen]
        intercepts = _grid(action, (amounts - factors @ values[named])[inside], _INTERCEPTS)
        addends = tuple(Addend(index, column, factor) for column, factor in zip(named, factors, strict=True))
        thens = [Then((intercept,), addends) for intercept in intercepts]
        found.append((Consequents((index,), thens), 1 - residual @ residual / total))
    return found
