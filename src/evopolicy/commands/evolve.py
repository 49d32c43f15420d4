"""`evolve`: grow networks directly on a task."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from evopolicy.compiled.notice import compiling_announced
from evopolicy.control.options import Options
from evopolicy.errors import check_range
from evopolicy.judges.task_episodes import play_episode
from evopolicy.judges.task_judge import TaskJudge
from evopolicy.judges.task_setup import calibrate, check_spaces, open_worker
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.progress import progress_bar, say
from evopolicy.results.task_run import NO_REPLAY, History, Replay, TaskRun, summarise
from evopolicy.runs.journal import recall, remember
from evopolicy.runs.record import Array, Record
from evopolicy.runs.resumable import resumable
from evopolicy.search.alf import Alf
from evopolicy.search.alf_parts import AlfState
from evopolicy.search.fronts import front_of
from evopolicy.search.loop import JUDGE, Budget, Search, run_search
from evopolicy.search.parts import Population
from evopolicy.tasks.catalog import OpenedTask, open_task
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import TaskEnvironment
from evopolicy.threads import thread_count, use_threads
from evopolicy.workers.placement import Placement

# Without a budget: a search that can tell when it is done gets longer than one that cannot.
SECONDS_TO_SOLVE, SECONDS_TO_IMPROVE = 300.0, 60.0
_STAGE = "search"
_PLAY_OFF_EPISODES, _REPLAY_STEPS = 10, 2000


@resumable("evolve", code=("task",))
def evolve(
    task: Any,
    out: str | PathLike[str] | None = None,
    *,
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
    """Evolve networks until one reaches `target` on fresh episodes, or the budget is spent.

    `task` is a name (`"dpnv"`, `"gym:ID"`, `"file.py:NAME"`), a `Task`, a Gymnasium environment or a
    function that makes one, or, with `inputs` and `outputs`, a function from a policy to its fitness.
    `options` are the fields of `Options`. The run is saved if `out` is given. Episodes are played on
    `cluster`, if that is given: a Dask scheduler's address, cluster or client.
    """
    chosen, budget, placement = Options.of(options), Budget(generations, seconds), Placement(cluster, timeout)
    check_range("--seed", seed, 0, 2**128)
    check_range("--episodes", episodes, 1, 10_000)
    check_range("--confirmations", confirmations, 1, 1_000_000)
    with use_threads(threads), compiling_announced(), threadpool_limits(1, "blas"):
        opened = open_task(task, target=target, steps=steps, inputs=inputs, outputs=outputs)
        opened = replace(opened, confirmations=confirmations or opened.confirmations)
        if seconds is None and generations is None:
            can_finish = opened.target is not None and not chosen.minimize_size
            budget = Budget(seconds=SECONDS_TO_SOLVE if can_finish else SECONDS_TO_IMPROVE)
        checkpoint = _checkpoint_state(opened, seed)
        coding, failures = checkpoint.coding, Counter(checkpoint.failures)
        genome = chosen.genome(coding.inputs, coding.outputs, opened.memory, opened.name)
        settings = chosen.settings(genome, opened.memory)
        # A fitness function may keep state of its own, so it leaves this process only if asked to.
        workers = 1 if opened.function and threads is None else min(thread_count(), settings.population)
        with closing(open_worker(opened, genome, coding, workers, placement, failures)) as worker:
            spent = (checkpoint.episodes, checkpoint.steps)
            judge = TaskJudge(
                opened, genome, worker, episodes or opened.episodes, chosen.minimize_size, *spent
            )
            strategy = Alf(genome, settings, opened.target, judge.confirm)
            search = _search(strategy, judge, seed, budget, checkpoint, failures)
            rng = search.stream(JUDGE)
            population, fitness, solved = _final_check(strategy, judge, search.state, rng)
            policies = TaskPolicies(genome=genome, population=population, coding=coding)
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
        exams={name: result.model_dump() for name, result in exams.items()},
    )
    return TaskRun(summary, policies, History(settings=settings, moments=search.state.history), replay)


class CheckpointState(Record):
    """What a checkpoint holds. `episodes` and `steps` are the judge's counts."""

    coding: Coding
    episodes: int
    steps: int
    failures: dict[str, int] = {}  # noqa: RUF012  (evaluations that hung or crashed, by cause)
    search: Search[AlfState] | None = None


def _checkpoint_state(task: OpenedTask, seed: int) -> CheckpointState:
    """Where a resumed run stood, or the start of a new one."""
    if checkpoint := recall(_STAGE, CheckpointState):
        check_spaces(task, checkpoint.coding)
        return checkpoint
    coding, episodes, steps = calibrate(task, seed)
    return CheckpointState(coding=coding, episodes=episodes, steps=steps)


def _search(
    strategy: Alf,
    judge: TaskJudge,
    seed: int,
    budget: Budget,
    checkpoint: CheckpointState,
    failures: Counter[str],
) -> Search[AlfState]:
    strategy.load_kernels()
    goal = "" if strategy.target is None else f" to a fitness of {strategy.target:,.6g}"
    limits = [f"{limit:,g} {unit}" for unit, limit in vars(budget).items() if limit]
    say(f"Evolving {judge.task.name}{goal}, for at most {' or '.join(limits)}.")
    with progress_bar("Evolving") as show:

        def watch(search: Search[AlfState]) -> None:
            state = search.state
            judge.effort = state.effort
            counts = {"episodes": judge.episodes, "steps": judge.steps, "failures": dict(failures)}
            remember(_STAGE, checkpoint.model_copy(update={"search": search, **counts}), search.seconds)
            show(
                budget.spent(search),
                f"best {state.record:,.6g}, {len(state.species)} species of {state.size}",
            )

        start = checkpoint.search or Search[AlfState](state=strategy.start(seed), seed=seed)
        watch(start)
        return run_search(strategy, judge, start, budget, watch)


def _final_check(
    strategy: Alf, judge: TaskJudge, state: AlfState, rng: Generator
) -> tuple[Population, Array, bool]:
    """The policies to keep, the champion first; their fitness on fresh episodes; and whether it is solved."""
    genome, task = strategy.genome, judge.task
    assert state.champion is not None
    if state.front:
        population = genome.join([state.champion, state.front.population])
        played = judge.play(population, task.confirmations, rng)
        objectives = judge.objectives(population, played)
        kept = front_of(objectives, np.zeros(len(objectives)))
        kept = kept[np.argsort(objectives[kept, 0], kind="stable")]
        population, fitness = genome.take(population, kept), played.means[kept]
    elif state.confirmed is not None:
        return state.champion, np.array([[state.confirmed]]), True
    else:
        # The best score of a noisy search is mostly luck, so a play-off chooses and new episodes measure.
        finalists = strategy.finalists(state)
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
    environment = TaskEnvironment(task.compiled, task.steps)
    environment.reset(seed=seed)
    states, actions, rewards = [environment.state.copy()], [], []

    def watch(observation: Array, action: Any, reward: float, *_: Any) -> None:
        states.append(environment.state.copy())
        actions.append(np.ravel(action))
        rewards.append(reward)

    play_episode(environment, policy, seed, _REPLAY_STEPS, watch=watch)
    return Replay(
        states=np.array(states, np.float32), actions=np.array(actions, np.float32), rewards=np.array(rewards)
    )
