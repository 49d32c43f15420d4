"""A policy as rule sets of growing size, and what each gives up."""

from typing import Any

import numpy as np

from evopolicy.experts.imitation.guarded import Prescribed
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.grammar import AMONG, Condition, Operand, RuleSet
from evopolicy.genomes.rules.text import MOST_LISTED, Line, as_text, list_lines, range_of
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.runs.record import Array, Record


class Written(Record):
    """One rule set, measured on rows that it was not evolved on."""

    size: int  # how often it names a column
    rules: int  # not counting the last line of each list
    lists: tuple[tuple[Line, ...], ...]
    fidelity: float
    means: dict[str, float] | None  # each objective's predicted mean, or a task's fitness
    given_up: dict[str, float] | None  # how much worse each is than under the policy itself

    def text(self, rows: str = "rows") -> str:
        return as_text(self.lists, rows)


class Rules(Record):
    """`front` runs from the smallest rule set to the most faithful; `chosen` is a place in it."""

    of: str  # the policy or expert
    against: str | None = None  # if given, the rules only say where `of` departs from this one
    rows: str = "rows"  # or steps
    means: dict[str, float] | None  # of the policy itself
    front: tuple[Written, ...]
    chosen: int
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> Written:
        return self.front[self.chosen]

    @property
    def text(self) -> str:
        return self.best.text(self.rows)

    def summary(self) -> dict[str, Any]:
        """JSON values: the chosen rule set's own fields and text, then the front."""
        front = [each.model_dump(mode="json") | {"text": each.text(self.rows)} for each in self.front]
        return {
            "of": self.of,
            "against": self.against,
            **front[self.chosen],
            "notes": [*self.notes],
            "front": front,
        }

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


def measured_lines(
    rule_set: RuleSet,
    coverage: Coverage,
    given: Prescribed | None = None,
    rows: slice = slice(None),
    guarded_by: Coverage | None = None,
) -> tuple[tuple[Line, ...], ...]:
    """With the share of `rows` that each rule decides, and what is `given` where its word does not stand.

    `guarded_by` has the same rows in all the columns that the guard reads, which may tell who gets what.
    """
    lists, vocabulary = [], coverage.vocabulary
    at_an_end = (coverage.actions([rule_set]) == vocabulary.space.bounds[:, :, None]).max(axis=0)
    for own in rule_set:
        decided, actions = coverage.deciders(own) == np.arange(len(own.rules))[:, None], list(own.actions)
        wishes = {
            (place, action)
            for place, its in enumerate(decided)
            for action in actions
            if given and 2 * given.moved[action, its].sum() > its.sum()
        }
        lines = list_lines(own, vocabulary, wishes)
        for place, its in enumerate(decided, len(lines) - len(own.rules)):
            lost = given and its & given.moved[actions].any(axis=0)
            lines[place] = Line(
                text=lines[place].text,
                share=float(its[rows].mean()),
                overridden=None if lost is None else float(lost[rows].mean()),
                instead=_instead(given, actions, its, guarded_by or coverage) if given else "",
                note=lines[place].note if at_an_end[actions][:, its].any() else "",
            )
        lists.append(tuple(lines))
    return tuple(lists)


def _instead(given: Prescribed, actions: list[int], decided: Array, coverage: Coverage) -> str:
    feasible = decided & (given.statuses != INFEASIBLE)
    moved = [action for action in actions if given.moved[action, feasible].any()]
    rows = feasible & given.moved[moved].any(axis=0)
    parts = _by_label(moved, given.actions[moved], rows, feasible, coverage) if moved else []
    return "; or ".join(parts + ["nothing feasible"] * bool((decided != feasible).any()))


def _by_label(actions: list[int], taken: Array, rows: Array, decided: Array, coverage: Coverage) -> list[str]:
    """What `rows` get, and for which labels if one column tells that of all the `decided` rows."""
    vocabulary = coverage.vocabulary
    combinations, combination = np.unique(taken[:, rows], axis=1, return_inverse=True)
    for column, labels in enumerate(coverage.values if combinations.shape[1] <= MOST_LISTED else ()):
        if not vocabulary.columns[column].keys or not (labels[rows] >= 0).all():
            continue
        sets = [np.unique(labels[rows][combination.ravel() == each]) for each in range(combinations.shape[1])]
        if sum(np.isin(labels[decided], own).sum() for own in sets) == rows.sum():
            whom = (
                Condition(Operand(column), AMONG, labels=sum(1 << int(bit) for bit in own)) for own in sets
            )
            return [range_of(actions, own[:, None], vocabulary, next(whom)) for own in combinations.T]
    return [range_of(actions, taken[:, rows], vocabulary)]


def as_front(rules: Rules) -> Rules:
    """By size, with only the chosen one and those that are more faithful than every smaller one."""
    kept: list[Written] = []
    for each in sorted(rules.front, key=lambda each: (each.size, each is not rules.best, -each.fidelity)):
        new_size = not kept or each.size > kept[-1].size
        if each is rules.best or (new_size and all(each.fidelity > other.fidelity for other in kept)):
            kept.append(each)
    return rules.model_copy(update={"front": tuple(kept), "chosen": kept.index(rules.best)})
