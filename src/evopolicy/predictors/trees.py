"""Sums of decision trees: grown by LightGBM, which a saved run never needs, and scored 64 at a time.

A tree's value is that of its leftmost leaf plus, for every split at which a lane turns right, the
step from the leftmost leaf on the left to the leftmost on the right. So a forest becomes a list of
such steps, each one comparison and one masked addition across all lanes. Specialised to a context,
the list keeps only the splits on actions that this context reaches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from evopolicy.compiled.kernel import inlined, kernel
from evopolicy.compiled.lanes import LANES, above, load, splat, store, where
from evopolicy.compiled.layers import gather_block, new_block
from evopolicy.errors import InputError
from evopolicy.runs.record import Array, Record
from evopolicy.threads import spread, thread_count

# `slot` names the mask of the lanes that reach the split: 0 at the root, then two slots a level.
_STEP = np.dtype([("slot", "u2"), ("feature", "u2"), ("threshold", "f4"), ("change", "f4")])
_ALL_LANES = np.uint64(2**LANES - 1)
_MOST_DEPTH = 1024
_FEW_POLICIES = 4  # up to here, lanes are better filled with rows
_STEPS_PER_SUM = 128  # float32 sums move to float64 this often, which keeps the error near 1e-7
_ROWS_A_THREAD = 20_000
_MOST_BINS, _FEWEST_BINS = 8192, 15  # in all, and for one feature


class Trees(Record):
    """All trees' splits in flat arrays. A child or root below 0 is the leaf ~child."""

    kind: Literal["trees"] = "trees"
    roots: Array
    feature: Array
    threshold: Array  # float32; a value above it goes right
    children: Array  # (splits, 2)
    leaves: Array

    @classmethod
    def from_lightgbm(cls, model: str) -> list[Trees]:
        """One sum for each output of a model in LightGBM's text format, on numeric features without gaps."""
        header, *trees = (
            dict(line.partition("=")[::2] for line in section.splitlines())
            for section in model.partition("end of trees")[0].split("\nTree=")
        )
        outputs = int(header["num_tree_per_iteration"])
        weight = outputs / len(trees) if "average_output" in header else 1.0
        return [_read_trees(trees[output::outputs], weight) for output in range(outputs)]

    @classmethod
    def zero(cls) -> "Trees":
        none, root = np.empty(0, np.int32), np.array([~0], np.int32)
        return cls(
            roots=root,
            feature=none,
            threshold=none.view("f4"),
            children=none.reshape(0, 2),
            leaves=np.zeros(1),
        )

    @classmethod
    def total(cls, parts: Sequence["Trees"], weight: float = 1.0) -> "Trees":
        """`weight` times the sum of the parts."""
        roots, children, splits, leaves = [], [], 0, 0
        for part in parts:
            roots.append(np.where(part.roots >= 0, part.roots + splits, part.roots - leaves))
            children.append(np.where(part.children >= 0, part.children + splits, part.children - leaves))
            splits, leaves = splits + len(part.feature), leaves + len(part.leaves)
        return cls(
            roots=np.concatenate(roots),
            feature=np.concatenate([part.feature for part in parts]),
            threshold=np.concatenate([part.threshold for part in parts]),
            children=np.concatenate(children),
            leaves=np.concatenate([part.leaves for part in parts]) * weight,
        )

    def predict(self, features: Array) -> Array:
        """(rows,) for float32 features (features, rows)."""
        steps, _, base = self._unspecialised
        result = np.empty(features.shape[1])
        spread(_score_rows, len(result), steps, np.ascontiguousarray(features), result, grain=LANES)
        return result + base[0]

    def specialise(self, contexts: Array) -> Callable[[Array], Array]:
        """Fix the leading features (features, rows). The result maps the remaining ones, as float32
        (policies, features, rows), to predictions (policies, rows)."""
        specialised = cache(lambda: self._steps_for(np.ascontiguousarray(contexts.T)))

        def score(actions: Array) -> Array:
            if len(actions) <= _FEW_POLICIES:
                return np.stack([self.predict(np.concatenate([contexts, policy])) for policy in actions])
            steps, ends, base = specialised()
            result = np.empty((len(actions), len(base)))
            spread(_score_policies, len(base), steps, ends, base, np.ascontiguousarray(actions), result)
            return result

        return score

    @cached_property
    def _unspecialised(self) -> tuple[Array, Array, Array]:
        return self._steps_for(np.empty((1, 0), np.float32))

    def _steps_for(self, contexts: Array) -> tuple[Array, Array, Array]:
        """Every row's steps end to end, where each row's steps end, and its value before any step."""
        forest = (self.roots, self.feature, self.threshold, self.children, self.leaves)
        ends, base = np.zeros(len(contexts) + 1, np.int64), np.empty(len(contexts))
        spread(_list_steps, len(contexts), forest, contexts, np.empty(0, _STEP), ends, base)
        ends = ends.cumsum()
        steps = np.empty(ends[-1], _STEP)
        if len(steps):
            spread(_list_steps, len(contexts), forest, contexts, steps, ends, base)
        return steps, ends, base


@dataclass(frozen=True)
class Examples:
    features: Array  # float32 (features, rows)
    target: Array
    weights: Array | None = None
    start: Array | None = None  # scores to boost from

    def take(self, rows: Array | slice) -> Examples:
        weights, start = (None if column is None else column[rows] for column in (self.weights, self.start))
        return Examples(self.features[:, rows], self.target[rows], weights, start)


def grow_trees(training: Examples, stopping: Examples | None, rounds: int, **settings: Any) -> list[Trees]:
    """One sum of trees for each output, cut where the loss on `stopping` was least."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot load ({error}). Install OpenMP: `apt install libgomp1` or `brew install libomp`."
        ) from error

    def dataset(rows: Examples, reference: Any = None) -> Any:
        return lightgbm.Dataset(rows.features.T, rows.target, reference, rows.weights, init_score=rows.start)

    threads = max(1, min(thread_count(), len(training.target) // _ROWS_A_THREAD))
    fixed = {"verbose": -1, "deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
    if stopping:
        settings = {"early_stopping_round": 15, **settings}
    if (features := len(training.features)) > _MOST_BINS // 127:
        # Each split tries every bin of every feature, which on a wide table costs more than the rows do.
        settings["max_bin"] = min(settings.get("max_bin", 255), max(_FEWEST_BINS, _MOST_BINS // features))
    settings, learned = {"objective": "l2", "num_threads": threads, **fixed, **settings}, dataset(training)
    checked = [dataset(stopping, learned)] if stopping else None
    booster = lightgbm.train(settings, learned, rounds, checked, keep_training_booster=True)
    return Trees.from_lightgbm(booster.model_to_string())


def _read_trees(trees: list[dict[str, str]], weight: float) -> Trees:
    def read(name: str, kind: type) -> Array:
        return np.array(" ".join(tree[name] for tree in trees).split(), dtype=kind)

    sizes = read("num_leaves", np.int32) - 1
    splits = sizes.cumsum(dtype=np.int32) - sizes
    leaves = splits + np.arange(len(trees), dtype=np.int32)
    children = np.column_stack([read("left_child", np.int32), read("right_child", np.int32)])
    return Trees(
        roots=np.where(sizes > 0, splits, ~leaves),
        feature=read("split_feature", np.int32),
        threshold=_round_down(read("threshold", float)),
        children=children
        + np.where(children >= 0, splits.repeat(sizes)[:, None], -leaves.repeat(sizes)[:, None]),
        leaves=read("leaf_value", float) * weight,
    )


def _round_down(thresholds: Array) -> Array:
    """The largest float32 not above each threshold: a float32 exceeds one exactly if it exceeds the other."""
    nearest = np.clip(thresholds, -3e38, 3e38).astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@inlined
def _left_slot(slot: int) -> int:
    return ((slot + 1) & ~1) + 1


@kernel
def _list_steps(
    start: int, stop: int, forest: tuple[Array, ...], contexts: Array, steps: Array, ends: Array, base: Array
) -> None:
    """Walk each row's reachable nodes, left first. Given no room for steps, it counts them into `ends`."""
    roots, feature, threshold, children, leaves = forest
    fixed, counting = contexts.shape[1], len(steps) == 0
    # The right branches still to walk: node, slot, step, and the leftmost value on their left.
    waiting, left_value = np.empty((_MOST_DEPTH, 3), np.int64), np.empty(_MOST_DEPTH)
    for row in range(start, stop):
        count, base[row] = 0 if counting else ends[row], 0.0
        for root in roots:
            waiting[0, 0], waiting[0, 1], waiting[0, 2], depth = root, 0, -1, 1
            while depth:
                depth -= 1
                node, slot, step = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
                before, first_new = left_value[depth], depth
                while node >= 0:
                    if feature[node] < fixed:
                        node = children[node, np.int64(contexts[row, feature[node]] > threshold[node])]
                        continue
                    if not counting:
                        steps[count]["slot"], steps[count]["feature"] = slot, feature[node] - fixed
                        steps[count]["threshold"] = threshold[node]
                    slot = _left_slot(slot)
                    right = children[node, 1]
                    waiting[depth, 0], waiting[depth, 1], waiting[depth, 2] = right, slot + 1, count
                    node, depth, count = children[node, 0], depth + 1, count + 1
                for level in range(first_new, depth):
                    left_value[level] = leaves[~node]
                if step < 0:
                    base[row] += leaves[~node]
                elif not counting:
                    steps[step]["change"] = leaves[~node] - before
        if counting:
            ends[row + 1] = count


@inlined
def _sum_steps(steps: Array, block: Array, masks: Array, scratch: Array, totals: Array) -> None:
    masks[0] = _ALL_LANES
    totals[:] = 0.0
    for first in range(0, len(steps), _STEPS_PER_SUM):
        total = splat(0.0)
        for step in steps[first : first + _STEPS_PER_SUM]:
            reached = masks[step["slot"]]
            right = reached & above(load(block, step["feature"] * LANES), step["threshold"])
            left = np.uint64(_left_slot(step["slot"]))
            masks[left], masks[left + np.uint64(1)] = reached ^ right, right
            total = where(right, total + step["change"], total)
        store(scratch, 0, total)
        for lane in range(LANES):
            totals[lane] += scratch[lane]


@inlined
def _workspace(features: int) -> tuple[Array, Array, Array, Array]:
    return new_block(features), np.empty(2 * _MOST_DEPTH + 1, np.uint64), new_block(1), np.empty(LANES)


@kernel
def _score_rows(start: int, stop: int, steps: Array, features: Array, result: Array) -> None:
    block, masks, scratch, totals = _workspace(len(features))
    for first in range(start, stop, LANES):
        gather_block(features, first, block)
        _sum_steps(steps, block, masks, scratch, totals)
        for lane in range(min(LANES, stop - first)):
            result[first + lane] = totals[lane]


@kernel
def _score_policies(
    start: int, stop: int, steps: Array, ends: Array, base: Array, actions: Array, result: Array
) -> None:
    block, masks, scratch, totals = _workspace(actions.shape[1])
    for row in range(start, stop):
        for first in range(0, len(actions), LANES):
            count = min(LANES, len(actions) - first)
            for lane in range(count):
                for feature in range(actions.shape[1]):
                    block[feature * LANES + lane] = actions[first + lane, feature, row]
            _sum_steps(steps[ends[row] : ends[row + 1]], block, masks, scratch, totals)
            for lane in range(count):
                result[first + lane, row] = base[row] + totals[lane]
