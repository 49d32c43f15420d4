"""Simulated observational tables, where people chose actions for reasons that also move the outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.tables.front_worlds import Columns

ARMS = np.array(["rest", "drug", "surgery"])


def patients(rng: Generator, rows: int) -> Columns:
    numbers = {
        name: rng.standard_normal(rows) for name in ("severity", "weight", "marker", "noise1", "noise2")
    }
    return numbers | {"age": rng.uniform(20, 90, rows), "ward": rng.choice(["a", "b", "c"], rows)}


def _normal(rng: Generator, rows: int) -> Any:
    return rng.standard_normal(rows)


@dataclass(frozen=True)
class TrustWorld:
    mean: Callable[[Columns, Any], Any]  # the outcome's, for contexts and actions
    noise: Callable[[Generator, int], Any] = _normal
    # A dose is normal around `usual`. A choice among ARMS has these `chances` (arms, rows).
    usual: Callable[[Columns], Any] | None = None
    spread: float = 1.0
    chances: Callable[[Columns], Any] | None = None

    def sample(self, rows: int, seed: int) -> tuple[Columns, Any, Any]:
        rng = np.random.default_rng(seed)
        contexts = patients(rng, rows)
        if self.usual:
            actions = self.usual(contexts) + self.spread * rng.standard_normal(rows)
        else:
            actions = ARMS[(rng.random(rows) > self.chances(contexts).cumsum(axis=0)[:-1]).sum(axis=0)]
        return contexts, actions, self.mean(contexts, actions) + self.noise(rng, rows)

    def table(self, rows: int, seed: int) -> tuple[pl.DataFrame, dict[str, Any]]:
        contexts, actions, outcome = self.sample(rows, seed)
        frame = pl.DataFrame({**contexts, "action": actions, "outcome": outcome})
        return frame, {"context": list(contexts), "action": "action", "maximize": "outcome"}

    def tried(self, contexts: Columns) -> tuple[Any, Any]:
        """Actions (options, rows), and which were tried: two deviations about the usual dose, or a 5% chance."""
        if self.usual:
            options = self.usual(contexts) + self.spread * np.linspace(-2, 2, 81)[:, None]
            return options, np.ones(options.shape, bool)
        chances = self.chances(contexts)
        return np.broadcast_to(ARMS[:, None], chances.shape), chances >= 0.05

    def best_tried(self, contexts: Columns) -> Any:
        options, tried = self.tried(contexts)
        best = np.where(tried, [self.mean(contexts, option) for option in options], -np.inf).argmax(axis=0)
        return np.take_along_axis(options, best[None], axis=0)[0]

    def oracle_error(self, contexts: Columns, taken: Any, outcome: Any, prescribed: Any, rows: int) -> float:
        """The standard error on `rows` rows of a doubly robust gain that knows the true mean and chances."""
        if self.usual:
            width = 1.06 * self.spread * rows**-0.2  # Silverman's rule
            kernel = np.exp(-(((taken - prescribed) / width) ** 2) / 2) / width
            weights = (
                kernel * self.spread / np.exp(-(((taken - self.usual(contexts)) / self.spread) ** 2) / 2)
            )
        else:
            weights = (taken == prescribed) / np.sum(
                self.chances(contexts) * (ARMS[:, None] == taken), axis=0
            )
        scores = self.mean(contexts, prescribed) + weights * (outcome - self.mean(contexts, taken)) - outcome
        return float(scores.std() / np.sqrt(rows))


def _illness(x: Columns) -> Any:
    return (
        -2 * x["severity"]
        - 0.6 * np.maximum(x["severity"], 0) ** 2
        - x["age"] / 40
        + 0.5 * (x["ward"] == "b")
    )


def _usual_dose(x: Columns) -> Any:
    return 10 + 2 * x["severity"] + np.tanh(2 * x["weight"]) + (x["age"] > 65)


def _softmax(*scores: Any) -> Any:
    raised = np.exp(np.array(np.broadcast_arrays(*scores)))
    return raised / raised.sum(axis=0)


def _triage(strength: float) -> Callable[[Columns], Any]:
    return lambda x: _softmax(-strength * x["severity"], 0.3, strength * (x["severity"] - (x["age"] > 70)))


def _peaked(x: Columns, dose: Any) -> Any:
    return _illness(x) - 0.25 * (dose - _usual_dose(x) - 0.9 * x["marker"] + 0.4) ** 2


def _saturating(x: Columns, dose: Any) -> Any:
    response = 3 / (1 + np.exp(-(dose - 9 - 1.5 * x["severity"])))
    return _illness(x) + response * (0.4 + (x["marker"] > 0)) - 0.55 * dose * (0.3 + x["age"] / 80)


def _arms(x: Columns, arm: Any) -> Any:
    drug, surgery = np.where(x["marker"] > 0.3, 0.9, -0.4), 0.9 - (x["age"] - 20) / 35 + 0.3 * x["weight"]
    return _illness(x) + (arm == "drug") * drug + (arm == "surgery") * surgery


def _plateau(x: Columns, dose: Any) -> Any:
    return _illness(x) - np.maximum(np.abs(dose - _usual_dose(x)) - 3.5, 0)


def _heavy(rng: Generator, rows: int) -> Any:
    return 0.6 * (rng.lognormal(0, 1.1, rows) - np.exp(1.1**2 / 2)) + 0.4 * rng.standard_t(3, rows)


TRUST_WORLDS = {
    "confounded dose": TrustWorld(_peaked, usual=_usual_dose),
    "saturating dose": TrustWorld(_saturating, usual=_usual_dose, spread=1.5),
    "confounded choice": TrustWorld(_arms, chances=_triage(0.9)),
    "no effect, dose": TrustWorld(lambda x, dose: _illness(x), usual=_usual_dose),
    "no effect, choice": TrustWorld(lambda x, arm: _illness(x), chances=_triage(0.9)),
    "practice optimal": TrustWorld(_plateau, usual=_usual_dose),
    "thin overlap": TrustWorld(_arms, chances=_triage(3.5)),
    "heavy tails": TrustWorld(_peaked, _heavy, usual=_usual_dose),
}


def _coin(x: Columns) -> Any:
    return np.broadcast_to([[0.5], [0.5], [0.0]], (3, len(x["age"])))


TRIALS = {
    "trial": TrustWorld(_arms, chances=_coin),
    "trial, no effect": TrustWorld(lambda x, arm: _illness(x), chances=_coin),
    "trial, one effect for all": TrustWorld(
        lambda x, arm: _illness(x) + 0.4 * (arm == "drug"), chances=_coin
    ),
}
