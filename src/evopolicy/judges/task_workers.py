"""Plays any genome on a Gymnasium environment or a fitness function, here or on worker processes."""

import pickle
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from itertools import pairwise
from typing import Any

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.graph.forward import merged
from evopolicy.judges.task_judge import Played
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population
from evopolicy.tasks.catalog import Environment, OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.threads import use_threads

_PIECES = 3  # for each worker, so that one long episode does not leave the others idle


def play_episode(
    environment: Environment,
    policy: TaskPolicy,
    seed: int,
    steps: int,
    start: Array | None = None,
    watch: Callable[[Any, Any, float, Any, bool], None] | None = None,
) -> tuple[float, int]:
    """The return and length of one episode.

    `watch` sees each (observation, action, reward, next observation, whether the task ended it).
    """
    observation, _ = environment.reset(seed=seed, options=None if start is None else {"state": start})
    policy.reset()
    total, act, step = 0.0, policy.act, environment.step
    for length in range(1, steps + 1):  # noqa: B007
        action, before = act(observation), observation
        observation, reward, ended, cut_short, _ = step(action)
        total += float(reward)
        if watch:
            watch(before, action, float(reward), observation, ended)
        if ended or cut_short:
            break
    return total, length


class LocalPlayer:
    """Plays in this process, one episode after another."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding) -> None:
        self.task, self.genome, self.coding = task, genome, coding
        self.environment = task.make() if task.make else None

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        returns, total, activity = [], 0, []
        for index in range(len(self.genome.sizes(population))):
            policy = TaskPolicy(self.genome, self.genome.take(population, np.array([index])), self.coding)
            for episode, seed in enumerate(seeds):
                with self.task.blamed():
                    result, length = self._episode(
                        policy, int(seed), steps, None if starts is None else starts[episode]
                    )
                returns.append(result)
                total += length
            if policy.network:
                activity.append(policy.network.activity())
        table = fitness_table(returns)
        return Played(
            table.reshape(-1, len(seeds), table.shape[1]),
            total,
            np.concatenate(activity) if activity else None,
        )

    def _episode(self, policy: TaskPolicy, seed: int, steps: int, start: Array | None) -> tuple[Any, int]:
        if self.environment:
            return play_episode(self.environment, policy, seed, steps, start)
        assert self.task.function is not None
        policy.reset()
        return self.task.function(policy), 0

    def close(self) -> None:
        if self.environment:
            self.environment.close()


def fitness_table(results: Any) -> Array:
    """(results, objectives), from a number or a sequence of numbers for each."""
    try:
        if any(result is None for result in results):
            raise TypeError("one is None")
        table = np.array(results, np.float64)
        if table.ndim > 2 or not table.size:
            raise ValueError(f"their shape is {table.shape}")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A fitness must be a number, or always the same number of them for several objectives: {error}"
        ) from error
    return table.reshape(len(table), -1)


class WorkerPlayer:
    """Shares individuals, or one individual's episodes, among processes. The result is LocalPlayer's."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding, workers: int) -> None:
        import cloudpickle
        from loky import ProcessPoolExecutor

        self.name, self.genome, self.workers = task.name, genome, workers
        try:
            setup = cloudpickle.dumps((task.reopen, genome, coding))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"{task.name} cannot be sent to worker processes ({error}). Give a function that makes it, "
                "or use --threads 1."
            ) from error
        single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        self._pool: Executor = ProcessPoolExecutor(workers, initializer=_start, initargs=(setup,), env=single)
        self._results(int, [()] * workers)  # starts them now, so that the search does not wait

    def _results(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            return [future.result() for future in [self._pool.submit(function, *job) for job in jobs]]
        except BrokenExecutor as error:
            raise InputError(
                f"A worker process died while playing {self.name}. Run with --threads 1 to see why."
            ) from error

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        count = len(self.genome.sizes(population))
        total = count if count > 1 else len(seeds)
        edges = np.linspace(0, total, min(total, _PIECES * self.workers) + 1).astype(int).tolist()
        jobs = [
            (self.genome.take(population, np.arange(first, end)), seeds, steps, starts)
            if count > 1
            else (population, seeds[first:end], steps, None if starts is None else starts[first:end])
            for first, end in pairwise(edges)
        ]
        pieces: list[Played] = self._results(_play, jobs)
        if len({piece.returns.shape[2] for piece in pieces}) > 1:
            raise InputError(f"{self.name} must always return the same number of objectives.")
        returns = np.concatenate([piece.returns for piece in pieces], axis=0 if count > 1 else 1)
        seen = [piece.activity for piece in pieces if piece.activity is not None]
        activity = None if not seen else np.concatenate(seen) if count > 1 else merged(seen)
        return Played(returns, sum(piece.steps for piece in pieces), activity)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]


_player: LocalPlayer


def _start(setup: bytes) -> None:
    global _player
    # Ctrl-C is for the parent, which then keeps the best so far.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reopen, genome, coding = pickle.loads(setup)
    _player = LocalPlayer(reopen(), genome, coding)
    load_kernels(genome, coding)


def _play(population: Population, seeds: Array, steps: int, starts: Array | None) -> Played:
    with use_threads(1):
        return _player.play(population, seeds, steps, starts)


def load_kernels(genome: Genome, coding: Coding) -> None:
    """Compile or load what a policy needs, so that no episode waits for it."""
    policy = TaskPolicy(
        genome, genome.take(genome.create(1, np.random.default_rng(0)), np.array([0])), coding
    )
    policy.reset()
    policy.act(coding.observations.example())
    if policy.network:
        policy.network.activity()
