"""Finding a table's totals and subtotals. A label or gaps make a row a suspect, and its figures decide:
whether they are the sums or means of the rows beside it, and how unlikely that is by chance.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tables.cells import (
    are_plain,
    decimal_mark_evidence,
    decimal_mark_habit,
    key_of,
    keys_of,
    parse_numbers,
)

_TOTAL = (
    r"\b(?:(?:sub|sous|grand|del|eind)?tota(?:ls?|al|l[eit]|les|ux)|(?:zwischen|del)?su(?:m|mme|mma|ma)|somm[ea]|soma"
    r"|gesamt(?:summe|ergebnis)?|insgesamt|(?:teil)?ergebnis|i alt|razem|ogółem|celkem|součet|spolu|összesen"
    r"|yhteensä|toplam|ukupno|итого?|всего|σύνολο)\b|[合小総集总總][計计]|汇总|[합소총]계|요약"
)
# These are ordinary labels too, as in a rating.
_OTHER = (
    r"\b(?:average|avg|mean|median|all|overall|count|mittelwert|durchschnitt|anzahl|moyenne|promedio|m[eé]dia"
    r"|gemiddelde|średnia|среднее)\b|平均|평균"
)
_WORDS = f"{_TOTAL}|{_OTHER}"
_FILLERS = r"\b(?:grand|g[eé]n[eé]rale?|geral|genel|końcowa|общий|sub|sous|for|of|für|de|du)\b"
_EDGE, _EMPTIEST = 12, 2000  # rows at each end, and with the most gaps, that show what totals look like
_CELLS_SEARCHED = 200_000  # a larger table is searched for labels in the columns where those rows have one
_FIRST_TRIED, _MOST_SHAPES, _MOST_ROUNDS = 200, 8, 10
# Minus the log of the chance of a coincidence: for rows that are called nothing but a total, and for others.
_ENOUGH_IF_CALLED, _ENOUGH = 4.5, 11.5
_RARELY_EMPTY = 0.05
_NOTHING = ["", "-", "NA", "NULL"]  # as spreadsheets, R and SQL's ROLLUP fill a total's other cells
_MISS = 2.0  # the evidence that a figure which does not add up takes away
_SAMPLE = 1000
_ROUNDING = 0.005  # the most by which rounded figures are off, in all
_LIKELY = 0.05  # a match that chance gives more often is no evidence
_MOST_LEVELS, _MOST_DECIMALS = 6, 8
_HOPELESS = 3  # columns without a sign of a total, after which the others are not read


class Totals:
    """Cells may be text or typed. Rows are given by position, in order."""

    def __init__(self, cells: pl.DataFrame) -> None:
        self._cells = cells
        self._figures: dict[str, _Figures | None] = {}  # read when first needed; most tables need none

    def at_the_foot(self) -> Array:
        """Those below the last row of data. A row that begins with another label stays: it may be a country's."""
        foot = Totals(self._cells.tail(_EDGE))
        unnamed = np.union1d(foot._labelled, foot._gaps.to_series().arg_true().to_numpy()).astype(int)
        end = len(self._cells)
        if len(foot._cells) - 1 not in unnamed:
            return np.zeros(0, int)
        rows = np.intersect1d(self._that_add_up(), unnamed + end - len(foot._cells))
        return rows[rows == np.arange(end - len(rows), end)]

    def everywhere(self) -> Array:
        """Rows that look like totals in every way but do not add up are refused, unless others like them do."""
        found = self._that_add_up()
        left = np.setdiff1d(self._labelled, found, assume_unique=True)
        if 2 * len(left) > len(self._cells):
            return found
        left = self.called(left, _WORDS if len(found) else _TOTAL)
        if not len(left) or not (empty := self._empty_only_in(left, found)):
            return found
        if len(found):
            return np.union1d(found, left)
        raise InputError(
            f"Data row {left[0] + 1:,} is called {self.label(left[0])!r} and has no {empty!r}, as a total would, "
            f"but its figures are not the sums or means of the rows beside it. Delete such rows ({len(left):,} "
            "in all) or, if they are data, give them another label."
        )

    def called(self, rows: Array, words: str = _WORDS) -> Array:
        """Those labelled `Total` or, where `S1` is a label too, `S1 Total`. Not `Total Wine & More`."""
        called = np.zeros(len(rows), bool)
        for column in self._label_columns if len(rows) else ():
            keys = keys_of(column.gather(rows))
            rest = keys.str.replace_all(f"{_WORDS}|{_FILLERS}", "").str.strip_chars(" -:()[]*=.")
            bare = rest == ""
            if not bare.all():
                bare |= rest.is_in(keys_of(column.unique()).implode())
            called |= (keys.str.contains(words) & bare).fill_null(False).to_numpy()
        return rows[called]

    def label(self, row: int) -> str:
        texts = (str(cell).strip() for cell in self._cells.row(int(row)) if cell is not None)
        cells = list(filter(None, texts))
        return next((cell for cell in cells if re.search(_WORDS, key_of(cell))), ", ".join(cells[:3]))

    def _that_add_up(self) -> Array:
        found = np.zeros(0, int)
        for _ in range(2):  # a grand total adds up only once the subtotals are set aside
            for suspects in self._suspects():
                if len(suspects := np.setdiff1d(suspects, found, assume_unique=True)):
                    found = np.union1d(found, self._proven(suspects, found))
            if not len(found):
                return self._of_few_rows() if len(self._cells) <= _EDGE else found
        return found

    def _of_few_rows(self) -> Array:
        """The sum of a row or two is no evidence, but agrees with a total's label and gaps."""
        rows = self.called(self._labelled[self._gap_counts[self._labelled] > 0], _TOTAL)
        if not len(rows) or not self._empty_only_in(rows, rows[:0]):
            return rows[:0]
        return rows if self._adds_up(rows, self._tally(rows, rows)).all() else rows[:0]

    def _suspects(self) -> Iterator[Array]:
        """Sets of rows that may all be totals. Data can have a total's label, but rarely its gaps too."""
        labelled = self._labelled
        with_gaps = labelled[self._gap_counts[labelled] > 0]
        yield with_gaps
        if len(with_gaps) < len(labelled):
            yield labelled
            yield self.called(labelled) if len(labelled) <= _EMPTIEST else labelled[:0]
        for rows in (self._edges, self._emptiest):
            shapes = self._gaps[rows[self._gap_counts[rows] > 0]].unique(maintain_order=True)
            for shape in sorted(shapes.head(_MOST_SHAPES).rows(), key=sum):
                empty = [name for name, gap in zip(self._gaps.columns, shape, strict=True) if gap]
                alike = self._gaps.select(pl.all_horizontal(self._gaps[empty])).to_series()
                yield alike.arg_true().to_numpy()

    def _proven(self, suspects: Array, known: Array) -> Array:
        """The suspects that add up, if most of them do and that is no coincidence."""
        suspects = suspects.astype(int)
        first = suspects[:_FIRST_TRIED]
        tally = self._tally(first, np.union1d(suspects[: 2 * _FIRST_TRIED], known))
        if 4 * np.count_nonzero(tally.evidence) < len(first):
            return suspects[:0]
        proven, evidence, left = suspects[:0], np.zeros(0), suspects
        # A row of data among the suspects spoils the sum that it is in, until it counts as data again.
        for turn in range(_MOST_ROUNDS):
            tally = self._tally(left, np.union1d(proven if turn else suspects, known))
            adds_up = self._adds_up(left, tally)
            proven, left = np.union1d(proven, left[adds_up]), left[~adds_up]
            evidence = np.append(evidence, tally.score[adds_up])
            if not len(left) or (turn and not adds_up.any()):
                break
        score = evidence.sum() - _MISS * len(left)
        if len(proven) < len(left) or score < _ENOUGH_IF_CALLED:
            return suspects[:0]
        if score >= _ENOUGH:
            return proven
        # Less will do for a label that no row of data has.
        others = np.setdiff1d(self._labelled, np.union1d(proven, known))[:_FIRST_TRIED]
        taken = set(map(self.label, others))
        return np.array([row for row in self.called(proven) if self.label(row) not in taken], int)

    def _tally(self, rows: Array, aside: Array) -> _Agreement:
        """How `rows` add up, if the rows `aside` are totals and all others are data. Both are sorted."""
        blocks = _blocks(rows, aside, len(self._cells))
        tally = _Agreement(*np.zeros((3, *blocks.start.shape)))
        for figures in self._filled(rows):
            matches, evidence = figures.weigh(rows, aside, blocks)
            tally.matches[:] += matches
            tally.misses[:] += ~matches & np.isfinite(figures.values[rows])
            tally.evidence[:] += evidence
            if np.median(tally.score.max(axis=0)) <= -_MISS * _HOPELESS:
                break
        best = (tally.score + 1e-3 * tally.matches).argmax(axis=0)
        return _Agreement(*(each[best, np.arange(len(rows))] for each in tally))

    def _filled(self, rows: Array) -> Iterator[_Figures]:
        # What is summed mostly stands to the right, and what was read already costs nothing.
        from_the_right = self._cells.get_columns()[::-1]
        for cells in sorted(from_the_right, key=lambda column: column.name not in self._figures):
            if cells.gather(rows).count():
                if cells.name not in self._figures:
                    self._figures[cells.name] = _Figures.of(cells)
                if figures := self._figures[cells.name]:
                    yield figures

    def _adds_up(self, rows: Array, tally: _Agreement) -> Array:
        fewest = np.where(np.isin(rows, self._labelled), 0, tally.misses)
        return (tally.matches > fewest) & (tally.score >= 0)

    def _empty_only_in(self, rows: Array, aside: Array) -> str | None:
        """A column that is empty in all these rows, and in hardly any other."""
        others = len(self._cells) - len(rows) - len(aside)
        for gaps in self._gaps:
            elsewhere = int(gaps.sum()) - len(rows) - int(gaps.gather(aside).sum())
            if gaps.gather(rows).all() and elsewhere < _RARELY_EMPTY * others:
                return gaps.name
        return None

    @cached_property
    def _gaps(self) -> pl.DataFrame:
        return pl.DataFrame([_is_empty(column) for column in self._cells])

    @cached_property
    def _gap_counts(self) -> Array:
        masks = (gaps.to_numpy() for gaps in self._gaps if gaps.any())
        return sum(masks, np.zeros(len(self._cells), np.int16))

    @cached_property
    def _edges(self) -> Array:
        rows = np.arange(len(self._cells))
        return np.concatenate([rows[::-1][:_EDGE], rows[:_EDGE]])

    @cached_property
    def _emptiest(self) -> Array:
        rows = np.flatnonzero(self._gap_counts)
        return rows[np.argsort(-self._gap_counts[rows], kind="stable")[:_EMPTIEST]]

    @cached_property
    def _label_columns(self) -> list[pl.Series]:
        cells = self._cells
        if len(cells) * cells.width > _CELLS_SEARCHED:
            cells = cells[np.union1d(self._edges, self._emptiest[: _CELLS_SEARCHED // cells.width])]
        return [self._cells[column.name] for column in cells if _has_word(column).any()]

    @cached_property
    def _labelled(self) -> Array:
        masks = [_has_word(column).to_numpy() for column in self._label_columns]
        return np.flatnonzero(np.any(masks, axis=0))


def _is_empty(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.is_in(_NOTHING).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def _has_word(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return pl.repeat(False, len(cells), eager=True)
    return cells.cast(pl.String).str.contains(f"(?i){_WORDS}").fill_null(False)


@dataclass(frozen=True)
class _Figures:
    """A column of numbers, with NaN for any other cell."""

    values: Array
    running: Array  # (2, rows + 1): the sums and the counts above each row
    largest: float  # of those sums, which bounds their error

    @staticmethod
    def of(cells: pl.Series) -> _Figures | None:
        if cells.dtype == pl.String:
            sample = cells.drop_nulls().gather_every(max(1, cells.count() // _SAMPLE))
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
        return _Figures(np.where(known, values, np.nan), running, np.abs(running[0]).max())

    def weigh(self, rows: Array, aside: Array, blocks: _Blocks) -> tuple[Array, Array]:
        """For each block and row: whether the row's figure matches, and minus the log of the chance of that."""
        figure = self.values[rows]
        sampled = np.arange(0, len(self.values), max(1, len(self.values) // _SAMPLE))
        data = np.sort(self.values[np.setdiff1d(sampled, aside, assume_unique=True)])
        if not len(data := data[np.isfinite(data)]):
            return np.zeros(blocks.start.shape, bool), np.zeros(blocks.start.shape)
        set_aside = self.running[:, aside + 1] - self.running[:, aside]
        apart, ends = np.pad(set_aside.cumsum(axis=1), ((0, 0), (1, 0))), (blocks.start, blocks.stop)
        before, through = (self.running[:, at] - apart[:, np.searchsorted(aside, at)] for at in ends)
        total, count = through - before
        rows_summed, step = np.maximum(count, 1), np.quantile(_last_digit(data), 0.2)
        precision = _last_digit(figure) / 2 + 1e-13 * self.largest
        spread = np.maximum(np.abs(figure - data.mean()), 2.5 * data.std() + 1e-300)
        spread *= np.where((figure < data[0]) | (figure > data[-1]), 100, 1)
        matches, chance = np.zeros(total.shape, bool), np.ones(total.shape)
        for divisor in (1, rows_summed):  # as a sum, and as a mean
            slack = precision + np.minimum(_ROUNDING * np.abs(figure), step * np.sqrt(rows_summed) / divisor)
            match = (np.abs(total / divisor - figure) <= slack) & (count > 0)
            near = np.searchsorted(data, figure + slack, "right") - np.searchsorted(data, figure - slack)
            odds = np.maximum(near / len(data), 2 * slack / spread)
            matches, chance = matches | match, np.where(match, np.minimum(chance, odds), chance)
        # A figure that repeats its neighbour is a key, or the total of one row.
        telling = (chance < _LIKELY) & (count > 1) & (figure != self.values[blocks.neighbour])
        return matches, np.where(telling, -np.log(chance + 1e-300), 0)


class _Agreement(NamedTuple):
    """For each row, over its figures and against the block of rows that suits it best."""

    matches: Array
    misses: Array
    evidence: Array

    @property
    def score(self) -> Array:
        return self.evidence - _MISS * self.misses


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
