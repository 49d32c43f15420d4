"""What was asked of `rules`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.random import Generator

from evopolicy.experts.imitation.search import Effort


@dataclass(frozen=True)
class Request:
    policy: Any
    against: Any
    read: Path | None
    most: int
    effort: Effort
    rng: Generator
    plain: bool  # no setting of the search was given, so rules that the run already has will do
    exact_size: bool  # the size was stated, so the best within it is wanted, not the smallest good one
