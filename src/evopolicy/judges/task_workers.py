"""Shares a population's episodes among workers, with the result that one process would get."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.graph.forward import merged
from evopolicy.judges.task_judge import Played
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population
from evopolicy.tasks.coding import Coding
from evopolicy.workers.child import Failure, Job
from evopolicy.workers.placement import Workers, pieces

_FEWEST_RETRIES = 8  # at a time
_HOPELESS = 3  # failures for each success


class RemoteWorker:
    """An evaluation that hangs or crashes twice has no fitness, and `failures` counts it under its cause."""

    def __init__(
        self, name: str, genome: Genome, coding: Coding, workers: Workers, failures: Counter[str]
    ) -> None:
        self.name, self.genome, self.coding, self.workers = name, genome, coding, workers
        self.failures, self._failed, self._succeeded, self._objectives = failures, 0, 0, 1

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        # Individuals are shared out or, if there is only one, its episodes.
        count = len(self.genome.sizes(population))
        total, axis = (count, 0) if count > 1 else (len(seeds), 1)

        def job(some: slice) -> Job:
            if axis:
                own = (population, seeds[some], steps, None if starts is None else starts[some])
                return Job(own, some.stop - some.start)
            chosen = self.genome.take(population, np.arange(some.start, some.stop))
            return Job((chosen, seeds, steps, starts), (some.stop - some.start) * len(seeds))

        done: dict[int, Played | Job] = {}
        again: list[int] = []
        parts = pieces(total, self.workers)
        for some, result in zip(parts, self.workers.map([*map(job, parts)]), strict=True):
            if isinstance(result, Failure):
                again += range(some.start, some.stop)
            else:
                done[some.start] = result
                self._succeeded += some.stop - some.start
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
        return [
            job if isinstance(result, Failure) else result for job, result in zip(jobs, results, strict=True)
        ]

    def _joined(self, results: Sequence[Played | Job], axis: int) -> Played:
        objectives = {result.returns.shape[2] for result in results if isinstance(result, Played)}
        if len(objectives) > 1:
            raise InputError(f"{self.name} must always return the same number of objectives.")
        self._objectives = max(objectives, default=self._objectives)
        played = [result if isinstance(result, Played) else self._unplayed(result) for result in results]
        seen = [piece.activity for piece in played if piece.activity is not None]
        return Played(
            np.concatenate([piece.returns for piece in played], axis),
            sum(piece.steps for piece in played),
            None if not seen else merged(seen) if axis else np.concatenate(seen),
        )

    def _unplayed(self, job: Job) -> Played:
        network = TaskPolicy(self.genome, job.arguments[0], self.coding).network
        returns = np.full((1, job.evaluations, self._objectives), np.nan)
        return Played(returns, 0, network.activity() if network else None)

    def close(self) -> None:
        self.workers.close()
