"""An expression as a sum of terms: coefficient times something that holds a chosen column."""

from collections.abc import Collection

from sqlglot import exp

from evopolicy.tables.expressions import Tree, columns_of, to_sql

CONSTANT = ""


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
    plain: tuple[type[Tree], ...] = (exp.Column, exp.Literal, exp.Paren)
    if operation in (exp.Add, exp.Sub):
        bare_right = (*plain, exp.Mul, exp.Div)
        bare_left = (*bare_right, exp.Add, exp.Sub)
    else:
        bare_right, bare_left = plain, (*plain, exp.Mul, exp.Div)
    return operation(
        this=left.copy() if isinstance(left, bare_left) else exp.paren(left),
        expression=right.copy() if isinstance(right, bare_right) else exp.paren(right),
    )
