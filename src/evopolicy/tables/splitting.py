"""Training, validation and test rows. Only `--split-seed` moves the split."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Decisions, Rows

TEST_SHARE, MOST_TEST_ROWS = 0.25, 100_000
VALIDATION_SHARE, MOST_VALIDATION_ROWS = 0.2, 50_000
_FEWEST = 5  # rows in any part


class LockedRows:
    """Test rows, with a count of how often they were looked at."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.opened = 0

    def __len__(self) -> int:
        return len(self._rows)

    def open(self) -> Rows:
        self.opened += 1
        return self._rows


@dataclass(frozen=True)
class Split:
    """`known` holds the training rows and then the validation rows, each in random order."""

    known: Rows
    training_count: int
    test: LockedRows


def split_rows(decisions: Decisions) -> Split:
    rows, rng = decisions.rows, np.random.default_rng(decisions.roles.split_seed)
    test, shuffled = choose_test(decisions, TEST_SHARE, rng)
    training, validation = split_known(shuffled, np.flatnonzero(~test), len(rows), rng)
    known = rows.take(np.concatenate([training, validation]))
    return Split(known, len(training), LockedRows(rows.take(np.flatnonzero(test))))


def choose_test(decisions: Decisions, share: float, rng: Generator) -> tuple[Array, Array]:
    """Which rows are test rows, and a random turn for each row, which a group's rows share."""
    rows, roles = decisions.rows, decisions.roles
    # Rows with equal turns stay together; the highest turns are held out.
    turn = shuffled = random_turns(rows.groups, rng)
    if roles.time:
        turn = times = rows.values[roles.time].rank("dense").to_numpy()
    if roles.time and roles.group:
        # A group takes its turn when it first appears, so every test row is later than the cut.
        first_seen = np.full(rows.groups.max() + 1, times.max())
        np.minimum.at(first_seen, rows.groups, times)
        turn = first_seen[rows.groups]
    test = _last(turn, min(share * len(rows), MOST_TEST_ROWS))
    if min(test.sum(), (~test).sum() / 2) < _FEWEST:
        raise InputError(_why_unsplittable(decisions))
    return test, shuffled


def random_turns(groups: Array, rng: Generator) -> Array:
    return rng.permutation(groups.max() + 1)[groups]


def split_known(turns: Array, known: Array, total: int, rng: Generator) -> tuple[Array, Array]:
    """The positions `known` as training and validation rows, the latter a share of `total`."""
    rest = rng.permutation(known)
    wanted = min(VALIDATION_SHARE * total, MOST_VALIDATION_ROWS)
    validation = _last(turns[rest], wanted)
    if min(validation.sum(), (~validation).sum()) < _FEWEST:  # one group is all that is left
        validation = np.arange(len(rest)) < min(wanted, len(rest) / 2)
    return rest[~validation], rest[validation]


def folds_of(groups: Array, count: int) -> Array:
    """A fold for each of some shuffled rows. Groups stay together where there are enough of them."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) < count:
        return np.arange(len(groups)) % count
    return (np.argsort(np.argsort(first)) % count)[group]


def _last(turn: Array, wanted: float) -> Array:
    """The rows with the highest turns, as near to `wanted` as whole turns allow, and never all."""
    turns, counts = np.unique(turn, return_counts=True)
    if len(turns) < 2:
        return np.zeros(len(turn), bool)
    from_here = counts[::-1].cumsum()[::-1]
    return turn >= turns[1 + np.abs(from_here[1:] - wanted).argmin()]


def _why_unsplittable(decisions: Decisions) -> str:
    if decisions.roles.group and decisions.roles.time:
        return (
            "No test rows can be both the latest and of groups of their own: nearly all groups start at the "
            "same time. Use --time or --group, not both."
        )
    flag = "--time" if decisions.roles.time else "--group"
    return f"Nearly all rows share one value of {flag}, so none can be held out. Use a finer column, or drop {flag}."
