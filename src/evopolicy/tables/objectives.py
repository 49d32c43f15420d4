"""Objectives, the targets that must be predicted for them, and limits on their means."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError, listed, unknown
from evopolicy.runs.record import Array, Record
from evopolicy.tables.evaluation import numbers
from evopolicy.tables.expressions import CONSTANT, Tree, columns_of, from_sql, linear_terms, to_sql
from evopolicy.tables.problem import Sense

_LIMIT = re.compile(
    r"(.+?)\s*([<>])=?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)", re.IGNORECASE | re.DOTALL
)


class Objective(Record):
    """A sum of targets, each times a coefficient that follows from context and action.

    A target is an outcome column or, since f(mean) is not mean(f), the part of the expression that
    is not linear in its outcomes, computed for each row before it is predicted.
    """

    name: str
    sense: Sense
    sql: str
    terms: dict[str, str]  # target, or CONSTANT, to coefficient; all as SQL

    @classmethod
    def of(cls, name: str, sense: Sense, tree: Tree, known: Collection[str]) -> Objective:
        """`known` holds the context and action columns; any other column is an outcome."""
        outcomes = [column for column in columns_of(tree) if column not in known]
        terms = {target: to_sql(coefficient) for target, coefficient in linear_terms(tree, outcomes).items()}
        return cls(name=name, sense=sense, sql=to_sql(tree), terms=terms)

    @property
    def sign(self) -> float:
        """What turns it into something to minimise."""
        return -1.0 if self.sense == "maximize" else 1.0

    @property
    def targets(self) -> list[str]:
        return [target for target in self.terms if target != CONSTANT]

    def combine(self, values: pl.DataFrame, targets: Mapping[str, Array]) -> Array:
        """(rows,) from the rows' contexts and actions, and each target's value on them."""
        total = np.zeros(len(values))
        for target, coefficient in self.terms.items():
            factor = 1.0 if coefficient == "1" else numbers(from_sql(coefficient), values)
            total += factor if target == CONSTANT else factor * targets[target]
        return total


class Limit(Record):
    text: str
    objective: int
    at_most: bool
    bound: float

    @classmethod
    def parse(cls, text: str, objectives: Sequence[Objective]) -> Limit:
        names = [objective.name for objective in objectives]
        parts = _LIMIT.fullmatch(text.strip())
        if not parts:
            raise InputError(f'Cannot read the limit {text!r}. Write it as "{names[-1]} <= 0.3" or with >=.')
        name = parts[1] if parts[1] in names else parts[1].strip('"')
        if name not in names:
            raise InputError(f"{unknown('objective', name, names)} A limit bounds an objective's mean.")
        bound = float(parts[3]) / (100 if parts[4] else 1)
        return cls(text=text.strip(), objective=names.index(name), at_most=parts[2] == "<", bound=bound)

    @property
    def sign(self) -> float:
        return 1.0 if self.at_most else -1.0

    def excess(self, means: Array) -> Array:
        """By how much means (..., objectives) break it; 0 where they keep it, rounding error aside."""
        over = (means[..., self.objective] - self.bound) * self.sign
        return np.where(over <= 1e-12 * abs(self.bound), 0.0, over)


class Goals(Record):
    objectives: tuple[Objective, ...]
    limits: tuple[Limit, ...] = ()

    @property
    def names(self) -> list[str]:
        return [objective.name for objective in self.objectives]

    @property
    def signs(self) -> Array:
        return np.array([objective.sign for objective in self.objectives])

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(target for objective in self.objectives for target in objective.targets))

    @property
    def main(self) -> int:
        """The first objective that holds an outcome."""
        return next((index for index, objective in enumerate(self.objectives) if objective.targets), 0)

    def observed(self, values: pl.DataFrame, targets: Mapping[str, Array]) -> Array:
        """(objectives, rows)."""
        return np.array([objective.combine(values, targets) for objective in self.objectives])

    def overshoots(self, means: Array) -> Array:
        """(..., limits) how far means (..., objectives) lie beyond each limit; below 0 where they have room."""
        beyond = [(means[..., limit.objective] - limit.bound) * limit.sign for limit in self.limits]
        return np.stack(beyond, axis=-1) if beyond else means[..., :0]

    def violation(self, means: Array) -> Array:
        """The limits' summed excess for means (..., objectives), each relative to its bound."""
        total = np.zeros(means.shape[:-1])
        for limit in self.limits:
            total += limit.excess(means) / (abs(limit.bound) or 1.0)
        return total

    @property
    def target_names(self) -> dict[str, str]:
        return {target: self._name_of(target) for target in self.targets}

    def _name_of(self, target: str) -> str:
        """An outcome's own name; for a computed target, that of an objective that is nothing else."""
        tree = from_sql(target)
        if isinstance(tree, exp.Column):
            return tree.name
        whole = (objective.name for objective in self.objectives if objective.terms == {target: "1"})
        return next(whole, target.replace('"', ""))


def state_goals(objectives: Sequence[Objective], limits: Sequence[str]) -> Goals:
    names = [objective.name for objective in objectives]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"Two objectives are called {listed(repeated)}. Drop one, or rename it with AS.")
    return Goals(objectives=tuple(objectives), limits=tuple(Limit.parse(text, objectives) for text in limits))
