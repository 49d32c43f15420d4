"""NSGA-II (Deb et al. 2002) with an archive, so that the front never gets worse; and RHEA, which builds on it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import best_first, front_of, hypervolume
from evopolicy.search.lineage import Lineage
from evopolicy.search.parts import Brood, Genome, Judged, Population, Result, Scores

_SUITORS = 16  # random individuals, of which the nearest becomes the second parent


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
    state_type = Nsga2State

    def init(self, founders: Population, seed: int) -> Nsga2State:
        return Nsga2State(founders=founders)

    def ask(self, state: Nsga2State, rng: Generator) -> Brood:
        if state.parents is None:
            count = self.genome.count(state.founders)
            return Brood(population=state.founders, parents=np.full((count, 2), -1))
        eligible = self.eligible(state.parents)
        # Parents are sorted, so the lower index wins a tournament.
        pairs = rng.integers(eligible, size=(self.size, 2, 2)).min(axis=2)
        if self.mate_nearby:
            pairs[:, 1] = _nearby(state.parents.objectives[:eligible], pairs[:, 0], rng)
        pairs.sort(axis=1)
        children = self.genome.breed(state.parents.population, pairs, rng)
        return Brood(population=children, parents=state.parents.ids[pairs])

    def tell(self, state: Nsga2State, brood: Brood, scores: Scores, rng: Generator) -> Nsga2State:
        lineage, ids = state.lineage.extended(brood.parents)
        judged = scores.judged(brood.population, ids)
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

    def result(self, state: Nsga2State) -> Result:
        front = state.archive
        assert front is not None
        return Result(front.population, front.objectives, front.ids, state.lineage, state.progress)

    def eligible(self, parents: Judged) -> int:
        """How many of the best parents may breed."""
        return max(1, round(len(parents.ids) * self.breeding_share))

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


@dataclass(frozen=True)
class Rhea:
    """RHEA, Realizing Human Expertise through AI (Meyerson et al. 2024): NSGA-II that never forgets its experts.

    A share of each brood has an expert for a parent, even one that selection has long dropped.
    An expert that is weak as a whole can still be the only one that knows some contexts.
    """

    search: Nsga2
    experts: Array  # their positions among the founders
    share: float = 0.1
    state_type = Nsga2State

    @property
    def genome(self) -> Genome:
        return self.search.genome

    def init(self, founders: Population, seed: int) -> Nsga2State:
        return self.search.init(founders, seed)

    def ask(self, state: Nsga2State, rng: Generator) -> Brood:
        brood, genome, parents = self.search.ask(state, rng), self.genome, state.parents
        if parents is None or not len(self.experts):
            return brood
        count = max(1, round(self.share * self.search.size))
        mates = rng.integers(self.search.eligible(parents), size=count)
        experts = rng.choice(self.experts, count)
        pool = genome.join([genome.take(parents.population, mates), genome.take(state.founders, experts)])
        children = genome.breed(pool, np.arange(2 * count).reshape(2, count).T, rng)
        others = np.arange(len(brood.parents) - count)
        return Brood(
            population=genome.join([genome.take(brood.population, others), children]),
            parents=np.concatenate([brood.parents[others], np.column_stack([parents.ids[mates], experts])]),
        )

    def tell(self, state: Nsga2State, brood: Brood, scores: Scores, rng: Generator) -> Nsga2State:
        return self.search.tell(state, brood, scores, rng)

    def finished(self, state: Nsga2State) -> str | None:
        return self.search.finished(state)

    def result(self, state: Nsga2State) -> Result:
        return self.search.result(state)


def _nearby(objectives: Array, firsts: Array, rng: Generator) -> Array:
    """For each first parent, the nearest other individual among a few random ones."""
    points = np.nan_to_num(objectives, posinf=0, neginf=0)
    points = points / _scale_of(points)[1]
    suitors = rng.integers(len(points), size=(len(firsts), _SUITORS))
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
