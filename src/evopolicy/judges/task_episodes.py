"""Plays any genome on a Gymnasium environment or a fitness function, in this process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evopolicy.errors import InputError
from evopolicy.judges.task_judge import Played
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population
from evopolicy.tasks.catalog import Environment, OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.workers.clock import next_evaluation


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


def evaluate(
    task: OpenedTask,
    environment: Environment | None,
    policy: TaskPolicy,
    seed: int,
    steps: int,
    start: Array | None = None,
) -> tuple[Any, int]:
    """One episode or, with no environment, one call of the fitness function, whose length is 0."""
    if environment:
        return play_episode(environment, policy, seed, steps, start)
    assert task.function is not None
    policy.reset()
    return task.function(policy), 0


class LocalWorker:
    """Plays in this process, one episode after another."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding) -> None:
        self.task, self.genome, self.coding = task, genome, coding
        self.environment = task.make() if task.make else None

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        returns, total, activity = [], 0, []
        for index in range(len(self.genome.sizes(population))):
            policy = TaskPolicy(self.genome, self.genome.take(population, np.array([index])), self.coding)
            for episode, seed in enumerate(seeds):
                next_evaluation()
                with self.task.blamed():
                    result, length = evaluate(
                        self.task,
                        self.environment,
                        policy,
                        int(seed),
                        steps,
                        None if starts is None else starts[episode],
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


def load_kernels(genome: Genome, coding: Coding) -> None:
    """Compile or load what a policy needs, so that no episode waits for it."""
    policy = TaskPolicy(
        genome, genome.take(genome.create(1, np.random.default_rng(0)), np.array([0])), coding
    )
    policy.reset()
    policy.act(coding.observations.example())
    if policy.network:
        policy.network.activity()
