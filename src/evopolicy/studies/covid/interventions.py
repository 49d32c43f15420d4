"""The twelve interventions of the XPRIZE Pandemic Response Challenge, and what they cost."""

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.spaces import Action, ActionSpace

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


def random_costs(places: int, rng: Generator) -> Array:
    """(interventions, places) uniform draws that add up to 12 in each place, as the contest's did."""
    draws = rng.random((len(NAMES), places))
    return (draws * len(NAMES) / draws.sum(axis=0)).astype(np.float32)


def stringency(levels: Array, costs: Array) -> Array:
    """(..., places) the mean daily cost of schedules (..., days, interventions, places)."""
    return (levels.mean(axis=-3, dtype=np.float32) * costs).sum(axis=-2)
