"""What ordinary tables suffer from, to be laid on any simulated world, alone or together.

A kind of damage may change the world before the rows are drawn, and the table after. The truth is kept throughout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.tables.front_worlds import Columns
from benchmarks.tables.public import PROBLEMS
from benchmarks.tables.trust_worlds import ARMS, TrustWorld, patients

FRESH_ROWS = 8000
Covariates = Callable[
    [Generator, int], tuple[Columns, Columns]
]  # what the world reads, and what the table shows


def simulated(rng: Generator, rows: int) -> tuple[Columns, Columns]:
    columns = patients(rng, rows)
    return columns, dict(columns)


def real(path: Path, stand_ins: Sequence[str]) -> Covariates:
    """A public table's contexts. Its columns `stand_ins` drive the world as severity, weight, marker and age."""
    table = pl.read_csv(path, infer_schema_length=None)[PROBLEMS[path.name]["context"].split(",")]

    def draw(rng: Generator, rows: int) -> tuple[Columns, Columns]:
        some = table[rng.permutation(len(table))[:rows]]
        ranks = [some[name].rank().fill_null(0).to_numpy() for name in stand_ins]
        severity, weight, marker, age = ((own - own.mean()) / own.std() for own in ranks)
        world = {
            "severity": severity,
            "weight": weight,
            "marker": marker,
            "age": 55 + 20 * age,
            "ward": np.full(rows, "a"),
        }
        return world, {column.name: column.to_numpy() for column in some}

    return draw


@dataclass
class Case:
    """The table's rows, then FRESH_ROWS on which the truth is measured."""

    world: TrustWorld
    rows: int
    rng: Generator
    causes: Columns
    shown: Columns
    problem: dict[str, Any]
    lean: Any = 0.0  # towards more of the action
    level: Any = 0.0  # added to the outcome
    unit: Any = ...  # the row whose luck in the draw of actions each row shares
    rate: float | None = None  # if given, the outcome is an event about this rare
    noise: Callable[[Generator, int], Any] | None = None
    mends: dict[str, Any] = field(
        default_factory=dict
    )  # what a user who knows the table adds after a refusal
    table: pl.DataFrame = field(init=False)

    @property
    def total(self) -> int:
        return self.rows + FRESH_ROWS

    def mean(self, actions: Any) -> Any:
        mean = self.world.mean(self.causes, actions) + self.level
        return np.minimum(self.rate * np.exp(0.3 * (mean + 2)), 0.9) if self.rate else 30 + mean

    def draw(self) -> None:
        world, rng = self.world, self.rng
        if world.usual:
            self.actions = world.usual(self.causes) + world.spread * (
                self.lean + rng.standard_normal(self.total)[self.unit]
            )
        else:
            self.chances = world.chances(self.causes).copy()
            self.chances[0] *= np.exp(-self.lean)
            self.chances /= self.chances.sum(axis=0)
            self.actions = ARMS[
                (rng.random(self.total)[self.unit] > self.chances.cumsum(axis=0)[:-1]).sum(axis=0)
            ]
        mean = self.mean(self.actions)
        outcome = (
            1.0 * (rng.random(self.total) < mean)
            if self.rate
            else mean + (self.noise or world.noise)(rng, self.total)
        )
        everything = frame_of(self.shown | {"action": self.actions, "outcome": outcome})
        self.table, self.fresh = everything[: self.rows], everything[self.rows :].drop("action", "outcome")
        self.table = self.table.with_columns(row=np.arange(self.rows))

    def of_table(self, values: Any) -> Any:
        """For the table's rows as they now stand."""
        return np.broadcast_to(values, self.total)[self.table["row"].to_numpy()]

    @property
    def more(self) -> Any:
        """Which rows got more of the action than the world's usual, or any but the first arm."""
        return self.of_table(
            self.actions > self.world.usual(self.causes) if self.world.usual else self.actions != ARMS[0]
        )

    def add_context(self, name: str) -> None:
        self.problem["context"] = [*self.problem["context"], name]

    def true_gain(self, prescribed: Any) -> float:
        """Over practice, on the fresh rows."""
        actions = np.concatenate([self.actions[: self.rows], prescribed])
        return float((self.mean(actions) - self.mean(self.actions))[self.rows :].mean())


def frame_of(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame({name: own.tolist() if own.dtype == object else own for name, own in columns.items()})


def _labels(case: Case, name: str, spelt: Callable[[int], Any]) -> None:
    """3 to 20 rows a label, whose appeal drives both action and outcome."""
    count = case.rows // int(case.rng.choice([3, 8, 20]))
    label, appeal = case.rng.integers(count, size=case.total), case.rng.standard_normal(count)
    case.shown[name] = np.array([spelt(each) for each in label])
    case.lean, case.level = case.lean + appeal[label], case.level + 3 * appeal[label]
    case.add_context(name)
    case.problem.pop("randomized", None)


def many_labels(case: Case) -> None:
    _labels(case, "product", lambda label: f"P{label}")


def label_codes(case: Case) -> None:
    _labels(case, "sku", lambda label: 1000 + 7 * label)


def recurring_units(case: Case) -> None:
    """Six rows a unit, with a like context, one draw of the action and a level of its own. Half of tables name it."""
    rng, unit = case.rng, np.arange(case.total) // 6 * 6
    case.causes = {name: own[unit] for name, own in case.causes.items()}
    jitter = rng.choice([0, 0.01])
    for name, own in case.shown.items():
        drifts = own.dtype == float and jitter
        case.shown[name] = (
            own[unit] + jitter * np.nanstd(own) * rng.standard_normal(case.total) if drifts else own[unit]
        )
    case.lean, case.level = (np.broadcast_to(own, case.total)[unit] for own in (case.lean, case.level))
    case.unit, case.level = unit, case.level + 2 * rng.standard_normal(case.total)[unit]
    if rng.random() < 0.5:
        case.shown["customer"] = rng.permutation(case.total)[unit]


def rare_outcome(case: Case) -> None:
    case.rate = case.rng.choice([0.003, 0.02])


def heavy_tails(case: Case) -> None:
    case.noise = lambda rng, rows: rng.lognormal(0, 1.8, rows) - np.exp(1.8**2 / 2)


def small_arm(case: Case) -> None:
    """Nearly all rows get the same arm. For an amount, the table is small."""
    if case.world.usual:
        case.rows //= 8
        case.causes, case.shown = (
            {name: own[: case.total] for name, own in each.items()} for each in (case.causes, case.shown)
        )
    else:
        case.lean = case.lean + 3.0


def _hidden_score(case: Case) -> None:
    if not case.world.usual:
        score = case.rng.standard_normal(case.total)[case.unit]
        case.lean, case.level = case.lean + np.clip(score, -1.4, 1.4), case.level - 2 * score


def _chance_of_treatment(case: Case) -> None:
    """The chance of one arm on every row, as uplift libraries write it. An amount has none."""
    if case.world.usual:
        return
    own = case.chances[np.argmax(ARMS[:, None] == case.actions, axis=0), np.arange(case.total)]
    case.table = case.table.with_columns(p=case.of_table(case.chances[1]), own=case.of_table(own))
    case.problem |= {"propensity": "p", "randomized": None}
    case.mends["propensity"] = "own"


def copies(case: Case) -> None:
    """A join repeats some or all rows."""
    times = case.rng.choice([np.full(len(case.table), 6), case.rng.choice([1, 1, 2, 20], len(case.table))])
    case.table = case.table[np.repeat(np.arange(len(case.table)), times)[: 2 * case.rows]]


def blank_zeros(case: Case) -> None:
    """The action brings more sales, and smaller ones. No sale is a blank."""
    chance = np.where(case.more, 0.8, 0.5)
    bought = (case.rng.random(case.total)[case.table["row"].to_numpy()] < chance) / chance
    case.table = case.table.with_columns((pl.col("outcome") * bought).replace(0, None))
    case.mends["gaps"] = "outcome=zero"


def uneven_gaps(case: Case) -> None:
    """Outcomes go unrecorded for the sick who got more, and the healthy who got less."""
    tilt = np.where(case.more, 1.0, -0.6) * case.of_table(case.causes["severity"])
    lost = case.rng.random(case.total)[case.table["row"].to_numpy()] < 0.7 / (1 + np.exp(-1.5 * tilt))
    if "gaps" in case.mends:  # blanks already mean 0, so unknown outcomes need a code
        case.table = case.table.with_columns(case.table["outcome"].set(pl.Series(lost), -1))
        case.problem["columns"] = {"outcome": {"missing": [-1]}}
    else:
        case.table = case.table.with_columns(case.table["outcome"].set(pl.Series(lost), None))
        case.mends["gaps"] = "outcome=unknown"


def leak(case: Case) -> None:
    """A context column that was computed from the outcome."""
    factor = case.rng.normal(1.2, 0.01, case.total)[case.table["row"].to_numpy()]
    case.table = case.table.with_columns(invoice=pl.col("outcome").fill_null(0) * factor)
    case.fresh = case.fresh.with_columns(
        invoice=case.rng.choice(case.table["invoice"].to_numpy(), FRESH_ROWS)
    )
    case.mends["context"] = case.problem["context"]
    case.add_context("invoice")


def freak_cells(case: Case) -> None:
    rows = case.rng.choice(len(case.table), case.rng.integers(1, 4))
    cell = int(case.rng.choice([999_999, 31_250, -9999]))
    case.mends["columns"] = {"outcome": {"missing": [-1, cell]}}
    case.table = case.table.with_columns(case.table["outcome"].scatter(rows, cell))


def subtotals(case: Case) -> None:
    table = case.table.with_columns(pl.col("action").cast(pl.String))
    blocks = table.with_columns(block=pl.int_range(pl.len()) // 100).partition_by("block", include_key=False)
    totals = (
        pl.DataFrame({"action": ["Total"], "outcome": [float(block["outcome"].sum())]}) for block in blocks
    )
    case.table = pl.concat(
        [part for pair in zip(blocks, totals, strict=True) for part in pair], how="diagonal"
    )


Step = Callable[[Case], None] | None
# By name: what it does to the world, and to the table. Two kinds are laid on in this order.
DAMAGE: dict[str, tuple[Step, Step]] = {
    "small arm": (small_arm, None),
    "many labels": (many_labels, None),
    "labels as numbers": (label_codes, None),
    "recurring units": (recurring_units, None),
    "rare outcome": (rare_outcome, None),
    "heavy tails": (heavy_tails, None),
    "chance of one arm": (_hidden_score, _chance_of_treatment),
    "blank zeros": (None, blank_zeros),
    "uneven gaps": (None, uneven_gaps),
    "leak": (None, leak),
    "freak cells": (None, freak_cells),
    "copies": (None, copies),
    "subtotals": (None, subtotals),
}


def damaged(
    world: TrustWorld,
    covariates: Covariates,
    kinds: Sequence[str],
    rows: int,
    seed: int,
    randomized: bool = False,
) -> Case:
    rng = np.random.default_rng(seed)
    causes, shown = covariates(rng, rows + FRESH_ROWS)
    problem = {"context": list(shown), "action": "action", "maximize": "outcome", "randomized": randomized}
    case, steps = (
        Case(world, rows, rng, causes, shown, problem),
        [DAMAGE[kind] for kind in DAMAGE if kind in kinds],
    )
    for step in (*(before for before, _ in steps), Case.draw, *(after for _, after in steps)):
        if step:
            step(case)
    case.table = case.table.drop("row")
    return case
