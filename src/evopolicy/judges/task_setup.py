"""From an opened task to a judge: normalise its observations, and choose the worker that plays it."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.episodes import Episode, play_episode
from evopolicy.judges.rollout_workers import LocalWorker, RemoteWorker, VectorWorker
from evopolicy.judges.task import Played, RolloutWorker
from evopolicy.judges.task_lanes import LaneWorker
from evopolicy.policies.rule_columns import with_cuts
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import task_vocabulary, unscaled
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome
from evopolicy.tasks.catalog import MOST_UNITS, OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.spaces import Space
from evopolicy.workers.placement import HERE, Placement

_CALIBRATION_EPISODES, _CALIBRATION_STEPS = 10, 2000
_RULE_LAGS = 1  # for a task that needs memory: one step back gives every velocity


def calibrate(task: OpenedTask, seed: int) -> tuple[Coding, int, int]:
    """A task's coding, and the episodes and steps of random play that normalising its inputs took."""
    observations, actions = Space.of(task.observations), Space.of(task.actions)
    if max(observations.width, actions.width) > MOST_UNITS:
        raise InputError(
            f"{task.name} needs {observations.width:,} inputs and {actions.width:,} outputs, and the limit "
            f"is {MOST_UNITS:,} of each. Wrap it so that its spaces are smaller."
        )
    if not (task.normalise and task.make):
        return Coding.of(observations, actions), 0, 0
    seen, episodes = _random_play(task, observations, seed)
    return Coding.of(observations, actions, seen), episodes, len(seen) - episodes


def rules_genome(task: OpenedTask, coding: Coding, seed: int) -> tuple[RulesGenome, Coding]:
    """A genome of rules for a task, with thresholds from random play, and the coding that rules need."""
    vocabulary = task_vocabulary(task.name, coding, _RULE_LAGS if task.memory else 0)
    if task.make:
        seen = np.array(_random_play(task, coding.observations, seed)[0], float).T
    else:
        seen = np.tile(np.linspace(-1, 1, 21), (coding.inputs, 1))  # a fitness function shows no inputs
    columns = tuple(map(with_cuts, vocabulary.columns, seen))
    return RulesGenome(vocabulary=vocabulary.model_copy(update={"columns": columns})), unscaled(coding)


def _random_play(task: OpenedTask, observations: Space, seed: int) -> tuple[list[Array], int]:
    """The features that random actions come to, and in how many episodes."""
    assert task.make is not None
    record = Episode(keep=lambda observation: observations.features(observation).copy())
    episodes, rng, steps = 0, np.random.default_rng(seed), min(task.steps, _CALIBRATION_STEPS // 2)
    with task.blamed(), closing(task.make()) as environment:
        environment.action_space.seed(seed)
        sampler = SimpleNamespace(reset=lambda: None, act=lambda _: environment.action_space.sample())
        while episodes < _CALIBRATION_EPISODES and len(record.observations) < _CALIBRATION_STEPS:
            play_episode(environment, sampler, int(rng.integers(2**31)), steps, record=record)
            episodes += 1
    return record.observations, episodes


def check_spaces(task: OpenedTask, coding: Coding) -> None:
    """Refuse a task, given again, that the policies with this coding cannot play."""
    if (Space.of(task.observations).width, Space.of(task.actions).width) != (
        coding.observations.width,
        coding.actions.width,
    ):
        raise InputError(f"{task.name} no longer has the run's observations and actions. Start a new run.")


def open_worker(
    task: OpenedTask,
    genome: Genome,
    coding: Coding,
    workers: int,
    placement: Placement = HERE,
    failures: Counter[str] | None = None,
) -> RolloutWorker:
    """The fastest worker for this task and genome, ready to play. Close it after use."""
    if not placement.isolated and (task.compiled or workers == 1 or not task.portable):
        return _worker_here(task, genome, coding)
    if not task.portable:
        raise InputError(
            f"A copy of this {task.name} in another process would lack whatever was set on it after it was "
            "made. Give a function that makes the environment."
        )
    # Here first, so that the workers find the kernels compiled.
    _load_kernels(genome, coding)
    assert task.reopen is not None
    team = placement.open(task.name, partial(_playing, task.reopen, genome, coding), task.code, workers)
    return RemoteWorker(task.name, genome, coding, team, Counter() if failures is None else failures)


def _worker_here(task: OpenedTask, genome: Genome, coding: Coding) -> RolloutWorker:
    if not task.compiled:
        _load_kernels(genome, coding)
        return LocalWorker(task, genome, coding)
    individual = genome.create(1, np.random.default_rng(0))
    worker = (LaneWorker if genome.graphs(individual) else VectorWorker)(task.compiled, genome, coding)
    worker.play(individual, np.zeros(1), 1)  # compiles or loads its kernels
    return worker


def _load_kernels(genome: Genome, coding: Coding) -> None:
    """Compile or load what a policy needs, so that no episode waits for it."""
    policy = TaskPolicy(genome, genome.create(1, np.random.default_rng(0)), coding)
    policy.reset()
    policy.act(coding.observations.example())
    policy.activity()


def _playing(reopen: Callable[[], OpenedTask], genome: Genome, coding: Coding) -> Callable[..., Played]:
    return _worker_here(reopen(), genome, coding).play
