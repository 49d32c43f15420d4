"""What the interventions do to growth, learned from how each place's own rules changed.

A week's growth is regressed on the two weeks' growth before it, on the level of cases, and on the
interventions two weeks earlier, with a fixed effect for each place. Strict places differ from lax
ones in too many ways for a comparison between them to mean much. The delay, and that no intervention
raises growth, are assumed; the sizes and how long an effect lasts are learned.
"""

import numpy as np

from evopolicy.runs.record import Array, Record
from evopolicy.studies.covid.history import MAXIMA, Outcome, Timeline, weekly_means

DELAYS = {"cases": 14, "deaths": 21}  # days from a change of rules to the middle of its first effect
_FEWEST = {"cases": 10.0, "deaths": 1.0}  # a day; below this, growth is mostly chance
_WEEKS = 26
_RIDGE = 1.0


class Response(Record):
    weights: Array  # (interventions,) the fall in weekly log growth for each level; never negative
    kernel: Array  # by days since: what one day of such a fall takes off log cases; never negative

    def pressure(self, levels: Array) -> Array:
        """(..., places) the fall in weekly log growth under levels (..., interventions, places)."""
        return self.weights @ levels

    def spread_over(self, days: int) -> Array:
        """(days, days) from each day's pressure (columns) to each day's fall in log cases (rows)."""
        since = np.arange(days)[:, None] - np.arange(days)
        return np.where(since >= 0, self.kernel[np.clip(since, 0, len(self.kernel) - 1)], np.float32(0))


def fit_response(history: Timeline, outcome: Outcome, first_day: int) -> Response:
    from scipy.optimize import nnls

    means, delay = weekly_means(history.daily(outcome)), DELAYS[outcome]
    logs, shares = np.log1p(means), weekly_means(history.levels / MAXIMA[:, None])
    days = np.arange(max(first_day, 21), history.days - 7)
    fewest = _FEWEST[outcome]
    row, place = np.nonzero((means[days] >= fewest) & (means[days - 7] >= fewest / 2) & (means[days + 7] > 0))
    day = days[row]
    growths = np.diff(logs[day + np.arange(-14, 8, 7)[:, None], place], axis=0)[::-1].clip(-1, 1)
    table = np.column_stack([*growths, logs[day, place], -shares[day + 7 - delay, :, place]])
    sums = np.zeros((len(history.places), table.shape[1]))
    np.add.at(sums, place, table)
    table -= sums[place] / np.bincount(place)[place, None]

    # Non-negative least squares on the QR factor, with the three unconstrained columns partialled out.
    free_first = np.vstack([np.roll(table, -1, axis=1), _RIDGE * np.eye(table.shape[1] - 1, table.shape[1])])
    triangle = np.asarray(np.linalg.qr(free_first, mode="r"))
    effects = nnls(triangle[3:, 3:-1], triangle[3:, -1])[0]
    dynamics = np.linalg.solve(triangle[:3, :3], triangle[:3, -1] - triangle[:3, 3:-1] @ effects)
    return Response(weights=(effects / MAXIMA).astype(np.float32), kernel=_kernel(dynamics, delay))


def _kernel(dynamics: Array, delay: int) -> Array:
    """The regression's impulse response, cut off at 0 so that it never turns into harm."""
    last, before, level = *np.clip(dynamics[:2], 0, 0.45), min(dynamics[2], 0)
    weekly = [0.0, 0.0, 1.0]
    for _ in range(_WEEKS):
        older, old, now = weekly[-3:]
        weekly.append(max(now + last * (now - old) + before * (old - older) + level * now, 0.0))
    weeks = (np.arange(7 * _WEEKS) - delay) / 7 + 2
    return (np.interp(weeks, np.arange(len(weekly)), weekly) / 7).astype(np.float32)
