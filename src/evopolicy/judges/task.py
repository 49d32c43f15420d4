"""Scores a population by playing a task, and confirms a champion by a sequential test on fresh episodes."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol, TypedDict, final

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.splitmix import draw_seeds
from evopolicy.judges.confirmation import FEWEST, Confirmation, Estimate, Untrained
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of
from evopolicy.search.parts import Genome, Population, Result, Scores
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.task import Exam

_PLAY_OFF_EPISODES = 10  # on which finalists are compared
_SEARCH_SHARE, _PLAY_OFF_SHARE = 0.9, 1 / 3  # of a budget of steps, and of what the search leaves
_UNTRAINED = 8  # random networks, the worst of which shows what a failed episode costs


class Played(NamedTuple):
    returns: Array  # (individuals, episodes, objectives), all maximised
    steps: int
    activity: Array  # (links, 2) the least and most value of each link's target; empty but for networks

    @property
    def means(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.returns.mean(axis=1)


class RolloutWorker(Protocol):
    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        """Every individual plays one episode of at most `steps` for each seed, from `starts` if given."""

    def close(self) -> None:
        """Release what it holds, if anything."""
        return


class ExamResult(TypedDict):
    fitness: float
    passed: int
    starts: int
    needed: int  # starts to pass, for the task to count as solved


class Outcome(NamedTuple):
    """How a search ended."""

    population: Population  # the policies to keep, the champion first
    fitness: Array  # (policies, objectives) on fresh episodes
    estimate: Estimate  # of the champion's
    solved: bool


@final
@dataclass
class TaskJudge:
    """`episodes` and `steps` count all that it has played, checks included."""

    task: OpenedTask
    genome: Genome
    worker: RolloutWorker
    repeats: int  # episodes an evaluation
    minimise_size: bool = False
    total_steps: int | None = None  # the budget
    episodes: int = 0
    steps: int = 0
    generation_steps: int = 0  # of the last generation
    effort: int = 1  # multiplies `repeats`; the search raises it when noise hides progress
    trials: int = 0  # candidates that have had their chance to be confirmed
    confirmed: Estimate | None = None  # of the one that was

    def play(self, population: Population, count: int, rng: Generator, exam: Exam | None = None) -> Played:
        """All individuals meet the same `count` episodes, so that noise cancels: common random numbers."""
        steps, starts = (exam.steps, exam.starts) if exam else (self.task.steps, None)
        played = self.worker.play(population, draw_seeds(count, rng), steps, starts)
        self.episodes += len(played.returns) * count
        self.steps += played.steps
        return played

    def spent(self) -> float:
        """The share of the search's steps that another generation would come to. The first is always played."""
        if not (self.total_steps and self.generation_steps):
            return 0.0
        return (self.steps + self.generation_steps) / (_SEARCH_SHARE * self.total_steps)

    def _check(self, population: Population, count: int, rng: Generator, until: float) -> Played:
        """`play`, but no episode after the first starts once the steps have come to `until`."""
        if not self.total_steps:
            return self.play(population, count, rng)
        parts, longest = list[Played](), self.task.steps * self.genome.count(population)
        while count and (not parts or self.steps < until):
            parts.append(
                self.play(population, size := int(np.clip((until - self.steps) // longest, 1, count)), rng)
            )
            count -= size
        return parts[0]._replace(returns=np.concatenate([part.returns for part in parts], axis=1))

    def score(self, population: Population, rng: Generator) -> Scores:
        """The trace has `activity`, and `merit`, which ranks those at the target by their exams."""
        played = self.play(population, self.repeats * self.effort, rng)
        objectives, self.generation_steps = self.objectives(population, played), played.steps
        trace = {"activity": played.activity}
        if self._required_exams:
            trace["merit"] = -objectives[:, 0]
            if len(ready := np.flatnonzero(trace["merit"] >= self.task.target)):
                trace["merit"][ready] += self._exam_progress(self.genome.take(population, ready), rng)
        return Scores.unconstrained(objectives, **trace)

    def objectives(self, population: Population, played: Played) -> Array:
        costs = -played.means
        return np.column_stack([costs, self.genome.sizes(population)]) if self.minimise_size else costs

    @property
    def _required_exams(self) -> list[Exam]:
        return [exam for exam in self.task.exams if exam.needed]

    def _sit(self, exam: Exam, population: Population, rng: Generator) -> tuple[Array, Array]:
        """The returns (individuals, starts), and how many starts each individual passes."""
        returns = self.play(population, len(exam.starts), rng, exam).returns[:, :, 0]
        return returns, (returns >= exam.goal).sum(axis=1)

    def _exam_progress(self, population: Population, rng: Generator) -> Array:
        """(individuals,) the least share that each passes of what an exam needs."""
        return np.min([self._sit(exam, population, rng)[1] / exam.needed for exam in self._required_exams], 0)

    def confirm(self, individual: Population, rng: Generator) -> float | None:
        """Its mean on fresh episodes, if that clearly reaches the target and it passes the exams.

        It plays only as many of the task's confirmations as it takes to tell.
        """
        assert self.task.target is not None
        until = _SEARCH_SHARE * (self.total_steps or np.inf)
        if self.steps >= until or not self.passes_exams(individual, rng):
            return None
        self.confirmed, counts = self._confirmation(self.trials + 1, rng).sequential(
            lambda count: self._check(individual, count, rng, until).returns[0, :, 0],
            self.task.target,
            self.task.confirmations,
        )
        self.trials += counts
        return self.confirmed.mean if self.confirmed else None

    def _confirmation(self, trial: int, rng: Generator) -> Confirmation:
        @cache
        def untrained() -> Untrained:
            # Very few confirmations will do only for a task without chance, which a second episode shows.
            episodes = 2 if self.task.confirmations < FEWEST else 1
            returns = self.play(self.genome.create(_UNTRAINED, rng), episodes, rng).returns[:, :, 0]
            return Untrained(returns.min(), not np.allclose(returns, returns[:, :1], 1e-9, 0, equal_nan=True))

        return Confirmation(untrained, trial)

    def passes_exams(self, individual: Population, rng: Generator) -> bool:
        return not self._required_exams or bool(self._exam_progress(individual, rng)[0] >= 1)

    def examine(self, individual: Population, exam: Exam, rng: Generator) -> ExamResult:
        (returns,), (passed,) = self._sit(exam, individual, rng)
        fitness = float(returns.mean())
        return ExamResult(fitness=fitness, passed=int(passed), starts=len(returns), needed=exam.needed)

    def final_check(self, result: Result, rng: Generator) -> Outcome:
        genome, task, finalists = self.genome, self.task, result.finalists or result.population
        until = self.total_steps or np.inf
        if result.objectives.shape[1] > 1:
            played = self._check(finalists, task.confirmations, rng, until)
            objectives = self.objectives(finalists, played)
            kept = front_of(objectives, np.zeros(len(objectives)))
            kept = kept[np.argsort(objectives[kept, 0], kind="stable")]
            # The champion is the best of all on these very episodes, so each of them counts as a trial.
            returns, fitness, trial = played.returns[kept[0], :, 0], played.means[kept], len(objectives)
        elif result.confirmed is not None and self.confirmed:
            return Outcome(result.population, np.array([[self.confirmed.mean]]), self.confirmed, True)
        else:
            # The best score of a noisy search is mostly luck, so a play-off chooses and new episodes measure.
            share = self.steps + _PLAY_OFF_SHARE * (until - self.steps)
            means = self._check(finalists, min(_PLAY_OFF_EPISODES, task.confirmations), rng, share).means[
                :, 0
            ]
            kept = np.where(np.isfinite(means), means, -np.inf).argmax(0, keepdims=True)
            played = self._check(genome.take(finalists, kept), task.confirmations, rng, until)
            returns, fitness, trial = played.returns[0, :, 0], played.means, 1
        estimate = self._confirmation(trial, rng).estimate(returns)
        reached = task.target is not None and estimate.low >= task.target
        solved = reached and self.passes_exams(genome.take(finalists, kept[:1]), rng)
        return Outcome(genome.take(finalists, kept), fitness, estimate, solved)
