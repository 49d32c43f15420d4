"""Reading back printed rules, as people edit them. A mistake is reported with its line."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from evopolicy.errors import InputError, check_range, listed, unknown
from evopolicy.genomes.rules import grammar
from evopolicy.genomes.rules.grammar import Addend, Condition, Operand, RuleList, RuleSet, Vocabulary
from evopolicy.genomes.rules.rounding import clean
from evopolicy.genomes.rules.text import EPOCH, KEYWORDS, printable
from evopolicy.genomes.rules.variation import membership
from evopolicy.tables.cells import key_of
from evopolicy.tables.encoding import decoded

type Sum = tuple[list[tuple[float, Operand]], float]
"""Terms (factor, operand), and a constant."""

MOST_BYTES, MOST_RULES = 1_000_000, 5000
MOST_CHARACTERS = 100_000  # of a line
_RESERVED = KEYWORDS - {"true", "false"}  # which are also a boolean's labels

# Word processors and spreadsheets put these in place of what was typed.
_TYPED = {"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "<>": "!=", "==": "=", "=>": ">=", "=<": "<="}
_TYPED |= {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "**": "^"}
_TOKEN = re.compile(
    r"""\s*(?:(?P<comment>\#.*|--\s.*|$)
    |'(?P<label>(?:[^']|'')*)'|[\u2018\u201a](?P<curly_label>[^\u2018\u201a]*?)[\u2018\u2019](?!\w)
    |"(?P<name>(?:[^"]|"")*)"|[\u201c\u201e](?P<curly_name>[^\u201c-\u201e]*)[\u201c\u201d]
    |(?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)(?!\w)
    |(?P<word>\w+)|(?P<symbol><=|>=|!=|<>|==|=>|=<|\*\*|\S))""",
    re.VERBOSE,
)


def read_rules(path: Path, vocabulary: Vocabulary) -> RuleSet:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is not a rules file: it has more than {MOST_BYTES:,} bytes.")
    try:
        text = decoded(content)
    except UnicodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as plain text in UTF-8.") from error
    return parse_rules(text, vocabulary, str(path))


def parse_rules(text: str, vocabulary: Vocabulary, source: str = "the rules") -> RuleSet:
    reader, number = _Reader(vocabulary), 0
    try:
        for place, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
            before, number = number, place
            if (tokens := Tokens(line)).rest:
                reader.read(tokens)
            else:
                number = before
        return reader.finish()
    except InputError as error:
        raise InputError(f"In {source}, line {max(number, 1)}: {error}") from error


class Token(NamedTuple):
    kind: str  # label, name, number, word or symbol
    text: str


def plain(text: object) -> str:
    """What is left of a name or label when case, spacing, curly apostrophes and control characters are ignored."""
    return key_of(printable(str(text)).replace("\u2019", "'"))


def finite(number: float) -> float:
    if not isfinite(number):
        raise InputError("A number is too large.")
    return number


class Tokens:
    """One line of a rules file as words, names, labels, numbers and symbols."""

    def __init__(self, line: str) -> None:
        if len(line) > MOST_CHARACTERS:
            raise InputError(f"It has {len(line):,} characters; the limit is {MOST_CHARACTERS:,}.")
        self.rest: list[Token] = []
        for match in _TOKEN.finditer(line):
            kind = (match.lastgroup or "comment").removeprefix("curly_")
            if kind == "comment":
                break
            text = match[match.lastgroup or 0]
            if kind == "symbol" and text in "'\"":
                raise InputError(f"A quote {text} is not closed.")
            if mark := {"label": "'", "name": '"'}.get(match.lastgroup or ""):
                text = text.replace(mark * 2, mark)
            self.rest.append(Token(kind, _TYPED.get(text, text) if kind == "symbol" else text))

    def accept(self, *phrases: str) -> bool:
        """Take the first of these phrases of keywords or symbols that comes next, if any does."""
        for words in map(str.split, phrases):
            ahead = [text.lower() for kind, text in self.rest[: len(words)] if kind in ("word", "symbol")]
            if ahead == words:
                del self.rest[: len(words)]
                return True
        return False

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.unexpected(word.upper())

    def unexpected(self, wanted: str) -> InputError:
        found = repr(self.rest[0].text) if self.rest else "the end of the line"
        hint = " Write each alternative as a rule of its own." if self.accept("or") else ""
        return InputError(f"Expected {wanted}, but found {found}.{hint}")

    def next_is(self, *kinds: str) -> bool:
        return bool(self.rest) and self.rest[0].kind in kinds

    def number(self) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        if not self.next_is("number"):
            raise self.unexpected("a number")
        return finite(sign * float(self.rest.pop(0).text.replace(",", "")))

    def text(self, what: str) -> str:
        """Something quoted, or a number, or bare words up to the next keyword."""
        if self.next_is("label", "name"):
            return self.rest.pop(0).text
        words = ["-"] if self.accept("-") else []
        while self.next_is("word", "number") and self.rest[0].text.lower() not in _RESERVED:
            words.append(self.rest.pop(0).text)
        if not words:
            raise self.unexpected(what)
        return " ".join(words).replace("- ", "-")

    def one_of(self, what: str, names: Sequence[str]) -> int:
        return position(what, self.text(f"the name of a {what}".replace(" a a", " an a")), names)


def position(what: str, text: str, names: Sequence[str]) -> int:
    """An exact spelling wins."""
    if text in names:
        return names.index(text)
    if plain(text) in (known := [plain(name) for name in names]):
        return known.index(plain(text))
    raise unknown(what, text, names)


class _Reader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.space = vocabulary, vocabulary.space
        self.lists: list[RuleList] = []
        self.open: RuleList | None = None  # the list that still lacks its OTHERWISE
        self.named: dict[str, Sum] = {}  # by LET

    def read(self, tokens: Tokens) -> None:
        if tokens.accept("let"):
            name = plain(tokens.text("a name"))
            if name in (plain(column.name) for column in self.vocabulary.columns):
                raise InputError(f"{name!r} is a context column. Give the formula another name.")
            tokens.expect("=")
            self.named[name] = self._sum(tokens)
        elif tokens.accept("if", "else if", "elif"):
            conditions = self._conditions(tokens)
            while tokens.accept("and"):
                conditions += self._conditions(tokens)
            tokens.expect("then")
            self._rule(tuple(conditions), tokens)
        elif tokens.accept("otherwise", "always", "else"):
            self._rule((), tokens)
        else:
            raise tokens.unexpected("IF, ELSE IF, OTHERWISE, ALWAYS or LET")
        tokens.accept(";")
        if tokens.rest:
            raise tokens.unexpected("the end of the line")

    def finish(self) -> RuleSet:
        if self.open:
            raise InputError("The list has no last line. Add OTHERWISE, with what to do when no rule holds.")
        decided = {action for rule_list in self.lists for action in rule_list.actions}
        if missing := [name for index, name in enumerate(self.space.names) if index not in decided]:
            raise InputError(f"No rule sets {listed(missing)}. Add a line such as ALWAYS {missing[0]} = ...")
        return tuple(sorted(self.lists))

    def _rule(self, conditions: tuple[Condition, ...], tokens: Tokens) -> None:
        then: dict[int, float] = {}
        addends: list[Addend] = []
        while not then or tokens.accept(",", "and"):
            if then and tokens.next_is("number"):
                raise InputError("Write decimals with a point, as in 0.5.")
            action = tokens.one_of("action", self.space.names)
            if tokens.accept("unchanged"):
                raise InputError("These rules only amend another policy. Give the action a value of its own.")
            if action in then:
                raise InputError(f"{self.space.names[action]!r} is set twice.")
            if not tokens.accept("~"):
                tokens.expect("=")
            if self.space.actions[action].kind in ("real", "integer"):
                then[action], formula = self._amount(action, tokens)
                addends = sorted([*addends, *formula], key=lambda addend: addend.action)
            else:
                then[action] = self._value(action, tokens)
        actions = tuple(sorted(then))
        self._check_actions(actions, then)
        rule_list = self.open or RuleList(actions, ())
        if len(rule_list.rules) == MOST_RULES:
            raise InputError(f"A list has more than {MOST_RULES:,} rules. Give such an expert as a table.")
        outcome = grammar.Then(tuple(then[index] for index in actions), tuple(addends))
        self.open = rule_list.with_rules([*rule_list.rules, grammar.Rule(conditions, outcome)])
        if not conditions:
            self.lists, self.open = [*self.lists, self.open], None

    def _check_actions(self, actions: tuple[int, ...], then: dict[int, float]) -> None:
        names = self.space.names
        if self.open and actions != self.open.actions:
            raise InputError(
                f"Each rule of this list must set {listed(names[index] for index in self.open.actions)}. "
                "End the list with OTHERWISE before starting one for other actions."
            )
        if again := [names[index] for done in self.lists for index in done.actions if index in actions]:
            raise InputError(f"An OTHERWISE above already settles {listed(again)}. Move this rule above it.")
        for mixture in (each for each in self.space.mixtures if set(each.members) & set(actions)):
            total = sum(then.get(member, 0) for member in mixture.members)
            unit = self.vocabulary.unit(mixture.members[0])
            if not set(mixture.members) <= set(actions) or abs(total - 1) > 1e-5:
                raise InputError(
                    f"{listed(names[index] for index in mixture.members)} must all be set, and add up to "
                    f"{unit:g}, not {total * unit:g}."
                )

    def _value(self, index: int, tokens: Tokens) -> float:
        action = self.space.actions[index]
        if action.kind == "share":
            return clean(tokens.number() / (100 if tokens.accept("%") else self.vocabulary.unit(index)))
        numeric = isinstance(action.values[0], float) if action.values else False
        if numeric and not tokens.next_is("label", "name", "word"):
            number = tokens.number() / (100 if tokens.accept("%") else 1)
            if number not in action.values:
                raise InputError(f"{action.name!r} is one of {listed(action.labels)}, not {number:g}.")
            return action.levels[action.values.index(number)]
        labels = [str(label) for label in action.labels]
        return action.levels[position(f"{action.name} called", tokens.text("a label"), labels)]

    def _amount(self, index: int, tokens: Tokens) -> tuple[float, list[Addend]]:
        action, (terms, constant) = self.space.actions[index], self._sum(tokens)
        if any(operand[1:] != (0, 1) for _, operand in terms):
            raise InputError("An amount is a sum of numbers and numbers times columns, with no lag or power.")
        if action.kind == "integer" and not terms and not constant.is_integer():
            raise InputError(f"{action.name!r} takes whole numbers, not {constant:g}.")
        return constant, [Addend(index, operand.column, factor) for factor, operand in terms]

    def _conditions(self, tokens: Tokens) -> list[Condition]:
        left = self._operand(tokens)
        column = self.vocabulary.columns[left.column]
        if tokens.accept("is null"):
            return [Condition(left, grammar.MISSING)]
        if tokens.accept("is not null"):
            return [Condition(left, grammar.PRESENT)]
        if column.kind in ("label", "boolean"):
            return [self._membership(left, tokens)]
        if tokens.accept("between"):
            low = self._compared(left, grammar.AT_LEAST, tokens)
            tokens.expect("and")
            return [low, self._compared(left, grammar.AT_MOST, tokens)]
        for test, symbol in enumerate(grammar.SYMBOLS[: grammar.AMONG]):
            if tokens.accept(symbol):
                return [self._compared(left, test, tokens)]
        raise tokens.unexpected(f"<, <=, >, >=, =, !=, BETWEEN or IS NULL after {column.name!r}")

    def _membership(self, left: Operand, tokens: Tokens) -> Condition:
        column = self.vocabulary.columns[left.column]
        outside = tokens.accept("not in", "!=", "is not")
        if not (outside or tokens.accept("in", "=", "is")):
            raise tokens.unexpected(f"=, !=, IN or NOT IN after {column.name!r}, which holds labels")
        bracketed, labels = tokens.accept("("), 0
        while not labels or (bracketed and tokens.accept(",")):
            labels |= 1 << position(f"common {column.name} called", tokens.text("a label"), column.labels)
        if bracketed:
            tokens.expect(")")
        if column.kind == "boolean" and labels != 3:
            return membership(self.vocabulary, left, labels, not outside)
        return Condition(left, grammar.NOT_AMONG if outside else grammar.AMONG, labels=labels)

    def _compared(self, left: Operand, test: int, tokens: Tokens) -> Condition:
        if self.vocabulary.columns[left.column].kind == "date" and not tokens.next_is("word"):
            try:
                moment = datetime.fromisoformat(tokens.text("a date").strip()) - EPOCH
            except (ValueError, TypeError) as error:
                raise InputError("Write a date in quotes, as '2024-01-31' or '2024-01-31 09:30'.") from error
            return Condition(left, test, moment / timedelta(days=1))
        terms, constant = self._sum(tokens)
        if len(terms) > 1:
            raise InputError("A condition can compare a column with one other column at most.")
        return Condition(left, test, constant, *(terms[0][::-1] if terms else ()))

    def _sum(self, tokens: Tokens) -> Sum:
        factors: dict[Operand, float] = defaultdict(float)  # else each LET could double the terms
        constant = 0.0
        sign = -1.0 if tokens.accept("-") else 1.0
        while True:
            numbered = tokens.next_is("number") or not tokens.next_is("word", "name")
            factor = sign * (tokens.number() if numbered else 1.0)
            if numbered and not tokens.accept("*"):
                constant += factor / (100 if tokens.accept("%") else 1)
            elif tokens.next_is("word") and plain(tokens.rest[0].text) in self.named:
                terms, inner_constant = self.named[plain(tokens.rest.pop(0).text)]
                for inner, operand in terms:
                    factors[operand] += factor * inner
                constant += factor * inner_constant
            else:
                operand = self._operand(tokens)
                factors[operand] += factor
                if (column := self.vocabulary.columns[operand.column]).kind in ("label", "boolean"):
                    raise InputError(f"{column.name!r} holds labels, so it cannot be part of a sum.")
            if not (sign := 1.0 if tokens.accept("+") else -1.0 if tokens.accept("-") else 0.0):
                return [(finite(factor), operand) for operand, factor in factors.items()], finite(constant)

    def _operand(self, tokens: Tokens) -> Operand:
        column = tokens.one_of("context column", [column.name for column in self.vocabulary.columns])
        lag, power = 0.0, 1.0
        if tokens.accept("["):
            lag = -tokens.number()
            tokens.expect("]")
            if not self.vocabulary.lags:
                raise InputError("A table's rows have no earlier step. Give an earlier value as a column.")
            check_range("The steps back in [-N]", lag, 0, self.vocabulary.lags)
        if tokens.accept("^"):
            power = tokens.number()
            most = 1 if self.vocabulary.columns[column].keys else grammar.MOST_POWER
            check_range("A power", power, 1, most)
        if not (lag.is_integer() and power.is_integer()):
            raise InputError("A lag or a power must be a whole number.")
        return Operand(column, int(lag), int(power))
