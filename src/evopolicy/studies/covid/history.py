"""Each place's counts and interventions, day by day. A day is its distance from the first one."""

from datetime import date, timedelta
from functools import cached_property
from typing import Literal

import numpy as np

from evopolicy.errors import InputError, unknown
from evopolicy.runs.record import Array, Record
from evopolicy.spaces import Action, ActionSpace

# The twelve interventions of the XPRIZE Pandemic Response Challenge, and their highest levels.
_HIGHEST = {
    "C1_School closing": 3,
    "C2_Workplace closing": 3,
    "C3_Cancel public events": 2,
    "C4_Restrictions on gatherings": 4,
    "C5_Close public transport": 2,
    "C6_Stay at home requirements": 3,
    "C7_Restrictions on internal movement": 2,
    "C8_International travel controls": 4,
    "H1_Public information campaigns": 2,
    "H2_Testing policy": 3,
    "H3_Contact tracing": 2,
    "H6_Facial Coverings": 4,
}
NAMES = tuple(_HIGHEST)
MAXIMA = np.array(list(_HIGHEST.values()), np.float32)
SPACE = ActionSpace(
    actions=tuple(
        Action(name=name, kind="ordered", low=0, high=top, span=(0, top), levels=tuple(range(top + 1)))
        for name, top in _HIGHEST.items()
    )
)
WINDOW, HORIZON = 21, 90  # the days that a prescriptor sees, and the days that it plans
type Place = tuple[str, str]  # a country, and a region or ""
type Outcome = Literal["cases", "deaths"]
OUTCOMES: tuple[Outcome, Outcome] = ("cases", "deaths")
PER = 100_000


def stringency(levels: Array, costs: Array) -> Array:
    """(..., places) the mean daily cost of schedules (..., days, interventions, places)."""
    return (levels.mean(axis=-3, dtype=np.float32) * costs).sum(axis=-2)


def name_of(place: Place) -> str:
    return " / ".join(filter(None, place))


def as_date(flag: str, given: str | date) -> date:
    try:
        return date.fromisoformat(given.isoformat()[:10] if isinstance(given, date) else given.strip())
    except ValueError as error:
        raise InputError(f"{flag} is {given!r}, which is not a date. Write it as YYYY-MM-DD.") from error


class Timeline(Record):
    places: tuple[Place, ...]
    first: date
    populations: Array
    totals: Array  # (outcomes, days, places) cumulative, as published; NaN where there is none
    levels: Array  # uint8 (days, interventions, places), carried forward over gaps

    @property
    def days(self) -> int:
        return len(self.levels)

    @property
    def last(self) -> date:
        return self.date_of(self.days - 1)

    @property
    def names(self) -> list[str]:
        return list(map(name_of, self.places))

    def day_of(self, when: date) -> int:
        return (when - self.first).days

    def date_of(self, day: int) -> date:
        return self.first + timedelta(int(day))

    def find(self, name: str) -> int:
        if name not in self.names:
            raise unknown("place", name, self.names)
        return self.names.index(name)

    def before(self, day: int) -> Timeline:
        """What was known on the morning of a day. Cutting comes before interpolating, so nothing leaks back."""
        return self.take(np.arange(len(self.places)), slice(max(day, 0)))

    def take(self, chosen: Array, days: slice = slice(None)) -> Timeline:
        return Timeline(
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

    def susceptible(self, outcome: Outcome) -> Array:
        """(places,) the people not yet counted."""
        published = np.nan_to_num(self.totals[OUTCOMES.index(outcome)]).max(axis=0, initial=0)
        return np.maximum(self.populations - np.maximum(published, self.daily(outcome).sum(axis=0)), 0)

    @cached_property
    def _daily(self) -> Array:
        days, filled = np.arange(self.days), np.zeros(self.totals.shape)
        for outcome, place in np.argwhere(~np.isnan(self.totals).all(axis=1)):
            total = self.totals[outcome, :, place]
            known = ~np.isnan(total)
            filled[outcome, :, place] = np.interp(days, days[known], total[known])
        return np.maximum(np.diff(filled, axis=1, prepend=filled[:, :1]), 0)


def last_days(series: Array, days: int) -> Array:
    """The end of a series (days, ...), with zeros for days before its first."""
    missing = np.zeros((max(days - len(series), 0), *series.shape[1:]), series.dtype)
    return np.concatenate([missing, series[-days:]])


def weekly_means(daily: Array) -> Array:
    """Each day's mean with the six before it, for a series (days, ...)."""
    sums = np.cumsum(last_days(daily, len(daily) + 7), axis=0, dtype=float)
    return np.maximum(sums[7:] - sums[:-7], 0) / 7
