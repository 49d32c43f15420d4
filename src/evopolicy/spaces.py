"""The kinds of column and of action.

Inside the library an action is one float64: the number itself, a label's position for choices and
ordered labels, or a fraction of the total for a mixture's share.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from evopolicy.runs.record import Array, Record

type ValueKind = Literal["number", "boolean", "text", "date"]
type ActionKind = Literal["real", "integer", "ordered", "choice", "share"]
type Label = bool | int | float | str


class Reading(Record):
    """How a column's cells become values. It is kept, so that later tables are read the same way."""

    kind: ValueKind
    missing: tuple[str, ...] = ()  # further codes for a gap, as keys
    merge: dict[str, str] = {}  # noqa: RUF012  (key to key)
    day_first: bool | None = None
    decimal_comma: bool | None = None


class Action(Record):
    name: str
    kind: ActionKind
    low: float
    high: float
    span: tuple[float, float]  # what a policy's outputs -1 and 1 stand for; it leaves out far outliers
    # A gated amount has a second output, which switches it to `low` when negative. Costs often make the
    # best amount jump from nothing to a lot, and one smooth output would pass through the useless middle.
    gated: bool = False
    # For ordered actions and choices, level by level:
    levels: tuple[float, ...] = ()  # the number used inside, ascending
    values: tuple[Label, ...] = ()  # the value that expressions see
    labels: tuple[Label, ...] = ()  # as the table spells it

    @property
    def discrete(self) -> bool:
        return bool(self.levels)

    @property
    def outputs(self) -> int:
        """A choice takes the label with the highest output."""
        return len(self.levels) if self.kind == "choice" else 1 + self.gated

    def positions(self, numbers: Array) -> Array:
        """Which level each number is."""
        return np.searchsorted(self.levels, numbers)

    def output_for(self, numbers: Array) -> Array:
        """The policy output that stands for each number. Ordered levels are evenly spaced."""
        if self.kind == "ordered":
            return self.positions(numbers) * 2 / (len(self.levels) - 1) - 1
        return (numbers - self.span[0]) * 2 / (self.span[1] - self.span[0]) - 1

    def describe(self) -> str:
        if not self.discrete:
            return f"{self.kind}, {self.low:.6g} to {self.high:.6g}"
        shown = ", ".join(map(str, self.labels[:12])) + (", ..." if len(self.labels) > 12 else "")
        return f"{'ordered levels' if self.kind == 'ordered' else 'a choice of'} {shown}"


class Mixture(Record):
    """Shares that add up to a fixed number, or to a context column."""

    members: tuple[int, ...]  # positions in the action space
    total: float | str


class ActionSpace(Record):
    actions: tuple[Action, ...]
    mixtures: tuple[Mixture, ...] = ()

    @property
    def names(self) -> list[str]:
        return [action.name for action in self.actions]

    @property
    def outputs(self) -> int:
        return sum(action.outputs for action in self.actions)

    @property
    def first_outputs(self) -> Array:
        """(actions + 1,) where each action's outputs begin."""
        return np.cumsum([0, *(action.outputs for action in self.actions)])

    @property
    def first_levels(self) -> Array:
        """(actions + 1,) where each action's levels begin in a list of all levels."""
        return np.cumsum([0, *(len(action.levels) for action in self.actions)])

    @property
    def discrete(self) -> list[int]:
        return [index for index, action in enumerate(self.actions) if action.discrete]

    @property
    def continuous(self) -> list[int]:
        return [index for index, action in enumerate(self.actions) if not action.discrete]

    @property
    def bounds(self) -> Array:
        """(2, actions)."""
        return np.array([(action.low, action.high) for action in self.actions]).T

    def with_gates(self) -> ActionSpace:
        actions = (
            action.model_copy(update={"gated": action.kind in ("real", "integer")}) for action in self.actions
        )
        return ActionSpace(actions=tuple(actions), mixtures=self.mixtures)

    def combinations(self, numbers: Array, among: Sequence[int]) -> tuple[Array, Array]:
        """The distinct combinations (combinations, among) of some discrete actions, and each row's."""
        code, first = np.zeros(numbers.shape[1], np.int64), np.zeros(1, np.int64)
        for index in among:
            action = self.actions[index]
            code = code * len(action.levels) + action.positions(numbers[index])
            _, first, code = np.unique(code, return_index=True, return_inverse=True)
        return numbers[list(among)][:, first].T, code

    def typical(self, numbers: Array) -> Array:
        """(actions,) the commonest combination of levels, with the median amounts that went with it."""
        code = self.combinations(numbers, self.discrete)[1]
        return np.median(numbers[:, code == np.bincount(code).argmax()], axis=1)

    def outputs_for(self, numbers: Array) -> Array:
        """float32 (..., outputs, rows) that ask for the actions (..., actions, rows)."""
        parts = []
        for index, action in enumerate(self.actions):
            values = numbers[..., index : index + 1, :]
            if action.kind == "choice":
                parts.append(np.where(values == np.array(action.levels)[:, None], 1.0, -1.0))
            else:
                parts.append(action.output_for(values))
                if action.gated:
                    parts.append(np.where(values > action.low, 1.0, -1.0))
        return np.concatenate(parts, axis=-2, dtype=np.float32)
