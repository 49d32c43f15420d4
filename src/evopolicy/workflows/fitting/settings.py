"""How to fit, as opposed to what."""

from typing import Literal

from evopolicy.errors import check_range, unknown
from evopolicy.runs.record import Record
from evopolicy.runs.user_code import CodeReference
from evopolicy.search.loop import Budget

PRESETS = ("default", "paper")
GENOMES = ("dense", "graph")
MOST_POPULATION = 20_000


class Settings(Record):
    preset: Literal["default", "paper"]
    genome: Literal["dense", "graph"]
    predictor: str | CodeReference | None  # one of our kinds, the user's own, or None to choose
    population: int
    generations: int | None
    seconds: float | None
    seed: int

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
) -> Settings:
    for what, given, known in (("preset", preset, PRESETS), ("genome", genome, GENOMES)):
        if given not in known:
            raise unknown(what, given, known)
    check_range("--population", population, 4, MOST_POPULATION)
    check_range("--seed", seed, 0, 2**31 - 1)
    Budget(generations, seconds)
    paper = preset == "paper"
    if generations is None and seconds is None:
        generations = 100 if paper else 200
    size = population or (100 if paper else 128)
    return Settings.model_validate(
        {"preset": preset, "genome": genome, "predictor": predictor, "population": size}
        | {"generations": generations, "seconds": seconds, "seed": seed}
    )
