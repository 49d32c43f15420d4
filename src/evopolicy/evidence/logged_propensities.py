"""Logged propensities, tested against the actions that they claim to have drawn.

If p is the chance of each row's own action, the rows of any one arm, weighted by 1 / p, stand for the whole table.
"""

import numpy as np

from evopolicy.errors import InputError
from evopolicy.evidence.probe import Probe
from evopolicy.evidence.standard_errors import z_of
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Decisions, Rows

_CLEAR = 4.5  # standard errors: true chances are refused about once in 10,000 tables
_CLEAR_AMONG_MANY, _LEANING = 5.0, 3.0  # with a test for each feature; to prefer one reading to another
# Smaller misfits, in a mean weight or a mean chance, come of rounding and bias a gain by no more than that.
_MATERIAL, _MATERIAL_IN_A_PART, _MATERIAL_CHANCE = 0.05, 0.1, 0.01
_FEWEST_ROWS_AN_ARM, _MOST_ARMS = 30, 12


def checked_propensities(decisions: Decisions, probe: Probe, name: str) -> Array:
    """Each row's chance of its own actions. With two arms, the column may hold one arm's chance on every row."""
    space, rows = decisions.space, decisions.rows
    logged = rows.logged
    assert logged is not None
    if space.continuous:
        return logged
    combinations, arm = space.combinations(rows.actions, space.discrete)
    readings = {"": logged}
    if len(combinations) == 2:
        action = space.actions[int(np.argmax(combinations[0] != combinations[1]))]
        for index, level in enumerate(combinations[:, space.actions.index(action)]):
            readings[f"{action.name} = {action.labels[action.positions(level)]!r}"] = np.where(
                arm == index, logged, 1 - logged
            )
    misfits = {
        reading: _miscalibration(rows, arm, chances)
        for reading, chances in readings.items()
        if chances.min() > 0
    }
    best = min(misfits, key=misfits.__getitem__)
    if best and misfits[best] < _CLEAR and misfits[""] > max(_LEANING, misfits[best] + 1):
        say(
            f"{name!r} holds the chance of {best} on every row, not of the row's own action. It is read as such."
        )
        logged = readings[best]
    elif misfits[""] > _CLEAR:
        weights = np.bincount(arm, _row_weights(rows) / logged) / len(arm)
        if any(np.ptp(logged[arm == index]) > 0 for index in range(len(weights))):
            raise InputError(
                f"--propensity {name} does not fit the actions that were taken ({misfits['']:.0f} standard errors "
                f"off): weighted by it, the arms stand for {weights.min():.2f} to {weights.max():.2f} of the table, "
                "where each should stand for all of it, at high and low chances alike. It must hold the chance "
                "of each row's own actions. Correct it, or drop --propensity."
            )
        # One chance for each arm says no more than that the arms were randomized.
        say(f"{name!r} does not match the arms' sizes, so their shares of the rows take its place.")
        logged = logged * weights[arm]
    _check_balance(rows, probe, logged, name)
    return logged


def _row_weights(rows: Rows) -> Array:
    return np.ones(len(rows)) if rows.weights is None else rows.weights


def _miscalibration(rows: Rows, arm: Array, chances: Array) -> float:
    """In standard errors, counting only what is large enough to matter."""
    weights = _row_weights(rows)
    if arm.max() == 1:
        expected = np.where(arm == 1, chances, 1 - chances)
        misses = weights * (arm - expected)
        tests = np.array([misses, misses * (expected - expected.mean()) / (expected.std() + 1e-9)])
        return float(np.max(abs(z_of(tests, rows.groups)) * (abs(tests.mean(axis=1)) > _MATERIAL_CHANCE)))
    # An arm that some rows could not get stands for less than the table, but none stands for more.
    tests = np.array(
        [weights * ((arm == index) / chances - 1) for index in np.argsort(-np.bincount(arm))[:_MOST_ARMS]]
    )
    return float(np.max(z_of(tests, rows.groups) * (tests.mean(axis=1) > _MATERIAL)))


def _check_balance(rows: Rows, probe: Probe, logged: Array, name: str) -> None:
    """Nor may an arm stand for more than there is of any half of the contexts."""
    own_weights, groups = _row_weights(rows)[probe.chosen], rows.groups[probe.chosen]
    arms = np.unique(probe.coded, axis=1, return_inverse=True)[1].ravel()
    above = probe.features > probe.features.mean(axis=1, keepdims=True)
    for arm in np.flatnonzero(np.bincount(arms) >= _FEWEST_ROWS_AN_ARM)[:_MOST_ARMS]:
        for part in (above, ~above):
            excess = own_weights * ((arms == arm) / logged[probe.chosen] - 1) * part
            clear = z_of(excess, groups) * (excess.sum(axis=1) > _MATERIAL_IN_A_PART * part.sum(axis=1))
            if clear.max() > _CLEAR_AMONG_MANY:
                raise InputError(
                    f"--propensity {name} does not hold the chances with which the actions were drawn: weighted by "
                    f"it, {probe.encoder.owners[clear.argmax()]!r} still goes with the action ({clear.max():.0f} "
                    "standard errors from none). If it is a model's estimate, drop --propensity. If that column "
                    "was recorded after the decision, take it out of --context."
                )
