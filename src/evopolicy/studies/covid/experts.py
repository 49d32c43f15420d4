"""The experts that RHEA starts from.

The entries of the Pandemic Response Challenge are not public, so these are stand-ins: short rules of
the kinds that were proposed. Any prescription file in the contest's format can join them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from evopolicy.judges.rollout import Rollout
from evopolicy.policies.timed_policy import Window
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.studies.covid.course import BURDENS, COSTS, GENOME, STRICTNESS, burden_of
from evopolicy.studies.covid.history import MAXIMA, NAMES, SPACE

type Rule = Callable[[Array], Array]
"""From a prescriptor's inputs (inputs, rows) to shares of the highest levels, (interventions or 1, rows or 1)."""

GREEDY = tuple(f"blind greedy {index}" for index in range(10))
_PACKAGES = {
    "schools and workplaces": ("C1", "C2"),
    "test, trace and mask": ("H1", "H2", "H3", "H6"),
    "no crowds or travel": ("C3", "C4", "C7", "C8"),
    "lockdown": ("C1", "C2", "C3", "C4", "C5", "C6", "C7"),
}
_TRAINING_ROWS, _PLACES_A_VISIT = 24_000, 8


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


def _value_for_cost(value: Array, price: float, seen: Array) -> Array:
    return value[:, None] > price * (seen[COSTS] + 1)


def stand_ins(effects: Array) -> dict[str, Rule]:
    """`effects` (interventions,) is each one's share of cases averted: entrants could ask the predictor too."""
    value = effects / MAXIMA / max((effects / MAXIMA).max(), 1e-9)
    rules: dict[str, Rule] = {name: partial(_greedy, index) for index, name in enumerate(GREEDY)}
    for share in (0, 0.3, 0.5, 0.7, 1):
        rules[f"constant {share:.0%}"] = partial(_constant, np.array([share]))
    for name, codes in _PACKAGES.items():
        rules[name] = partial(_constant, np.array([measure[:2] in codes for measure in NAMES]))
    for cases, strict in ((1, 0.5), (5, 0.5), (5, 1), (20, 0.7), (20, 1), (60, 1)):
        rules[f"{strict:.0%} above {cases} per 100,000"] = partial(_above, cases, strict)
    rules |= {f"in proportion, full at {cases}": partial(_in_proportion, cases) for cases in (20, 100)}
    rules |= {f"{strict:.0%} while rising": partial(_while_rising, strict) for strict in (0.5, 1)}
    for on, off in ((2, 5), (4, 10), (7, 7), (14, 14)):
        rules[f"{on} days on, {off} off"] = partial(_cycle, on, off)
    rules |= {
        f"value for cost above {price:g}": partial(_value_for_cost, value, price) for price in (0.05, 0.3, 1)
    }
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
        rules = enumerate(self.rules.values())
        ruled = (_answer(rule, window.inputs(index, window.step)) for index, rule in rules)
        return np.array([*ruled, *(plan[window.step] for plan in self.plans.values())], np.float32)

    def distil(self, rollout: Rollout, rng: Generator) -> Population:
        """A network for each. Rules are asked about every expert's days; a file knows only its own."""
        from evopolicy.experts.distillation import distil

        experts, days, _, places = rollout.actions.shape
        visited = np.repeat(range(experts), _TRAINING_ROWS // experts // _PLACES_A_VISIT)
        visits = [(expert, int(rng.integers(days))) for expert in visited]
        drawn = list(zip(visits, rng.integers(places, size=(len(visits), _PLACES_A_VISIT)), strict=True))
        seen = np.hstack([rollout.window.inputs(*visit)[:, chosen] for visit, chosen in drawn])
        taken = np.hstack([rollout.actions[visit][:, chosen] for visit, chosen in drawn])
        answers = [*(_answer(rule, seen) for rule in self.rules.values()), *[taken] * len(self.plans)]
        stakes = np.where(np.arange(experts)[:, None] == visited.repeat(_PLACES_A_VISIT), experts, 0) / 2
        stakes[: len(self.rules)] += 0.5
        return distil(GENOME, SPACE, seen, np.array(answers, np.float32), rng, stakes)
