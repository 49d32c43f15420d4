"""One search for a study's front, with a progress bar and checkpoints."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from evopolicy.runs.driver import Driver
from evopolicy.runs.record import Array
from evopolicy.search.fronts import spread_evenly
from evopolicy.search.lineage import Lineage
from evopolicy.search.loop import Budget, drive_search, search_type, start_search
from evopolicy.search.nsga2 import Nsga2, Rhea
from evopolicy.search.parts import Judge, Population
from evopolicy.search.settings import Between, checked

MOST_POPULATION = 2000
GENERATIONS = 100  # where no budget is given


@dataclass(frozen=True)
class Effort:
    population: Annotated[int, Between(4, MOST_POPULATION)]
    generations: int | None
    seconds: float | None
    seed: Annotated[int, Between(0, 2**31 - 1)]

    def __post_init__(self) -> None:
        checked(Effort, vars(self))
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
    title: str, strategy: Nsga2 | Rhea, judge: Judge, founders: Population, effort: Effort, most: int
) -> Front:
    """At most `most` individuals, spread along the best front found. It is checkpointed under `title`."""
    driver = Driver(title.lower().replace(" ", "-"), title)
    start = driver.recall(search_type(strategy)) or start_search(strategy, founders, effort.seed)
    search = drive_search(strategy, judge, start, Budget(effort.generations, effort.seconds), driver)
    found, ending = strategy.result(search.state), search.model_dump(include={"generations", "stopped"})
    assert found.ids is not None and found.lineage is not None
    kept = spread_evenly(found.objectives, most)
    kept = kept[np.argsort(found.objectives[kept, 1])]
    population = strategy.genome.take(found.population, kept)
    return Front(population, found.objectives[kept], found.ids[kept], found.lineage, ending)
