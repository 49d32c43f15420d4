"""A rule set as text, in the user's own names, labels and units. `parsing` reads it back."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import count

import numpy as np

from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import AMONG, MISSING, Condition, Operand, RuleList, Vocabulary
from evopolicy.genomes.rules.rounding import clean, shortest
from evopolicy.runs.record import Array, Record

KEYWORDS = frozenset(
    {"if", "else", "then", "otherwise", "always", "let", "unchanged", "and", "or", "not", "in", "is", "null"}
    | {"between", "true", "false"}
)
EPOCH = datetime(1970, 1, 1)
_WIDEST_ALIGNED = 72
MOST_LISTED = 3


class Line(Record):
    """One line of a printed rule set. The shares are of all rows, and None for a line that is no rule."""

    text: str
    share: float | None = None  # that this rule decides
    overridden: float | None = None  # where it decides, but the guard or a requirement changes its action
    instead: str = ""  # what is prescribed there
    note: str = ""


def list_lines(
    rule_list: RuleList, vocabulary: Vocabulary, wishes: Collection[tuple[int, int]] = ()
) -> list[Line]:
    """A line for each formula that rules share, then one for each rule.

    `wishes` are (rule, action) where most rows get something else, and are written with ~ for =.
    """
    taken = {column.name.lower() for column in vocabulary.columns}
    free_names = (name for n in count(1) if (name := f"base{n if n > 1 else ''}") not in taken)
    lines, formulas = [], {}
    for formula in rule_list.formulas:
        formulas[formula] = [(term.factor, _name(vocabulary.columns[term.column].name)) for term in formula]
        if sum(rule.then.formula(formula[0].action) == formula for rule in rule_list.rules) > 1:
            lines.append(Line(text=f"LET {(name := next(free_names))} = {_sum(formulas[formula])}"))
            formulas[formula] = [(1.0, name)]
    for place, (conditions, then) in enumerate(rule_list.rules):
        pairs = zip(rule_list.actions, then.numbers, strict=True)
        done = ", ".join(
            _assignment(a, number, formulas.get(then.formula(a)), vocabulary, (place, a) in wishes)
            for a, number in pairs
        )
        computed = (vocabulary.space.actions[a] for a in rule_list.actions if then.formula(a))
        note = ", ".join(
            f"{'rounded, ' * (a.kind == 'integer')}kept within {a.low:.4g} to {a.high:.4g}" for a in computed
        )
        if conditions:
            tests = " AND ".join(_condition(condition, vocabulary) for condition in conditions)
            lines.append(Line(text=f"{'ELSE IF' if place else 'IF'} {tests} THEN {done}", note=note))
        else:
            lines.append(Line(text=f"{'OTHERWISE' if place else 'ALWAYS'} {done}", note=note))
    return lines


def as_text(lists: Sequence[Sequence[Line]], rows: str = "rows") -> str:
    """The lists with a blank line between them, and each line's shares as a comment."""
    lengths = [len(line.text) for lines in lists for line in lines]
    width = max((length for length in lengths if length <= _WIDEST_ALIGNED), default=0)

    def written(line: Line) -> str:
        share = line.share is not None and f"{percent(line.share):>5} of {rows}"
        lost = line.overridden and f"overridden on {percent(line.overridden)}"
        lost = lost and lost + f" with {line.instead}" * bool(line.instead)
        note = ", ".join(part for part in (share, lost, line.note) if part)
        return f"{line.text:<{width}}  # {note}" if note else line.text

    return "\n\n".join("\n".join(map(written, lines)) for lines in lists)


def range_of(
    actions: Sequence[int], taken: Array, vocabulary: Vocabulary, whom: Condition | None = None
) -> str:
    """What some rows get, (actions, rows): each combination if they are few, else each action's values or ends."""
    space = vocabulary.space

    def value(index: int, number: float, digits: int = 8) -> str:
        action, unit = space.actions[index], vocabulary.unit(index)
        if action.kind in ("real", "share"):
            number = clean(shortest(action, number) * unit, digits) / unit
        return _value(index, number, vocabulary)

    def values(index: int, numbers: Array) -> str:
        if len(numbers) <= MOST_LISTED or space.actions[index].kind == "choice":
            return " or ".join(value(index, number) for number in numbers.tolist())
        return " to ".join(value(index, number, 4) for number in numbers[[0, -1]].tolist())

    combinations = np.unique(taken, axis=1).T
    few = len(actions) > 1 and len(combinations) <= MOST_LISTED
    return "; or ".join(
        ", ".join(
            f"{_name(space.actions[index].name)} = {values(index, np.unique(numbers))}"
            for index, numbers in zip(actions, given, strict=True)
        )
        for given in (combinations if few else [taken])
    ) + (f" where {_condition(whom, vocabulary)}" if whom else "")


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def _number(number: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(number + 0.0).removesuffix(".0")


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _quoted(text: str, mark: str) -> str:
    """On one line and without control characters. Reading ignores the same differences."""
    return mark + " ".join(printable(text).split()).replace(mark, mark * 2) + mark


def _name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in KEYWORDS else _quoted(name, '"')


def _operand(operand: Operand, vocabulary: Vocabulary) -> str:
    name = _name(vocabulary.columns[operand.column].name)
    return name + f"[-{operand.lag}]" * (operand.lag > 0) + f"^{operand.power}" * (operand.power > 1)


def _sum(parts: Sequence[tuple[float, str]]) -> str:
    """Of (factor, name); an empty name stands for a constant."""
    text = ""
    for factor, name in parts:
        term = name if name and abs(factor) == 1 else _number(abs(factor)) + f" * {name}" * bool(name)
        text += (" - " if factor < 0 else " + ") + term if text else "-" * (factor < 0) + term
    return text


def _condition(condition: Condition, vocabulary: Vocabulary) -> str:
    column, left = vocabulary.columns[condition.left.column], _operand(condition.left, vocabulary)
    symbol = grammar.SYMBOLS[condition.test]
    if condition.test >= MISSING:
        return f"{left} {symbol}"
    if condition.test >= AMONG:
        chosen = [label for bit, label in enumerate(column.labels) if condition.labels >> bit & 1]
        labels = chosen if column.kind == "boolean" else [_quoted(label, "'") for label in chosen]
        if len(labels) == 1:
            return f"{left} {'=' if condition.test == AMONG else '!='} {labels[0]}"
        return f"{left} {symbol} ({', '.join(labels)})"
    if condition.right:
        parts = [(condition.factor, _operand(condition.right, vocabulary)), (condition.value, "")]
        return f"{left} {symbol} {_sum(parts[: 1 + bool(condition.value)])}"
    if column.kind == "date":
        moment = (EPOCH + timedelta(days=condition.value)).isoformat(" ")
        return f"{left} {symbol} '{moment.removesuffix(' 00:00:00')}'"
    return f"{left} {symbol} {_number(condition.value)}"


def _assignment(
    index: int, number: float, terms: list[tuple[float, str]] | None, vocabulary: Vocabulary, wish: bool
) -> str:
    name = _name(vocabulary.space.actions[index].name)
    if number == grammar.UNCHANGED:
        return f"{name} UNCHANGED"
    constant = [(number, "")] if number else []
    value = _sum(terms + constant) if terms else _value(index, number, vocabulary)
    return f"{name} {'~' if wish else '='} {value}"


def _value(index: int, number: float, vocabulary: Vocabulary) -> str:
    action = vocabulary.space.actions[index]
    if mixture := vocabulary.mixture_of(index):
        return f"{number * vocabulary.unit(index):.12g}" + "%" * isinstance(mixture.total, str)
    if not action.discrete:
        return _number(number)
    label = action.labels[action.levels.index(number)]
    return _quoted(label, "'") if isinstance(label, str) else str(label).lower()
