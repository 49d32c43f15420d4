"""`learn`: a policy for a task from a few real episodes. It acts, refits, evolves and acts again.

That is the cycle of ESP. `Learner` is its form by ask and tell, where the caller runs the real episodes.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np

from evopolicy.compiled.kernel import compiling_announced
from evopolicy.control import plan
from evopolicy.control.plan import Episode, LearnSettings, PolicyId, Purpose
from evopolicy.control.rounds import Round, alf_settings, next_round
from evopolicy.control.told_episodes import blank_coding, read_episode
from evopolicy.errors import InputError
from evopolicy.judges.episodes import NO_REPLAY, Replay, Trajectory, play_episode
from evopolicy.policies.exploring import NoisyPolicy, RandomPolicy, has_amounts
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.progress import say, warn
from evopolicy.results.task_run import History, TaskRun, summarise
from evopolicy.runs.driver import Driver, Step, resumable
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Record
from evopolicy.search.settings import checked
from evopolicy.tasks.catalog import OpenedTask, TaskFacts, open_task
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import Environment
from evopolicy.threads import reproducible_threads, use_threads

_DRIVER = Driver("learning", "Learning")
_REPEATS = (0.0, 0.8, 0.5)  # the chance that a random episode keeps its action, episode by episode
_SIGMA, _EPSILON = 0.1, 0.3  # of exploration. Choices are randomised only where episodes are short
_KEPT = 8  # the best policies of earlier rounds, which the last checks may prefer to the final one
_ACT = 6  # the random stream, after those of a round


@resumable("learn", code=("task",), counted="episodes")
def learn(
    task: Any,
    out: str | PathLike[str] | None = None,
    *,
    episodes: int,
    target: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    seconds: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TaskRun:
    """Learn a task from at most `episodes` real ones, checks included, stopping once `target` is confirmed.

    `task` is a name (`"flappy"`, `"gym:ID"`, `"file.py:NAME"`), a `Task`, a Gymnasium or JAX environment
    or a function that makes one. `options` are those of `Learner`. The run is saved if `out` is given.
    """
    with use_threads(threads), compiling_announced():
        opened = open_task(task, target=target, steps=steps)
        if opened.copies > 1:
            raise InputError(
                f"`learn` plays one episode at a time, and {opened.name} is a vector of {opened.copies}."
            )
        options |= {"episodes": episodes, "target": opened.target, "seed": seed, "seconds": seconds}
        learner = Learner(opened.observations, opened.actions, **options)
        say(f"Learning {opened.goal}, from at most {episodes:,} real episodes.")
        if opened.memory:
            warn("This task needs memory, which `learn` does not give a policy. `evolve` does.")
        return _cycle(learner, opened)


class Progress(Record):
    """All that a learner knows. Saved and opened, it goes on as if it had never stopped."""

    settings: LearnSettings
    coding: Coding
    log: tuple[Episode, ...] = ()
    experience: Experience | None = None
    round: Round | None = None
    earlier: tuple[tuple[PolicyId, TaskPolicies], ...] = ()  # the best that have played, each alone
    final: bool = False  # whether no round will follow
    seconds: float = 0.0  # spent fitting and evolving

    @property
    def rounds(self) -> int:
        return self.round.number if self.round else 0

    @property
    def policies(self) -> dict[PolicyId, tuple[TaskPolicies, int]]:
        """Where each policy that is still held can be found."""
        held = {name: (alone, 0) for name, alone in self.earlier}
        if self.round:
            latest = self.round.policies
            held |= {(self.rounds, n): (latest, n) for n in range(latest.genome.count(latest.population))}
        return held

    def alone(self, policy: PolicyId) -> TaskPolicies:
        policies, index = self.policies[policy]
        return policies.model_copy(
            update={"population": policies.genome.take(policies.population, np.array([index]))}
        )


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
        given = {name: value for name, value in locals().items() if name in LearnSettings.model_fields}
        settings = LearnSettings(**checked(LearnSettings, given))
        self.progress = Progress(settings=settings, coding=blank_coding(observations, actions))

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> Learner:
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
        purpose, player, rng = self._turn()
        progress = self.progress
        if player is None:
            return RandomPolicy(progress.coding, _REPEATS[len(progress.log) % len(_REPEATS)], rng)
        policy = progress.alone(player).policy(0)
        return policy if purpose == "check" else NoisyPolicy(policy, _SIGMA, self._epsilon(), rng)

    def tell(
        self, observations: Sequence[Any], actions: Sequence[Any], rewards: Sequence[float], terminated: bool
    ) -> None:
        """The episode that the asked policy played. `observations` include the one after the last action.

        `terminated` is whether the task itself ended it, by failure or success, and not a time limit.
        """
        steps = read_episode(self.progress.coding, observations, actions, rewards, terminated)
        purpose, player, _ = self._turn()
        progress, reward, length = self.progress, float(steps.rewards.sum()), len(steps.rewards)
        episode = Episode(round=progress.rounds, purpose=purpose, reward=reward, steps=length, policy=player)
        experience = progress.experience.extended(steps) if progress.experience else steps
        self._change(log=(*progress.log, episode), experience=experience)

    def result(self, task: str = "ask and tell") -> TaskRun:
        """The best policy that has played. Its `fitness` is the mean of its checks, or None if it has had none."""
        return self._result({"task": task, "code": None}, NO_REPLAY)

    def _result(self, task: TaskFacts, replay: Replay, cut_off: Trajectory | None = None) -> TaskRun:
        """`replay` is of the last whole episode. One that Ctrl-C `cut_off` was still real, so it counts."""
        if self.progress.round is None:
            if not self.progress.log:
                raise InputError("There is no result before the first tell().")
            self._advance()
        progress, settings, latest = self.progress, self.progress.settings, self.progress.round
        assert latest is not None
        best = plan.best_policy(settings, progress.log, latest.number, progress.policies)
        trial, champion = plan.Trial(settings, progress.log, best), progress.alone(best)
        estimate, solved = trial.confirmed or trial.test.estimate(trial.checks), bool(trial.confirmed)
        lengths = [episode.steps for episode in progress.log] + ([len(cut_off.rewards)] if cut_off else [])
        summary = summarise(
            champion,
            np.array([[estimate.mean]]),
            estimate,
            **task,
            solved=solved,
            target=settings.target,
            seed=settings.seed,
            generations=latest.moments[-1].generation,
            evaluations=latest.moments[-1].evaluations,
            seconds=progress.seconds,
            stopped="solved" if solved else "budget" if self.done else "interrupted",
            episodes=len(lengths),
            steps=sum(lengths),
            exams={},
            learning={
                "settings": settings.model_dump(),
                "rounds": latest.number,
                "policy": list(best),
                "checks": estimate.episodes,
                "history": [episode.model_dump(mode="json") for episode in progress.log],
            },
        )
        history = History(settings=alf_settings(settings), moments=latest.moments)
        # Only an episode that was paid for can be replayed: the last, if it checked the final policy.
        shown = (progress.log[-1].purpose, progress.log[-1].player) == ("check", best)
        return TaskRun(summary, champion, history, replay if shown else NO_REPLAY)

    def _change(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _played(self) -> bool:
        """Whether the latest round has had an episode yet."""
        return self.progress.log[-1].round == self.progress.rounds

    def _next(self) -> str:
        progress = self.progress
        return plan.next_step(
            progress.settings, progress.log, progress.rounds, progress.final, progress.policies
        )

    def _epsilon(self) -> float:
        return _EPSILON if plan.has_short_episodes(self.progress.log) else 0.0

    def _purpose(self) -> Purpose:
        """What the next episode is for, after a new round if one is due."""
        if self.done:
            raise InputError("Learning is done, so it takes no more episodes. Call result().")
        if self._next() == "round":
            self._advance()
        if self._next() == "random":
            return "random"
        differs = self._played() or has_amounts(self.progress.coding).any() or self._epsilon()
        return "explore" if self._next() == "explore" and differs else "check"

    def _turn(self) -> tuple[Purpose, PolicyId | None, np.random.Generator]:
        """The next episode's purpose, its policy unless it is random, and the stream of its noise."""
        purpose, progress = self._purpose(), self.progress
        settings, log, rounds = progress.settings, progress.log, progress.rounds
        rng = np.random.default_rng([settings.seed, len(log), _ACT])
        if progress.round is None:
            return purpose, None, rng
        if purpose == "check":
            return purpose, plan.contender(settings, log, rounds, progress.final, progress.policies), rng
        # The champion goes first, and the elites follow in a random order.
        count = progress.round.policies.genome.count(progress.round.policies.population)
        return purpose, (rounds, int(rng.integers(1, count)) if self._played() else 0), rng

    def _advance(self) -> None:
        progress, settings, started = self.progress, self.progress.settings, perf_counter()
        assert progress.experience is not None
        final = plan.is_last_round(settings, len(progress.log), progress.rounds, progress.seconds)
        best = plan.ranked(progress.log, progress.rounds + 1, progress.policies)[:_KEPT]
        earlier = tuple((policy, progress.alone(policy)) for policy in best)
        with reproducible_threads(None):
            latest = next_round(settings, progress.coding, progress.experience, progress.round, final)
        self._change(
            round=latest, earlier=earlier, seconds=progress.seconds + perf_counter() - started, final=final
        )


class LearnCheckpoint(Record):
    progress: Progress
    replay: Replay  # of the last episode


def _cycle(learner: Learner, task: OpenedTask) -> TaskRun:
    """Play the episodes that the learner asks for, from where a resumed run stood."""
    assert task.make is not None
    replay, rng = NO_REPLAY, np.random.default_rng(learner.progress.settings.seed)
    if saved := _DRIVER.recall(LearnCheckpoint):
        task.check_spaces(saved.progress.coding)
        past, settings, replay = saved.progress, learner.progress.settings, saved.replay
        final = past.final and settings == past.settings  # a larger budget allows more rounds
        learner.progress = past.model_copy(update={"settings": settings, "final": final})
        for _ in past.log:  # the seeds of the episodes so far
            rng.integers(2**31)
    trial: Trajectory | None = None

    def step() -> Step:
        progress, log = learner.progress, learner.progress.log
        detail = f"episode {len(log)}: {log[-1].reward:,.6g}" if log else ""
        checkpoint = LearnCheckpoint(progress=progress, replay=replay)
        return Step(checkpoint, progress.seconds, len(log) / progress.settings.episodes, detail, bool(log))

    def steps(environment: Environment) -> Iterator[Step]:
        nonlocal replay, trial
        yield step()
        while not learner.done:
            policy = learner.ask()
            yield step()
            trial = Trajectory()
            with task.blamed():
                play_episode(environment, policy, int(rng.integers(2**31)), task.steps, record=trial)
            learner.tell(trial.observations, trial.actions, trial.rewards, trial.ended)
            if trial.masked:
                learner._change(coding=learner.progress.coding.model_copy(update={"masked": True}))
            replay, trial = trial.replay(), None
            yield step()

    with closing(task.make()) as environment:
        _DRIVER.drive(steps(environment))
    return learner._result(task.facts, replay, trial)
