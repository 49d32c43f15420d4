"""How fronts compare, and where their policies came from (Meyerson et al. 2024, RHEA).

A front is (points, objectives), all minimised. The first objective is the outcome; MCR, RUN and REM
take the second, if there are exactly two, for the cost.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import front_of, hypervolume
from evopolicy.search.lineage import Lineage


class FrontMetrics(Record):
    hypervolume: float
    hvi: float  # its hypervolume less that of the experts' front
    dr: float  # the share of the experts' front that it dominates
    mcr: float  # its largest gain in the outcome on a point of that front that it dominates
    run: float | None  # the share of users, with budgets spread evenly, who would pick from it
    rem: float | None  # the same, with budgets spread like real costs


def dominates(front: Array, points: Array) -> Array:
    """(front, points) whether each of the first is nowhere worse than each of the second, and somewhere better."""
    return np.logical_and((front[:, None] <= points).all(axis=2), (front[:, None] < points).any(axis=2))


def compare_fronts(
    fronts: Mapping[str, Array], experts: Array, reference: Array, real_costs: Array | None = None
) -> dict[str, FrontMetrics]:
    """Each method against the front of `experts`. Budgets run from the least cost to the `reference`'s.

    A user picks the best outcome within budget from all of `fronts`; methods that tie share the user.
    """
    experts = experts[front_of(experts, np.zeros(len(experts)))]
    run: list[float | None] = [None] * len(fronts)
    rem = run
    if len(reference) == 2:
        edges, picks = _picks(list(fronts.values()), reference[1])
        run = (picks @ np.diff(edges) / (np.ptp(edges) or 1.0)).tolist()
        rem = rem if real_costs is None else (picks @ _budget_shares(edges, real_costs)).tolist()
    metrics = {}
    for (name, front), even, real in zip(fronts.items(), run, rem, strict=True):
        beats, volume = dominates(front, experts), hypervolume(front, reference)
        metrics[name] = FrontMetrics(
            hypervolume=volume,
            hvi=volume - hypervolume(experts, reference),
            dr=beats.any(axis=0).mean(),
            mcr=(experts[:, 0] - front[:, :1])[beats].max(initial=0.0),
            run=even,
            rem=real,
        )
    return metrics


def _picks(fronts: Sequence[Array], most: float) -> tuple[Array, Array]:
    """The budgets at which a pick can change, and (methods, stretches between them) each method's share."""
    costs = np.concatenate([front[:, 1] for front in fronts])
    edges = np.unique(np.append(costs[costs < most], most))
    best = np.array([np.where(f[:, 1:] <= edges[:-1], f[:, :1], np.inf).min(axis=0) for f in fronts])
    wins = best == best.min(axis=0)
    return edges, wins / wins.sum(axis=0)


def _budget_shares(edges: Array, real_costs: Array) -> Array:
    """The share in each stretch of a Gaussian kernel density (Scott's rule), cut to the range of budgets."""
    width = max(real_costs.std() * len(real_costs) ** -0.2, 1e-9 * np.ptp(edges), 1e-300)
    shares = np.diff(ndtr((edges[:, None] - np.clip(real_costs, edges[0], edges[-1])) / width).mean(axis=1))
    return shares / (shares.sum() or 1.0)


def ancestry(lineage: Lineage, origins: Sequence[str], ids: Array) -> list[dict[str, float]]:
    """For each individual, the share of its descent from founders of each origin. A child is half of each parent."""
    names, kinds = np.unique(origins, return_inverse=True)
    shares = lineage.founder_shares(ids) @ np.eye(len(names))[kinds]
    return [{str(names[index]): float(row[index]) for index in np.flatnonzero(row)} for row in shares]


def contributions(ancestries: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each origin's mean share over a front."""
    origins = dict.fromkeys(origin for each in ancestries for origin in each)
    return {origin: float(np.mean([each.get(origin, 0.0) for each in ancestries])) for origin in origins}
