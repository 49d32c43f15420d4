"""Rollout workers for any genome, and the choice among them. All play the same episode for a seed."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import final

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.graph.forward import merged, unwatched
from evopolicy.judges.episodes import CompiledVector, drive, evaluate, fitness_table
from evopolicy.judges.task import Played, RolloutWorker
from evopolicy.judges.task_lanes import LaneWorker
from evopolicy.policies.task_policy import TaskPolicy, act_in_step
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import VectorEnvironment
from evopolicy.workers.child import Failure, Job, next_evaluation
from evopolicy.workers.placement import HERE, Placement, Workers, pieces

_FEWEST_RETRIES = 8  # at a time
_HOPELESS = 3  # failures for each success


@final
class LocalWorker:
    """Plays in this process, one episode after another."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding) -> None:
        self.task, self.genome, self.coding = task, genome, coding
        self.environment = task.make() if task.make else None

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        returns, total, activity = [], 0, []
        for index in range(self.genome.count(population)):
            policy = TaskPolicy(self.genome, self.genome.take(population, np.array([index])), self.coding)
            for episode, seed in enumerate(seeds):
                start = None if starts is None else starts[episode]
                next_evaluation()
                with self.task.blamed():
                    result, length = evaluate(self.task, self.environment, policy, int(seed), steps, start)
                returns.append(result)
                total += length
            activity.append(policy.activity())
        table = fitness_table(returns)
        return Played(table.reshape(-1, len(seeds), table.shape[1]), total, np.concatenate(activity))

    def close(self) -> None:
        if self.environment:
            self.environment.close()


@final
class VectorWorker:
    """Plays episodes in step, through the genome's `act`: as many at a time as the environment holds."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding) -> None:
        self.task, self.genome, self.coding = task, genome, coding
        self.vector = task.vector() if task.vector else None

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        count, vector = self.genome.count(population), self.vector
        if vector is None:
            assert self.task.compiled is not None
            vector = CompiledVector(
                self.task.compiled, None if starts is None else np.tile(starts, (count, 1))
            )
        owners, episodes = np.arange(count).repeat(len(seeds)), np.tile(seeds, count)
        if len(owners) <= vector.width:
            waves = [self._wave(vector, population, episodes, steps)]
        else:
            parts = [slice(first, first + vector.width) for first in range(0, len(owners), vector.width)]
            waves = [
                self._wave(vector, self.genome.take(population, owners[p]), episodes[p], steps) for p in parts
            ]
        returns, totals = zip(*waves, strict=True)
        graphs = self.genome.graphs(population)
        activity = unwatched(len(graphs.links) if graphs else 0)
        return Played(np.concatenate(returns).reshape(count, -1, 1), sum(totals), activity)

    def _wave(
        self, vector: VectorEnvironment, players: Population, seeds: Array, steps: int
    ) -> tuple[Array, int]:
        memory: dict[str, Array] = {}

        def controller(observations: Array, running: Array) -> Array:
            return act_in_step(self.genome, players, self.coding, observations.T, memory, vector.masks).T

        with self.task.blamed() if self.vector else nullcontext():
            return drive(vector, controller, seeds, steps)

    def close(self) -> None:
        if self.vector:
            self.vector.close()


@final
@dataclass
class RemoteWorker:
    """Shares the episodes among other processes.

    An evaluation that hangs or crashes twice has no fitness, and `failures` counts it under its cause.
    """

    name: str
    genome: Genome
    coding: Coding
    workers: Workers
    failures: Counter[str]
    _failed, _succeeded, _objectives = 0, 0, 1

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        # Individuals are shared out or, if there is only one, its episodes.
        count = self.genome.count(population)
        total, axis = (count, 0) if count > 1 else (len(seeds), 1)

        def job(part: slice) -> Job:
            if axis:
                episodes = (population, seeds[part], steps, None if starts is None else starts[part])
                return Job(episodes, part.stop - part.start)
            chosen = self.genome.take(population, np.arange(part.start, part.stop))
            return Job((chosen, seeds, steps, starts), (part.stop - part.start) * len(seeds))

        done: dict[int, Played | Job] = {}
        again: list[int] = []
        parts = pieces(total, self.workers)
        for part, result in zip(parts, self.workers.map([*map(job, parts)]), strict=True):
            if isinstance(result, Failure):
                again += range(part.start, part.stop)
            else:
                done[part.start] = result
                self._succeeded += part.stop - part.start
        size = max(_FEWEST_RETRIES, self.workers.count) if again else 1
        for first in range(0, len(again), size):
            wave = again[first : first + size]
            done |= zip(wave, self._retried([job(slice(index, index + 1)) for index in wave]), strict=True)
        return self._joined([done[index] for index in sorted(done)], axis)

    def _retried(self, jobs: Sequence[Job]) -> list[Played | Job]:
        """One evaluation a job, so that one failure spoils no other. What fails again stays a job."""
        results = self.workers.map(jobs)
        causes = [result.cause for result in results if isinstance(result, Failure)]
        self._failed += len(causes)
        self._succeeded += len(results) - len(causes)
        if causes and self._failed > _HOPELESS * self._succeeded:
            raise InputError(f"Nearly every evaluation of {self.name} fails. The last one {causes[-1]}.")
        for cause in causes:
            if cause not in self.failures:
                warn(f"An evaluation of {self.name} {cause}. Such a policy ranks last.")
            self.failures[cause] += 1
        return [job if isinstance(got, Failure) else got for job, got in zip(jobs, results, strict=True)]

    def _joined(self, results: Sequence[Played | Job], axis: int) -> Played:
        objectives = {result.returns.shape[2] for result in results if isinstance(result, Played)}
        if len(objectives) > 1:
            raise InputError(f"{self.name} must always return the same number of objectives.")
        self._objectives = max(objectives, default=self._objectives)
        played = [result if isinstance(result, Played) else self._unplayed(result) for result in results]
        seen = [piece.activity for piece in played]
        return Played(
            np.concatenate([piece.returns for piece in played], axis),
            sum(piece.steps for piece in played),
            merged(seen) if axis else np.concatenate(seen),
        )

    def _unplayed(self, job: Job) -> Played:
        returns = np.full((1, job.evaluations, self._objectives), np.nan)
        return Played(returns, 0, TaskPolicy(self.genome, job.arguments[0], self.coding).activity())

    def close(self) -> None:
        self.workers.close()


def open_worker(
    task: OpenedTask,
    genome: Genome,
    coding: Coding,
    workers: int,
    placement: Placement = HERE,
    failures: Counter[str] | None = None,
) -> RolloutWorker:
    """The fastest worker for this task and genome, ready to play. Close it after use."""
    if not placement.isolated and (task.compiled or task.vector or workers == 1 or not task.portable):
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
    if not (task.compiled or task.vector):
        _load_kernels(genome, coding)
        return LocalWorker(task, genome, coding)
    individual = genome.create(1, np.random.default_rng(0))
    worker: RolloutWorker = VectorWorker(task, genome, coding)
    if task.compiled and genome.graphs(individual):
        worker = LaneWorker(task.compiled, genome, coding)
    elif task.traced and genome.graphs(individual):
        from evopolicy.judges.task_jax import JaxWorker

        worker = JaxWorker(task, genome, coding, otherwise=worker)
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
