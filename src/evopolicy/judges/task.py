"""Scores a population by playing a task, and confirms a champion by a sequential test on fresh episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol, TypedDict, final

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.splitmix import draw_seeds
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of
from evopolicy.search.parts import Genome, Population, Result, Scores
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.task import Exam

_PLAY_OFF_EPISODES = 10  # on which finalists are compared
_UNTRAINED = 8  # random networks, the worst of which shows what a failed episode costs
# Many candidates are tried in a search, so one is believed only if it clears the target by this
# many standard errors. An independent check then almost always agrees.
_MARGIN = 2.5
_EARLY_MARGIN = 3.5  # before the last look, since each look is another chance of a false positive
_FIRST_LOOKS = (2, 8, 16, 32)  # the last is the fewest episodes on which a policy is believed early
_LATER_LOOKS = (32, 48, 64, 80)  # per cent of the most episodes; the first is the least that is believed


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


@final
@dataclass
class TaskJudge:
    """`episodes` and `steps` count all that it has played, checks included. Only they and `effort` change."""

    task: OpenedTask
    genome: Genome
    worker: RolloutWorker
    repeats: int  # episodes an evaluation
    minimise_size: bool = False
    episodes: int = 0
    steps: int = 0
    effort: int = 1  # multiplies `repeats`; the search raises it when noise hides progress

    def play(self, population: Population, count: int, rng: Generator, exam: Exam | None = None) -> Played:
        """All individuals meet the same `count` episodes, so that noise cancels: common random numbers."""
        steps, starts = (exam.steps, exam.starts) if exam else (self.task.steps, None)
        played = self.worker.play(population, draw_seeds(count, rng), steps, starts)
        self.episodes += len(played.returns) * count
        self.steps += played.steps
        return played

    def score(self, population: Population, rng: Generator) -> Scores:
        """The trace has `activity`, and `merit`, which ranks those at the target by their exams."""
        played = self.play(population, self.repeats * self.effort, rng)
        objectives = self.objectives(population, played)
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
        target, most, returns = self.task.target, self.task.confirmations, np.empty(0)
        assert target is not None
        if not self.passes_exams(individual, rng):
            return None
        failure = cache(lambda: self.play(self.genome.create(_UNTRAINED, rng), 1, rng).returns[:, :, 0].min())
        for look in looks(most):
            returns = np.append(returns, self.play(individual, look - len(returns), rng).returns[0, :, 0])
            if is_hopeless(returns, target, most):
                return None
            if is_clear(returns, target, most, failure):
                return float(returns.mean())
        return None

    def passes_exams(self, individual: Population, rng: Generator) -> bool:
        return not self._required_exams or bool(self._exam_progress(individual, rng)[0] >= 1)

    def examine(self, individual: Population, exam: Exam, rng: Generator) -> ExamResult:
        (returns,), (passed,) = self._sit(exam, individual, rng)
        fitness = float(returns.mean())
        return ExamResult(fitness=fitness, passed=int(passed), starts=len(returns), needed=exam.needed)

    def final_check(self, result: Result, rng: Generator) -> tuple[Population, Array, bool]:
        """The policies to keep, the champion first; their fitness on fresh episodes; and whether it is solved."""
        genome, task, finalists = self.genome, self.task, result.finalists or result.population
        if result.objectives.shape[1] > 1:
            played = self.play(finalists, task.confirmations, rng)
            objectives = self.objectives(finalists, played)
            kept = front_of(objectives, np.zeros(len(objectives)))
            kept = kept[np.argsort(objectives[kept, 0], kind="stable")]
            fitness = played.means[kept]
        elif result.confirmed is not None:
            return result.population, np.array([[result.confirmed]]), True
        else:
            # The best score of a noisy search is mostly luck, so a play-off chooses and new episodes measure.
            means = self.play(finalists, min(_PLAY_OFF_EPISODES, task.confirmations), rng).means[:, 0]
            kept = np.where(np.isfinite(means), means, -np.inf).argmax(0, keepdims=True)
            fitness = self.play(genome.take(finalists, kept), task.confirmations, rng).means
        reached = task.target is not None and bool(task.target <= fitness[0, 0] < np.inf)
        solved = reached and self.passes_exams(genome.take(finalists, kept[:1]), rng)
        return genome.take(finalists, kept), fitness, solved


def looks(most: int) -> list[int]:
    """The numbers of episodes after which to decide."""
    later = {max(_FIRST_LOOKS[-1], share * most // 100) for share in _LATER_LOOKS}
    return sorted({min(count, most) for count in (*_FIRST_LOOKS, *later, most)})


def _deviation(returns: Array) -> float:
    return float(returns.std(ddof=1)) if np.ptp(returns) else 0.0


def margin_of(returns: Array, errors: float = _MARGIN) -> float:
    """So many standard errors of the mean. A mean that clears the target by this much solves a task."""
    return errors * _deviation(returns) / math.sqrt(len(returns))


def is_hopeless(returns: Array, target: float, most: int) -> bool:
    """Whether it is below the target, or unlikely to have the margin by the last look."""
    if not np.isfinite(returns).all():
        return True
    needed = _MARGIN / math.sqrt(most) - math.sqrt(1 / len(returns) - 1 / most)
    return bool(returns.mean() < target + max(0.0, needed) * _deviation(returns))


def is_clear(returns: Array, target: float, most: int, failure: Callable[[], float]) -> bool:
    """Whether the mean has the margin.

    A few episodes can miss a rare failure. Before the last look the mean must therefore also survive one
    more episode, whose return is `failure()`.
    """
    count = len(returns)
    margin = margin_of(returns, _MARGIN if count == most else _EARLY_MARGIN)
    if returns.mean() - margin < target:
        return False
    if count == most:
        return True
    if count < max(_FIRST_LOOKS[-1], _LATER_LOOKS[0] * most // 100):
        return False
    return bool(np.append(returns, np.minimum(failure(), returns.min())).mean() - margin >= target)
