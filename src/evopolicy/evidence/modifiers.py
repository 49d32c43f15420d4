"""Which context columns change what the actions do. A policy may act on these, and on no others.

A search would otherwise chase the predictor's noise, and treat people differently for no reason.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, ndtri

from evopolicy.evidence.standard_errors import design_effects
from evopolicy.policies.encoder import Encoder
from evopolicy.predictors.nuisance import residuals_of
from evopolicy.predictors.propensity import peers_of
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts

_FALSE_FINDS = 0.01  # the chance that a table without any modifier is given one, by the score tests
_MOST_TERMS, _MOST_STEPS, _MOST_ACTION_COLUMNS = 200, 60, 16
_FEWEST_TOGETHER, _ROWS_FOR_CORRELATIONS = 6, 2000
_SPENT = 0.05  # of a term's spread; with less left beside those taken, it has nothing of its own
_STEPS_AT = (0.1, 0.25, 0.5, 0.75, 0.9)
_FEWEST_GROUPS = 20  # for their sums to say how much alike their rows are
# Standard errors. The folds' errors are correlated, and the same rows stopped and weighed the learners.
_CLEAR, _CLEAR_ALONE = 3.0, 4.5
_RANKING_ROWS, _MOST_RANKED = 512, 64
_SHUFFLES, _MOST_DROPPED_SINGLY = 3, 12


def by_score_tests(
    encoder: Encoder, features: Array, residual_actions: Array, outcomes: Array, groups: Array
) -> tuple[list[str], list[str]]:
    """The modifiers, and the other columns from the likeliest down.

    Forward selection under the R-learner's loss (Nie and Wager 2021): a term is an action's residual times
    a simple function of one column, and enters if its robust score test passes Bonferroni's threshold.
    `outcomes` (objectives, rows) are less what context alone foretells.
    """
    residual_actions = residual_actions[:_MOST_ACTION_COLUMNS]
    owners, design = np.array(encoder.owners), residual_actions
    names = [name for name in encoder.readings if name not in encoder.private]

    def scores_of(terms: Array, left: Array) -> Array:
        products = (left[:, None] * residual_actions).reshape(-1, len(groups)).astype(np.float32)
        products /= products.std(axis=1, keepdims=True) * np.sqrt(inflation)[:, None] + 1e-30
        return np.max(
            abs(products @ terms.T) / np.sqrt(products**2 @ (terms**2).T * inflation[:, None] + 1e-30), 0
        )

    left = residuals_of(design, outcomes)
    inflation = design_effects((left[:, None] * residual_actions).reshape(-1, len(groups)), groups)
    inflation = inflation if len(np.unique(groups)) >= _FEWEST_GROUPS else np.ones(len(inflation))
    kept: list[tuple[float, str, Array]] = []
    strengths, tests = {}, 0
    for name in names:
        terms = _terms(features[owners == name])
        scores, tests = scores_of(terms, left), tests + len(terms)
        strengths[name] = scores.max(initial=0)
        kept = sorted(
            [*kept, *zip(scores, [name] * len(terms), terms, strict=True)], key=lambda term: -term[0]
        )
        del kept[_MOST_TERMS:]
    # The terms of one column overlap, as do the marks of one choice.
    threshold = -ndtri(_FALSE_FINDS / max(1, tests * len(outcomes) * max(1, len(residual_actions) - 1)))
    found: dict[str, None] = {}
    terms = np.array([term for *_, term in kept]).reshape(-1, len(groups))
    sizes = terms.std(axis=1, keepdims=True)
    for _ in range(_MOST_STEPS if kept else 0):
        scores = scores_of(terms, left)
        # A column that is in already explains what it can, before one that only goes with it.
        known = scores * np.isin([name for _, name, _ in kept], list(found))
        best = known.argmax() if known.max() > threshold - 1 else scores.argmax()
        if known[best] <= threshold - 1 and scores[best] <= threshold:
            break
        found[kept[best][1]] = None
        taken = terms[best] / np.linalg.norm(terms[best])
        design = np.vstack([design, taken * np.sqrt(len(taken)) * residual_actions])
        left, terms = residuals_of(design, outcomes), terms - np.outer(terms @ taken, taken)
        terms *= terms.std(axis=1, keepdims=True) > _SPENT * sizes
    rest = np.flatnonzero(np.isin(owners, [name for name in names if name not in found]))
    if len(rest) >= _FEWEST_TOGETHER:
        products = (left[:, None] * residual_actions).reshape(-1, len(groups))
        found |= dict.fromkeys(owners[rest][_telling_together(features[rest], products, inflation)].tolist())
    return list(found), sorted(
        (name for name in names if name not in found), key=lambda name: -strengths[name]
    )


def _telling_together(features: Array, products: Array, inflation: Array) -> Array:
    """Where the sum of their squared scores is beyond chance, the features that add more than their share."""
    centred, products = features - features.mean(axis=1, keepdims=True), products.astype(np.float32)
    products /= products.std(axis=1, keepdims=True) + 1e-30
    squares = (products @ centred.T) ** 2 / (products**2 @ (centred**2).T * inflation[:, None] + 1e-30)
    sample = centred[:, :_ROWS_FOR_CORRELATIONS]
    sample = sample / (np.linalg.norm(sample, axis=1, keepdims=True) + 1e-30)
    # Satterthwaite's approximation, since the features are correlated.
    scale = max(np.square(sample @ sample.T).sum() / len(sample) - len(sample) / sample.shape[1], 1)
    beyond = chdtrc(len(sample) / scale, squares.sum(axis=1) / scale) < _FALSE_FINDS / 2 / len(products)
    return (squares[beyond] > 1).any(axis=0)


def _terms(features: Array) -> Array:
    """Centred functions of a column's features: each itself and, for a number, a bend and some steps."""
    terms = list(features)
    for feature in features:
        if len(cuts := np.unique(np.quantile(feature[:2000], _STEPS_AT, method="lower"))) > 2:
            terms += [abs(feature - np.median(cuts)), *(feature > cut for cut in cuts)]
    centred = np.array(terms, np.float32).reshape(-1, features.shape[1])
    return centred - centred.mean(axis=1, keepdims=True)


def by_permutation(
    encoder: Encoder,
    contexts: Contexts,
    actions: Array,
    expected: Array,
    residuals: Array,
    groups: Array,
    value: Callable[[Contexts, Array], Array],
    found: Collection[str],
    others: Sequence[str],
) -> list[str]:
    """Further modifiers, which matter only together or too weakly to show alone.

    Out of fold, the `others` are shuffled together. Columns are let in, the predictor's most important first,
    until that no longer makes the predicted effects worse. `value` gives (policies, objectives, rows), and
    `residuals` are its errors.
    """
    rng, owners = np.random.default_rng(0), np.array(encoder.owners)
    peers = actions[:, peers_of(expected, rng)[:2]].transpose(1, 0, 2)
    compared = np.concatenate([actions[None], peers])
    orders = [rng.permutation(len(contexts)) for _ in range(_SHUFFLES)]

    def effects(subset: Contexts) -> Array:
        values = np.nan_to_num(value(subset, compared[..., : len(subset)]), nan=0, posinf=0, neginf=0)
        return values[0] - values[1:]

    whole, few = effects(contexts), contexts.take(slice(_RANKING_ROWS))

    def shuffled(subset: Contexts, names: Sequence[str], order: Array) -> Contexts:
        features = np.where(np.isin(owners, names)[:, None], subset.features[:, order], subset.features)
        return replace(subset, features=features)

    def importance(name: str) -> float:
        altered = shuffled(few, [name], np.roll(range(len(few)), 1))
        return float(np.square(whole[..., : len(few)] - effects(altered)).sum())

    def matter(names: Sequence[str], clear: float = _CLEAR) -> bool:
        claimed, noise = np.zeros((2, *residuals.shape))
        for order in orders if names else ():
            # Two draws of practice's action, whose own noise then drops out of the square.
            first, second = whole - effects(shuffled(contexts, names, order))
            claimed, noise = claimed + first * second, noise + residuals * (first + second)
        # What the shuffle adds to the R-loss. Only its second term is in doubt, however skewed the first.
        harm = (claimed + noise).sum(axis=1)
        error = np.sqrt(np.square(noise).sum(axis=1) * design_effects(noise, groups))
        return bool(np.any((harm > 1e-6 * np.square(whole).sum(axis=(0, 2))) & (harm > clear * error)))

    if not matter(others, _CLEAR if found else _CLEAR_ALONE):
        return []
    count, others = 1, [*sorted(others[:_MOST_RANKED], key=importance, reverse=True), *others[_MOST_RANKED:]]
    while matter(others[count:]):
        count *= 2
    added, rest = list(others[:count]), list(others[count:])
    for name in added[::-1] if 1 < len(added) <= _MOST_DROPPED_SINGLY else ():
        if not matter([*rest, name]):
            added.remove(name)
            rest.append(name)
    return added
