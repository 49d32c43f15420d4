"""Simulated randomized tables with a benefit, a cost, and a known best action for every row.

A world is a sum of parts, each with its own actions, so that the per-row optimum can be found part by
part on a fine grid. Doing nothing has no benefit and no cost.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

Columns = dict[str, Any]


@dataclass(frozen=True)
class Part:
    options: list[Columns]  # the grid
    benefit: Callable[[Columns, Columns], Any]  # of contexts and actions
    cost: Callable[[Columns], Any]


@dataclass(frozen=True)
class FrontWorld:
    contexts: Callable[[Generator, int], Columns]
    draw: Callable[[Generator, int], Columns]
    baseline: Callable[[Columns], Any]
    parts: list[Part]
    cost_sql: str
    noise: float
    settings: dict[str, Any] = field(default_factory=dict)

    def table(self, rows: int, seed: int) -> tuple[pl.DataFrame, dict[str, Any]]:
        """The table, and the keywords with which to fit it."""
        rng = np.random.default_rng(seed)
        contexts, actions = self.contexts(rng, rows), self.draw(rng, rows)
        outcome = self.baseline(contexts) + self.benefit(contexts, actions) + rng.normal(0, self.noise, rows)
        problem = {
            "context": list(contexts),
            "action": list(actions),
            "maximize": "outcome",
            "randomized": True,
        }
        frame = pl.DataFrame({**contexts, **actions, "outcome": outcome}, nan_to_null=True)
        return frame, problem | {"minimize": f"{self.cost_sql} AS cost"} | self.settings

    def benefit(self, contexts: Columns, actions: Columns) -> Any:
        return sum(part.benefit(contexts, actions) for part in self.parts)

    def truth(self, contexts: Columns, actions: Columns) -> tuple[float, float]:
        """A policy's mean benefit and cost."""
        cost = sum(part.cost(actions) for part in self.parts)
        return float(np.mean(self.benefit(contexts, actions))), float(np.mean(cost))

    @property
    def largest_cost(self) -> float:
        return sum(max(float(part.cost(option)) for option in part.options) for part in self.parts)

    def best_front(self, contexts: Columns, targeted: bool = True) -> np.ndarray:
        """(points, 2) benefits and costs of each row's best action at many prices, or of constant actions."""
        prices = np.append(0, np.geomspace(0.003, 100, 400))
        points = np.zeros((len(prices) if targeted else 1, 2))
        for part in self.parts:
            benefits = np.array([part.benefit(contexts, option) for option in part.options])
            costs = np.array([float(part.cost(option)) for option in part.options])
            if targeted:
                for point, price in zip(points, prices, strict=True):
                    best = (benefits - price * costs[:, None]).argmax(axis=0)
                    point += np.take_along_axis(benefits, best[None], 0).mean(), costs[best].mean()
            else:
                points = _front(
                    (points[:, None] + np.column_stack([benefits.mean(axis=1), costs])).reshape(-1, 2)
                )
        if targeted:
            # Between two prices, any share of the rows can take the dearer action.
            costs = np.linspace(0, points[0, 1], 5000)
            return np.column_stack([np.interp(costs, points[::-1, 1], points[::-1, 0]), costs])
        return points

    def hypervolume(self, points: np.ndarray) -> float:
        """Against the benefit of no action and the largest cost."""
        front = _front(np.asarray(points))
        return float(np.maximum(front[:, 0], 0) @ np.diff(np.append(front[:, 1], self.largest_cost)))


def _front(points: np.ndarray) -> np.ndarray:
    ordered = points[np.lexsort((-points[:, 0], points[:, 1]))]
    return ordered[ordered[:, 0] > np.maximum.accumulate(np.append(-np.inf, ordered[:-1, 0]))]


def _grid(**values: Any) -> list[Columns]:
    return [dict(zip(values, map(np.asarray, option), strict=True)) for option in product(*values.values())]


def _normals(count: int) -> Callable[[Generator, int], Columns]:
    return lambda rng, rows: {f"x{index}": rng.standard_normal(rows) for index in range(count)}


def _sigmoid(values: Any) -> Any:
    return 1 / (1 + np.exp(-values))


def _dose(index: int) -> Part:
    name = f"dose{index}"

    def benefit(x: Columns, a: Columns) -> Any:
        need = 2 * _sigmoid(2 * x[f"x{index}"] + x[f"x{index + 4}"])
        return need * (1 - np.exp(-2.5 * a[name])) - (0.9 + 0.3 * np.tanh(x["x8"])) * a[name]

    return Part(_grid(**{name: np.linspace(0, 1, 51)}), benefit, lambda a: a[name])


def _customers(rng: Generator, rows: int) -> Columns:
    return {
        "age": rng.integers(18, 80, rows),
        "income": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(10.5, 0.6, rows)),
        "region": rng.choice(["north", "south", "east", "west", "islands"], rows),
        "member": rng.random(rows) < 0.4,
        "visits": rng.poisson(4, rows),
        "score": rng.random(rows),
    }


_OFFERS = {"none": 0, "letter": 1, "voucher": 2, "call": 3, "visit": 5}


def _offer_benefit(x: Columns, a: Columns) -> Any:
    effects = {
        "letter": np.where(x["age"] > 55, 1.5, -0.3),
        "voucher": np.where(np.nan_to_num(x["income"], nan=1e5) < 30_000, 2.5, 0) - 0.8 * x["member"],
        "call": np.where(np.isin(x["region"], ["north", "islands"]), 3 * x["score"], -0.5),
        "visit": np.where(x["member"] & (x["visits"] >= 5), 4, -0.5),
    }
    return sum((a["offer"] == offer) * effect for offer, effect in effects.items())


def _service_benefit(x: Columns, a: Columns) -> Any:
    reach = np.where(a["channel"] == "phone", (x["age"] - 30) / 25, (65 - x["age"]) / 25)
    return reach * np.sqrt(a["sessions"]) - 0.1 * a["sessions"] * ~x["member"]


def _threshold_benefit(x: Columns, a: Columns) -> Any:
    needed = 50 + 22 * np.sin(1.5 * x["x0"]) + 8 * x["x1"]
    worth = 4 * _sigmoid(2 * x["x2"] * x["x3"] + x["x4"])
    return worth * (_sigmoid((a["amount"] - needed) / 8) - _sigmoid(-needed / 8)) - 0.02 * a["amount"]


def _allocation_benefit(x: Columns, a: Columns) -> Any:
    returns = {
        "search": 1 + 1.5 * x["x0"],
        "social": 1 - 1.5 * x["x0"] + x["x1"],
        "video": 0.5 + 2 * np.tanh(x["x2"]),
    }
    return sum(rate * np.log1p(a[channel] / 40) for channel, rate in returns.items())


_CHANNELS = ("search", "social", "video")
_SHARES = [
    option | {"unspent": 100 - sum(option.values())}
    for option in _grid(**dict.fromkeys(_CHANNELS, range(0, 101, 5)))
    if sum(option.values()) <= 100
]

FRONT_WORLDS = {
    "four doses": FrontWorld(
        _normals(10),
        lambda rng, rows: {f"dose{index}": rng.random(rows) for index in range(4)},
        lambda x: np.sin(2 * x["x0"]) + x["x9"] + x["x1"] * x["x2"] / 2,
        [_dose(index) for index in range(4)],
        "dose0 + dose1 + dose2 + dose3",
        noise=0.5,
    ),
    "five offers": FrontWorld(
        _customers,
        lambda rng, rows: {"offer": rng.choice(list(_OFFERS), rows)},
        lambda x: x["age"] / 30 + 2 * x["member"] + np.sqrt(x["visits"]),
        [
            Part(
                _grid(offer=_OFFERS),
                _offer_benefit,
                lambda a: sum((a["offer"] == k) * v for k, v in _OFFERS.items()),
            )
        ],
        f"CASE offer {' '.join(f'WHEN {offer!r} THEN {cost}' for offer, cost in _OFFERS.items())} END",
        noise=1.0,
    ),
    "mixed kinds": FrontWorld(
        _customers,
        lambda rng, rows: {
            "sessions": rng.choice([0, 1, 2, 4], rows),
            "channel": rng.choice(["app", "phone"], rows),
            "discount": rng.uniform(0, 30, rows),
        },
        lambda x: 3 * x["score"] ** 2 + (x["region"] == "south"),
        [
            Part(
                _grid(sessions=[0, 1, 2, 4], channel=["app", "phone"]),
                _service_benefit,
                lambda a: a["sessions"],
            ),
            Part(
                _grid(discount=np.linspace(0, 30, 61)),
                lambda x, a: (5 * x["score"] - 2) * np.tanh(a["discount"] / 15),
                lambda a: a["discount"] / 10,
            ),
        ],
        "sessions + discount / 10",
        noise=1.0,
    ),
    "threshold": FrontWorld(
        _normals(8),
        lambda rng, rows: {"amount": rng.integers(0, 101, rows)},
        lambda x: x["x5"] + np.abs(x["x0"]),
        [Part(_grid(amount=range(101)), _threshold_benefit, lambda a: a["amount"] / 25)],
        "amount / 25",
        noise=0.5,
    ),
    "budget shares": FrontWorld(
        _normals(6),
        lambda rng, rows: dict(
            zip((*_CHANNELS, "unspent"), 100 * rng.dirichlet([0.6] * 4, rows).T, strict=True)
        ),
        lambda x: x["x3"] + x["x0"] ** 2 / 2,
        [Part(_SHARES, _allocation_benefit, lambda a: (100 - a["unspent"]) / 50)],
        "(100 - unspent) / 50",
        noise=0.5,
        settings={"mixtures": ["search,social,video,unspent=100"]},
    ),
}
