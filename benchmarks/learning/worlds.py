"""Simulated tables in which an unrecorded cause misleads `fit`, and the deployment of a run in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl


@dataclass(frozen=True)
class World:
    """Keen customers, whom no column shows, got more and would have spent more anyway.

    So the table suggests that more always pays. In truth it pays only where x > 0, or, with `strength`
    0, never. The action is an offer (yes or no) or a discount from 0 to 10.
    """

    amounts: bool
    strength: float = 1.0

    @property
    def problem(self) -> dict[str, Any]:
        return {"context": "x,z", "action": "offer", "maximize": "spend"}

    def contexts(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        return pl.DataFrame({"x": rng.standard_normal(rows), "z": rng.standard_normal(rows)})

    def effect(self, contexts: pl.DataFrame, offers: pl.Series) -> np.ndarray:
        x = contexts["x"].to_numpy()
        if self.amounts:
            return -0.08 * self.strength * (offers.to_numpy() - 4 - 2 * np.tanh(2 * x)) ** 2
        return self.strength * (offers == "yes").to_numpy() * np.where(x > 0, 0.6, -1.2)

    def _with_outcome(
        self, table: pl.DataFrame, keenness: np.ndarray, rng: np.random.Generator
    ) -> pl.DataFrame:
        spend = self.effect(table, table["offer"]) + 0.5 * table["z"].to_numpy() + 1.5 * keenness
        return table.with_columns(spend=spend + rng.normal(0, 0.3, len(table)))

    def history(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        keenness = rng.standard_normal(rows)
        leaning = keenness + rng.normal(0, 0.5, rows)
        offers = np.clip(4 + 1.6 * leaning, 0, 10) if self.amounts else np.where(leaning > 0, "yes", "no")
        return self._with_outcome(
            self.contexts(rows, rng).with_columns(offer=pl.Series(offers)), keenness, rng
        )

    def deploy(self, run: Any, rows: int, share: float, rng: np.random.Generator) -> pl.DataFrame:
        table = run.prescribe(self.contexts(rows, rng), explore=share, seed=int(rng.integers(2**31)))
        return self._with_outcome(
            table.with_columns(offer=table["prescribed_offer"]), rng.standard_normal(rows), rng
        )

    def value(self, table: pl.DataFrame, column: str = "offer") -> float:
        return float(self.effect(table, table[column]).mean())

    def policy_value(self, run: Any) -> float:
        return self.value(run.prescribe(self.contexts(20_000, np.random.default_rng(0))), "prescribed_offer")

    @property
    def first_practice(self) -> float:
        return self.value(self.history(200_000, np.random.default_rng(0)))

    @property
    def optimum(self) -> float:
        return 0.0 if self.amounts else 0.3 * self.strength


WORLDS = {
    "choice": World(amounts=False),
    "amount": World(amounts=True),
    "choice, no effect": World(amounts=False, strength=0.0),
    "amount, no effect": World(amounts=True, strength=0.0),
}
