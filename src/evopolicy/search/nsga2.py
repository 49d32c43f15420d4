"""NSGA-II (Deb et al. 2002) with an archive, so that the front never gets worse."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import best_first, front_of, hypervolume
from evopolicy.search.lineage import Lineage
from evopolicy.search.parts import Brood, Genome, Population, Scores


class Judged(Record):
    """Individuals with their scores and lineage ids."""

    population: Population
    objectives: Array
    violation: Array
    ids: Array

    def take(self, genome: Genome, chosen: Array) -> "Judged":
        return Judged(
            population=genome.take(self.population, chosen),
            objectives=self.objectives[chosen],
            violation=self.violation[chosen],
            ids=self.ids[chosen],
        )

    def join(self, genome: Genome, other: "Judged") -> "Judged":
        return Judged(
            population=genome.join([self.population, other.population]),
            objectives=np.concatenate([self.objectives, other.objectives]),
            violation=np.concatenate([self.violation, other.violation]),
            ids=np.concatenate([self.ids, other.ids]),
        )


class Nsga2State(Record):
    founders: Population  # the first brood; their ids are their positions
    parents: Judged | None = None  # best first
    archive: Judged | None = None
    lineage: Lineage = Lineage()
    scale: Array | None = None  # (2, objectives): the founders' best values and spans
    # By generation: the front's hypervolume in that scale or, while nothing is feasible, minus the violation.
    progress: tuple[float, ...] = ()


@dataclass(frozen=True)
class Nsga2:
    genome: Genome
    size: int = 128
    breeding_share: float = 1.0  # of the parents, best first
    mate_nearby: bool = True  # far-apart trade-offs rarely have good children
    archive_size: int = 1024
    patience: int | None = 15  # generations
    tolerance: float = 1e-3  # of the hypervolume, over that many generations

    def ask(self, state: Nsga2State, rng: Generator) -> Brood:
        if state.parents is None:
            count = len(self.genome.sizes(state.founders))
            return Brood(population=state.founders, parents=np.full((count, 2), -1))
        eligible = max(1, round(len(state.parents.ids) * self.breeding_share))
        # Parents are sorted, so the lower index wins a tournament.
        pairs = rng.integers(eligible, size=(self.size, 2, 2)).min(axis=2)
        if self.mate_nearby:
            pairs[:, 1] = _nearby(state.parents.objectives[:eligible], pairs[:, 0], rng)
        pairs.sort(axis=1)
        children = self.genome.breed(state.parents.population, pairs, rng)
        return Brood(population=children, parents=state.parents.ids[pairs])

    def tell(self, state: Nsga2State, brood: Brood, scores: Scores, rng: Generator) -> Nsga2State:
        lineage, ids = state.lineage.extended(brood.parents)
        judged = Judged(
            population=brood.population, objectives=scores.objectives, violation=scores.violation, ids=ids
        )
        pool = state.parents.join(self.genome, judged) if state.parents else judged
        scale = _scale_of(scores.objectives) if state.scale is None else state.scale
        archive = self._archived(state.archive, judged, scale)
        return Nsga2State(
            founders=state.founders,
            parents=pool.take(self.genome, best_first(pool.objectives, pool.violation)[: self.size]),
            archive=archive,
            lineage=lineage,
            scale=scale,
            progress=(*state.progress, _quality(archive.objectives, archive.violation, scale)),
        )

    def finished(self, state: Nsga2State) -> str | None:
        if self.patience is None or len(state.progress) <= self.patience:
            return None
        earlier, now = state.progress[-1 - self.patience], state.progress[-1]
        return "converged" if now - earlier <= self.tolerance * abs(now) else None

    def _archived(self, archive: Judged | None, judged: Judged, scale: Array) -> Judged:
        pool = archive.join(self.genome, judged) if archive else judged
        front = front_of(pool.objectives, pool.violation)
        if archive is None or len(front) <= self.archive_size:
            return pool.take(self.genome, front)
        # A full archive sheds its most crowded members, unless that would cost hypervolume.
        kept = np.sort(front[best_first(pool.objectives[front], pool.violation[front])[: self.archive_size]])
        before = _quality(archive.objectives, archive.violation, scale)
        after = _quality(pool.objectives[kept], pool.violation[kept], scale)
        return pool.take(self.genome, kept) if after >= before else archive


def _nearby(objectives: Array, firsts: Array, rng: Generator, draws: int = 16) -> Array:
    """For each first parent, the nearest other individual among a few random ones."""
    points = np.nan_to_num(objectives, posinf=0, neginf=0)
    points = points / _scale_of(points)[1]
    suitors = rng.integers(len(points), size=(len(firsts), draws))
    distance = np.linalg.norm(points[suitors] - points[firsts, None], axis=2)
    distance[suitors == firsts[:, None]] = np.inf
    return suitors[np.arange(len(firsts)), distance.argmin(axis=1)]


def _scale_of(objectives: Array) -> Array:
    finite = objectives[np.isfinite(objectives).all(axis=1)]
    if not len(finite):
        finite = np.zeros_like(objectives)
    span = np.ptp(finite, axis=0)
    return np.stack([finite.min(axis=0), np.where(span > 0, span, 1.0)])


def _quality(objectives: Array, violation: Array, scale: Array) -> float:
    if violation.min() > 0:
        return -float(violation.min())
    return hypervolume((objectives - scale[0]) / scale[1], np.full(objectives.shape[1], 1.1))
