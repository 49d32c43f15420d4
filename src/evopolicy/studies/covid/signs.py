"""What a forecast goes by: a place's recent weeks as a few dozen numbers."""

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.studies.covid.history import PER, History, Outcome, weekly_means

_PAST = 70
_FLOOR = 0.1  # a day; keeps the logarithm of an empty week finite


def read_signs(history: History, outcome: Outcome, pressure: Array, origins: Array) -> tuple[Array, Array]:
    """Signs (origins, places, signs) and the daily count to grow from, on the mornings of the days `origins`.

    Single days are given beside the weeks, so that a late or lumped report can be told from a trend.
    """
    own, other = (
        history.recent(kind, history.days + _PAST)
        for kind in (outcome, "deaths" if outcome == "cases" else "cases")
    )
    now, people = origins + _PAST - 1, history.populations / PER
    means = weekly_means(own)
    anchor = 0.8 * means[now] + 0.2 * means[now - 7] + _FLOOR
    logs, other_logs, level = np.log(means + _FLOOR), np.log(weekly_means(other) + _FLOOR), np.log(anchor)

    def change(series: Array, back: int, span: int) -> Array:
        return np.clip(series[now - back] - series[now - back - span], -1.5, 1.5)

    def on_last_week(days: int) -> Array:
        late, early = (sum(own[now - back - day] for day in range(days)) for back in (0, 7))
        return np.clip(np.log((late + 0.3 * anchor) / (early + 0.3 * anchor)), -1.5, 1.5)

    def largest_of(first: int, days: int) -> Array:
        return (
            np.sqrt(np.minimum(np.max([own[now - first - day] for day in range(days)], axis=0) / anchor, 9))
            - 1
        )

    held = np.concatenate([np.zeros((_PAST, len(people))), pressure])
    held_means, so_far = weekly_means(held), np.cumsum(own, axis=0)[now]
    # The constants bring each sign to about -1 to 1. A saved run's networks depend on them and on the order.
    growth = [
        *(2 * change(logs, back, 7) for back in (0, 3, 7, 14, 21, 28)),
        change(logs, 35, 21),
        *(2 * on_last_week(days) for days in (1, 2, 4)),
    ]
    lumps = [
        *(largest_of(back, 1) for back in range(7)),
        *(largest_of(back, 7) for back in (0, 7)),
        np.mean([own[now - back] == 0 for back in range(14)], axis=0) * 2,
    ]
    size = [
        np.log(anchor / people + 0.01) / 2 - 1,
        np.minimum(anchor / people / 50, 4),
        level / 3 - 2,
        np.clip(level - np.maximum.accumulate(logs)[now], -6, 0) / 2,
        np.log(so_far / anchor + 1) / 2 - 2,
    ]
    other_outcome = [
        *(change(other_logs, back, 7) for back in (0, 7)),
        np.clip(other_logs[now] - level, -8, 8) / 2 + (2 if outcome == "cases" else -2),
    ]
    tightening = [20 * (held[now] - held_means[now - back]) for back in (0, 7, 21)]
    return np.stack(growth + lumps + size + other_outcome + tightening, axis=-1, dtype=np.float32), anchor
