"""The one search loop: ask, judge, tell."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Protocol, runtime_checkable

import numpy as np

from evopolicy.runs.driver import Driver, Step
from evopolicy.runs.record import Record
from evopolicy.search.parts import Judge, Population, Strategy
from evopolicy.search.settings import Between, checked

ASK, JUDGE, TELL = range(3)


class Search[State: Record](Record):
    """Everything that a search knows. Saved and loaded, it goes on as if it had never stopped."""

    state: State
    seed: int
    generations: int = 0
    evaluations: int = 0
    seconds: float = 0.0
    stopped: str | None = None

    def stream(self, step: int) -> np.random.Generator:
        """The random numbers for one step (ASK, JUDGE or TELL) of the present generation."""
        return np.random.default_rng([self.seed, self.generations, step])


@dataclass(frozen=True)
class Budget:
    generations: Annotated[int | None, Between(1, 10**9)] = None
    seconds: Annotated[float | None, Between(0.001, 10**9)] = None
    meter: Callable[[], float] | None = None  # the share used of a limit that the judge keeps

    def __post_init__(self) -> None:
        checked(Budget, vars(self))

    def spent[State: Record](self, search: Search[State]) -> float:
        """The share used of whichever limit is nearest."""
        return max(
            search.generations / self.generations if self.generations else 0.0,
            search.seconds / self.seconds if self.seconds else 0.0,
            self.meter() if self.meter else 0.0,
        )


@runtime_checkable
class RepeatingJudge(Protocol):
    """A judge whose noise averages out over more episodes. A brood says how many it needs."""

    effort: int


def search_type[State: Record](strategy: Strategy[State]) -> type[Search[State]]:
    return Search[strategy.state_type]  # type: ignore[name-defined]


def start_search[State: Record](strategy: Strategy[State], founders: Population, seed: int) -> Search[State]:
    return search_type(strategy)(state=strategy.init(founders, seed), seed=seed)


def run_search[State: Record](
    strategy: Strategy[State], judge: Judge, search: Search[State], budget: Budget
) -> Search[State]:
    """Advance until the strategy is done or the budget is spent, as one step of some larger work."""
    return deque(_generations(strategy, judge, search, budget), maxlen=1)[0]


def drive_search[State: Record](
    strategy: Strategy[State],
    judge: Judge,
    search: Search[State],
    budget: Budget,
    driver: Driver,
    checkpoint: Callable[[Search[State]], Record] = lambda search: search,
    status: Callable[[State], str] | None = None,
) -> Search[State]:
    """`run_search` as a command's own search. Ctrl-C ends it at its last whole generation.

    `checkpoint` gives all that the command needs to go on from a generation, and `status` the bar's text.
    """

    def steps(start: Search[State]) -> Iterator[Step]:
        nonlocal search
        for search in _generations(strategy, judge, start, budget):
            detail = status(search.state) if status else f"generation {search.generations}"
            usable = search.generations > 0
            yield Step(checkpoint(search), search.seconds, budget.spent(search), detail, usable)

    interrupted = driver.drive(steps(search))
    return search.model_copy(update={"stopped": "interrupted"}) if interrupted else search


def _generations[State: Record](
    strategy: Strategy[State], judge: Judge, search: Search[State], budget: Budget
) -> Iterator[Search[State]]:
    """The search as it is given, and then after each generation. The last has `stopped`."""
    started = time.perf_counter() - search.seconds
    repeating = judge if isinstance(judge, RepeatingJudge) else None
    while not (finished := strategy.finished(search.state)) and budget.spent(search) < 1:
        yield search
        brood = strategy.ask(search.state, search.stream(ASK))
        if repeating:
            repeating.effort = brood.effort
        scores = judge.score(brood.population, search.stream(JUDGE))
        advanced = {
            "state": strategy.tell(search.state, brood, scores, search.stream(TELL)),
            "generations": search.generations + 1,
            "evaluations": search.evaluations + len(scores.violation),
            "seconds": time.perf_counter() - started,
        }
        search = search.model_copy(update=advanced)
    yield search.model_copy(update={"stopped": finished or "budget"})
