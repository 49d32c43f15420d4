"""`evolve`: evolve policies directly on a task. `Evolution` is its form by ask and tell."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic

import numpy as np
from gymnasium import Space as GymSpace
from gymnasium.spaces import Box
from numpy.random import Generator
from pydantic import ConfigDict

from evopolicy.compiled.notice import compiling_announced
from evopolicy.control.options import Options, Parts
from evopolicy.errors import InputError, check_range
from evopolicy.judges.episodes import Episode, fitness_table, play_episode
from evopolicy.judges.task import TaskJudge
from evopolicy.judges.task_setup import calibrate, check_spaces, open_worker
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.progress import say
from evopolicy.results.task_run import NO_REPLAY, History, Replay, TaskRun, summarise
from evopolicy.runs.driver import Driver, resumable
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Array, Record
from evopolicy.search.alf import Alf, AlfState
from evopolicy.search.fronts import front_of
from evopolicy.search.loop import ASK, JUDGE, Budget, Search, drive_search, run_search, start_search
from evopolicy.search.parts import Genome, Population, Scores
from evopolicy.search.settings import GenomeChoice, StrategyChoice, checked
from evopolicy.search.strategy import Result, State
from evopolicy.search.target import Confirming
from evopolicy.tasks.catalog import MOST_UNITS, OpenedTask, open_task
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.tasks.spaces import Space
from evopolicy.threads import reproducible_threads, thread_count
from evopolicy.workers.placement import Placement

# Without a budget: a search that can tell when it is done gets longer than one that cannot.
SECONDS_TO_SOLVE, SECONDS_TO_IMPROVE = 300.0, 60.0
_DRIVER = Driver("search", "Evolving")
_PLAY_OFF_EPISODES, _REPLAY_STEPS = 10, 2000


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

    `task` is a name (`"dpnv"`, `"gym:ID"`, `"file.py:NAME"`), a `Task`, a Gymnasium environment or a
    function that makes one, or, with `inputs` and `outputs`, a function from a policy to its fitness.
    `genome` is "graph", "dense" or "rules", and `strategy` is "alf", "maes" or "nsga2", by default the one
    that suits the genome; either may be a class of your own.
    `options` are the fields of `Options`. The run is saved if `out` is given. Episodes are played on
    `cluster`, if that is given: a Dask scheduler's address, cluster or client.
    """
    chosen = Options(**checked(Options, options))
    parts, budget, placement = (
        Parts(chosen, genome, strategy),
        Budget(generations, seconds),
        Placement(cluster, timeout),
    )
    check_range("--seed", seed, 0, 2**128)
    check_range("--episodes", episodes, 1, 10_000)
    check_range("--confirmations", confirmations, 1, 1_000_000)
    with reproducible_threads(threads), compiling_announced():
        opened = open_task(task, target=target, steps=steps, inputs=inputs, outputs=outputs)
        opened = replace(opened, confirmations=confirmations or opened.confirmations)
        if seconds is None and generations is None:
            can_finish = opened.target is not None and not chosen.minimize_size
            budget = Budget(seconds=SECONDS_TO_SOLVE if can_finish else SECONDS_TO_IMPROVE)
        tally = _tally(opened, seed)
        (evolved, coding), failures = parts.genome_for(opened, tally.coding, seed), Counter(tally.failures)
        # A fitness function may keep state of its own, so it leaves this process only if asked to.
        workers = 1 if opened.function and threads is None else min(thread_count(), chosen.size)
        with closing(open_worker(opened, evolved, coding, workers, placement, failures)) as worker:
            repeats = episodes or opened.episodes
            judge = TaskJudge(
                opened, evolved, worker, repeats, chosen.minimize_size, tally.episodes, tally.steps
            )
            searcher, founders, settings = parts.strategy_for(judge, seed)
            search = _search(searcher, judge, founders, seed, budget, tally.coding, failures)
            result, rng = searcher.result(search.state), search.stream(JUDGE)
            population, fitness, solved = _final_check(judge, result, rng)
            policies = TaskPolicies(genome=evolved, population=population, coding=coding)
            exams = judge.examine(policies.policy(0).individual, rng)
        replay = _replay(opened, policies.policy(0), seed)
    summary = summarise(
        policies,
        fitness,
        **opened.facts,
        solved=solved,
        target=opened.target,
        **search.model_dump(exclude={"state"}),
        episodes=judge.episodes,
        steps=judge.steps,
        failures=dict(failures),
        exams={name: exam.model_dump() for name, exam in exams.items()},
    )
    return TaskRun(summary, policies, History(settings=settings, moments=result.history), replay)


class Tally(Record):
    """What a checkpoint holds beside the search: the task's coding and the judge's counts."""

    model_config = ConfigDict(
        extra="ignore"
    )  # it is read before the strategy, and so the search's type, is known

    coding: Coding
    episodes: int
    steps: int
    failures: dict[str, int] = {}  # noqa: RUF012  (evaluations that hung or crashed, by cause)


class TaskSearch(Tally, Generic[State]):
    search: Search[State]


def _tally(task: OpenedTask, seed: int) -> Tally:
    """Where a resumed run stood, or the start of a new one."""
    if tally := _DRIVER.recall(Tally):
        check_spaces(task, tally.coding)
        return tally
    coding, episodes, steps = calibrate(task, seed)
    return Tally(coding=coding, episodes=episodes, steps=steps)


def _search(
    strategy: Alf | Confirming,
    judge: TaskJudge,
    founders: Population,
    seed: int,
    budget: Budget,
    coding: Coding,
    failures: Counter[str],
) -> Search[Any]:
    goal = "" if strategy.target is None else f" to a fitness of {strategy.target:,.6g}"
    limits = [f"{limit:,g} {unit}" for unit, limit in vars(budget).items() if limit]
    say(f"Evolving {judge.task.name}{goal}, for at most {' or '.join(limits)}.")
    kind = TaskSearch[strategy.state_type]  # type: ignore[name-defined]

    def checkpoint(search: Search[Any]) -> Record:
        return kind(
            coding=coding, episodes=judge.episodes, steps=judge.steps, failures=failures, search=search
        )

    start: Search[Any] = (
        saved.search if (saved := _DRIVER.recall(kind)) else start_search(strategy, founders, seed)
    )
    return drive_search(strategy, judge, start, budget, _DRIVER, checkpoint, strategy.status)


def _final_check(judge: TaskJudge, result: Result, rng: Generator) -> tuple[Population, Array, bool]:
    """The policies to keep, the champion first; their fitness on fresh episodes; and whether it is solved."""
    genome, task, finalists = judge.genome, judge.task, result.finalists or result.population
    if result.objectives.shape[1] > 1:
        population = finalists
        played = judge.play(population, task.confirmations, rng)
        objectives = judge.objectives(population, played)
        kept = front_of(objectives, np.zeros(len(objectives)))
        kept = kept[np.argsort(objectives[kept, 0], kind="stable")]
        population, fitness = genome.take(population, kept), played.means[kept]
    elif result.confirmed is not None:
        return result.population, np.array([[result.confirmed]]), True
    else:
        # The best score of a noisy search is mostly luck, so a play-off chooses and new episodes measure.
        means = judge.play(finalists, min(_PLAY_OFF_EPISODES, task.confirmations), rng).means[:, 0]
        population = genome.take(
            finalists, np.where(np.isfinite(means), means, -np.inf).argmax(0, keepdims=True)
        )
        fitness = judge.play(population, task.confirmations, rng).means
    reached = task.target is not None and bool(task.target <= fitness[0, 0] < np.inf)
    return population, fitness, reached and judge.passes_exams(genome.take(population, np.array([0])), rng)


def _replay(task: OpenedTask, policy: TaskPolicy, seed: int) -> Replay:
    if not task.compiled:
        return NO_REPLAY
    episode = Episode(most_states=_REPLAY_STEPS + 1)
    play_episode(TaskEnvironment(task.compiled, task.steps), policy, seed, _REPLAY_STEPS, record=episode)
    actions = np.array(episode.actions, np.float32).reshape(len(episode.actions), -1)
    return Replay(
        states=np.array(episode.states, np.float32), actions=actions, rewards=np.array(episode.rewards)
    )


class _Saved(Record):
    options: Options
    coding: Coding
    target: float | None
    search: Search[AlfState]
    objectives: int | None


class Evolution:
    """ALF for evaluations that the caller runs.

    `ask()` for a generation of policies, try them, and `tell` their fitness; higher is better.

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
        self._begin(Options(**checked(Options, options)), coding, target)
        self._search = start_search(self._strategy, {}, seed)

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
            self._asked = list(map(self._policies(population).policy, range(self._genome.count(population))))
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
        if not self._search.generations:
            raise InputError("There is no result before the first tell().")
        result = self._strategy.result(self._search.state)
        order = np.argsort(result.objectives[:, 0], kind="stable")
        population, fitness = (
            self._genome.take(result.population, order),
            -result.objectives[order, : self._objectives],
        )
        policies, counts = self._policies(population), self._search.model_dump(exclude={"state"})
        facts = {"task": "ask and tell", "code": None, "solved": False, "target": self._strategy.target}
        summary = summarise(
            policies, fitness, **facts, **counts, episodes=counts["evaluations"], steps=0, exams={}
        )
        return TaskRun(
            summary, policies, History(settings=self._strategy.settings, moments=result.history), NO_REPLAY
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
