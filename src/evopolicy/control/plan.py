"""What each real episode is spent on, and which policy is kept. Both follow from the episodes so far alone."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import NormalDist
from typing import Annotated, Literal

import numpy as np

from evopolicy.judges.confirmation import Confirmation, Estimate, Untrained
from evopolicy.predictors.episodes.predictor import Kind
from evopolicy.runs.record import Record
from evopolicy.search.settings import Between

Purpose = Literal["random", "explore", "check"]  # a check plays the policy exactly as it is
type PolicyId = tuple[int, int]  # the round that evolved it, and its place there: 0 for the champion
MOST_EPISODES = 100_000
_RANDOM_EPISODES, _RANDOM_STEPS = (2, 10), 60  # the fewest and most; they end once there are these steps
_ROUND_SHARE = 0.1  # a round adds this share to the episodes so far, so rounds grow only with their log
_SHORT = 10  # steps. Longer episodes meet enough states to tell choices apart without random ones
_CHECK_SHARE = 0.25
_MOST_CHECKS = 4  # times the confirmations, for one policy
_FIRST_CHECKS = 2  # of the last champion, before an earlier policy may take its place


class LearnSettings(Record):
    episodes: Annotated[int, Between(1, MOST_EPISODES)]
    target: Annotated[float | None, Between(-1e300, 1e300)]
    predictor: Kind
    genome: Literal["dense", "graph"]
    population: Annotated[int, Between(8, 10_000)]
    generations: Annotated[int, Between(1, 100_000)]  # a round
    confirmations: Annotated[int, Between(2, 10_000)]
    seconds: Annotated[float | None, Between(0.001, 10**9)]
    seed: Annotated[int, Between(0, 2**128)]

    @property
    def reserve(self) -> int:
        """The last episodes only choose and measure the final policy."""
        return min(self.confirmations, max(1, self.episodes // 5), self.episodes - 1)


class Episode(Record):
    round: int  # the latest round when it was played; 0 for random actions
    purpose: Purpose
    reward: float  # the sum over its steps
    steps: int
    policy: PolicyId | None = None

    @property
    def player(self) -> PolicyId | None:
        """A check that names no policy was of its round's champion."""
        return self.policy or ((self.round, 0) if self.purpose == "check" else None)


def returns_by_policy(log: Sequence[Episode], only_checks: bool = False) -> dict[PolicyId, list[float]]:
    returns = defaultdict(list)
    for episode in log:
        if episode.player and (episode.purpose == "check" or not only_checks):
            returns[episode.player].append(episode.reward)
    return dict(returns)


def ranked(log: Sequence[Episode], rounds: int, among: Collection[PolicyId]) -> list[PolicyId]:
    """Those of `among` that have played, the best first by their mean return.

    The best of k means is expected to be lucky by the k / (k + 1) normal quantile of its standard error (the
    winner's curse), so each is lowered by that, with the variance pooled within policies. The latest
    champion's is not: it was not picked for its returns.
    """
    returns, latest = returns_by_policy(log), (rounds, 0)
    squares = sum(float(np.var(each)) * len(each) for each in returns.values())
    freedom = sum(len(each) - 1 for each in returns.values())
    variance = squares / freedom if freedom else float(np.var([episode.reward for episode in log]))
    rivals = max(1, len(returns.keys() - {latest}))
    luck = NormalDist().inv_cdf(rivals / (rivals + 1))

    def corrected(policy: PolicyId) -> tuple[float, PolicyId]:
        error = 0.0 if policy == latest else np.sqrt(variance / len(returns[policy]))
        return float(np.mean(returns[policy]) - luck * error), policy

    return sorted(returns.keys() & among, key=corrected, reverse=True)


class Trial:
    """One policy's checks, and what they show."""

    def __init__(self, settings: LearnSettings, log: Sequence[Episode], policy: PolicyId) -> None:
        checks = returns_by_policy(log, only_checks=True)
        self.checks = np.array(checks.pop(policy, []))
        self.target, self.most = settings.target, _MOST_CHECKS * settings.confirmations
        # Each other policy that passed a check and then failed shows how easily luck gives a good run.
        failed = sum(len(each) > 1 for each in checks.values())
        self.least = min(settings.confirmations + 2 * failed, self.most)
        self.test = Confirmation(lambda: Untrained(min(episode.reward for episode in log)), 1 + failed)
        self.interim = len(self.checks) < self.most and len(log) < settings.episodes

    @property
    def confirmed(self) -> Estimate | None:
        if self.target is None or len(self.checks) < self.least:
            return None
        return self.test.passed(self.checks, self.target, self.interim)

    @property
    def hopeful(self) -> bool:
        """Whether more checks may yet confirm it."""
        if self.target is None or not 0 < len(self.checks) < self.most:
            return False
        return not self.test.is_futile(self.checks, self.target, self.most)


def best_policy(
    settings: LearnSettings, log: Sequence[Episode], rounds: int, kept: Collection[PolicyId]
) -> PolicyId:
    """The one that was confirmed, or else the best that has played, or else the latest champion."""
    last = log[-1].player
    if last and Trial(settings, log, last).confirmed:
        return last
    return next(iter(ranked(log, rounds, kept)), (rounds, 0))


def contender(
    settings: LearnSettings, log: Sequence[Episode], rounds: int, final: bool, kept: Collection[PolicyId]
) -> PolicyId:
    """The policy to check next: the latest champion until the last round, and then whichever leads."""
    if final and len(Trial(settings, log, (rounds, 0)).checks) >= _FIRST_CHECKS:
        return best_policy(settings, log, rounds, kept)
    return rounds, 0


def has_short_episodes(log: Sequence[Episode]) -> bool:
    return max(episode.steps for episode in log) <= _SHORT


def _can_spare(log: Sequence[Episode], needed: int) -> bool:
    """One short episode says little about a policy, and without noise it teaches little. So checks must wait."""
    spent = sum(episode.purpose == "check" for episode in log)
    return not has_short_episodes(log) or spent + needed <= _CHECK_SHARE * (len(log) + needed)


def is_last_round(settings: LearnSettings, episodes: int, rounds: int, seconds: float) -> bool:
    """Whether the round that is due leaves no episodes, or no time, for another."""
    late = settings.seconds is not None and seconds + 2 * seconds / max(rounds, 1) >= settings.seconds
    return late or settings.episodes - episodes <= settings.reserve


def next_step(
    settings: LearnSettings, log: Sequence[Episode], rounds: int, final: bool, kept: Collection[PolicyId]
) -> Purpose | Literal["round", "stop"]:
    """`final` says that the present policy is the last that will be evolved. `kept` are all that are still held."""
    left = settings.episodes - len(log)
    if not rounds:
        fewest, most = _RANDOM_EPISODES
        wanted = most if sum(episode.steps for episode in log) < _RANDOM_STEPS else fewest
        return "random" if len(log) < min(wanted, max(1, settings.episodes // 3)) else "round"
    trial = Trial(settings, log, contender(settings, log, rounds, final, kept))
    if not left or trial.confirmed:
        return "stop"
    if final:
        return "check" if len(trial.checks) < settings.confirmations or trial.hopeful else "stop"
    rewards = [episode.reward for episode in log if episode.round == rounds]
    promising = rewards and settings.target is not None and np.mean(rewards) >= settings.target
    if trial.hopeful or (promising and not len(trial.checks) and _can_spare(log, trial.least)):
        return "check"
    if left > settings.reserve and len(rewards) < max(1, int(_ROUND_SHARE * (len(log) - len(rewards)))):
        return "explore"
    return "round"
