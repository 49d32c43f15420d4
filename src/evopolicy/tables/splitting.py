"""Which rows teach and which judge. Only `--split-seed` moves the split."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import Decisions, Rows

TEST_SHARE, MOST_TEST_ROWS = 0.25, 100_000
# Beyond it a quarter judges well enough, and the forerunners would double the time.
MOST_FORWARD_ROWS = 30_000
_BLOCKS, _FEWEST_A_BLOCK = 5, 15
# By the most rows. More rows leave less to gain from more folds.
_FOLDS = ((10_000, 4), (50_000, 3), (np.inf, 2))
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
    known: Rows  # those that teach, in random order
    test: LockedRows
    blocks: Array | None = (
        None  # under forward validation, each known row's; all but the first are test rows too
    )
    trusted: Array | None = None  # the known rows that weigh the learners, if not all


def split_rows(decisions: Decisions, forward: bool) -> Split:
    """Into blocks if `forward` validation is wanted and the table is not large, and else into two parts."""
    rows, rng = decisions.rows, np.random.default_rng(decisions.roles.split_seed)
    test, turn = choose_test(decisions, TEST_SHARE, rng)
    order = rng.permutation(len(rows))
    if not forward or len(rows) > MOST_FORWARD_ROWS:
        return Split(rows.take(order[~test[order]]), LockedRows(rows.take(np.flatnonzero(test))))
    count = int(np.clip(len(rows) // _FEWEST_A_BLOCK, 2, _BLOCKS))
    later = (_last(turn, len(rows) * block / count) for block in range(1, count))
    cuts = [test, *(part for part in later if np.sum(~part) >= 2 * _FEWEST and part.sum() >= _FEWEST)]
    blocks = np.unique(np.sum(cuts[len(cuts) > 1 :], axis=0), return_inverse=True)[1]
    return Split(rows.take(order), LockedRows(rows.take(np.flatnonzero(blocks))), blocks[order])


def choose_test(decisions: Decisions, share: float, rng: Generator) -> tuple[Array, Array]:
    """Which rows are test rows, and a turn for each row, which a group's rows share."""
    rows, roles = decisions.rows, decisions.roles
    # Rows with equal turns stay together; the highest turns are held out.
    turn = rng.permutation(rows.groups.max() + 1)[rows.groups]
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
    return test, turn


def folds_of(groups: Array, count: int | None = None) -> Array:
    """A fold for each of some shuffled rows. Groups stay together where there are enough of them."""
    count = count or next(folds for most, folds in _FOLDS if len(groups) <= most)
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
