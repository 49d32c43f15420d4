"""Whether rows hold the sums or means of the rows beside them, and how unlikely that is by chance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.runs.record import Array
from evopolicy.tables.numbers import are_plain, decimal_mark_evidence, decimal_mark_habit, parse_numbers
from evopolicy.tables.values import keys_of

MISS = 2.0  # the evidence that a figure which does not add up takes away
_SAMPLE = 1000
_ROUNDING = 0.005  # the most by which rounded figures are off, in all
_LIKELY = 0.05  # a match that chance gives more often is no evidence
_MOST_LEVELS, _MOST_DECIMALS = 6, 8
_HOPELESS = 3  # columns without a sign of a total, after which the others are not read


@dataclass(frozen=True)
class Figures:
    """A column of numbers, with NaN for any other cell."""

    values: Array
    running: Array  # (2, rows + 1): the sums and the counts above each row
    largest: float  # of those sums, which bounds their error

    @staticmethod
    def of(cells: pl.Series) -> "Figures | None":
        if cells.dtype == pl.String:
            sample = _spread_over(cells.drop_nulls())
            sample = sample.filter(sample.str.contains(r"\d"))
            if sample.is_empty():
                return None
            if not are_plain(sample) or decimal_mark_habit(sample) is not None:
                keys = keys_of(sample)
                comma = decimal_mark_evidence(keys)
                comma = bool(decimal_mark_habit(keys) if comma is None else comma)
                if 2 * parse_numbers(keys, comma).count() < len(keys):
                    return None
                distinct = cells.unique().drop_nulls()
                cells = cells.replace_strict(distinct, parse_numbers(keys_of(distinct), comma))
        elif not cells.dtype.is_numeric():
            return None
        values = cells.cast(pl.Float64, strict=False).to_numpy()
        known = np.isfinite(values)
        running = np.zeros((2, len(values) + 1))
        np.cumsum(np.where(known, values, 0), out=running[0, 1:])
        np.cumsum(known, out=running[1, 1:])
        return Figures(np.where(known, values, np.nan), running, np.abs(running[0]).max())

    def weigh(self, rows: Array, aside: Array, blocks: "_Blocks") -> tuple[Array, Array]:
        """For each block and row: whether the row's figure matches, and minus the log of the chance of that."""
        own = self.values[rows]
        some = np.arange(0, len(self.values), max(1, len(self.values) // _SAMPLE))
        data = np.sort(self.values[np.setdiff1d(some, aside, assume_unique=True)])
        if not len(data := data[np.isfinite(data)]):
            return np.zeros(blocks.start.shape, bool), np.zeros(blocks.start.shape)
        apart = np.pad(
            np.cumsum(self.running[:, aside + 1] - self.running[:, aside], axis=1), ((0, 0), (1, 0))
        )
        above = [
            self.running[:, at] - apart[:, np.searchsorted(aside, at)] for at in (blocks.start, blocks.stop)
        ]
        total, count = above[1] - above[0]
        rows_summed, step = np.maximum(count, 1), np.quantile(_last_digit(data), 0.2)
        precision = _last_digit(own) / 2 + 1e-13 * self.largest
        spread = np.maximum(np.abs(own - data.mean()), 2.5 * data.std() + 1e-300)
        spread *= np.where((own < data[0]) | (own > data[-1]), 100, 1)
        matches, chance = np.zeros(total.shape, bool), np.ones(total.shape)
        for divisor in (1, rows_summed):
            slack = precision + np.minimum(_ROUNDING * np.abs(own), step * np.sqrt(rows_summed) / divisor)
            match = (np.abs(total / divisor - own) <= slack) & (count > 0)
            near = np.searchsorted(data, own + slack, "right") - np.searchsorted(data, own - slack)
            odds = np.maximum(near / len(data), 2 * slack / spread)
            matches, chance = matches | match, np.where(match, np.minimum(chance, odds), chance)
        # A figure that repeats its neighbour is a key, or the total of one row.
        telling = (chance < _LIKELY) & (count > 1) & (own != self.values[blocks.neighbour])
        return matches, np.where(telling, -np.log(chance + 1e-300), 0)


class Tally(NamedTuple):
    """For each row, over its figures and against the block of rows that suits it best."""

    matches: Array
    misses: Array
    evidence: Array

    @property
    def score(self) -> Array:
        return self.evidence - MISS * self.misses


class Sums:
    """A table's columns are read as numbers when first needed. Most tables need none."""

    def __init__(self, cells: pl.DataFrame) -> None:
        self._cells = cells
        self._figures: dict[str, Figures | None] = {}

    def tally(self, rows: Array, aside: Array) -> Tally:
        """How `rows` add up, if the rows `aside` are totals and all others are data. Both are sorted."""
        blocks = _blocks(rows, aside, len(self._cells))
        tally = Tally(*np.zeros((3, *blocks.start.shape)))
        for figures in self._filled(rows):
            matches, evidence = figures.weigh(rows, aside, blocks)
            tally.matches[:] += matches
            tally.misses[:] += ~matches & np.isfinite(figures.values[rows])
            tally.evidence[:] += evidence
            if np.median(tally.score.max(axis=0)) <= -MISS * _HOPELESS:
                break
        best = (tally.score + 1e-3 * tally.matches).argmax(axis=0)
        return Tally(*(each[best, np.arange(len(rows))] for each in tally))

    def _filled(self, rows: Array) -> Iterator[Figures]:
        # What is summed mostly stands to the right, and what was read already costs nothing.
        from_the_right = self._cells.get_columns()[::-1]
        for cells in sorted(from_the_right, key=lambda own: own.name not in self._figures):
            if cells.gather(rows).count():
                if cells.name not in self._figures:
                    self._figures[cells.name] = Figures.of(cells)
                if figures := self._figures[cells.name]:
                    yield figures


class _Blocks(NamedTuple):
    """Each (blocks, rows): the ranges that a row might sum up, and their row next to it."""

    start: Array
    stop: Array
    neighbour: Array


def _blocks(rows: Array, aside: Array, length: int) -> _Blocks:
    """Totals stand below their rows or, as pivot tables have it, above them."""
    last = length - 1
    above, mirrored = _blocks_above(rows, aside), _blocks_above(last - rows, last - aside[::-1])
    below = (length - mirrored.stop, length - mirrored.start, last - mirrored.neighbour)
    return _Blocks(*(np.concatenate(pair) for pair in zip(above, below, strict=True)))


def _blocks_above(rows: Array, aside: Array) -> _Blocks:
    """From the total before, from the one before on its level, and from the top.

    Where a region's total follows its last store's, they form a stack, and a row's place in it is its level.
    """
    data_above, before = aside - np.arange(len(aside)), np.searchsorted(aside, rows)
    _, firsts, heights = np.unique(data_above, return_index=True, return_counts=True)
    level = before - np.searchsorted(data_above, rows - before)
    starts = np.zeros((3, len(rows)), int)
    for height in range(min(level.max() + 1, _MOST_LEVELS)):
        stacks = np.append(0, aside[firsts[heights > height]])
        start = stacks[np.maximum(np.searchsorted(stacks, rows - level) - 1, 0)]
        starts[1] = np.where(level == height, start, starts[1])
        if height == 0:
            starts[0] = start
    return _Blocks(starts, np.tile(rows, (3, 1)), np.tile(np.maximum(rows - level - 1, 0), (3, 1)))


def _last_digit(values: Array) -> Array:
    """0.01 for 2.75, and 1 for 300."""
    units = 10.0 ** -np.arange(_MOST_DECIMALS + 1)
    steps = values[:, None] / units
    whole = np.abs(steps - steps.round()) <= 1e-12 * np.abs(steps)
    return np.where(whole.any(axis=1), units[whole.argmax(axis=1)], units[-1])


def _spread_over(cells: pl.Series) -> pl.Series:
    return cells.gather_every(max(1, len(cells) // _SAMPLE))
