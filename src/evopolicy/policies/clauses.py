"""Rewriting `--require` conditions as an OR of clauses."""

from collections.abc import Sequence
from itertools import product

from sqlglot import exp

from evopolicy.errors import InputError
from evopolicy.policies.requirements import Clause, Comparison, Requirements, Test
from evopolicy.spaces import ActionSpace
from evopolicy.tables.evaluation import COMPARISONS
from evopolicy.tables.expressions import Tree, columns_of, from_sql, to_sql
from evopolicy.tables.linear_terms import CONSTANT, linear_terms

MOST_CLAUSES = 256
_OPPOSITES: dict[type, type] = {
    exp.LT: exp.GTE,
    exp.LTE: exp.GT,
    exp.GT: exp.LTE,
    exp.GTE: exp.LT,
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
}


def state_requirements(conditions: Sequence[str], space: ActionSpace) -> Requirements:
    clauses = [Clause()]
    for sql in conditions:
        clauses = _both(clauses, _clauses(from_sql(sql), space, negated=False))
    return Requirements(conditions=tuple(conditions), clauses=tuple(clauses))


def _both(left: list[Clause], right: list[Clause]) -> list[Clause]:
    _check_count(len(left) * len(right))
    return [
        Clause(tests=a.tests + b.tests, comparisons=a.comparisons + b.comparisons)
        for a, b in product(left, right)
    ]


def _check_count(clauses: int) -> None:
    if clauses > MOST_CLAUSES:
        raise InputError(
            f"The requirements unfold into more than {MOST_CLAUSES} alternatives. Use fewer ORs that hold "
            "actions; a bound can depend on context, as in dose <= CASE WHEN age < 18 THEN 5 ELSE 10 END."
        )


def _clauses(node: Tree, space: ActionSpace, negated: bool) -> list[Clause]:
    node = node.unnest()
    held = [space.names.index(name) for name in columns_of(node) if name in space.names]
    if not held or (len(held) == 1 and space.actions[held[0]].discrete):
        sql = to_sql(exp.Not(this=exp.paren(node)) if negated else node)
        return [Clause(tests=(Test(sql=sql, action=held[0] if held else None),))]
    match node:
        case exp.Not():
            return _clauses(node.this, space, not negated)
        case exp.And() | exp.Or():
            left, right = _clauses(node.left, space, negated), _clauses(node.right, space, negated)
            _check_count(len(left) + len(right))
            return _both(left, right) if isinstance(node, exp.And) != negated else left + right
        case exp.In() if node.expressions:
            _check_count(len(node.expressions))
            return _clauses(
                exp.or_(*(_compare(exp.EQ, node.this, x) for x in node.expressions)), space, negated
            )
        case exp.Between():
            sides = (
                _compare(exp.GTE, node.this, node.args["low"]),
                _compare(exp.LTE, node.this, node.args["high"]),
            )
            return _clauses(exp.and_(*sides), space, negated)
        case exp.Is() if isinstance(node.expression, exp.Null) and isinstance(node.this.unnest(), exp.Column):
            return [Clause()] if negated != bool(node.args.get("negate")) else []  # an action is never a gap
        case _ if type(node) in COMPARISONS:
            relation = _OPPOSITES[type(node)] if negated else type(node)
            return [Clause(comparisons=(_linear(node, side, space),)) for side in _sides(relation)]
    raise _not_linear(node)


def _compare(relation: type[exp.Binary], left: Tree, right: Tree) -> Tree:
    return relation(this=left.copy(), expression=right.copy())


def _sides(relation: type) -> list[type]:
    return [exp.LT, exp.GT] if relation is exp.NEQ else [relation]


def _linear(node: Tree, relation: type, space: ActionSpace) -> Comparison:
    lesser, greater = (
        (node.expression, node.this) if relation in (exp.GT, exp.GTE) else (node.this, node.expression)
    )
    terms = linear_terms(exp.Sub(this=exp.paren(lesser), expression=exp.paren(greater)), space.names)
    constant = terms.pop(CONSTANT, exp.Literal.number(0))
    coefficients = {}
    for term, coefficient in terms.items():
        column = from_sql(term)
        action = space.actions[space.names.index(column.name)] if isinstance(column, exp.Column) else None
        if action is None or (action.discrete and action.levels != action.values):
            raise _not_linear(node)
        coefficients[space.names.index(action.name)] = to_sql(coefficient)
    actions = [space.actions[index] for index in coefficients]
    bare = any(
        isinstance(side.unnest(), exp.Column) and side.unnest().name in space.names
        for side in (lesser, greater)
    )
    once = sum(column.name in space.names for column in node.find_all(exp.Column)) == 1
    stepped = all(action.discrete or action.kind == "integer" for action in actions)
    return Comparison(
        coefficients=coefficients,
        constant=to_sql(constant),
        relation="=" if relation is exp.EQ else "<" if relation in (exp.LT, exp.GT) else "<=",
        # Steps can land exactly on a bound, which a margin would forbid.
        plain=stepped or (bare and once and actions[0].kind != "share"),
    )


def _not_linear(node: Tree) -> InputError:
    return InputError(
        f"--require cannot keep {to_sql(node)}. Compare sums of numeric actions, each times a number or a context "
        "column; compare a choice with its labels; and join such conditions with AND, OR and NOT."
    )
