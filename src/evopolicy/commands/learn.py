"""`learn`: a policy for a task from a few real episodes. It acts, refits, evolves and acts again."""

from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from evopolicy.commands.learner import Learner, Progress
from evopolicy.compiled.notice import compiling_announced
from evopolicy.judges.task_setup import check_spaces
from evopolicy.progress import progress_bar, say, warn
from evopolicy.results.task_run import NO_REPLAY, Replay, TaskRun
from evopolicy.runs.journal import recall, remember
from evopolicy.runs.record import Array, Record
from evopolicy.runs.resumable import resumable
from evopolicy.tasks.catalog import Environment, OpenedTask, open_task
from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.threads import use_threads

_REPLAY_STEPS = 2000
_STAGE = "learning"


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

    `task` is a name (`"flappy"`, `"gym:ID"`, `"file.py:NAME"`), a `Task`, a Gymnasium environment or a
    function that makes one. `options` are those of `Learner`. The run is saved if `out` is given.
    """
    with use_threads(threads), compiling_announced():
        opened = open_task(task, target=target, steps=steps)
        assert opened.make is not None
        options |= {"episodes": episodes, "target": opened.target, "seed": seed, "seconds": seconds}
        learner = Learner(opened.observations, opened.actions, **options)
        goal = "" if opened.target is None else f" to a fitness of {opened.target:,.6g}"
        say(f"Learning {opened.name}{goal}, from at most {episodes:,} real episodes.")
        if opened.memory:
            warn("This task needs memory, which `learn` does not give a policy. `evolve` does.")
        return _cycle(learner, opened, np.random.default_rng(seed))


@dataclass
class _Trial:
    """One real episode, filled in as it goes."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    ended: bool = False
    states: list[Array] = field(default_factory=list)  # of a compiled task, for the replay

    def play(self, environment: Environment, policy: Any, seed: int, steps: int) -> None:
        self._see(environment, environment.reset(seed=seed)[0])
        policy.reset()
        cut_short = False
        while not (self.ended or cut_short) and len(self.actions) < steps:
            self.actions.append(policy.act(self.observations[-1]))
            observation, reward, self.ended, cut_short, _ = environment.step(deepcopy(self.actions[-1]))
            self.rewards.append(reward)
            self._see(environment, observation)

    def _see(self, environment: Environment, observation: Any) -> None:
        # An environment may reuse the array that it returns.
        self.observations.append(deepcopy(observation))
        if isinstance(environment, TaskEnvironment) and len(self.states) <= _REPLAY_STEPS:
            self.states.append(environment.state.copy())

    def replay(self) -> Replay:
        if not self.states:
            return NO_REPLAY
        steps = len(self.states) - 1
        return Replay(
            states=np.array(self.states, np.float32),
            actions=np.array(self.actions[:steps], np.float32).reshape(steps, -1),
            rewards=np.array(self.rewards[:steps]),
        )


class CheckpointState(Record):
    """What a checkpoint holds."""

    progress: Progress
    replay: Replay  # of the last episode


def _cycle(learner: Learner, task: OpenedTask, rng: np.random.Generator) -> TaskRun:
    assert task.make is not None
    replay, trial = _go_on(learner, task, rng), None

    def checkpoint() -> None:
        remember(_STAGE, CheckpointState(progress=learner.progress, replay=replay), learner.progress.seconds)

    with closing(task.make()) as environment, progress_bar("Learning") as show, suppress(KeyboardInterrupt):
        while not learner.done:
            policy = learner.ask()
            checkpoint()
            trial = _Trial()
            with task.blamed():
                trial.play(environment, policy, int(rng.integers(2**31)), task.steps)
            learner.tell(trial.observations, trial.actions, trial.rewards, trial.ended)
            replay, trial, log = trial.replay(), None, learner.progress.log
            checkpoint()
            show(len(log) / learner.progress.settings.episodes, f"episode {len(log)}: {log[-1].reward:,.6g}")
    if not learner.progress.log:
        raise KeyboardInterrupt
    run = learner.result(task.name)
    summary: dict[str, Any] = run.summary | task.facts
    if trial:  # an episode that Ctrl-C cut off was still a real one
        summary["episodes"] += 1
        summary["steps"] += len(trial.rewards)
    # Only an episode that was paid for can be replayed: the last, if it checked the final policy.
    shown = summary["learning"]["checks"] and learner.progress.log[-1].purpose == "check"
    return replace(run, summary=summary, replay=replay if shown else NO_REPLAY)


def _go_on(learner: Learner, task: OpenedTask, rng: np.random.Generator) -> Replay:
    """Bring a new learner, and the stream of episodes, to where a resumed run stood."""
    if not (checkpoint := recall(_STAGE, CheckpointState)):
        return NO_REPLAY
    progress, settings = checkpoint.progress, learner.progress.settings
    check_spaces(task, progress.coding)
    final = progress.final and settings == progress.settings  # a larger budget allows more rounds
    learner.progress = progress.model_copy(update={"settings": settings, "final": final})
    for _ in progress.log:
        rng.integers(2**31)
    return checkpoint.replay
