"""What each real episode is spent on. It follows from the settings and the episodes so far alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from evopolicy.judges.task import margin_of
from evopolicy.predictors.episodes.predictor import Kind
from evopolicy.runs.record import Record
from evopolicy.search.settings import Between

Purpose = Literal["random", "explore", "check"]  # a check plays the policy exactly as it is
MOST_EPISODES = 100_000
_RANDOM_EPISODES, _RANDOM_STEPS = (2, 10), 60  # the fewest and most; they end once there are these steps
_ROUND_SHARE = 0.1  # a round adds this share to the episodes so far, so rounds grow only with their log
_SHORT = 10  # steps. Longer episodes meet enough states to tell choices apart without random ones
_FEWEST_CHECKS, _CHECK_SHARE = 3, 0.25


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
        """The last episodes only measure the final policy."""
        return min(self.confirmations, max(1, self.episodes // 5), self.episodes - 1)


class Episode(Record):
    round: int  # the round whose policy played it; 0 for random actions
    purpose: Purpose
    reward: float  # the sum over its steps
    steps: int


def checks_of(log: Sequence[Episode], number: int) -> list[float]:
    return [episode.reward for episode in log if episode.round == number and episode.purpose == "check"]


def is_solved(settings: LearnSettings, checks: list[float]) -> bool:
    """Once learning is over: whether the policy's checks, all that there was room for, reach the target."""
    enough = min(settings.confirmations, max(settings.reserve, _FEWEST_CHECKS))
    return settings.target is not None and len(checks) >= enough and bool(np.mean(checks) >= settings.target)


def _checks_needed(settings: LearnSettings, log: Sequence[Episode], number: int) -> int:
    """Each earlier policy that passed a check and then failed shows how easily luck gives a good run."""
    checked = Counter(episode.round for episode in log if episode.purpose == "check")
    disappointments = sum(count > 1 for earlier, count in checked.items() if earlier < number)
    return min(settings.confirmations + 2 * disappointments, 4 * settings.confirmations)


def _is_confirmed(settings: LearnSettings, checks: list[float], needed: int) -> bool:
    """Whether checks clear the target so plainly that learning can stop early."""
    if settings.target is None or len(checks) < needed:
        return False
    return bool(np.mean(checks) - margin_of(np.array(checks)) >= settings.target)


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
    settings: LearnSettings, log: Sequence[Episode], rounds: int, final: bool
) -> Purpose | Literal["round", "stop"]:
    """`final` says that the present policy is the last that will be evolved."""
    left, checks = settings.episodes - len(log), checks_of(log, rounds)
    if not rounds:
        fewest, most = _RANDOM_EPISODES
        wanted = most if sum(episode.steps for episode in log) < _RANDOM_STEPS else fewest
        return "random" if len(log) < min(wanted, max(1, settings.episodes // 3)) else "round"
    needed = _checks_needed(settings, log, rounds)
    if not left or _is_confirmed(settings, checks, needed):
        return "stop"
    if final:
        return "check" if len(checks) < settings.confirmations else "stop"
    rewards = [episode.reward for episode in log if episode.round == rounds]
    hopeful = rewards and settings.target is not None and np.mean(checks or rewards) >= settings.target
    if hopeful and len(checks) < needed + settings.confirmations and (checks or _can_spare(log, needed)):
        return "check"
    if left > settings.reserve and len(rewards) < max(1, int(_ROUND_SHARE * (len(log) - len(rewards)))):
        return "explore"
    return "round"
