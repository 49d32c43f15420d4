"""One search for a study's front, with a progress bar and checkpoints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evopolicy.errors import check_range
from evopolicy.progress import progress_bar
from evopolicy.runs.journal import recall, remember
from evopolicy.runs.record import Array
from evopolicy.search.fronts import spread_evenly
from evopolicy.search.lineage import Lineage
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2State
from evopolicy.search.parts import Judge, Population
from evopolicy.search.strategy import Strategy

MOST_POPULATION = 2000


@dataclass(frozen=True)
class Effort:
    population: int
    generations: int | None
    seconds: float | None
    seed: int

    def __post_init__(self) -> None:
        check_range("--population", self.population, 4, MOST_POPULATION)
        check_range("--seed", self.seed, 0, 2**31 - 1)
        Budget(self.generations, self.seconds)


@dataclass(frozen=True)
class Front:
    """In rising order of the second objective, the cost."""

    population: Population
    objectives: Array
    ids: Array
    lineage: Lineage
    ending: dict[str, Any]  # the summary's `generations` and `stopped`


def evolve(
    title: str, strategy: Strategy[Nsga2State], judge: Judge, founders: Population, effort: Effort, most: int
) -> Front:
    """At most `most` dense networks, spread along the best front found. It is checkpointed under `title`."""
    budget = Budget(effort.generations, effort.seconds)
    stage, kind = title.lower().replace(" ", "-"), Search[Nsga2State]
    start = recall(stage, kind) or kind(state=Nsga2State(founders=founders), seed=effort.seed)
    with progress_bar(title) as show:

        def watch(search: Search[Nsga2State]) -> None:
            remember(stage, search, search.seconds)
            show(budget.spent(search), f"generation {search.generations}")

        search = run_search(strategy, judge, start, budget, watch)
    archive = search.state.archive
    assert archive is not None
    kept = spread_evenly(archive.objectives, most)
    kept = kept[np.argsort(archive.objectives[kept, 1])]
    population = {name: layer[kept] for name, layer in archive.population.items()}
    ending = search.model_dump(include={"generations", "stopped"})
    return Front(population, archive.objectives[kept], archive.ids[kept], search.state.lineage, ending)
