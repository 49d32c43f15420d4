"""Numbers that people would have chosen."""

import math

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.spaces import Action

MOST_CUTS = 96
_OUTPUT_NOISE = 1e-7  # of an action's range
_STEPS = np.array([factor * 10.0**-power for power in range(14) for factor in (1, 0.5)])


def clean(number: float, digits: int = 12) -> float:
    """The number that its first digits spell, so that 0.1 + 0.2 prints as 0.3 and reads back the same."""
    return float(f"{number:.{digits}g}") + 0.0


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this."""
    unit = 10.0 ** math.floor(math.log10(least))
    return clean(next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= least * (1 - 1e-9)))


def multiples(step: float, low: float, high: float) -> list[float]:
    return [clean(step * n) for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def round_ends(action: Action) -> tuple[float, float]:
    """The least and the most round amounts within an action's range."""
    step = 10.0 ** math.floor(math.log10((action.span[1] - action.span[0]) / 50))
    step = max(step, 1.0) if action.kind == "integer" else step
    first, last = math.ceil(action.low / step - 1e-9), math.floor(action.high / step + 1e-9)
    return clean(step * first), clean(step * last)


def round_amount(action: Action, near: float, parts: int = 100, steps: int = 0) -> float:
    """A multiple of a round step, about one of `parts` of the action's range, and `steps` further on."""
    step = round_step((action.span[1] - action.span[0]) / parts)
    step = max(step, 1.0) if action.kind == "integer" else step
    return clean(step * (round(near / step) + steps))


def shortest(action: Action, amount: float) -> float:
    """The amount in as few digits as a policy's float32 outputs can tell from it."""
    if action.discrete:
        return amount
    if action.kind == "share" or clean(amount) == clean(amount, 8):  # shares must still add up
        return clean(amount)
    slack = _OUTPUT_NOISE * (action.span[1] - action.span[0])
    return next(short for digits in range(1, 18) if abs((short := clean(amount, digits)) - amount) <= slack)


def round_cuts(values: Array) -> tuple[Array, Array]:
    """Thresholds that split values evenly, each the roundest in its stretch; and how unround each is, from 0."""
    present = np.sort(values[np.isfinite(values)])
    marks = np.unique(present)
    if len(marks) > MOST_CUTS + 1:
        marks = np.unique(present[np.linspace(0, len(present) - 1, MOST_CUTS + 1).astype(int)])
    if len(marks) < 2:
        return np.empty(0), np.empty(0)
    # A cut lies above one mark and at most at the next, so `< cut` and `>= cut` part them.
    low, high = marks[:-1, None], marks[1:, None]
    steps = _STEPS * 10.0 ** np.ceil(np.log10(np.maximum(np.abs(low), np.abs(high))))
    first, last = np.floor(low / steps + 1e-9) + 1, np.floor(high / steps + 1e-9)
    nearest = np.clip(np.round((low + high) / 2 / steps), first, last) * steps
    level, stretch = (first <= last).argmax(axis=1), np.arange(len(low))
    cuts, kept = np.unique([clean(cut) for cut in nearest[stretch, level]], return_index=True)
    typical = float(np.ptp(marks[[len(marks) // 10, -1 - len(marks) // 10]]))
    fineness = np.log10(typical / steps[stretch, level][kept])
    return cuts, np.where(cuts == 0, 0.0, np.clip(fineness, 0, 3))


def round_shares(shares: Array, parts: int = 20) -> Array:
    """Whole numbers of `parts` that add up to it, nearest to shares that add up to 1."""
    return np.diff(np.round(np.cumsum(shares) / shares.sum() * parts), prepend=0)
