"""The one test of "solved": a confidence interval for a policy's mean return must lie at or above the target.

For n fresh episodes with mean m, standard deviation s and skewness g, the interval is Student's. Its lower end
is moved as if one more episode had failed with the return f and, if g < 0, by the Cornish-Fisher term for a
skewed mean (Johnson 1978):

    high = m + t s / sqrt(n),    low = (n m + f) / (n + 1) - (t - g (2 t^2 + 1) / (6 sqrt(n))) s / sqrt(n)

Returns are seldom normal: a policy mostly succeeds and now and then fails outright, and a sample that misses
the failures has both a high mean and a small spread. A search also tests many policies, so the k-th trial
takes t at the one-sided level 0.025 / k: Bonferroni's correction for the trials so far.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from evopolicy.runs.record import Array, Record

type Verdict = Literal["solved", "not confirmed", "not solved", "no target"]

FEWEST = 8  # episodes whose spread says anything about those not played
_ALPHA, _INTERIM = 0.025, 10  # an interim look is another chance of a false positive, and gets a tenth
# Standard deviations below the mean at which the failure is put, at most. Without a limit, a task whose
# costs have no bound could never be solved, nor one whose target is its greatest return.
_DEEPEST = 20
_FIRST_LOOKS = (2, 8, 16, 32)  # the last is the fewest episodes on which an interim look believes a policy
_LATER_LOOKS = (32, 48, 64, 80)  # per cent of the most episodes; the first is the least that is believed


class Untrained(NamedTuple):
    """What play without skill shows of a task."""

    worst: float  # the return of a failed episode
    noisy: bool = True  # whether one policy's return depends on the episode


class Estimate(Record):
    """A policy's mean return. Its interval is unbounded where the episodes give none."""

    mean: float
    low: float = -math.inf
    high: float = math.inf
    episodes: int = 0

    def verdict(self, target: float | None, solved: bool) -> Verdict:
        if target is None or solved:
            return "solved" if solved else "no target"
        reach = self.high if math.isfinite(self.high) else self.mean
        unplayed = math.isnan(self.mean) and not self.episodes
        return "not confirmed" if unplayed or target <= reach < math.inf else "not solved"


@dataclass(frozen=True)
class Confirmation:
    """The test of one policy. `untrained` may have to play, so it is called only where it matters."""

    untrained: Callable[[], Untrained]
    trial: int = 1  # one more than the policies that have had their chance before

    def _quantile(self, count: int, interim: bool = False) -> float:
        return -float(stdtrit(count - 1, _ALPHA / self.trial / (_INTERIM if interim else 1)))

    def _margins(self, returns: Array, interim: bool) -> tuple[float, float]:
        """Below the mean and above it."""
        if not (deviation := _deviation(returns)):
            return 0.0, 0.0
        quantile, root = self._quantile(len(returns), interim), math.sqrt(len(returns))
        skewness = min(0.0, float(np.mean(((returns - returns.mean()) / deviation) ** 3)))
        lower = quantile - skewness * (2 * quantile**2 + 1) / (6 * root)
        return lower * deviation / root, quantile * deviation / root

    def estimate(self, returns: Array, interim: bool = False) -> Estimate:
        """An `interim` look could wait for more episodes, so it assumes the worst, and twice."""
        count = len(returns)
        with np.errstate(invalid="ignore", over="ignore"):
            mean = float(returns.mean()) if count else math.nan
        if not math.isfinite(mean) or (count == 1 and self.untrained().noisy):
            return Estimate(mean=mean, episodes=count)
        depth = _DEEPEST * _deviation(returns)
        if interim or (count < FEWEST and self.untrained().noisy):
            depth = math.inf
        if depth:  # where untrained play has no finite return, the limit stands
            worst = np.nan_to_num(self.untrained().worst, nan=-np.inf, neginf=-np.inf)
            depth = min(depth, mean - min(float(worst), float(returns.min())))
        below, above = self._margins(returns, interim)
        failures = 2 if interim else 1  # two, as in Agresti and Coull's interval for a proportion
        low = mean - depth * failures / (count + failures) - below
        return Estimate(mean=mean, low=low, high=mean + above, episodes=count)

    def passed(self, returns: Array, target: float, interim: bool = False) -> Estimate | None:
        """The estimate, if it shows that the mean reaches the target."""
        if not np.isfinite(returns).all() or returns.mean() - self._margins(returns, interim)[0] < target:
            return None
        estimate = self.estimate(returns, interim)
        return estimate if estimate.low >= target else None

    def is_futile(self, returns: Array, target: float, most: int) -> bool:
        """Whether the mean is below the target, or unlikely to have the margin after `most` episodes."""
        if not np.isfinite(returns).all():
            return True
        if not (deviation := _deviation(returns)):
            return bool(returns[0] < target)
        needed = self._quantile(most) / math.sqrt(most) - math.sqrt(1 / len(returns) - 1 / most)
        return bool(returns.mean() < target + max(0.0, needed) * deviation)

    def sequential(
        self, play: Callable[[int], Array], target: float, most: int
    ) -> tuple[Estimate | None, bool]:
        """A group sequential test, which has `play` give only as many returns as it takes to tell.

        Gives the estimate if it passes, and whether it came far enough to count as a trial. It fails if
        `play` runs out of episodes.
        """
        returns, least = np.empty(0), min(most, max(_FIRST_LOOKS[-1], _LATER_LOOKS[0] * most // 100))
        later = (max(least, share * most // 100) for share in _LATER_LOOKS)
        for look in sorted({min(count, most) for count in (*_FIRST_LOOKS, *later, most)}):
            returns = np.append(returns, play(look - len(returns)))
            if len(returns) < look or self.is_futile(returns, target, most):
                break
            if look >= least and (estimate := self.passed(returns, target, interim=look < most)):
                return estimate, True
        return None, len(returns) >= least


def _deviation(returns: Array) -> float:
    return float(returns.std(ddof=1)) if np.ptp(returns) else 0.0
