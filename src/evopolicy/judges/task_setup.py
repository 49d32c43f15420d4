"""From an opened task to a judge: normalise its observations, and choose who plays it."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from evopolicy.errors import InputError
from evopolicy.judges.task_episodes import LocalWorker, load_kernels
from evopolicy.judges.task_judge import Played, RolloutWorker
from evopolicy.judges.task_lanes import LaneWorker
from evopolicy.judges.task_workers import RemoteWorker
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome
from evopolicy.tasks.catalog import MOST_UNITS, OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.spaces import Space
from evopolicy.workers.placement import HERE, Placement

_CALIBRATION_EPISODES, _CALIBRATION_STEPS = 10, 2000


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
    seen: list[Array] = []
    episodes, rng = 0, np.random.default_rng(seed)
    with task.blamed(), closing(task.make()) as environment:
        environment.action_space.seed(seed)
        while episodes < _CALIBRATION_EPISODES and len(seen) < _CALIBRATION_STEPS:
            seen.append(observations.features(environment.reset(seed=int(rng.integers(2**31)))[0]).copy())
            episodes += 1
            for _ in range(min(task.steps, _CALIBRATION_STEPS // 2)):
                observation, _, ended, cut_short, _ = environment.step(environment.action_space.sample())
                seen.append(observations.features(observation).copy())
                if ended or cut_short:
                    break
    return Coding.of(observations, actions, seen), episodes, len(seen) - episodes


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
    """The fastest player for this task and genome, ready to play. Close it after use."""
    in_lanes = task.compiled and genome.graphs(genome.create(1, np.random.default_rng(0)))
    if not placement.isolated and (in_lanes or workers == 1 or not task.portable):
        return _own_player(task, genome, coding)
    if not task.portable:
        raise InputError(
            f"A copy of this {task.name} in another process would lack whatever was set on it after it was "
            "made. Give a function that makes the environment."
        )
    # Here first, so that the workers find the kernels compiled.
    load_kernels(genome, coding)
    assert task.reopen is not None
    team = placement.open(task.name, partial(_playing, task.reopen, genome, coding), task.code, workers)
    return RemoteWorker(task.name, genome, coding, team, Counter() if failures is None else failures)


def _own_player(task: OpenedTask, genome: Genome, coding: Coding) -> RolloutWorker:
    if task.compiled and genome.graphs(genome.create(1, np.random.default_rng(0))):
        worker = LaneWorker(task.compiled, genome, coding)
        worker.play(genome.create(1, np.random.default_rng(0)), np.zeros(1), 1)
        return worker
    load_kernels(genome, coding)
    return LocalWorker(task, genome, coding)


def _playing(reopen: Callable[[], OpenedTask], genome: Genome, coding: Coding) -> Callable[..., Played]:
    return _own_player(reopen(), genome, coding).play
