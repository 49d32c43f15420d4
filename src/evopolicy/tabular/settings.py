"""How to fit, as opposed to what."""

from typing import Annotated, Any, Literal

from pydantic import Field

from evopolicy.errors import InputError, check_range
from evopolicy.genomes.rules.genome import MOST_SIZE, USUAL_SIZE
from evopolicy.runs.record import Record
from evopolicy.runs.user_code import CodeReference
from evopolicy.search.loop import Budget
from evopolicy.search.settings import CUSTOM, Between, GenomeChoice, StrategyChoice, checked, name_parts

MOST_POPULATION = 20_000


class Settings(Record):
    preset: Literal["default", "paper"]
    genome: str
    predictor: str | CodeReference | None  # one of our kinds, the user's own, or None to choose
    population: Annotated[int, Between(4, MOST_POPULATION)]
    generations: int | None
    seconds: float | None
    seed: Annotated[int, Between(0, 2**31 - 1)]
    conditions: int = USUAL_SIZE  # the largest rule set; with 0, none is offered
    strategy: str = "nsga2"
    # The genome and the strategy as they were given. They may be the user's code, which is never saved.
    given: dict[str, Any] = Field(default={}, exclude=True)

    @property
    def learner(self) -> str | None:
        """The one kind of ours that was asked for, if any."""
        return self.predictor if isinstance(self.predictor, str) else None

    @property
    def paper(self) -> bool:
        return self.preset == "paper"


def choose_settings(
    preset: str,
    genome: GenomeChoice,
    strategy: StrategyChoice,
    predictor: str | CodeReference | None,
    population: int | None,
    generations: int | None,
    seconds: float | None,
    seed: int,
    conditions: int | None = None,
) -> Settings:
    given = {"genome": genome, "strategy": strategy}
    for what, part in given.items():
        if part == CUSTOM:  # as an old run's settings have it
            raise InputError(f"A run does not keep a {what} of your own. Give it as `{what}=`, from Python.")
    chosen = checked(Settings, {"preset": preset, "population": population, "seed": seed})
    chosen["genome"], chosen["strategy"] = name_parts("table", genome, strategy)
    check_range("--conditions", conditions, int(chosen["genome"] == "rules"), MOST_SIZE)
    Budget(generations, seconds)
    paper = chosen["preset"] == "paper"
    if generations is None and seconds is None:
        generations = 100 if paper else 200
    chosen["population"] = population or (100 if paper else 128)
    chosen["conditions"] = USUAL_SIZE if conditions is None else conditions
    return Settings(**chosen, predictor=predictor, generations=generations, seconds=seconds, given=given)
