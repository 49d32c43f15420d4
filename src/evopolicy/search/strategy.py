"""The contract of a strategy."""

from typing import Protocol, TypeVar

from numpy.random import Generator

from evopolicy.runs.record import Record
from evopolicy.search.parts import Brood, Scores

State = TypeVar("State", bound=Record)


class Strategy(Protocol[State]):
    """Owns selection, species and population size. All that it remembers is in its State."""

    def ask(self, state: State, rng: Generator) -> Brood: ...

    def tell(self, state: State, brood: Brood, scores: Scores, rng: Generator) -> State: ...

    def finished(self, state: State) -> str | None:
        """Why the search should stop now, if it should."""
