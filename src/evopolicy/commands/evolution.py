"""ALF by ask and tell, for evaluations that the caller runs."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space as GymSpace
from gymnasium.spaces import Box
from numpy.random import Generator

from evopolicy.control.options import Options
from evopolicy.errors import InputError, check_range
from evopolicy.genomes.graph.layout import lengths_of
from evopolicy.judges.task_episodes import fitness_table
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.results.task_run import NO_REPLAY, History, TaskRun, summarise
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Array, Record
from evopolicy.search.alf import Alf
from evopolicy.search.alf_parts import AlfState
from evopolicy.search.loop import ASK, Budget, Search, run_search
from evopolicy.search.parts import Genome, Population, Scores
from evopolicy.tasks.catalog import MOST_UNITS
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.spaces import Space


class _Saved(Record):
    options: Options
    coding: Coding
    target: float | None
    search: Search[AlfState]
    objectives: int | None


class Evolution:
    """`ask()` for a generation of policies, try them, and `tell` their fitness; higher is better.

    `inputs` and `outputs` are numbers or Gymnasium spaces. `options` are the fields of `Options`.
    """

    def __init__(
        self,
        inputs: int | GymSpace[Any],
        outputs: int | GymSpace[Any],
        *,
        target: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        check_range("seed", seed, 0, 2**128)
        check_range("target", target, -1e300, 1e300)
        coding = Coding.of(_space("inputs", inputs), _space("outputs", outputs))
        self._begin(Options.of(options), coding, target)
        self._search = Search[AlfState](state=self._strategy.start(seed), seed=seed)

    def _begin(self, options: Options, coding: Coding, target: float | None) -> None:
        self._options, self._coding = options, coding
        self._genome = genome = options.genome(coding.inputs, coding.outputs, memory=False)
        self._strategy = Alf(genome, options.settings(genome, memory=False), target)
        self._asked: list[TaskPolicy] = []
        self._objectives: int | None = None

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> "Evolution":
        """The search that `save` wrote. It asks for the generation that was not yet told."""
        if read_summary(Path(folder)).get("kind") != "evolution":
            raise InputError(f"{folder} holds no search. Give a folder that Evolution.save wrote.")
        saved, evolution = read_part(Path(folder), "search", _Saved), cls.__new__(cls)
        evolution._begin(saved.options, saved.coding, saved.target)
        evolution._search, evolution._objectives = saved.search, saved.objectives
        return evolution

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Keep the whole search, so that it can go on another day."""
        saved = _Saved(
            options=self._options,
            coding=self._coding,
            target=self._strategy.target,
            search=self._search,
            objectives=self._objectives,
        )
        summary = {"kind": "evolution", "generations": self._search.generations}
        write_run(Path(folder), summary, {"search": saved}, overwrite=overwrite)

    def _policies(self, population: Population) -> TaskPolicies:
        return TaskPolicies(genome=self._genome, population=population, coding=self._coding)

    def ask(self) -> list[TaskPolicy]:
        """The generation to try. Its size varies; until `tell`, asking again gives the same policies."""
        if not self._asked:
            population = self._strategy.ask(self._search.state, self._search.stream(ASK)).population
            self._asked = list(map(self._policies(population).policy, range(len(lengths_of(population)))))
        return list(self._asked)

    def tell(self, fitness: Any) -> None:
        """One number for each policy, in order, or several for a front. NaN ranks last."""
        if not self._asked:
            raise InputError("Call ask() before each tell().")
        table = fitness_table(list(fitness))
        expected = (len(self._asked), self._objectives or table.shape[1])
        if table.shape != expected:
            raise InputError(f"tell() needs (policies, objectives) to be {expected}, not {table.shape}.")
        activity = np.concatenate([policy.network.activity() for policy in self._asked if policy.network])
        judge = _Told(-table, activity, self._genome if self._options.minimize_size else None)
        # The loop asks again, and the same stream gives the same generation.
        self._search = run_search(self._strategy, judge, self._search, Budget(self._search.generations + 1))
        self._asked, self._objectives = [], table.shape[1]

    def result(self) -> TaskRun:
        """The best so far by the fitness told. Nothing confirms it, so `solved` is never true."""
        state = self._search.state
        if state.champion is None:
            raise InputError("There is no result before the first tell().")
        population, fitness = state.champion, np.array([[state.record]])
        if state.front:
            front = state.front.take(self._genome, np.argsort(state.front.objectives[:, 0], kind="stable"))
            population, fitness = front.population, -front.objectives[:, : self._objectives]
        policies, counts = self._policies(population), self._search.model_dump(exclude={"state"})
        facts = {"task": "ask and tell", "code": None, "solved": False, "target": self._strategy.target}
        summary = summarise(
            policies, fitness, **facts, **counts, episodes=counts["evaluations"], steps=0, exams={}
        )
        return TaskRun(
            summary, policies, History(settings=self._strategy.settings, moments=state.history), NO_REPLAY
        )


def _space(name: str, given: int | GymSpace[Any]) -> Space:
    if isinstance(given, GymSpace):
        return Space.of(given)
    check_range(name, given, 1, MOST_UNITS)
    return Space.of(Box(-np.inf, np.inf, (given,)))


@dataclass(frozen=True)
class _Told:
    """A judge that hands over the scores it was told."""

    costs: Array
    activity: Array
    sized_by: Genome | None

    def score(self, population: Population, rng: Generator) -> Scores:
        costs = (
            np.column_stack([self.costs, self.sized_by.sizes(population)]) if self.sized_by else self.costs
        )
        return Scores(objectives=costs, violation=np.zeros(len(costs)), trace={"activity": self.activity})
