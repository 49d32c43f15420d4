"""ESP's cycle by ask and tell: the caller runs the real episodes, however long each takes."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from evopolicy.control.experience import blank_coding, read_episode
from evopolicy.control.plan import (
    Episode,
    Purpose,
    Settings,
    checks_of,
    has_short_episodes,
    is_last_round,
    is_solved,
    next_step,
)
from evopolicy.control.rounds import Round, alf_settings, next_round
from evopolicy.errors import InputError
from evopolicy.policies.exploring import NoisyPolicy, RandomPolicy, has_amounts
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.results.task_run import NO_REPLAY, History, TaskRun, summarise
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Record
from evopolicy.tasks.coding import Coding

_REPEATS = (0.0, 0.8, 0.5)  # the chance that a random episode keeps its action, episode by episode
_JITTER, _LAPSE = 0.1, 0.3
_ACT = 6  # the random stream, after those of a round


class Progress(Record):
    """All that a learner knows. Saved and opened, it goes on as if it had never stopped."""

    settings: Settings
    coding: Coding
    log: tuple[Episode, ...] = ()
    experience: Experience | None = None
    round: Round | None = None
    final: bool = False  # whether no round will follow
    seconds: float = 0.0  # spent fitting and evolving


class Learner:
    """`ask()` for a policy, run one episode with it, and `tell` what happened, until `done`.

    `observations` and `actions` are Gymnasium spaces. `seconds` bounds the time spent fitting and
    evolving. The other options are those of `learn`.
    """

    def __init__(
        self,
        observations: gymnasium.Space[Any],
        actions: gymnasium.Space[Any],
        *,
        episodes: int,
        target: float | None = None,
        predictor: str = "next-state",
        genome: str = "dense",
        population: int = 32,
        generations: int = 40,
        confirmations: int = 8,
        seconds: float | None = None,
        seed: int = 0,
    ) -> None:
        settings = Settings.checked(
            **{name: value for name, value in locals().items() if name in Settings.model_fields}
        )
        self.progress = Progress(settings=settings, coding=blank_coding(observations, actions))

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> "Learner":
        """The learner that `save` wrote."""
        if read_summary(Path(folder)).get("kind") != "learner":
            raise InputError(f"{folder} holds no learner. Give a folder that Learner.save wrote.")
        learner = cls.__new__(cls)
        learner.progress = read_part(Path(folder), "progress", Progress)
        return learner

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Keep everything, the episodes too, so that trials can go on another day."""
        summary = {"kind": "learner", "episodes": len(self.progress.log)}
        write_run(Path(folder), summary, {"progress": self.progress}, overwrite=overwrite)

    @property
    def done(self) -> bool:
        """Whether the target is confirmed or the budget is spent."""
        return self._next() == "stop" or len(self.progress.log) >= self.progress.settings.episodes

    def ask(self) -> RandomPolicy | NoisyPolicy | TaskPolicy:
        """The policy for the next episode, with `reset()` and `act(observation)`. It may explore."""
        purpose, progress = self._purpose(), self.progress
        rng = np.random.default_rng([progress.settings.seed, len(progress.log), _ACT])
        if progress.round is None:
            return RandomPolicy(progress.coding, _REPEATS[len(progress.log) % len(_REPEATS)], rng)
        policies = progress.round.policies
        if purpose == "check":
            return policies.policy(0)
        # The champion goes first, and the elites follow in a random order.
        chosen = (
            int(rng.integers(1, len(policies.genome.sizes(policies.population)))) if self._played() else 0
        )
        return NoisyPolicy(policies.policy(chosen), _JITTER, self._lapse(), rng)

    def tell(
        self, observations: Sequence[Any], actions: Sequence[Any], rewards: Sequence[float], terminated: bool
    ) -> None:
        """The episode that the asked policy played. `observations` include the one after the last action.

        `terminated` is whether the task itself ended it, by failure or success, and not a time limit.
        """
        steps = read_episode(self.progress.coding, observations, actions, rewards, terminated)
        purpose, progress = self._purpose(), self.progress
        episode = Episode(
            round=self._rounds(), purpose=purpose, reward=float(steps.rewards.sum()), steps=len(steps.rewards)
        )
        experience = progress.experience.extended(steps) if progress.experience else steps
        self._change(log=(*progress.log, episode), experience=experience)

    def result(self, task: str = "ask and tell") -> TaskRun:
        """The latest policy. Its `fitness` is the mean of its checks, or None if it has had none."""
        if self.progress.round is None:
            if not self.progress.log:
                raise InputError("There is no result before the first tell().")
            self._advance()
        progress, settings, latest = self.progress, self.progress.settings, self.progress.round
        assert latest is not None
        checks = checks_of(progress.log, latest.number)
        solved = self.done and is_solved(settings, checks)
        champion = latest.policies.model_copy(update={"population": latest.policies.policy(0).individual})
        summary = summarise(
            champion,
            np.array([[np.mean(checks) if checks else np.nan]]),
            task=task,
            code=None,
            solved=solved,
            target=settings.target,
            seed=settings.seed,
            generations=latest.moments[-1].generation,
            evaluations=latest.moments[-1].evaluations,
            seconds=progress.seconds,
            stopped="solved" if solved else "budget" if self.done else "interrupted",
            episodes=len(progress.log),
            steps=sum(episode.steps for episode in progress.log),
            exams={},
            learning={
                "settings": settings.model_dump(),
                "rounds": latest.number,
                "checks": len(checks),
                "history": [episode.model_dump() for episode in progress.log],
            },
        )
        history = History(settings=alf_settings(settings), moments=latest.moments)
        return TaskRun(summary, champion, history, NO_REPLAY)

    def _change(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _rounds(self) -> int:
        return self.progress.round.number if self.progress.round else 0

    def _played(self) -> bool:
        """Whether the latest round has had an episode yet."""
        return self.progress.log[-1].round == self._rounds()

    def _next(self) -> str:
        return next_step(self.progress.settings, self.progress.log, self._rounds(), self.progress.final)

    def _lapse(self) -> float:
        return _LAPSE if has_short_episodes(self.progress.log) else 0.0

    def _purpose(self) -> Purpose:
        """What the next episode is for, after a new round if one is due."""
        if self.done:
            raise InputError("Learning is done, so it takes no more episodes. Call result().")
        if self._next() == "round":
            self._advance()
        if self._next() == "random":
            return "random"
        differs = self._played() or has_amounts(self.progress.coding).any() or self._lapse()
        return "explore" if self._next() == "explore" and differs else "check"

    def _advance(self) -> None:
        progress, settings, started = self.progress, self.progress.settings, perf_counter()
        assert progress.experience is not None
        final = is_last_round(settings, len(progress.log), self._rounds(), progress.seconds)
        with threadpool_limits(1, "blas"):
            latest = next_round(settings, progress.coding, progress.experience, progress.round, final)
        self._change(round=latest, seconds=progress.seconds + perf_counter() - started, final=final)
