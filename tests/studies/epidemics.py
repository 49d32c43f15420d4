"""Simulated epidemics in Oxford's layout, in which only closing schools and workplaces does anything."""

from datetime import date

import numpy as np
import polars as pl

from evopolicy.studies.covid.history import MAXIMA, NAMES
from evopolicy.studies.covid.oxford import as_rows

FIRST, DAYS, UNTIL = date(2020, 1, 1), 420, "2020-10-31"
PLACES = [
    ("Côte d'Ivoire", ""),
    ("<b>Isle</b>", ""),
    ("<b>Isle</b>", "North"),
    *((f"Land {n}", "") for n in range(21)),
]
EFFECTS = np.array([0.3, 0.15, *[0.0] * 10])  # on weekly log growth, at the highest level


def populations():
    return pl.DataFrame(PLACES, ["CountryName", "RegionName"], orient="row").with_columns(
        Population=20_000_000
    )


def oxford():
    rng, count = np.random.default_rng(0), len(PLACES)
    levels = np.zeros((DAYS, len(NAMES), count))
    logs = np.tile(rng.normal(6, 0.5, count), (DAYS, 1))
    for day in range(1, DAYS):
        fresh = np.floor(rng.random(levels[0].shape) * (MAXIMA[:, None] + 1))
        levels[day] = np.where(rng.random(fresh.shape) < 0.03, fresh, levels[day - 1])
        pressure = (EFFECTS / MAXIMA) @ levels[max(day - 11, 0)]
        logs[day] = (
            logs[day - 1] + (0.22 - pressure - 0.05 * (logs[day - 1] - 6)) / 7 + rng.normal(0, 0.02, count)
        )
    cases = rng.poisson(np.exp(logs)).cumsum(axis=0)
    columns = dict(zip(NAMES, levels.swapaxes(0, 1), strict=True))
    return as_rows(PLACES, FIRST, columns | {"ConfirmedCases": cases, "ConfirmedDeaths": cases // 50})


def equal_costs(places):
    frame = pl.DataFrame(places, ["CountryName", "RegionName"], orient="row")
    return frame.with_columns(**dict.fromkeys(NAMES, 1.0))
