"""Context values as features. Fitting, prescribing and exports all go through this one encoder."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Reading
from evopolicy.tables.contexts import Contexts

MOST_LABELS = 64  # of one column; rarer ones share a feature, so an ID column costs one
FEWEST_ROWS_A_LABEL = 5
MANY_LABELS = 12  # a column with more may have a profile, and is no short list that a new label could miss
_LABEL_FEATURES = 1024  # shared among all text columns
_FAMILIAR_MARGIN = 0.15  # of the range seen, on either side
_HEAVY_TAIL = 8.0  # interquartile ranges from the median
MICROSECONDS_A_DAY = 86_400e6
_CYCLES = (365.2425, 7.0, 1.0)  # in days. The epoch is a Thursday, which only shifts the phase


class NumberEncoding(Record):
    """(value - centre) / scale, through asinh if `squashed`, clipped to `seen`. A gap is 0.

    Booleans are 0 and 1. Dates are days since 1970, followed by a sine and cosine for each cycle.
    Where gaps were seen, a last feature marks them.
    """

    kind: Literal["number"] = "number"
    name: str
    centre: float
    scale: float
    squashed: bool
    seen: tuple[float, float]
    gaps: bool
    advances: bool  # a time: new rows lie beyond the old ones by nature, and are familiar all the same
    cycles: tuple[float, ...] = ()
    margin: float = _FAMILIAR_MARGIN

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.gaps

    def encode(self, values: pl.Series, features: Array) -> Array:
        """Fill `features` (width, rows), and return which rows are unfamiliar."""
        numbers = as_numbers(values)
        missing = np.isnan(numbers)
        scaled = _scaled(numbers, self.centre, self.scale, self.squashed)
        low, high = self.seen
        features[0] = np.clip(scaled, low, high)
        for index, period in enumerate(self.cycles):
            angle = 2 * np.pi * numbers / period
            features[1 + 2 * index], features[2 + 2 * index] = np.sin(angle), np.cos(angle)
        if missing.any():
            features[:, missing] = 0
        if self.gaps:
            features[-1] = missing
        margin = np.inf if self.advances else self.margin * (high - low) + 1e-9
        return (scaled < low - margin) | (scaled > high + margin) | (missing & (not self.gaps))


class LabelEncoding(Record):
    """One feature for each common label, then one for all others and one for gaps, where those were seen."""

    kind: Literal["label"] = "label"
    name: str
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    others: bool
    gaps: bool

    @property
    def width(self) -> int:
        return len(self.keys) + self.others + self.gaps

    def encode(self, values: pl.Series, features: Array) -> Array:
        known = values.cast(pl.Enum(self.keys), strict=False).to_physical().cast(pl.Int32)
        position = known.fill_null(len(self.keys) if self.others else -1).to_numpy(writable=True)
        position[values.is_null().to_numpy()] = self.width - 1 if self.gaps else -1
        features[:] = position == np.arange(self.width)[:, None]
        return position < 0


class Profile(Record):
    """Target encoding of a column with many labels: a few numbers for each, which the rows taught.

    They say how a label's outcomes, actions and effects differ from the rest. A new label or a gap is all 0.
    """

    name: str
    keys: tuple[str, ...] | tuple[float, ...]  # ascending; numbers as `as_numbers` gives them
    table: Array  # float32 (features, keys)
    matters: bool  # its labels differ in their outcomes
    steers: bool  # they differ in their actions
    of_actions: tuple[int, ...] = ()  # the features that were learned from the actions alone

    def encode(self, values: pl.Series) -> Array:
        cells = values if values.dtype == pl.String else pl.Series(as_numbers(values))
        keys = pl.Series(self.keys)
        position = cells.replace_strict(keys, np.arange(len(keys)), default=len(keys), return_dtype=pl.Int64)
        return np.pad(self.table, ((0, 0), (0, 1)))[:, position.fill_null(len(keys)).to_numpy()]


type Encoding = Annotated[NumberEncoding | LabelEncoding, Field(discriminator="kind")]


class Encoder(Record):
    """The features are each column's in turn, then each profile's. The models of the table read them all."""

    readings: dict[str, Reading]
    columns: tuple[Encoding, ...]
    profiles: tuple[Profile, ...] = ()
    hidden: tuple[str, ...] = ()  # columns that no evolved policy acts on
    unread: tuple[str, ...] = ()  # those of them that the guard ignores too, new values and all
    private: tuple[str, ...] = ()  # those of them that identify people

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def owners(self) -> list[str]:
        """Each feature's column."""
        names = [column.name for column in self.columns for _ in range(column.width)]
        return names + [profile.name for profile in self.profiles for _ in profile.table]

    @property
    def visible(self) -> list[str]:
        return [name for name in self.readings if name not in self.hidden]

    @property
    def inputs(self) -> int:
        """Of a network."""
        return max(1, len(self.features_without(self.hidden)))

    def features_without(self, columns: Collection[str]) -> Array:
        return np.flatnonzero(np.isin(self.owners, list(columns), invert=True))

    @property
    def first_features(self) -> list[int]:
        return np.cumsum([0, *(column.width for column in self.columns)])[:-1].tolist()

    @property
    def measurements(self) -> list[int]:
        """The features that are plain numbers: no labels, times or marks."""
        placed = zip(self.first_features, self.columns, strict=True)
        return [first for first, column in placed if column.kind == "number" and not column.advances]

    def encode(self, values: pl.DataFrame) -> Contexts:
        features = np.empty((self.width, len(values)), np.float32)
        unfamiliar = np.zeros(len(values), bool)
        for first, column in zip(self.first_features, self.columns, strict=True):
            strange = column.encode(values[column.name], features[first : first + column.width])
            unfamiliar |= strange & (column.name not in self.unread)
        if self.profiles:
            profiled = np.concatenate([profile.encode(values[profile.name]) for profile in self.profiles])
            features[-len(profiled) :] = profiled
        visible = self.features_without(self.hidden) if self.hidden else None
        return Contexts(values, features, unfamiliar, visible)


def fit_encoder(
    values: pl.DataFrame,
    context: Sequence[str],
    readings: Mapping[str, Reading],
    labels: Mapping[str, Mapping[Any, Any]],
    time: str | None = None,
) -> Encoder:
    texts = [name for name in context if readings[name].kind == "text"]
    most = int(np.clip(_LABEL_FEATURES // max(1, len(texts)), 2, MOST_LABELS))
    columns = [
        _fit_labels(values[name], labels[name], most)
        if name in texts
        else _fit_number(values[name], name == time)
        for name in context
    ]
    return Encoder(readings={name: readings[name] for name in context}, columns=tuple(columns))


def _fit_labels(values: pl.Series, spelt: Mapping[Any, Any], most: int) -> LabelEncoding:
    counts = values.drop_nulls().alias("key").value_counts()
    common = counts.filter(pl.col("count") >= FEWEST_ROWS_A_LABEL)
    keys = sorted(common.sort("count", "key", descending=[True, False])["key"].head(most))
    return LabelEncoding(
        name=values.name,
        keys=tuple(keys),
        labels=tuple(str(spelt.get(key, key)) for key in keys),
        others=len(keys) < len(counts),
        gaps=values.null_count() > 0,
    )


def _fit_number(values: pl.Series, is_time: bool) -> NumberEncoding:
    present = as_numbers(values.drop_nulls()) if values.count() else np.zeros(1)
    first, median, third = np.quantile(present, [0.25, 0.5, 0.75])
    # Where most values are equal, the others' typical distance takes the quartiles' place.
    distances = np.abs(present - median)
    spread = (third - first) or (np.median(distances[distances > 0]) if distances.any() else 1.0)
    squashed = bool(distances.max() > _HEAVY_TAIL * spread)
    deviation = present.std() if distances.any() else 1.0
    centre, scale = (median, spread) if squashed else (present.mean(), deviation)
    low, high = _scaled(_round_ends(present, median), centre, scale, squashed)
    is_date = values.dtype == pl.Datetime
    # A cycle needs to have come round, and the dates must differ within it.
    cycles = (days for days in _CYCLES if np.ptp(present) >= days and np.ptp(present % days) > 1e-6)
    return NumberEncoding(
        name=values.name,
        centre=centre,
        scale=scale,
        squashed=squashed,
        seen=(low, high),
        gaps=values.null_count() > 0,
        advances=is_time or is_date,
        cycles=tuple(cycles) if is_date else (),
    )


def _round_ends(numbers: Array, middle: float) -> Array:
    """The range, rounded outwards: an export holds it, and the greatest value is one person's own."""
    ends, outwards = np.array([numbers.min(), numbers.max()]), np.array([-1, 1])
    steps = 10 ** np.floor(np.log10(np.where(ends == middle, np.ptp(ends) or 1.0, abs(ends - middle))) - 1)
    return outwards * np.maximum(np.ceil(outwards * ends / steps - 1e-9) * steps, outwards * ends)


def as_numbers(values: pl.Series) -> Array:
    if values.dtype == pl.Datetime:
        return values.dt.epoch("us").to_numpy() / MICROSECONDS_A_DAY
    return values.cast(pl.Float64).to_numpy()


def _scaled(numbers: Array, centre: float, scale: float, squashed: bool) -> Array:
    scaled = (numbers - centre) / scale
    return np.arcsinh(scaled) if squashed else scaled
