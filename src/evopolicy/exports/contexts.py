"""A row's cells as values, its features, and what the guard allows it: `policies.encoder` and `.guard`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evopolicy.exports import program as ops
from evopolicy.exports.program import FALSE, Value, clip, pick, single, value_of, where
from evopolicy.policies.encoder import MICROSECONDS_A_DAY, Encoder, Encoding, Profile
from evopolicy.policies.guard import CellTree, Guard
from evopolicy.spaces import ActionSpace, Reading, ValueKind
from evopolicy.tables.cells import FURTHER_GAPS, GAPS, TRUTH_AS_DIGITS


class Nullable(NamedTuple):
    """A value that may be a gap. It is then a harmless one. Dates are microseconds since 1970."""

    value: Value
    gap: Value
    kind: ValueKind | None  # None for NULL


Row = Mapping[str, Nullable]


class TriedValues(NamedTuple):
    cell: Value
    unfamiliar: Value
    usual: list[Value]  # by action: an amount, or a level's position
    low: list[Value]
    high: list[Value]


def words_of(reading: Reading) -> dict[str, str]:
    """What a format's reader replaces before it parses a number, a truth or a date; "" is a gap."""
    truths = TRUTH_AS_DIGITS if reading.kind == "number" else {}
    codes = truths | reading.merge | dict.fromkeys([*GAPS, *FURTHER_GAPS, *reading.missing], "")
    return {old: new for old, new in codes.items() if reading.kind != "number" or _number(old) is None}


def read_column(name: str, reading: Reading) -> Nullable:
    """A format supplies a text's key, or else a number that is NaN for a gap."""
    cell = ops.node("column", "text" if reading.kind == "text" else "number", detail=name)
    if reading.kind == "text":
        key = cell
        for old, new in reading.merge.items():
            key = where(ops.among(cell, [old]), new, key)
        return Nullable(key, ops.among(cell, [*GAPS, *reading.missing]), "text")
    gap = ops.is_nan(cell)
    value = plain = where(gap, 0, cell)
    if reading.kind == "number":
        for old, new in (dict.fromkeys(reading.missing, "") | reading.merge).items():
            if (code := _number(old)) is not None:
                replacement = _number(new)
                gap = gap | plain.equals(code) if replacement is None else gap
                value = where(plain.equals(code), replacement or 0, value)
    return Nullable(~value.equals(0) if reading.kind == "boolean" else value, gap, reading.kind)


def _number(code: str) -> float | None:
    try:
        return float(code) if math.isfinite(float(code)) else None
    except ValueError:
        return None


def encode(encoder: Encoder, row: Row) -> tuple[list[Value], Value]:
    """The features, and whether the row is unfamiliar."""
    parts = {column.name: _encode(column, row[column.name]) for column in encoder.columns}
    features = [feature for encoded, _ in parts.values() for feature in encoded]
    features += [feature for profile in encoder.profiles for feature in _look_up(profile, row[profile.name])]
    return features, ops.any_of(strange for name, (_, strange) in parts.items() if name not in encoder.unread)


def as_number(cell: Nullable) -> Value:
    """A boolean is 0 or 1, and a date is days since 1970."""
    number = where(cell.value, 1, 0) if cell.kind == "boolean" else cell.value
    return number / MICROSECONDS_A_DAY if cell.kind == "date" else number


def _look_up(profile: Profile, cell: Nullable) -> list[Value]:
    telling = np.flatnonzero(profile.table.any(axis=0))  # any other key is as good as a new one
    key = cell.value if cell.kind == "text" else as_number(cell)
    position = where(cell.gap, len(telling), ops.position_in(key, [profile.keys[index] for index in telling]))
    return [pick([*numbers[telling].tolist(), 0], position) for numbers in profile.table]


def _encode(column: Encoding, cell: Nullable) -> tuple[list[Value], Value]:
    if column.kind == "label":
        marks = [~cell.gap & ops.among(cell.value, [key]) for key in column.keys]
        other = ~cell.gap & ~ops.among(cell.value, column.keys)
        further = [(other, column.others), (cell.gap, column.gaps)]
        marks += [mark for mark, seen in further if seen]
        return [where(mark, 1, 0) for mark in marks], ops.any_of(mark for mark, seen in further if not seen)
    number = as_number(cell)
    scaled = (number - column.centre) / column.scale
    if column.squashed:
        size = ops.apply("log", abs(scaled) + ops.apply("sqrt", scaled * scaled + 1))
        scaled = where(scaled < 0, -size, size)
    low, high = column.seen
    angles = [2 * math.pi * number / days for days in column.cycles]
    waves = [ops.apply(wave, angle) for angle in angles for wave in ("sin", "cos")]
    features = [where(cell.gap, 0, single(feature)) for feature in (clip(scaled, low, high), *waves)]
    margin = column.margin * (high - low) + 1e-9
    beyond = FALSE if column.advances else (scaled < low - margin) | (scaled > high + margin)
    if column.gaps:
        return [*features, where(cell.gap, 1, 0)], beyond & ~cell.gap
    return features, beyond | cell.gap


def tried_for(guard: Guard, space: ActionSpace, features: Sequence[Value], unfamiliar: Value) -> TriedValues:
    cell = _cell_of(guard.cells, features)
    shifts = ops.weighted_sums(guard.trend, features, [0] * len(guard.trend), "d")
    extents = [[pick(end, cell) for end in ends] for ends in guard.extent.T]
    usual, low, high = (
        [clip(shift + pick(offsets[:, at], cell), *extents[at]) for at, shift in enumerate(shifts)]
        for offsets in (guard.usual, guard.band[:, 0], guard.band[:, 1])
    )
    for index in space.discrete:
        usual[index] = pick(space.actions[index].positions(guard.usual[:, index]), cell)
    tied = ops.weighted_sums(guard.ties, features, [0] * len(guard.ties), "f")
    strange = ops.any_of((v < lo) | (v > hi) for v, lo, hi in zip(tied, *guard.tie_ranges, strict=True))
    return TriedValues(cell, (unfamiliar | strange) & guard.active, usual, low, high)


def _cell_of(cells: CellTree, features: Sequence[Value]) -> Value:
    # A sum that no split asks for would bring its labels into the file for nothing.
    asked = np.isin(len(features) + np.arange(len(cells.sums)), cells.feature)
    inputs = [*features, *ops.weighted_sums(cells.sums * asked[:, None], features, [0] * len(asked), "f")]

    def below(split: int) -> Value:
        if split < 0:
            return value_of(~split)
        left, right = cells.children[split]
        return where(inputs[cells.feature[split]] > cells.threshold[split], below(right), below(left))

    return below(0) if len(cells.feature) else value_of(0)
