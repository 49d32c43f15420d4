"""Weights for many amounts at once, where no row comes near a policy in all of them.

They are the least-squares Riesz representer (Chernozhukov, Newey and Singh 2022) in a small basis b(a):

    w = 1 + (b(policy) - E[b])' Cov[b]^-1 (b(a) - E[b])

AIPW then removes any error of the outcome model that lies in the basis, with any dependence on context. The basis
holds each amount's residual and its square, their products along the main directions in which the policy moves
them, and the model's own effect, so that a model of pure noise is undone. Other errors are taken on trust.
"""

from itertools import combinations_with_replacement

import numpy as np

from evopolicy.runs.record import Array

_DIRECTIONS = 2
_RIDGE = 1e-3  # on the basis's correlations, since a mixture's shares are collinear


def riesz_weights(taken: Array, asked: Array, effects: Array, claims: Array) -> Array:
    """(rows,) from the amounts (amounts, rows) that were `taken` and are `asked`, each less its usual value.

    `effects` and `claims` (objectives, rows) are the model's predictions for those, less its mean under practice.
    """
    spreads = taken.std(axis=1, keepdims=True) + 1e-300
    taken, asked = taken / spreads, asked / spreads
    directions = np.linalg.eigh(asked @ asked.T)[1][:, -_DIRECTIONS:].T

    def basis(amounts: Array, predicted: Array) -> Array:
        products = [
            first * second for first, second in combinations_with_replacement(directions @ amounts, 2)
        ]
        return np.vstack([amounts, amounts**2, *products, np.nan_to_num(predicted, posinf=0, neginf=0)])

    observed, wanted = basis(taken, effects), basis(asked, claims)
    means, sizes = observed.mean(axis=1, keepdims=True), observed.std(axis=1, keepdims=True)
    observed, wanted = (
        (side - means) / np.where(sizes > 1e-12, sizes, np.inf) for side in (observed, wanted)
    )
    covariance = observed @ observed.T / observed.shape[1] + _RIDGE * np.eye(len(observed))
    return 1 + (np.linalg.solve(covariance, wanted) * observed).sum(axis=0)
