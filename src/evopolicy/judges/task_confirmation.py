"""A sequential test of whether a policy's mean return reaches a target, on at most `most` episodes."""

import math
from collections.abc import Callable

import numpy as np

from evopolicy.runs.record import Array

# Many candidates are tried in a search, so one is believed only if it clears the target by this
# many standard errors. An independent check then almost always agrees.
_MARGIN = 2.5
_EARLY_MARGIN = 3.5  # before the last look, since each look gives luck another chance
_FIRST_LOOKS = (2, 8, 16, 32)  # the last is the fewest episodes on which a policy is believed early
_LATER_LOOKS = (32, 48, 64, 80)  # per cent of the most episodes; the first is the least that is believed


def looks(most: int) -> list[int]:
    """The numbers of episodes after which to decide."""
    later = {max(_FIRST_LOOKS[-1], share * most // 100) for share in _LATER_LOOKS}
    return sorted({min(count, most) for count in (*_FIRST_LOOKS, *later, most)})


def _spread(returns: Array) -> float:
    return float(returns.std(ddof=1)) if np.ptp(returns) else 0.0


def is_hopeless(returns: Array, target: float, most: int) -> bool:
    """Whether it is below the target, or unlikely to have the margin by the last look."""
    if not np.isfinite(returns).all():
        return True
    needed = _MARGIN / math.sqrt(most) - math.sqrt(1 / len(returns) - 1 / most)
    return bool(returns.mean() < target + max(0.0, needed) * _spread(returns))


def is_clear(returns: Array, target: float, most: int, failure: Callable[[], float]) -> bool:
    """Whether the mean has the margin.

    A few episodes can miss a rare failure. Before the last look the mean must therefore also survive one
    more episode, whose return is `failure()`.
    """
    count = len(returns)
    margin = (_MARGIN if count == most else _EARLY_MARGIN) * _spread(returns) / math.sqrt(count)
    if returns.mean() - margin < target:
        return False
    if count == most:
        return True
    if count < max(_FIRST_LOOKS[-1], _LATER_LOOKS[0] * most // 100):
        return False
    return bool(np.append(returns, np.minimum(failure(), returns.min())).mean() - margin >= target)
