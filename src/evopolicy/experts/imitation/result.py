"""A policy as rule sets of growing size, and what each gives up."""

from collections.abc import Mapping, Sequence
from typing import Any

from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.genomes.rules.text import Line, as_text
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
        heading = {"of": self.of, "against": self.against}
        return heading | front[self.chosen] | {"notes": [*self.notes], "front": front}

    def noting(self, *notes: str) -> Rules:
        return self.model_copy(update={"notes": (*self.notes, *notes)})

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


def measured(
    of: str,
    rule_sets: Sequence[RuleSet],
    lines: Sequence[tuple[tuple[Line, ...], ...]],
    fidelities: Array,
    signs: Mapping[str, float],
    means: Array | None,
) -> Rules:
    """With the first chosen. `means` (rule sets + 1, objectives) end with the teacher's; a sign of -1 maximises."""

    def by_name(place: int, given_up: bool = False) -> dict[str, float] | None:
        if means is None:
            return None
        values = (means[place] - means[-1]) * list(signs.values()) + 0.0 if given_up else means[place]
        return dict(zip(signs, values.tolist(), strict=True))

    front = (
        Written(
            size=size_of(rule_set),
            rules=sum(len(rule_list.rules) - 1 for rule_list in rule_set),
            lists=lines[place],
            fidelity=float(fidelities[place]),
            means=by_name(place),
            given_up=by_name(place, given_up=True),
        )
        for place, rule_set in enumerate(rule_sets)
    )
    return Rules(of=of, means=by_name(-1), front=tuple(front), chosen=0)


def as_front(rules: Rules) -> Rules:
    """By size, with only the chosen one and those that are more faithful than every smaller one."""
    kept: list[Written] = []
    for each in sorted(rules.front, key=lambda each: (each.size, each is not rules.best, -each.fidelity)):
        new_size = not kept or each.size > kept[-1].size
        if each is rules.best or (new_size and all(each.fidelity > other.fidelity for other in kept)):
            kept.append(each)
    return rules.model_copy(update={"front": tuple(kept), "chosen": kept.index(rules.best)})
