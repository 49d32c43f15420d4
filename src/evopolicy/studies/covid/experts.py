"""The experts that RHEA starts from.

The entries of the Pandemic Response Challenge are not public, so these are stand-ins: short rules of
the kinds that were proposed. Any prescription file in the contest's format can join them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from evopolicy.experts.distillation import distil
from evopolicy.judges.rollout import Rollout, roll_out
from evopolicy.policies.timed_policy import Window
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.studies.covid.course import BURDENS, COSTS, GENOME, STRICTNESS, Epidemics, burden_of
from evopolicy.studies.covid.interventions import MAXIMA, NAMES, SPACE

Rule: TypeAlias = Callable[[Array], Array]
"""From a prescriptor's inputs (inputs, rows) to shares of the highest levels, (interventions or 1, rows or 1)."""

GREEDY = tuple(f"blind greedy {index}" for index in range(10))
_PACKAGES = {
    "schools and workplaces": ("C1", "C2"),
    "test, trace and mask": ("H1", "H2", "H3", "H6"),
    "no crowds or travel": ("C3", "C4", "C7", "C8"),
    "lockdown": ("C1", "C2", "C3", "C4", "C5", "C6", "C7"),
}
_LESSON_ROWS = 24_000


def blind_greedy(index: int, costs: Array) -> Array:
    """(interventions, places) whether each is among the index + 1 cheapest."""
    return costs.argsort(axis=0, kind="stable").argsort(axis=0) <= index


def _greedy(index: int, seen: Array) -> Array:
    return blind_greedy(index, seen[COSTS])


def _constant(shares: Array, seen: Array) -> Array:
    return shares[:, None]


def _above(cases: float, strict: float, seen: Array) -> Array:
    return strict * (seen[BURDENS][-1:] > burden_of(cases))


def _in_proportion(full_at: float, seen: Array) -> Array:
    return np.clip(1 + (seen[BURDENS][-1:] - burden_of(full_at)) / 1.5, 0, 1)


def _while_rising(strict: float, seen: Array) -> Array:
    return strict * (seen[BURDENS][-1:] > seen[BURDENS][-8])


def _cycle(on: int, off: int, seen: Array) -> Array:
    """With no clock to read, a cycle is strict unless it was strict between `on` and `off` days ago."""
    return seen[STRICTNESS][::-1][on - 1 : off].max(axis=0, keepdims=True) < 0.9


def _easing(seen: Array) -> Array:
    return np.clip((seen[STRICTNESS][-14:-13] + 1) / 2 - 0.2, 0, 1)


def _worth_it(worth: Array, price: float, seen: Array) -> Array:
    return worth[:, None] > price * (seen[COSTS] + 1)


def stand_ins(effects: Array) -> dict[str, Rule]:
    """`effects` (interventions,) is each one's share of cases averted: entrants could ask the predictor too."""
    worth = effects / MAXIMA / max((effects / MAXIMA).max(), 1e-9)
    rules: dict[str, Rule] = {name: partial(_greedy, index) for index, name in enumerate(GREEDY)}
    rules |= {
        f"constant {share:.0%}": partial(_constant, np.array([share])) for share in (0, 0.3, 0.5, 0.7, 1)
    }
    for name, codes in _PACKAGES.items():
        rules[name] = partial(_constant, np.array([own[:2] in codes for own in NAMES]))
    for cases, strict in ((1, 0.5), (5, 0.5), (5, 1), (20, 0.7), (20, 1), (60, 1)):
        rules[f"{strict:.0%} above {cases} per 100,000"] = partial(_above, cases, strict)
    rules |= {f"in proportion, full at {cases}": partial(_in_proportion, cases) for cases in (20, 100)}
    rules |= {f"{strict:.0%} while rising": partial(_while_rising, strict) for strict in (0.5, 1)}
    rules |= {
        f"{on} days on, {off} off": partial(_cycle, on, off)
        for on, off in ((2, 5), (4, 10), (7, 7), (14, 14))
    }
    rules |= {f"value for cost above {price:g}": partial(_worth_it, worth, price) for price in (0.05, 0.3, 1)}
    return rules | {"easing every fortnight": _easing}


def _answer(rule: Rule, seen: Array) -> Array:
    return np.broadcast_to(np.round(rule(seen) * MAXIMA[:, None]), (len(NAMES), seen.shape[1]))


@dataclass(frozen=True)
class Experts:
    rules: Mapping[str, Rule]
    plans: Mapping[str, Array]  # from files, each (days, interventions, places)

    @property
    def names(self) -> list[str]:
        return [*self.rules, *self.plans]

    def act(self, window: Window) -> Array:
        ruled = (
            _answer(rule, window.inputs(index, window.step)) for index, rule in enumerate(self.rules.values())
        )
        return np.array([*ruled, *(plan[window.step] for plan in self.plans.values())], np.float32)

    def roll_out(self, course: Epidemics) -> Rollout:
        return roll_out(course, self.act, len(self.names))

    def distil(self, rollout: Rollout, rng: Generator) -> Population:
        """A network for each. Rules are asked about every expert's days; a file knows only its own."""
        experts, days, _, places = rollout.actions.shape
        visits = [
            (own, int(rng.integers(days)))
            for own in range(experts)
            for _ in range(_LESSON_ROWS // experts // 8)
        ]
        whose = np.repeat([own for own, _ in visits], 8)
        chosen = rng.integers(places, size=(len(visits), 8))
        seen = np.hstack(
            [rollout.window.inputs(*visit)[:, some] for visit, some in zip(visits, chosen, strict=True)]
        )
        taken = np.hstack(
            [rollout.actions[visit][:, some] for visit, some in zip(visits, chosen, strict=True)]
        )
        answers = [*(_answer(rule, seen) for rule in self.rules.values()), *[taken] * len(self.plans)]
        stakes = np.where(np.arange(experts)[:, None] == whose, experts, 0) / 2
        stakes[: len(self.rules)] += 0.5
        return distil(GENOME, SPACE, seen, np.array(answers, np.float32), rng, stakes)
