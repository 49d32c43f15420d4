"""`learn`: a policy for a task from a few real episodes. It acts, refits, evolves and acts again."""

from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evopolicy.compiled.notice import compiling_announced
from evopolicy.progress import progress_bar, say
from evopolicy.runs.folder import check_destination
from evopolicy.runs.record import Array
from evopolicy.tasks.catalog import Environment, OpenedTask, open_task
from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.threads import use_threads
from evopolicy.workflows.learner import Learner
from evopolicy.workflows.task_run import NO_REPLAY, Replay, TaskRun

_REPLAY_STEPS = 2000


def learn(
    task: Any,
    out: str | PathLike[str] | None = None,
    *,
    episodes: int,
    target: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TaskRun:
    """Learn a task from at most `episodes` real ones, checks included, stopping once `target` is confirmed.

    `task` is a name (`"flappy"`, `"gym:ID"`, `"file.py:NAME"`), a `Task`, a Gymnasium environment or a
    function that makes one. `options` are those of `Learner`. The run is saved if `out` is given.
    """
    if out is not None:
        check_destination(Path(out), overwrite)
    with use_threads(threads), compiling_announced():
        opened = open_task(task, target=target, steps=steps)
        assert opened.make is not None
        learner = Learner(
            opened.observations, opened.actions, episodes=episodes, target=opened.target, seed=seed, **options
        )
        goal = "" if opened.target is None else f" to a fitness of {opened.target:,.6g}"
        say(f"Learning {opened.name}{goal}, from at most {episodes:,} real episodes.")
        if opened.memory:
            say("Warning: this task needs memory, which `learn` does not give a policy. `evolve` does.")
        run = _cycle(learner, opened, np.random.default_rng(seed))
    if out is not None:
        run.save(out, overwrite)
    return run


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
        steps = len(self.states) - 1
        return Replay(
            states=np.array(self.states, np.float32),
            actions=np.array(self.actions[:steps], np.float32).reshape(steps, -1),
            rewards=np.array(self.rewards[:steps]),
        )


def _cycle(learner: Learner, task: OpenedTask, rng: np.random.Generator) -> TaskRun:
    assert task.make is not None
    told = trial = _Trial()
    with closing(task.make()) as environment, progress_bar("Learning") as show, suppress(KeyboardInterrupt):
        while not learner.done:
            policy = learner.ask()
            trial = _Trial()
            with task.blamed():
                trial.play(environment, policy, int(rng.integers(2**31)), task.steps)
            learner.tell(trial.observations, trial.actions, trial.rewards, trial.ended)
            told, log = trial, learner.progress.log
            show(len(log) / learner.progress.settings.episodes, f"episode {len(log)}: {log[-1].reward:,.6g}")
    if not learner.progress.log:
        raise KeyboardInterrupt
    run = learner.result(task.name)
    summary: dict[str, Any] = run.summary | {"code": task.code and task.code.model_dump()}
    if trial is not told:  # an episode that Ctrl-C cut off was still a real one
        summary["episodes"] += 1
        summary["steps"] += len(trial.rewards)
    # Only an episode that was paid for can be replayed: the last, if it checked the final policy.
    shown = told.states and summary["learning"]["checks"] and learner.progress.log[-1].purpose == "check"
    return replace(run, summary=summary, replay=told.replay() if shown else NO_REPLAY)
