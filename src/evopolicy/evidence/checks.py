"""What the rows themselves say about the user's claims: random actions, and context known beforehand."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import ndtri

from evopolicy.errors import InputError
from evopolicy.predictors.coding import code_actions, coded_actions
from evopolicy.predictors.practice import Habits
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows

_MOST_ROWS = 50_000
_FALSE_REFUSALS = 1e-4
# A trial's rows are seldom independent (strips in a field, sites, days), which makes chance ties look surer.
# So a weak tie must lie much further beyond chance than a strong one.
_WEAK_CORRELATION, _STRONG_CORRELATION = 0.05, 0.25
_FAR_BEYOND_CHANCE = 8.0
_MOST_LABELS = 30


def check_randomized(rows: Rows, contexts: Contexts, habits: Habits, columns: Sequence[str]) -> None:
    """Refuse if, within strata, some context goes with some action both beyond chance and by a clear amount.

    The test is one of balance, not of any pattern at all: a field trial's strips can be read off its
    coordinates, and are randomized all the same.
    """
    space, some = habits.space, slice(_MOST_ROWS)
    surprises = (code_actions(space, rows.actions) - habits.expected())[:, some]
    surprises -= surprises.mean(axis=1, keepdims=True)
    units = _units_of_assignment(rows.groups[some], surprises)
    signs = [
        (f"{name} {label}", inside)
        for name in columns
        for label, inside in _parts(rows.values[name][some], 4)
    ]
    sizes = np.maximum(np.linalg.norm(surprises, axis=1), 1e-300)
    findings = []
    for what, inside in signs:
        column = int(np.argmax(np.abs(surprises @ inside) / sizes))
        findings.append(
            (*_association(inside.astype(float), surprises[column], units), f"{what} goes with", column)
        )
    # Many weak ties together: each feature's imbalance on one half of the units, summed on the other.
    first = units % 2 == 0
    if first.any() and not first.all():
        features = contexts.features[:, some]
        features = (features - features.mean(axis=1, keepdims=True)) / (
            features.std(axis=1, keepdims=True) + 1e-9
        )
        fitted = surprises[:, first] @ features[:, first].T @ features[:, ~first]
        findings += [
            (*_association(guess, surprise[~first], units[~first]), "the context as a whole predicts", column)
            for column, (guess, surprise) in enumerate(zip(fitted, surprises, strict=True))
        ]
    threshold = -ndtri(_FALSE_REFUSALS / 2 / ((len(signs) + 1) * len(surprises)))
    clear = [
        (correlation, score, what, column)
        for correlation, score, what, column in findings
        if abs(correlation) >= _WEAK_CORRELATION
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


def find_leaks(rows: Rows, columns: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """A warning for each context column that all but determines an outcome, on all rows or on a part."""
    warnings = []
    ranks = {
        target: pl.Series(values[:_MOST_ROWS]).rank().to_numpy() for target, values in rows.targets.items()
    }
    for column in columns:
        parts = [
            (label, inside) for label, inside in _parts(rows.values[column][:_MOST_ROWS], 20) if inside.any()
        ]
        for target, values in rows.targets.items():
            if how := _gives_away(parts, values[:_MOST_ROWS], ranks[target], column):
                warnings.append(
                    f"Context column {column!r} gives the outcome {names[target]!r} away: {how}. If it is only "
                    "known after the decision, take it out of --context."
                )
    return warnings


def _gives_away(parts: list[tuple[str, Array]], outcome: Array, ranks: Array, column: str) -> str | None:
    if not np.ptp(ranks):
        return None
    covered = np.any([np.zeros(len(outcome), bool), *(inside for _, inside in parts)], axis=0)
    left = sum(ranks[inside].var() * inside.sum() for _, inside in parts) + ranks.var() * np.sum(~covered)
    explained = 1 - left / max(len(ranks) - len(parts), 1) / ranks.var()
    if explained >= 0.95:
        return f"it alone explains {explained:.0%} of its variation"
    for label, inside in parts:
        if inside.sum() >= max(50, 0.05 * len(outcome)):
            value = np.median(outcome[inside])
            elsewhere = np.mean(outcome[~inside] != value) if not inside.all() else 0.0
            if np.mean(outcome[inside] != value) <= elsewhere / 100 and elsewhere * inside.sum() >= 50:
                return f"it is {value:g} in practically every row where {column} {label}"
    return None


def _parts(values: pl.Series, bins: int) -> list[tuple[str, Array]]:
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


def _units_of_assignment(groups: Array, surprises: Array) -> Array:
    """Groups if actions mostly vary between them, else rows."""
    group = np.unique(groups, return_inverse=True)[1]
    between = sum(np.sum(np.bincount(group, own) ** 2 / np.bincount(group)) for own in surprises)
    return group if between > np.square(surprises).sum() / 2 else np.arange(len(groups))


def _association(sign: Array, surprise: Array, units: Array) -> tuple[float, float]:
    """Their correlation, and how many standard errors from 0 it is, by the more cautious of two errors."""
    sign = sign - sign.mean()
    size = np.linalg.norm(sign) * np.linalg.norm(surprise)
    if size < 1e-12:
        return 0.0, 0.0
    sums = np.bincount(units, sign * surprise)
    return float(sums.sum() / size), float(sums.sum() / max(np.linalg.norm(sums), size / np.sqrt(len(sign))))
