"""The ELUC table: a row is one 0.25-degree cell in one year. It is read as a stream, and sampled."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.random import Generator

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.studies.columns import column_called, label_of, name_key, numbers_in, require_columns
from evopolicy.tables.cells import LOOSE_TRUTH, key_of, keys_of
from evopolicy.tables.files import Table
from evopolicy.tables.streams import read_batches

USES = ("crop", "pastr", "primf", "primn", "range", "secdf", "secdn", "urban")
MOVABLE = ("crop", "pastr", "range", "secdf", "secdn")
MOVES = [USES.index(use) for use in MOVABLE]
CROPS = ("c3ann", "c3nfx", "c3per", "c4ann", "c4per")
CONTEXT = (*USES, "cell_area", "lat", "lon", "time")
DIFFS = tuple(f"{use}_diff" for use in USES)
# A table is float32 (columns, rows): the context, the changes, and the emissions in tC/ha.
COLUMNS = (*CONTEXT, *DIFFS, "ELUC")
SHARES, CONTEXTS, CHANGES, ELUC = slice(len(USES)), slice(len(CONTEXT)), slice(len(CONTEXT), -1), -1
LAT, LON, TIME = (CONTEXT.index(name) for name in ("lat", "lon", "time"))
SIMULATED = "simulated"  # a column that marks simulated rows, in and out

GLOBAL = "Global"
REGIONS = {
    "EU": "united kingdom, france, germany, netherlands, belgium, switzerland, ireland, simulated europe",
    "SA": "brazil, bolivia, paraguay, peru, ecuador, colombia, venezuela, guyana, suriname, uruguay, argentina, "
    "chile, simulated south america",
    "US": "united states of america, united states, simulated united states",
}
_SLACK = 1e-3  # published shares are rounded
_MOST_TEST_ROWS = 250_000


def numbers_of(batch: pl.DataFrame, columns: tuple[str, ...], what: str) -> Array:
    """float64 (columns, rows) with NaN for gaps. The columns begin with the shares. Crop may come as its five kinds."""
    present = set(map(name_key, batch.columns))
    sources = {name: [name] for name in columns}
    for suffix in ("", "_diff"):
        kinds = [kind + suffix for kind in CROPS]
        crop = "crop" + suffix
        if crop in sources and name_key(crop) not in present and present.issuperset(map(name_key, kinds)):
            sources[crop] = kinds
    found = require_columns(batch.columns, [name for parts in sources.values() for name in parts], what)
    numbers = numbers_in(batch, found, what, counts=["time"])
    table = np.array([sum(numbers[name].to_numpy() for name in parts) for parts in sources.values()])
    shares = table[SHARES]
    if (bad := (shares < -_SLACK).any(axis=0) | (shares.sum(axis=0) > 1 + 10 * _SLACK)).any():
        cell = zip(USES, shares[:, bad.argmax()], strict=True)
        raise InputError(
            f"{what} has a cell with {', '.join(f'{use} {share:g}' for use, share in cell)}. Shares are "
            "fractions from 0 that add up to at most 1."
        )
    table[SHARES] = np.maximum(shares, 0)
    return table


def is_simulated(batch: pl.DataFrame) -> bool:
    named = column_called(SIMULATED, batch.columns)
    return named is not None and any(map(LOOSE_TRUTH.get, keys_of(batch[named].unique())))


@dataclass
class Reservoir:
    """Reservoir sampling: a stream's rows with the smallest random keys. It also sums all rows' products."""

    most: int
    rows: int = 0
    # Of 1, the changes and ELUC: all that least squares needs.
    products: Array = field(default_factory=lambda: np.zeros((len(DIFFS) + 2, len(DIFFS) + 2)))
    _parts: list[tuple[Array, Array]] = field(default_factory=list)
    _cut: float = 1.0

    def add(self, table: Array, keys: Array) -> None:
        terms = np.vstack([np.ones(len(keys)), table[len(CONTEXT) :]])
        self.rows, self.products = self.rows + len(keys), self.products + terms @ terms.T
        self._parts.append((table[:, keys < self._cut].astype(np.float32), keys[keys < self._cut]))
        if sum(len(kept) for _, kept in self._parts) > 1.5 * self.most:
            self.table()

    def table(self) -> Array:
        """(columns, rows) in random order."""
        tables, keys = (np.concatenate(side, axis=-1) for side in zip(*self._parts, strict=True))
        kept = np.argsort(keys)[: self.most]
        self._parts = [(tables.take(kept, axis=1), keys[kept])]
        self._cut = float(keys[kept[-1]]) if len(kept) == self.most else 1.0
        return self._parts[0][0]


@dataclass(frozen=True)
class Cells:
    training: dict[str, Reservoir]  # by region
    test: dict[str, Reservoir]
    incomplete: int
    simulated: bool


def read_cells(data: Table, test_from: int, most: int, rng: Generator) -> Cells:
    what, incomplete, simulated = label_of(data, "The ELUC table"), 0, False
    training = {region: Reservoir(most) for region in (*REGIONS, GLOBAL)}
    test = {region: Reservoir(_MOST_TEST_ROWS) for region in training}
    for batch in read_batches(data):
        table, keys = numbers_of(batch, COLUMNS, what), rng.random(len(batch))
        whole, late = ~np.isnan(table).any(axis=0), table[TIME] >= test_from
        incomplete, simulated = incomplete + int((~whole).sum()), simulated or is_simulated(batch)
        for region, inside in _regions_of(batch).items():
            for samples, chosen in ((training, whole & inside & ~late), (test, whole & inside & late)):
                samples[region].add(table[:, chosen], keys[chosen])
    return Cells(training, test, incomplete, simulated)


def _regions_of(batch: pl.DataFrame) -> dict[str, Array]:
    named = column_called("country_name", batch.columns)
    names = batch[named].cast(pl.String).fill_null("") if named else pl.repeat("", len(batch), eager=True)
    distinct = names.unique().to_list()
    return {
        region: names.is_in([name for name in distinct if key_of(name) in members.split(", ")]).to_numpy()
        for region, members in REGIONS.items()
    } | {GLOBAL: np.ones(len(batch), bool)}
