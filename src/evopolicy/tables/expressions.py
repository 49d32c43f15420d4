"""SQL expressions over one row, parsed once into a tree whose columns are resolved."""

import re
from collections.abc import Collection
from functools import cache
from math import isfinite

import sqlglot
from sqlglot import exp

from evopolicy.errors import InputError
from evopolicy.tables.cells import find_column, key_of

type Tree = exp.Expr

MOST_CHARACTERS = 10_000
MOST_DEPTH = 100
MOST_BRACKETS = 20  # within one another; sqlglot runs out of stack at about 30
_DIALECT = "duckdb"
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_ALIAS = re.compile(r"""(.*)\sAS\s+("(?:[^"]|"")+"|[^\s"'()][^"'()]*)""", re.IGNORECASE | re.DOTALL)
_SIGNS = {"\u2264": "<=", "\u2265": ">=", "\u2260": "<>", "\u2212": "-", "\u2013": "-", "\u00d7": "*"}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_PRECEDENCE: dict[type, int] = {exp.Add: 1, exp.Sub: 1, exp.Mul: 2, exp.Div: 2}
_PRECEDENCE |= dict.fromkeys((exp.Column, exp.Literal, exp.Paren), 3)
_OPERATOR_WORDS = {"and", "or", "not", "in", "is", "as", "between", "like"}
_KEYWORDS = _OPERATOR_WORDS | {"null", "true", "false"} | {"when", "then", "else"}
CONSTANT = ""


def parse(text: str, columns: list[str]) -> Tree:
    """Parse what the user typed. An exact column name wins before any parsing."""
    text = text.strip()
    if text in columns:
        return exp.column(text, quoted=True)
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"An expression has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
    try:
        tree = sqlglot.parse_one(_as_typed(text, columns), dialect=_DIALECT)
        for literal in tree.find_all(exp.Literal):
            if literal.is_number and not isfinite(float(literal.name)):
                raise ValueError(literal.name)
        # sqlglot lets FLOOR() pass without its argument.
        if any(call.this is None for call in tree.find_all(exp.Floor, exp.Ceil)):
            raise ValueError(text)
    except (sqlglot.errors.SqlglotError, RecursionError, ValueError) as error:
        if re.fullmatch(r"[\w ]+", text) and not _KEYWORDS & set(text.lower().split()):
            find_column(text, columns)
        raise InputError(
            f"Cannot read the expression {text[:200]!r}. Check its brackets and operators; put text in 'single' "
            'quotes and awkward column names in "double" quotes.'
        ) from error
    _check_per_row(tree, text, columns)
    for column in list(tree.find_all(exp.Column)):
        name = ".".join(part.name for part in column.parts)
        column.args = exp.column(_resolve(name, text, columns), quoted=True).args
    return tree


def parse_named(text: str, columns: list[str]) -> tuple[str, Tree]:
    """`expression AS name`. Without a name, a column is called by its own and anything else by its text."""
    text = text.strip()
    if text not in columns and (named := _ALIAS.fullmatch(text)):
        name = named[2][1:-1].replace('""', '"') if named[2].startswith('"') else named[2]
        return name, parse(named[1], columns)
    tree = parse(text, columns)
    return tree.name if isinstance(tree, exp.Column) else text, tree


def to_sql(tree: Tree) -> str:
    """The form in which runs keep an expression."""
    return tree.sql(dialect=_DIALECT)


@cache
def from_sql(sql: str) -> Tree:
    """Read back `to_sql`. The tree is shared: copy it before changing it."""
    return sqlglot.parse_one(sql, dialect=_DIALECT)


def columns_of(tree: Tree) -> list[str]:
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column, bfs=False)))


def _as_typed(text: str, columns: list[str]) -> str:
    """Undo what a word processor makes of quotes and signs, but not within labels and names."""

    def straight(match: re.Match[str]) -> str:
        if match[1] is not None:
            return to_sql(exp.Literal.string(match[1]))
        return match[0] if match[2] is None else f'"{match[2]}"'

    text = re.sub(rf"{_QUOTED}|\u2018(.*?)\u2019(?!\w)|\u201c(.*?)\u201d", straight, text)
    text = _with_quoted_names(text, columns)
    return re.sub(rf"{_QUOTED}|[{''.join(_SIGNS)}]", lambda match: _SIGNS.get(match[0], match[0]), text)


def _with_quoted_names(text: str, columns: list[str]) -> str:
    """Quote the columns that occur, since `unit price` and `order` mean something else in SQL."""
    reserved = _KEYWORDS | ({"case", "end"} if re.search(r"(?i)\bwhen\b", text) else set())
    names = [
        re.escape(name)
        for name in sorted(columns, key=len, reverse=True)
        if name.lower() in text.lower() and name.lower() not in reserved and re.search(r"[^\W\d]", name)
    ]
    if not names:
        return text

    def quoted(match: re.Match[str]) -> str:
        return to_sql(exp.to_identifier(match[1], quoted=True)) if match[1] else match[0]

    return re.sub(rf"{_QUOTED}|(?<![\w.])({'|'.join(names)})(?![\w(]| *')", quoted, text, flags=re.IGNORECASE)


def _resolve(name: str, text: str, columns: list[str]) -> str:
    try:
        return find_column(name, columns)
    except InputError as error:
        if key_of(name) == key_of(text):
            raise
        raise InputError(f"In {text!r}: {error} (Labels go in 'single' quotes.)") from error


def _brackets(node: Tree) -> int:
    opens = isinstance(node, exp.Paren | exp.Func) and not isinstance(node, exp.Binary)
    branch = isinstance(node, exp.If) and isinstance(node.parent, exp.Case)
    return (opens and not branch) + max(map(_brackets, node.iter_expressions()), default=0)


def _check_per_row(tree: Tree, text: str, columns: list[str]) -> None:
    if isinstance(tree, exp.Alias) and re.fullmatch(r"[\w ]+", text):
        find_column(text, columns)
    if summary := tree.find(exp.AggFunc, exp.Window, exp.Query):
        raise InputError(
            f"{text!r} uses {to_sql(summary)}, which looks at many rows. Write the value for one row: "
            "an objective is already its mean over all rows."
        )
    if max(node.depth for node in tree.walk()) > MOST_DEPTH:
        raise InputError(
            f"An expression is nested more than {MOST_DEPTH} deep, where each + or OR in a row counts. "
            "Use IN, or bracket a long sum in groups."
        )
    if _brackets(tree) > MOST_BRACKETS:
        raise InputError(
            f"An expression has more than {MOST_BRACKETS} brackets within one another. Simplify it."
        )
    # SQL would compare the truth of 2 <= dose, 0 or 1, with 5.
    if any(isinstance(node.parent, _COMPARISONS) for node in tree.find_all(*_COMPARISONS)):
        raise InputError(f"{text!r} chains comparisons. Join them with AND, or write x BETWEEN low AND high.")


def linear_terms(tree: Tree, variables: Collection[str]) -> dict[str, Tree]:
    """Coefficients, which hold no variable, by the SQL of what they multiply; CONSTANT for the rest.

    What they multiply is a variable's column, or the smallest part that is not linear in the variables.
    """

    def varies(node: Tree) -> bool:
        return any(name in variables for name in columns_of(node))

    def changed(node: Tree, operation: type[exp.Binary], other: Tree) -> dict[str, Tree]:
        terms = linear_terms(node, variables)
        return {term: _combined(operation, coefficient, other) for term, coefficient in terms.items()}

    tree = tree.unnest()
    if not varies(tree):
        return {CONSTANT: tree}
    match tree:
        case exp.Neg():
            return changed(tree.this, exp.Mul, exp.Literal.number(-1))
        case exp.Mul() | exp.Div() if not varies(tree.right):
            return changed(tree.left, type(tree), tree.right)
        case exp.Mul() if not varies(tree.left):
            return changed(tree.right, exp.Mul, tree.left)
        case exp.Add() | exp.Sub():
            terms = linear_terms(tree.left, variables)
            for term, coefficient in linear_terms(tree.right, variables).items():
                terms[term] = _combined(type(tree), terms.get(term, exp.Literal.number(0)), coefficient)
            return terms
    return {to_sql(tree): exp.Literal.number(1)}


def _combined(operation: type[exp.Binary], left: Tree, right: Tree) -> Tree:
    """With no needless brackets: those of a long sum would nest too deep to be read back."""
    binding = _PRECEDENCE[operation]
    return operation(
        this=left.copy() if _PRECEDENCE.get(type(left), 0) >= binding else exp.paren(left),
        expression=right.copy() if _PRECEDENCE.get(type(right), 0) > binding else exp.paren(right),
    )
