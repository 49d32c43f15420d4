"""Gross outliers: a few numbers far beyond anything that the rest of their column leads one to expect.

A heavy tail is no outlier. The gap before them is measured against the tail's own spacing, the Hill
estimate of the next largest values, so a Pareto tail of any index has such a gap in under 1 of 1,000 columns.
"""

import re

import numpy as np
import polars as pl
from scipy.special import bdtrc

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tables.roles import Roles

_LEAST_RATIO = 8.0  # of distances from the median; a slipped decimal point makes 10
_TAIL, _SPACINGS = 20, 10.0
_FEW, _FEW_SHARE, _MOST_SHARE = 3, 0.002, 0.1
_CODE = re.compile(r"-?9{2,}[789]?(\.0|\.9+)|-[19]\.0")  # such as 999 or -1, which stand for a gap
_LEAST_RATIO_OF_A_CODE, _FEWEST_CODES = 2.0, 5  # one that recurs need not lie as far out
# How seldom chance would tie the cells to one action as closely, for them to be refused. A code is seldom real.
_BY_CHANCE, _BY_CHANCE_FOR_A_CODE = 0.3, 0.002


def set_outliers_aside(values: pl.DataFrame, roles: Roles) -> tuple[pl.DataFrame, list[str]]:
    """The values with those cells of the outcomes and actions as gaps, and a warning for each such column."""
    warnings = []
    for name in (*roles.outcomes, *roles.action):
        spec = roles.spec_of(name)
        if values[name].dtype != pl.Float64 or spec.keep_extremes:
            continue
        numbers = values[name].to_numpy()
        if len(rows := _outliers(numbers)):
            others = np.delete(numbers, rows)
            found = (
                f"{name!r} holds {numbers[rows[0]]:.15g} in data row {rows[0] + 1:,}"
                + (f" and the like in {len(rows) - 1:,} more" if len(rows) > 1 else "")
                + f", while its other values run from {np.nanmin(others):.6g} to {np.nanmax(others):.6g}."
            )
            if name in roles.outcomes and len(rows) > 1:
                _check_unrelated(values, roles, name, rows, found)
            warnings.append(f'{found} That is read as a gap. If it is real, add --keep-extremes "{name}".')
            values = values.with_columns(values[name].clone().scatter(rows, None))
    return values, warnings


def _outliers(numbers: Array) -> Array:
    """Their rows."""
    present = np.flatnonzero(np.isfinite(numbers))
    if not len(present):
        return present
    distances = np.abs(numbers[present] - np.median(numbers[present]))
    order = np.argsort(-distances, kind="stable")[: int(_MOST_SHARE * len(present)) + _TAIL + 2]
    logs = np.log(distances[order][distances[order] > 0])
    few = max(_FEW, _FEW_SHARE * len(present))
    for count in np.flatnonzero(-np.diff(logs) > np.log(_LEAST_RATIO_OF_A_CODE))[::-1] + 1:
        rows, tail = np.sort(present[order[:count]]), logs[count : count + _TAIL + 1]
        if len(tail) <= _TAIL:
            continue
        gap, coded = logs[count - 1] - logs[count], _coded(numbers[rows])
        if coded and count >= _FEWEST_CODES and np.ptp(tail) > 0:
            return rows
        # Equal values say nothing of a tail's spacing: a rare prize among small ones is no outlier.
        rare = count <= few and (count == 1 or np.ptp(tail) > 0)
        hill = np.mean(np.arange(count + 1, count + _TAIL + 1) * -np.diff(tail))
        if gap > np.log(_LEAST_RATIO) and (coded or (rare and count * gap > _SPACINGS * hill)):
            return rows
    return present[:0]


def _coded(numbers: Array) -> bool:
    return all(_CODE.fullmatch(repr(float(number))) for number in np.unique(numbers))


def _check_unrelated(values: pl.DataFrame, roles: Roles, name: str, rows: Array, found: str) -> None:
    """Typing errors do not follow the action. Rare, huge outcomes may."""
    least = _BY_CHANCE_FOR_A_CODE if _coded(values[name].to_numpy()[rows]) else _BY_CHANCE
    for action in roles.action:
        taken = values[action]
        if taken.dtype == pl.Float64 and taken.n_unique() > 2:
            taken = taken > taken.median()
        same = taken.eq_missing(taken[rows].mode().sort()[0]).to_numpy()
        if bdtrc(same[rows].sum() - 1, len(rows), same.mean()) < (
            least if same[rows].all() else _BY_CHANCE_FOR_A_CODE
        ):
            raise InputError(
                f"{found} Those rows go with the action {action!r}, so the answer depends on them. If they are "
                f'real, add --keep-extremes "{name}". If not, correct them or list them under `missing` for that '
                "column in problem.toml."
            )
