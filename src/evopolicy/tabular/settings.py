"""How to fit, as opposed to what."""

from typing import Literal

from evopolicy.errors import check_range, unknown
from evopolicy.genomes.rules.genome import MOST_SIZE, USUAL_SIZE
from evopolicy.runs.record import Record
from evopolicy.runs.user_code import CodeReference
from evopolicy.search.loop import Budget

PRESETS = ("default", "paper")
GENOMES = ("dense", "graph", "rules")
MOST_POPULATION = 20_000


class Settings(Record):
    preset: Literal["default", "paper"]
    genome: Literal["dense", "graph", "rules"]
    predictor: str | CodeReference | None  # one of our kinds, the user's own, or None to choose
    population: int
    generations: int | None
    seconds: float | None
    seed: int
    conditions: int = USUAL_SIZE  # the largest rule set; with 0, none is offered

    @property
    def paper(self) -> bool:
        return self.preset == "paper"


def choose_settings(
    preset: str,
    genome: str,
    predictor: str | CodeReference | None,
    population: int | None,
    generations: int | None,
    seconds: float | None,
    seed: int,
    conditions: int | None = None,
) -> Settings:
    for what, given, known in (("preset", preset, PRESETS), ("genome", genome, GENOMES)):
        if given not in known:
            raise unknown(what, given, known)
    check_range("--population", population, 4, MOST_POPULATION)
    check_range("--seed", seed, 0, 2**31 - 1)
    check_range("--conditions", conditions, int(genome == "rules"), MOST_SIZE)
    Budget(generations, seconds)
    paper = preset == "paper"
    if generations is None and seconds is None:
        generations = 100 if paper else 200
    size = population or (100 if paper else 128)
    return Settings.model_validate(
        {"preset": preset, "genome": genome, "predictor": predictor, "population": size}
        | {"generations": generations, "seconds": seconds, "seed": seed}
        | ({} if conditions is None else {"conditions": conditions})
    )
