"""`prescribe --explore`: the random draws of one call, and what is said about them."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evopolicy.errors import InputError, check_range
from evopolicy.policies.table_exploration import explore
from evopolicy.policies.table_policy import Harness
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts

PROPENSITY = "propensity"


@dataclass(frozen=True)
class Exploration:
    share: float
    seeds: np.random.SeedSequence
    _counts: list[tuple[int, int]] = field(default_factory=list)  # by chunk: randomized and cramped rows

    @staticmethod
    def of(share: float | None, seed: int | None, policy: str | None) -> "Exploration | None":
        if share is None:
            return None
        check_range("--explore, a share of the rows,", share, 0, 1)
        if policy == "all":
            raise InputError("--explore needs the one policy that will be deployed, not --policy all.")
        return Exploration(share, np.random.SeedSequence(seed))

    def apply(
        self, harness: Harness, contexts: Contexts, actions: Array, statuses: Array, first_row: int
    ) -> tuple[Array, pl.Series]:
        """The actions to take, and the column of their chances."""
        found = explore(harness, contexts, actions, statuses, self.share, self._rng(first_row))
        self._counts.append((int(found.randomized.sum()), int(found.cramped.sum())))
        return found.actions, pl.Series(PROPENSITY, found.propensity, nan_to_null=True)

    def drawn(
        self, harness: Harness, contexts: Contexts, actions: Array, statuses: Array, first_row: int
    ) -> Array:
        """The random actions that `apply` will give these rows, and NaN for the other rows."""
        found = explore(harness, contexts, actions, statuses, self.share, self._rng(first_row))
        return np.where(found.randomized, found.actions, np.nan)

    def _rng(self, first_row: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seeds.entropy, spawn_key=(first_row,)))

    def report(self) -> None:
        randomized, cramped = np.sum(self._counts, axis=0)
        say(
            f"Randomized {randomized:,} rows. Keep the added columns, add the outcomes, then run `evopolicy update`."
        )
        if cramped:
            say(f"For {cramped:,} more, no other action was found within the guard and the requirements.")
