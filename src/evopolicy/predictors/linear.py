"""A linear model on actions, their squares and products, and their products with context.

Without those products the best action would be the same for everyone. Automatic relevance determination
(MacKay's evidence rule) gives each weight its own penalty, so terms without support in the data fall to 0.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.predictors.trees import Examples
from evopolicy.runs.record import Array, Record
from evopolicy.tables.contexts import chunks
from evopolicy.threads import spread

_ONE = -1  # in a term, the place of a factor that is just 1
_MOST_PRODUCTS, _MOST_WITH_CONTEXT = 120, 300
_EVIDENCE_ROUNDS = 12
_DOUBT = 2.0  # a term stays only if its squared t statistic exceeds this


class Linear(Record):
    kind: Literal["linear"] = "linear"
    terms: Array  # (terms, 2) the two action columns that each one multiplies
    weights: Array  # (terms, context features + 1): each term's slope is linear in the context

    @staticmethod
    def total(parts: Sequence[tuple[float, "Linear"]]) -> "Linear":
        """Their weighted sum. Some may read no context."""
        terms, term = np.unique(
            np.concatenate([part.terms for _, part in parts]), axis=0, return_inverse=True
        )
        weights = np.zeros((len(terms), max(part.weights.shape[1] for _, part in parts)))
        scaled = [
            np.pad(share * part.weights, ((0, 0), (weights.shape[1] - part.weights.shape[1], 0)))
            for share, part in parts
        ]
        np.add.at(weights, term.ravel(), np.concatenate(scaled))
        return Linear(terms=terms, weights=weights)

    def specialise(self, contexts: Array) -> Callable[[Array], Array]:
        slopes = self.weights[:, :-1] @ contexts[: self.weights.shape[1] - 1] + self.weights[:, -1:]

        def score(actions: Array) -> Array:
            result = np.zeros((len(actions), contexts.shape[1]))
            spread(_add_terms, len(actions), self.terms, slopes, np.ascontiguousarray(actions), result)
            return result

        return score


def fit_linear(examples: Examples, contexts: int, numeric: int) -> Linear:
    """The features are `contexts` context features, then action columns of which `numeric` come first."""
    context, actions = examples.features[:contexts], examples.features[contexts:]
    weights = np.ones(len(examples.target)) if examples.weights is None else examples.weights
    singles = [(index, _ONE) for index in range(len(actions))]
    squares = [(index, index) for index in range(numeric)]
    pairs = [(first, second) for second in range(len(actions)) for first in range(second)]
    products = [pair for pair in pairs[: 20 * _MOST_PRODUCTS] if (actions[pair[0]] * actions[pair[1]]).any()]
    terms = np.array([(_ONE, _ONE), *singles, *squares, *products[:_MOST_PRODUCTS]])
    crossed = 1 + len(singles) + len(squares)

    def factors(rows: slice) -> tuple[Array, Array]:
        ones = np.ones((1, rows.stop - rows.start), np.float32)
        padded = np.concatenate([actions[:, rows], ones])
        return padded[terms[:, 0]] * padded[terms[:, 1]], np.concatenate([context[:, rows], ones])

    # Of all products of a term with a context feature, keep those that correlate most with the target.
    covariance, size = np.zeros((2, crossed, contexts))
    for rows in chunks(len(weights)):
        values, features = factors(rows)
        covariance += (values[:crossed] * (weights * examples.target)[rows]) @ features[:-1].T
        size += values[:crossed] ** 2 @ (features[:-1] ** 2).T
    ranked = np.argsort(-(covariance**2 / (size + 1e-9)), axis=None)
    promising = ranked[: min(_MOST_WITH_CONTEXT, len(weights) // 4)]
    term, feature = np.divmod(promising, max(contexts, 1))
    term, feature = np.append(range(len(terms)), term), np.append([contexts] * len(terms), feature)

    gram, moment = np.zeros((len(term), len(term))), np.zeros(len(term))
    for rows in chunks(len(weights)):
        values, features = factors(rows)
        design = values[term] * features[feature] * np.sqrt(weights[rows])
        gram += design @ design.T
        moment += design @ (np.sqrt(weights) * examples.target)[rows]
    table, total = np.zeros((len(terms), contexts + 1)), weights @ examples.target**2
    table[term, feature] = _sparse_solution(gram, moment, total, len(weights), feature < contexts)
    used = table.any(axis=1)
    return Linear(terms=terms[used], weights=table[used])


def _sparse_solution(gram: Array, moment: Array, total: float, rows: int, doubted: Array) -> Array:
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    gram, moment = gram / np.outer(scale, scale), moment / scale
    penalty, solution = np.full(len(moment), 0.01), np.zeros(len(moment))
    for _ in range(_EVIDENCE_ROUNDS):
        alive = np.flatnonzero(penalty < 1e4)
        inverse = np.linalg.inv(gram[np.ix_(alive, alive)] + np.diag(penalty[alive]))
        solution[:] = 0
        solution[alive] = inverse @ moment[alive]
        determined = np.clip(1 - penalty[alive] * np.diag(inverse), 1e-12, 1)
        error = max(total - 2 * solution @ moment + solution @ gram @ solution, 1e-9 * total, 1e-300)
        noise = error / max(rows - determined.sum(), 1)
        doubt = np.where(doubted[alive], _DOUBT, 1.0)
        penalty[alive] = np.maximum(doubt * noise * determined / (solution[alive] ** 2 + 1e-300), 1e-8)
    return solution / scale


@kernel
def _add_terms(start: int, stop: int, terms: Array, slopes: Array, actions: Array, result: Array) -> None:
    ones = np.ones(actions.shape[2], np.float32)
    for policy in range(start, stop):
        total = result[policy]
        for term in range(len(terms)):
            first = ones if terms[term, 0] == _ONE else actions[policy, terms[term, 0]]
            second = ones if terms[term, 1] == _ONE else actions[policy, terms[term, 1]]
            for row in range(len(total)):
                total[row] += slopes[term, row] * first[row] * second[row]
