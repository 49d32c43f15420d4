"""A test of covariate balance: what the rows say about the claim that actions were drawn at random."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import ndtri

from evopolicy.errors import InputError
from evopolicy.predictors.coding import code_actions, coded_actions
from evopolicy.predictors.propensity import Propensities
from evopolicy.predictors.recurrence import key_codes, likeness
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import UNIT, Rows

_MOST_ROWS = 50_000
_FALSE_REFUSALS = 1e-4
# A trial's rows are seldom independent (strips in a field, sites, days), which makes chance ties look surer.
# So a weak tie must lie much further beyond chance than a strong one.
_WEAK_CORRELATION, _STRONG_CORRELATION = 0.05, 0.25
_FAR_BEYOND_CHANCE = 8.0
_MOST_LABELS = 30


def check_randomized(rows: Rows, features: Array, propensities: Propensities, columns: Sequence[str]) -> None:
    """Refuse if, within strata, some context goes with some action both beyond chance and by a clear amount.

    The test is one of balance, not of any pattern at all: a field trial's strips can be read off its
    coordinates, and are randomized all the same.
    """
    space, tested = propensities.space, np.arange(min(len(rows), _MOST_ROWS))
    if UNIT in rows.values.columns:  # a few large units would otherwise drown the rest
        tested = np.sort(np.unique(rows.groups, return_index=True)[1])[:_MOST_ROWS]
    residual_actions = (code_actions(space, rows.actions) - propensities.expected())[:, tested]
    residual_actions *= 1.0 if rows.weights is None else rows.weights[tested]
    residual_actions -= residual_actions.mean(axis=1, keepdims=True)
    units = _units_of_assignment(rows.groups[tested], residual_actions)
    signs = [
        (f"{name} {label}", inside)
        for name in columns
        for label, inside in parts_of(rows.values[name][tested], 4)
    ]
    sizes = np.maximum(np.linalg.norm(residual_actions, axis=1), 1e-300)
    findings = []
    for what, inside in signs:
        column = int(np.argmax(np.abs(residual_actions @ inside) / sizes))
        findings.append(
            (
                *_association(inside.astype(float), residual_actions[column], units),
                f"{what} goes with",
                column,
            )
        )
    single = np.unique(units, return_index=True)[1]
    for name in (name for name in columns if rows.values[name].dtype == pl.String):
        if (codes := key_codes(rows.values[name][tested][single])).max() >= _MOST_LABELS:
            shares, scores = likeness(codes, residual_actions[:, single])
            column = int(scores.argmax())
            findings.append((np.sqrt(max(shares[column], 0)), scores[column], f"{name} goes with", column))
    # Many weak ties together: each feature's imbalance on one half of the units, summed on the other.
    first = units % 2 == 0
    if first.any() and not first.all():
        features = features[:, tested]
        features = (features - features.mean(axis=1, keepdims=True)) / (
            features.std(axis=1, keepdims=True) + 1e-9
        )
        fitted = residual_actions[:, first] @ features[:, first].T @ features[:, ~first]
        findings += [
            (
                *_association(guess, residual_action[~first], units[~first]),
                "the context as a whole predicts",
                column,
            )
            for column, (guess, residual_action) in enumerate(zip(fitted, residual_actions, strict=True))
        ]
    threshold = -ndtri(_FALSE_REFUSALS / 2 / ((len(signs) + 1) * len(residual_actions)))
    # Weights for gaps are estimates, and leave weak ties of their own.
    clear = [
        (correlation, score, what, column)
        for correlation, score, what, column in findings
        if abs(correlation) >= (_WEAK_CORRELATION if rows.weights is None else _STRONG_CORRELATION)
        and abs(score) >= (threshold if abs(correlation) >= _STRONG_CORRELATION else _FAR_BEYOND_CHANCE)
    ]
    if clear:
        correlation, score, what, column = max(
            clear, key=lambda found: (" whole " not in found[2], abs(found[0]))
        )
        raise InputError(
            f"--randomized does not fit these rows: {what} the action "
            f"{space.names[coded_actions(space)[column]]!r} (correlation {abs(correlation):.2f}, {abs(score):.0f} "
            "standard errors from none). If actions were drawn at random within some columns, name those with "
            "--strata; if whole groups were drawn, add --group; if a column was recorded after the "
            "decision, take it out of --context; otherwise drop --randomized."
        )


def parts_of(values: pl.Series, bins: int) -> list[tuple[str, Array]]:
    """A column's common values or, for many numbers, its quantile ranges; and its gaps."""
    parts = [("empty", values.is_null().to_numpy())] if values.null_count() else []
    if values.dtype in (pl.String, pl.Boolean) or values.n_unique() <= max(bins, 12):
        counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=True)
        common = counts.filter(pl.col("count") > 1)["value"].head(_MOST_LABELS)
        return parts + [
            (f"= {_shown(value)}", (values == value).fill_null(False).to_numpy()) for value in common
        ]
    present = values.drop_nulls().sort()
    edges = present.gather(np.arange(bins) * len(present) // bins).unique(maintain_order=True)
    place = np.where(values.is_null(), 0, edges.search_sorted(values, side="right"))
    ends = [*map(_shown, edges), _shown(present[-1])]
    return parts + [
        (f"from {ends[index]} to {ends[index + 1]}", place == index + 1) for index in range(len(edges))
    ]


def _shown(value: object) -> str:
    return (
        f"{value:.6g}" if isinstance(value, float) else repr(value) if isinstance(value, str) else str(value)
    )


def _units_of_assignment(groups: Array, residual_actions: Array) -> Array:
    """Groups if actions mostly vary between them, else rows."""
    group = np.unique(groups, return_inverse=True)[1]
    between = sum(np.sum(np.bincount(group, column) ** 2 / np.bincount(group)) for column in residual_actions)
    return group if between > np.square(residual_actions).sum() / 2 else np.arange(len(groups))


def _association(sign: Array, residual_action: Array, units: Array) -> tuple[float, float]:
    """Their correlation, and how many standard errors from 0 it is, by the more cautious of two errors."""
    sign = sign - sign.mean()
    size = np.linalg.norm(sign) * np.linalg.norm(residual_action)
    if size < 1e-12:
        return 0.0, 0.0
    sums = np.bincount(units, sign * residual_action)
    return float(sums.sum() / size), float(sums.sum() / max(np.linalg.norm(sums), size / np.sqrt(len(sign))))
