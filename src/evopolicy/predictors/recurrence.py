"""Whether rows that share a key, such as a product or a customer, are more alike than other rows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.runs.record import Array

_FULL_WEIGHT = 20  # a key with more rows than this counts no more, so that one large key cannot decide


class Likeness(NamedTuple):
    """For each score."""

    correlation: Array  # the intraclass correlation
    z: Array  # its standard errors above 0


def key_codes(values: pl.Series) -> Array:
    """A number from 0 for each value, ascending with it. Gaps come last."""
    ranks = values.rank("dense").cast(pl.Int64) - 1
    return ranks.fill_null(ranks.n_unique() - 1).to_numpy()


def likeness(codes: Array, scores: Array, ordered: bool = False) -> Likeness:
    """From the products of `scores` (scores, rows) over pairs of rows with the same code.

    If codes are `ordered`, what neighbouring keys have in common is a smooth trend, and is taken off.
    The standard error is that under random flips of the scores' signs, which holds with heavy tails.
    """
    counts = np.bincount(codes).astype(float)
    sizes, pairs = np.maximum(counts, 1), np.maximum(counts * (counts - 1), 1)
    weights = np.clip(counts - 1, 0, _FULL_WEIGHT)
    found = np.zeros((2, len(scores)))
    for index, score in enumerate(scores if weights.any() else ()):
        score = (score - score.mean()) / (score.std() or 1.0)
        squared = score * score
        sums, squares, fourths = (np.bincount(codes, each) for each in (score, squared, squared * squared))
        products, variances = (sums**2 - squares) / pairs, 2 * (squares**2 - fourths) / pairs**2
        if ordered and len(sums) > 2:
            means = np.pad(sums / sizes, 1, mode="reflect")
            around = (means[:-2] + means[2:]) / 2
            products -= means[1:-1] * around
            variances += 2 * squares * (around / sizes) ** 2
        total = weights @ products
        found[:, index] = total / weights.sum(), total / np.sqrt(max(weights**2 @ variances, 1e-300))
    return Likeness(*found)


def others_mean(codes: Array, groups: Array, values: Array) -> tuple[Array, Array]:
    """For each row, the mean of `values` (any, rows) over the other groups' rows with its code, and their count."""
    cell = np.unique(codes * (groups.max() + 1) + groups, return_inverse=True)[1]
    count = np.bincount(codes)[codes] - np.bincount(cell)[cell]
    sums = np.array([np.bincount(codes, row)[codes] - np.bincount(cell, row)[cell] for row in values])
    return sums / np.maximum(count, 1), count
