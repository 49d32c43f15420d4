"""`evolve`: evolve policies directly on a task. `Evolution` is its form by ask and tell."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import Space as GymSpace
from gymnasium.spaces import Box
from pydantic import Field

from evopolicy.compiled.kernel import compiling_announced
from evopolicy.control.options import Options, Parts
from evopolicy.errors import InputError, check_range
from evopolicy.judges.confirmation import FEWEST, Estimate
from evopolicy.judges.episodes import NO_REPLAY, calibrate, fitness_table, replay_of
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.judges.task import TaskJudge
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.progress import say, warn
from evopolicy.results.task_run import History, TaskRun, summarise
from evopolicy.runs.driver import Driver, resumable
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Record
from evopolicy.search.alf import Alf, AlfState
from evopolicy.search.loop import ASK, JUDGE, Budget, Search, drive_search, run_search, start_search
from evopolicy.search.parts import Scores
from evopolicy.search.settings import GenomeChoice, StrategyChoice, checked
from evopolicy.search.target import Confirming
from evopolicy.tasks.catalog import MOST_UNITS, OpenedTask, open_task
from evopolicy.tasks.coding import Coding, Space
from evopolicy.threads import reproducible_threads, thread_count
from evopolicy.workers.placement import Placement

# Without a budget: a search that can tell when it is done gets longer than one that cannot.
SECONDS_TO_SOLVE, SECONDS_TO_IMPROVE = 300.0, 60.0
_DRIVER = Driver("search", "Evolving")
_TALLIES = (
    "episodes",
    "steps",
    "generation_steps",
    "trials",
    "confirmed",
)  # what a checkpoint keeps of the judge


@resumable("evolve", code=("task",))
def evolve(
    task: Any,
    out: str | PathLike[str] | None = None,
    *,
    genome: GenomeChoice = "graph",
    strategy: StrategyChoice = None,
    target: float | None = None,
    seed: int = 0,
    seconds: float | None = None,
    generations: int | None = None,
    total_steps: int | None = None,
    threads: int | None = None,
    cluster: Any = None,
    timeout: float | None = None,
    episodes: int | None = None,
    confirmations: int | None = None,
    steps: int | None = None,
    inputs: int | None = None,
    outputs: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TaskRun:
    """Evolve policies until one reaches `target` on fresh episodes, or the budget is spent.

    `task` is a name (`"dpnv"`, `"gym:ID"`, `"gymnax:ID"`, `"file.py:NAME"`), a `Task`, an environment
    (Gymnasium's, a vector of them or a JAX one) or a function that makes one, or, with `inputs` and `outputs`,
    a function from a policy to its fitness. The budget is `seconds`, `generations` or `total_steps` of the
    environment, whichever ends first.
    `genome` is "graph", "dense" or "rules", and `strategy` is "alf", "maes" or "nsga2", by default the one
    that suits the genome; either may be a class of your own.
    `options` are the fields of `Options`. The run is saved if `out` is given. Episodes are played on
    `cluster`, if that is given: a Dask scheduler's address, cluster or client.
    """
    chosen = Options(**checked(Options, options))
    parts, placement = Parts(chosen, genome, strategy), Placement(cluster, timeout)
    budget = Budget(generations, seconds)
    check_range("--seed", seed, 0, 2**128)
    check_range("--total-steps", total_steps, 1, 10**15)
    check_range("--episodes", episodes, 1, 10_000)
    check_range("--confirmations", confirmations, 1, 1_000_000)
    with reproducible_threads(threads), compiling_announced():
        opened = open_task(task, target=target, steps=steps, inputs=inputs, outputs=outputs)
        opened = replace(opened, confirmations=confirmations or opened.confirmations)
        if opened.target is not None and (confirmations or FEWEST) < FEWEST:
            warn(f"Fewer than {FEWEST} --confirmations can seldom confirm a task that has chance in it.")
        if total_steps and opened.function:
            raise InputError(
                "A fitness function has no steps for --total-steps to count. Give --generations."
            )
        if seconds is None and generations is None and total_steps is None:
            can_finish = opened.target is not None and not chosen.minimize_size
            budget = Budget(seconds=SECONDS_TO_SOLVE if can_finish else SECONDS_TO_IMPROVE)
        counts = _counts(opened, seed)
        evolved, coding = parts.genome_for(opened, counts.coding, seed)
        # A fitness function may keep state of its own, so it leaves this process only if asked to.
        workers = 1 if opened.function and threads is None else min(thread_count(), chosen.size)
        with closing(open_worker(opened, evolved, coding, workers, placement, counts.failures)) as worker:
            judge = TaskJudge(opened, evolved, worker, episodes or opened.episodes, chosen.minimize_size)
            judge = replace(
                judge, total_steps=total_steps, **{name: getattr(counts, name) for name in _TALLIES}
            )
            searcher, start, settings = parts.strategy_for(judge, seed)
            search = _search(searcher, judge, start, budget, counts)
            result, rng = searcher.result(search.state), search.stream(JUDGE)
            population, fitness, estimate, solved = judge.final_check(result, rng)
            policies = TaskPolicies(genome=evolved, population=population, coding=coding)
            champion = policies.policy(0)
            exams = {exam.name: judge.examine(champion.individual, exam, rng) for exam in opened.exams}
        replay = replay_of(opened, champion, seed)
    summary = summarise(
        policies,
        fitness,
        estimate,
        **opened.facts,
        solved=solved,
        target=opened.target,
        **search.model_dump(exclude={"state"}),
        episodes=judge.episodes,
        steps=judge.steps,
        failures=dict(counts.failures),
        exams=exams,
    )
    return TaskRun(summary, policies, History(settings=settings, moments=result.history), replay)


class Counts(Record, extra="ignore"):
    """What a checkpoint holds beside the search. It is read before the search's type is known."""

    coding: Coding
    episodes: int
    steps: int
    generation_steps: int = 0
    trials: int = 0
    confirmed: Estimate | None = None
    failures: Counter[str] = Field(default_factory=Counter)  # by cause; the worker adds to it


class TaskSearch[State: Record](Counts):
    search: Search[State]


def _counts(task: OpenedTask, seed: int) -> Counts:
    """Where a resumed run stood, or the start of a new one."""
    if counts := _DRIVER.recall(Counts):
        task.check_spaces(counts.coding)
        return counts
    coding, episodes, steps = calibrate(task, seed)
    return Counts(coding=coding, episodes=episodes, steps=steps)


def _search(
    strategy: Alf | Confirming, judge: TaskJudge, start: Search[Any], budget: Budget, counts: Counts
) -> Search[Any]:
    given = {"generations": budget.generations, "seconds": budget.seconds, "steps": judge.total_steps}
    limits = [f"{limit:,.12g} {unit}" for unit, limit in given.items() if limit]
    say(f"Evolving {judge.task.goal}, for at most {' or '.join(limits)}.")
    kind: Any = TaskSearch[strategy.state_type]  # type: ignore[name-defined]

    def checkpoint(search: Search[Any]) -> Record:
        return kind(**vars(counts) | {name: getattr(judge, name) for name in _TALLIES}, search=search)

    start = saved.search if (saved := _DRIVER.recall(kind)) else start
    budget = replace(budget, meter=judge.spent)
    return drive_search(strategy, judge, start, budget, _DRIVER, checkpoint, strategy.status)


class _Progress(Record):
    """All that an `Evolution` knows."""

    options: Options
    coding: Coding
    target: float | None
    search: Search[AlfState]
    objectives: int | None = None  # how many are told, once any are

    @cached_property
    def alf(self) -> Alf:
        return self.options.alf(self.coding, self.target)


class Evolution:
    """ALF for evaluations that the caller runs.

    `ask()` for a generation of policies, try them, and `tell` their fitness; higher is better.

    `inputs` and `outputs` are numbers or Gymnasium spaces. `options` are the fields of `Options`.
    """

    _asked: tuple[TaskPolicy, ...] = ()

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
        chosen = Options(**checked(Options, options))
        search = start_search(chosen.alf(coding, target), {}, seed)
        self._progress = _Progress(options=chosen, coding=coding, target=target, search=search)

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> Evolution:
        """The search that `save` wrote. It asks for the generation that was not yet told."""
        if read_summary(Path(folder)).get("kind") != "evolution":
            raise InputError(f"{folder} holds no search. Give a folder that Evolution.save wrote.")
        evolution = cls.__new__(cls)
        evolution._progress = read_part(Path(folder), "search", _Progress)
        return evolution

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Keep the whole search, so that it can go on another day."""
        summary = {"kind": "evolution", "generations": self._progress.search.generations}
        write_run(Path(folder), summary, {"search": self._progress}, overwrite=overwrite)

    def ask(self) -> list[TaskPolicy]:
        """The generation to try. Its size varies; until `tell`, asking again gives the same policies."""
        if not self._asked:
            search, alf = self._progress.search, self._progress.alf
            population = alf.ask(search.state, search.stream(ASK)).population
            policies = TaskPolicies(genome=alf.genome, population=population, coding=self._progress.coding)
            self._asked = tuple(map(policies.policy, range(alf.genome.count(population))))
        return list(self._asked)

    def tell(self, fitness: Any) -> None:
        """One number for each policy, in order, or several for a front. NaN ranks last."""
        if not self._asked:
            raise InputError("Call ask() before each tell().")
        progress, costs = self._progress, -fitness_table(list(fitness))
        if costs.shape != (expected := (len(self._asked), progress.objectives or costs.shape[1])):
            raise InputError(f"tell() needs (policies, objectives) to be {expected}, not {costs.shape}.")
        if progress.options.minimize_size:
            costs = np.hstack([costs, [policy.genome.sizes(policy.individual) for policy in self._asked]])
        activity = np.concatenate([policy.activity() for policy in self._asked])
        told = SimpleNamespace(score=lambda *_: Scores.unconstrained(costs, activity=activity))
        # The loop asks again, and the same stream gives the same generation.
        search = run_search(progress.alf, told, progress.search, Budget(progress.search.generations + 1))
        self._progress = progress.model_copy(update={"search": search, "objectives": expected[1]})
        self._asked = ()

    def result(self) -> TaskRun:
        """The best so far by the fitness told. Nothing confirms it, so `solved` is never true."""
        progress, search, alf = self._progress, self._progress.search, self._progress.alf
        if not search.generations:
            raise InputError("There is no result before the first tell().")
        result = alf.result(search.state)
        order = np.argsort(result.objectives[:, 0], kind="stable")
        population = alf.genome.take(result.population, order)
        policies = TaskPolicies(genome=alf.genome, population=population, coding=progress.coding)
        summary = summarise(
            policies,
            -result.objectives[order, : progress.objectives],
            Estimate(mean=-result.objectives[order[0], 0], episodes=1),
            task="ask and tell",
            code=None,
            solved=False,
            target=progress.target,
            **search.model_dump(exclude={"state"}),
            episodes=search.evaluations,
            steps=0,
            exams={},
        )
        return TaskRun(summary, policies, History(settings=alf.settings, moments=result.history), NO_REPLAY)


def _space(name: str, given: int | GymSpace[Any]) -> Space:
    if isinstance(given, GymSpace):
        return Space.of(given)
    check_range(name, given, 1, MOST_UNITS)
    return Space.of(Box(-np.inf, np.inf, (given,)))
