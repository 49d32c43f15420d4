"""What happened in each place, day by day. A day is its distance from the first one."""

from datetime import date, timedelta
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Array, Record

Place: TypeAlias = tuple[str, str]  # a country, and a region or ""
Outcome: TypeAlias = Literal["cases", "deaths"]
OUTCOMES: tuple[Outcome, Outcome] = ("cases", "deaths")
PER = 100_000


def name_of(place: Place) -> str:
    return " / ".join(filter(None, place))


def as_date(flag: str, given: str | date) -> date:
    try:
        return date.fromisoformat(given.isoformat()[:10] if isinstance(given, date) else given.strip())
    except ValueError as error:
        raise InputError(f"{flag} is {given!r}, which is not a date. Write it as YYYY-MM-DD.") from error


class History(Record):
    places: tuple[Place, ...]
    first: date
    populations: Array
    totals: Array  # (outcomes, days, places) cumulative, as published; NaN where there is none
    levels: Array  # uint8 (days, interventions, places), carried forward over gaps

    @property
    def days(self) -> int:
        return len(self.levels)

    def day_of(self, when: date) -> int:
        return (when - self.first).days

    def date_of(self, day: int) -> date:
        return self.first + timedelta(int(day))

    def find(self, name: str) -> int:
        names = [name_of(place) for place in self.places]
        if name not in names:
            raise unknown("place", name, names)
        return names.index(name)

    def before(self, day: int) -> "History":
        """What was known on the morning of a day. Cutting comes before mending, so nothing leaks back."""
        return self._part(slice(max(day, 0)), np.arange(len(self.places)))

    def take(self, chosen: Array) -> "History":
        return self._part(slice(None), chosen)

    def _part(self, days: slice, chosen: Array) -> "History":
        return History(
            places=tuple(self.places[index] for index in chosen),
            first=self.first,
            populations=self.populations[chosen],
            totals=self.totals[:, days][:, :, chosen],
            levels=self.levels[days][:, :, chosen],
        )

    def daily(self, outcome: Outcome) -> Array:
        """(days, places) new counts. A gap's rise is spread over it; a total revised downwards counts 0."""
        return self._daily[OUTCOMES.index(outcome)]

    def reported(self, outcome: Outcome) -> Array:
        """(places,) how many days, from the first, lead up to each place's last published total."""
        known = ~np.isnan(self.totals[OUTCOMES.index(outcome)])
        return (known * np.arange(1, self.days + 1)[:, None]).max(axis=0, initial=0)

    def recent(self, outcome: Outcome, days: int) -> Array:
        """(days, places) the last new counts. Where the reports stop early, their last week's mean goes on."""
        daily, ends = self.daily(outcome).copy(), self.reported(outcome)
        for place in np.flatnonzero((ends > 0) & (ends < self.days)):
            daily[ends[place] :, place] = daily[max(ends[place] - 7, 0) : ends[place], place].mean()
        return last_days(daily, days)

    def spared(self, outcome: Outcome) -> Array:
        """(places,) the people not yet counted."""
        published = np.nan_to_num(self.totals[OUTCOMES.index(outcome)]).max(axis=0, initial=0)
        return np.maximum(self.populations - np.maximum(published, self.daily(outcome).sum(axis=0)), 0)

    @cached_property
    def _daily(self) -> Array:
        days, mended = np.arange(self.days), np.zeros(self.totals.shape)
        for outcome, place in np.argwhere(~np.isnan(self.totals).all(axis=1)):
            total = self.totals[outcome, :, place]
            known = ~np.isnan(total)
            mended[outcome, :, place] = np.interp(days, days[known], total[known])
        return np.maximum(np.diff(mended, axis=1, prepend=mended[:, :1]), 0)


def last_days(series: Array, days: int) -> Array:
    """The end of a series (days, ...), with zeros for days before its first."""
    missing = np.zeros((max(days - len(series), 0), *series.shape[1:]), series.dtype)
    return np.concatenate([missing, series[-days:]])


def weekly_means(daily: Array) -> Array:
    """Each day's mean with the six before it, for a series (days, ...)."""
    sums = np.cumsum(last_days(daily, len(daily) + 7), axis=0, dtype=float)
    return np.maximum(sums[7:] - sums[:-7], 0) / 7
