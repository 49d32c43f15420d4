"""The conditions that a guided search tries all at once: each view of the rows, cut at each threshold."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.rules.grammar import AT_LEAST, BELOW, MISSING, PRESENT, Condition, Operand, Vocabulary
from evopolicy.genomes.rules.rounding import MOST_CUTS, clean, round_cuts
from evopolicy.genomes.rules.variation import membership, threshold
from evopolicy.runs.record import Array

GAP = MOST_CUTS + 1  # the last bin
UNDER, OVER, INSIDE, OUTSIDE, GAPS, NO_GAPS = range(6)
# What a condition must earn, as a share of a constant action's cost, to be worth being harder to read.
_A_DIGIT, _A_POWER, _A_PAIR = 0.0012, 0.01, 0.005
_MOST_PLAIN, _MOST_PAIRS = 32, 10


class View(NamedTuple):
    """`left - factor * right`, as bins. A label's bin is its position plus 1, and 0 holds the other labels."""

    left: Operand
    right: Operand | None
    factor: float
    cuts: Array
    penalties: Array  # for each cut
    bins: Array  # (rows,)


@dataclass(frozen=True)
class Views:
    vocabulary: Vocabulary
    views: list[View]  # those of one column come first
    singles: int
    bins: Array  # uint8 (rows, views)
    penalties: Array  # (views, MOST_CUTS), infinite beyond a view's last cut
    labels: Array  # (views,) how many labels each has; 0 for numbers

    def condition(self, index: int, form: int, cut: int, labels: int) -> Condition:
        view = self.views[index]
        if form >= GAPS:
            return Condition(view.left, MISSING if form == GAPS else PRESENT)
        if form >= INSIDE:
            return membership(self.vocabulary, view.left, labels, form == INSIDE)
        value = float(view.cuts[cut])
        if view.right is None:
            return threshold(self.vocabulary, view.left, value, form == UNDER)
        return Condition(view.left, BELOW if form == UNDER else AT_LEAST, value, view.right, view.factor)


def views_of(training_set: TrainingSet) -> Views:
    vocabulary, values = training_set.coverage.vocabulary, training_set.coverage.values
    width, targets = (
        len(vocabulary.columns),
        training_set.space.outputs_for(training_set.wanted).astype(float),
    )
    if training_set.before is not None:
        targets = np.concatenate([targets, targets - training_set.space.outputs_for(training_set.before)])
    targets -= targets.mean(axis=1, keepdims=True)

    def seen(operand: Operand) -> Array:
        return values[operand.lag * width + operand.column] ** operand.power

    def view(left: Operand, right: Operand | None = None, factor: float = 0.0) -> View:
        column = vocabulary.columns[left.column]
        own = seen(left) - factor * seen(right) if right else seen(left)
        cuts, fineness = round_cuts(
            own[:0] if column.keys else np.floor(own) if column.kind == "date" else own
        )
        bins = own + 1 if column.keys else np.searchsorted(cuts, own, side="right")
        penalties = _A_DIGIT * fineness + _A_POWER * (left.power > 1)
        penalties += _A_PAIR * (1 + (cuts != 0)) if right else 0
        return View(left, right, factor, cuts, penalties, np.where(np.isnan(own), GAP, bins).astype(np.uint8))

    plain = [view(Operand(slot % width, slot // width)) for slot in range(len(values))]
    if len(plain) > _MOST_PLAIN:
        plain = sorted(plain, key=lambda each: -_explained(each, targets))[:_MOST_PLAIN]
    numbers = [each for each in plain if vocabulary.columns[each.left.column].kind == "number"]
    numbers = [each for each in numbers if len(each.cuts) > 8]
    squares = [view(each.left._replace(power=2)) for each in numbers if each.cuts[4] < 0 < each.cuts[-5]]
    singles = plain + [each for each in squares if _explained(each, targets) > 0.03]
    operands = [each.left for each in numbers]
    pairs = _telling_pairs(np.array([seen(each) for each in operands]), targets) if len(operands) > 1 else []
    views = singles + [view(operands[left], operands[right], factor) for left, right, factor in pairs]

    penalties = np.full((len(views), MOST_CUTS), np.inf)
    for row, each in zip(penalties, views, strict=True):
        row[: len(each.cuts)] = each.penalties
    labels = np.array([len(vocabulary.columns[each.left.column].keys) for each in views], int)
    bins = np.column_stack([np.empty((values.shape[1], 0), np.uint8), *(each.bins for each in views)])
    return Views(vocabulary, views, len(singles), bins, penalties, labels)


def _explained(view: View, targets: Array) -> float:
    """The share of the targets' variance that lies between coarse bins, less what chance would give."""
    bins = view.bins // (1 + len(view.cuts) // 12)
    counts = np.bincount(bins)
    between = sum(np.sum(np.bincount(bins, own) ** 2 / np.maximum(counts, 1)) for own in targets)
    return float(between / (np.sum(targets**2) or 1.0) - np.count_nonzero(counts) / len(bins))


def _telling_pairs(numbers: Array, targets: Array) -> list[tuple[int, int, float]]:
    """(left, right, factor) along which a linear fit says that the targets move most."""
    spreads = np.nanstd(numbers, axis=1)
    standard = np.nan_to_num((numbers - np.nanmean(numbers, axis=1, keepdims=True)) / spreads[:, None])
    gram = standard @ standard.T / standard.shape[1] + 1e-3 * np.eye(len(numbers))
    strengths: dict[tuple[int, int, float], float] = {}
    for slopes in np.linalg.solve(gram, standard @ targets.T / standard.shape[1]).T:
        for left, right in combinations(np.argsort(-np.abs(slopes))[:4].tolist(), 2):
            if abs(slopes[right]) > 0.15 * np.abs(slopes).max():
                factor = -slopes[right] / slopes[left] * spreads[left] / spreads[right]
                for near, digits in ((factor, 2), (factor, 1)):
                    strengths[left, right, clean(near, digits)] = abs(slopes[left] * slopes[right])
    return sorted(strengths, key=lambda pair: -strengths[pair])[:_MOST_PAIRS]
