"""The one search loop: ask, judge, tell."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from evopolicy.errors import check_range
from evopolicy.runs.record import Record
from evopolicy.search.parts import Judge
from evopolicy.search.strategy import State, Strategy

ASK, JUDGE, TELL = range(3)


class Search(Record, Generic[State]):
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
    generations: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        check_range("--generations", self.generations, 1, 10**9)
        check_range("--seconds", self.seconds, 0.001, 10**9)

    def spent(self, search: Search[State]) -> float:
        """The share used of whichever limit is nearer."""
        return max(
            search.generations / self.generations if self.generations else 0.0,
            search.seconds / self.seconds if self.seconds else 0.0,
        )


def run_search(
    strategy: Strategy[State],
    judge: Judge,
    search: Search[State],
    budget: Budget,
    watch: Callable[[Search[State]], None] | None = None,
) -> Search[State]:
    """Advance until the strategy is done or the budget is spent. `watch` sees every generation.

    A watched search is a command's own, which is checkpointed: Ctrl-C ends it at its last whole generation,
    so the best so far stays usable. Any other is a step of some larger work, and Ctrl-C stops that work.
    """
    started = time.perf_counter() - search.seconds
    try:
        while not (stopped := _reason_to_stop(strategy, search, budget)):
            brood = strategy.ask(search.state, search.stream(ASK))
            scores = judge.score(brood.population, search.stream(JUDGE))
            advanced = {
                "state": strategy.tell(search.state, brood, scores, search.stream(TELL)),
                "generations": search.generations + 1,
                "evaluations": search.evaluations + len(scores.violation),
                "seconds": time.perf_counter() - started,
            }
            search = search.model_copy(update=advanced)
            if watch:
                watch(search)
    except KeyboardInterrupt:
        if not (watch and search.generations):
            raise
        stopped = "interrupted"
    return search.model_copy(update={"stopped": stopped})


def _reason_to_stop(strategy: Strategy[State], search: Search[State], budget: Budget) -> str | None:
    return strategy.finished(search.state) or ("budget" if budget.spent(search) >= 1 else None)
