"""A small bookkeeping model that writes simulated rows in the ELUC table's schema.

Land passes between uses in rare, uneven bursts, and a year's emissions are the carbon that the change
takes out of the cell. The mean shares, the mean yearly changes and each use's mean carbon follow the
statistics and the linear model that Project Resilience published. Geography and climate are made up.
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from evopolicy.errors import check_range
from evopolicy.runs.record import Array
from evopolicy.studies.landuse.cells import CROPS, DIFFS, SIMULATED, USES
from evopolicy.tables.streams import check_stream_name, write_batches

YEARS = range(1851, 2022)
MOST_CELLS = 200_000
# Ellipses: latitude, longitude and their half-widths. The first that holds a cell names it.
_LANDS = {
    "Europe": (49, 8, 9, 17),
    "United States": (38, -99, 10, 24),
    "South America": (-14, -59, 25, 16),
    "Canada": (59, -105, 14, 42),
    "Northern Africa": (19, 15, 15, 31),
    "Southern Africa": (-10, 25, 23, 14),
    "Siberia": (60, 95, 15, 72),
    "Asia": (34, 85, 21, 42),
    "Australia": (-25, 134, 11, 19),
}
_SHARES_AT_FIRST = (0.045, 0.0135, 0.302, 0.413, 0.063, 0.034, 0.058, 0.0001)
_CARBON = np.array([-110.3, -58.7, 56.4, -22.3, -27.7, 16.8, -26.7, -72.0])  # tC/ha; only differences count
# Mean yearly flows, in ten-thousandths of a cell, and how evenly they fall (the shape of a gamma draw).
_FLOWS = (
    ("primf", "secdf", 4.6, 0.25),
    ("primf", "crop", 1.9, 0.25),
    ("primf", "pastr", 1.3, 0.1),
    ("primn", "range", 6.2, 0.3),
    ("primn", "secdn", 2.6, 0.3),
    ("primn", "crop", 1.6, 0.3),
    ("primn", "pastr", 0.6, 0.1),
    ("crop", "urban", 0.25, 0.1),
    ("crop", "secdf", 1.3, 0.15),
    ("secdf", "crop", 1.0, 0.1),
    ("pastr", "secdf", 0.7, 0.1),
    ("secdf", "pastr", 0.6, 0.05),
    ("range", "secdn", 4.5, 0.05),
    ("secdn", "range", 4.5, 0.05),
    ("crop", "secdn", 1.0, 0.1),
    ("secdn", "crop", 1.6, 0.1),
    ("range", "secdf", 0.2, 0.05),
    ("secdn", "secdf", 0.2, 0.05),
    ("secdf", "range", 0.2, 0.05),
    ("secdf", "secdn", 0.2, 0.05),
)
_CROP_KINDS = (0.52, 0.12, 0.09, 0.24, 0.03)


def _wetness(lat: Array, lon: Array) -> Array:
    """From 0 to 1: wet at the equator and in the north's forest belt, dry between."""
    belts = np.exp(-((lat / 14) ** 2)) + 0.8 * np.exp(-(((np.abs(lat) - 53) / 13) ** 2))
    return np.clip(belts * (0.8 + 0.3 * np.cos(lon / 19 + lat / 31)), 0.02, 1)


def carbon_stocks(lat: Array, lon: Array) -> Array:
    """(uses, cells) tC/ha: the simulator's truth. Forest holds most where it is wet; where it is dry, scrub does."""
    wet = _wetness(lat, lon)
    stocks = np.outer(_CARBON + 27, 0.6 + 1.25 * wet + 0.15 * np.sin(lon / 11))
    stocks[USES.index("secdf")] += 40 * (wet - 0.55)
    return stocks


def simulate(
    *, out: str | PathLike[str] | None = None, cells: int = 6000, seed: int = 0, overwrite: bool = False
) -> pl.DataFrame | None:
    """Simulated rows for each cell and year from 1851 to 2021: written to `out`, or else returned."""
    check_range("--cells", cells, 10, MOST_CELLS)
    years = _years(cells, np.random.default_rng(seed))
    if out is None:
        return pl.concat(years)
    check_stream_name(Path(out), overwrite)
    write_batches(years, Path(out))
    return None


def _land(cells: int, rng: Generator) -> tuple[Array, Array, Array]:
    """Distinct cells of the 0.25-degree grid: latitude, longitude and the number of their land."""
    lat, lon = map(np.ravel, np.meshgrid(np.arange(-55.875, 80, 0.25), np.arange(-179.875, 180, 0.25)))
    distances = [((lat - y) / tall) ** 2 + ((lon - x) / wide) ** 2 for y, x, tall, wide in _LANDS.values()]
    inside = np.array(distances) < 1
    land = np.flatnonzero(inside.any(axis=0))
    chosen = np.sort(rng.choice(land, cells, replace=cells > len(land)))
    return lat[chosen], lon[chosen], inside[:, chosen].argmax(axis=0)


def _first_shares(lat: Array, wet: Array, rng: Generator) -> Array:
    mild = np.exp(-(((np.abs(lat) - 35) / 25) ** 2))
    suits = [mild, mild * wet, wet**3, (1 - wet) ** 2, mild * (1 - wet), mild * wet**2, 1 - wet, mild]
    evenness = np.array([0.1, 0.08, 0.3, 0.3, 0.12, 0.06, 0.08, 0.02])[:, None]
    shares = np.array(suits) * rng.gamma(evenness, size=(len(USES), len(lat))) + 1e-12
    land = np.where(rng.random(len(lat)) < 0.15, rng.uniform(0.05, 1, len(lat)), 1)
    for _ in range(30):
        shares *= (np.array(_SHARES_AT_FIRST) / shares.mean(axis=1))[:, None]
        shares *= land / shares.sum(axis=0)
    return shares


def _years(cells: int, rng: Generator) -> Iterator[pl.DataFrame]:
    lat, lon, land = _land(cells, rng)
    shares, stocks = _first_shares(lat, _wetness(lat, lon), rng), carbon_stocks(lat, lon)
    pull = rng.gamma(0.25, size=shares.shape) * np.exp(-(((np.abs(lat) - 25) / 35) ** 2))
    names = pl.Series([f"Simulated {name}" for name in _LANDS]).gather(land)
    area, emitted = 77_277 * np.cos(np.radians(lat)), np.zeros(cells)
    for year in YEARS:
        changes = np.zeros_like(shares)
        for giver, taker, mean, evenness in _FLOWS:
            source, target = USES.index(giver), USES.index(taker)
            urge = shares[source] * pull[target] * rng.gamma(evenness, size=cells)
            flow = np.minimum(urge * mean * 1e-4 / (urge.mean() + 1e-30), (shares + changes)[source] / 3)
            changes[source] -= flow
            changes[target] += flow
        before, emitted = emitted, -(stocks * changes).sum(axis=0) * rng.lognormal(-0.02, 0.2, cells)
        emitted += rng.laplace(0, 0.02, cells) * shares[USES.index("secdf")]  # harvest and regrowth
        numbers = dict(zip((*USES, *DIFFS), (*shares, *changes), strict=True))
        for kind, part in zip(CROPS, _CROP_KINDS, strict=True):
            numbers |= {kind: part * shares[0], f"{kind}_diff": part * changes[0]}
        numbers |= {"ELUC": emitted, "ELUC_diff": emitted - before, "cell_area": area, "cell_area_diff": area}
        numbers |= {"country": land, "lat": lat, "lon": lon}
        frame = pl.DataFrame(numbers).cast(pl.Float32)
        yield frame.with_columns(country_name=names, time=year, **{SIMULATED: True})
        shares = shares + changes
