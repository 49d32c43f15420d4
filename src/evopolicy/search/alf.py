"""ALF: species of growing networks, in a population whose size follows their extinction.

After Krauss, Zielasko and Drechsler, "Large-Scale Evolutionary Optimization of Artificial Neural
Networks Using Adaptive Mutations". The default settings add rank selection, and MA-ES on the weights of
each species' best structure: its "tuned" children, beside those that are bred by mutation.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field

from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.search.lineage import Lineage
from evopolicy.search.parts import Brood, Judged, Moment, Population, Result, Scores
from evopolicy.search.species import AlfSettings, GrowingGenome, LifeCycle, Species, speciate, steered
from evopolicy.search.target import Confirm, fitness_of, recorded

_PROBES = 32
_LEARNED, _FRONT, _RETIRED = 16, 64, 4  # the most that are kept of each
_TIED = 4  # the most that are tried of those who share a generation's best fitness
_LEAST_CHILDREN, _LEAST_TUNED = 12, 5  # in a species, for MA-ES to have something to learn from
_PRESSURE = 8  # of rank selection: the best is drawn about this many times as often as the average
_MOST_ATTAINED = 0.9  # by rank, so that the best parent's children still change
_MOST_HIDDEN, _MOST_EFFORT = 16, 8
_SHRINK = 0.95


class Generation(Record, validate_by_name=True, serialize_by_alias=True):
    """The judged individuals that may become parents: by species, and within one the best first."""

    judged: Judged
    fitness: Annotated[Array, Field(alias="merit")]
    starts: Array  # (species + 1,)


class AlfState(Record, validate_by_name=True, serialize_by_alias=True):
    size: int
    threshold: float = 0.6  # of similarity, to join a species
    probes: Array
    species: tuple[Species, ...] = ()
    founded: int = 0
    extinctions: int = 0
    noisy: int = 0  # positive while judging a leader again has lately given a clearly different result
    # How many more generations did that than not: positive if noise is the rule.
    noisy_majority: Annotated[int, Field(alias="wavering")] = 0
    effort: int = 1  # how many times the usual episodes an evaluation should take
    newcomers: int = 0  # random individuals for the next generation
    parents: Generation | None = None
    champion: Population | None = None
    record: float = float("-inf")  # the champion's fitness
    worst: float = 0.0  # the least fitness so far, or 0
    confirmed: float | None = None  # the champion's fitness on fresh episodes, once it has solved the task
    retired: tuple[tuple[float, Population], ...] = ()  # the best leaders of species that ended, by level
    front: Judged | None = None  # with several objectives
    learned: tuple[Population, ...] = ()
    born: int = 0
    founders: Population = {}  # noqa: RUF012  (the first generation, if it is given and not yet judged)
    lineage: Lineage | None = None  # kept only where founders were given
    history: tuple[Moment, ...] = ()


class AlfBrood(Brood):
    """Each species' leader and tuned children come first, then the bred children and the newcomers."""

    starts: Array  # (species + 1,) where each leader is, and where the bred children begin
    draws: tuple[Array, ...]  # by species: the noise behind its tuned children


@dataclass(frozen=True)
class Alf:
    """It maximises `fitness_of` the scores. With several objectives it also keeps their front."""

    genome: GrowingGenome
    settings: AlfSettings
    target: float | None = None
    confirm: Confirm | None = None
    state_type = AlfState

    def init(self, founders: Population, seed: int) -> AlfState:
        """With an empty dict for founders it draws its own, as the settings describe them."""
        probes = np.random.default_rng(seed).uniform(-1, 1, (self.genome.inputs, _PROBES)).astype(np.float32)
        size, lineage = self.settings.population, Lineage() if founders else None
        return AlfState(size=size, newcomers=size, probes=probes, founders=founders, lineage=lineage)

    def ask(self, state: AlfState, rng: Generator) -> AlfBrood:
        genome = self.genome
        parts, parents, draws = [], [], []
        if last := state.parents:
            attained = self._attained(state, last)
            children = self._quotas(state, last, attained) - 1
            for index, species in enumerate(state.species):
                parts.append(species.leader)
                draws.append(np.empty((0, 0)))
                tuned = int(children[index] * self.settings.tuned)
                if species.maes and tuned >= _LEAST_TUNED:
                    draws[-1] = species.maes.noise((tuned - 1) // 2, rng)
                    parts.append(genome.reweighted(species.maes.network, species.maes.weights(draws[-1])))
                children[index] -= len(draws[-1])
            by_rank = self.settings.selection == "rank"
            appeal = relative_ranks(last.starts) ** (_PRESSURE - 1) if by_rank else attained
            chosen = pairs(appeal, last.starts, children, rng)
            pool, fitness = last.judged, attained[chosen]
            leaders = pool.ids[last.starts[:-1]].repeat([1 + len(noise) for noise in draws])
            if state.front:
                # Every other child comes from the front, whose members selection by fitness would lose.
                chosen[::2] = len(pool.ids) + rng.integers(len(state.front.ids), size=(len(chosen[::2]), 1))
                pool = pool.join(genome, state.front)
            learned = genome.join(state.learned) if state.learned else None
            parts.append(genome.breed(pool.population, chosen, rng, fitness, learned))
            parents = [np.column_stack([leaders, leaders]), pool.ids[chosen]]
        newcomers = genome.count(state.founders) if state.founders else state.newcomers
        if newcomers:
            parts.append(state.founders or self._newcomers(state, rng))
        return AlfBrood(
            population=genome.join(parts),
            parents=np.concatenate([*parents, np.full((newcomers, 2), -1)]),
            effort=state.effort,
            starts=np.cumsum([0, *(1 + len(noise) for noise in draws)]),
            draws=tuple(draws),
        )

    def tell(self, state: AlfState, brood: Brood, scores: Scores, rng: Generator) -> AlfState:
        assert isinstance(brood, AlfBrood)
        population, ids = brood.population, state.born + np.arange(len(brood.parents))
        if "activity" in scores.trace:
            population = self.genome.watched(population, scores.trace["activity"])
        judged, fitness = scores.judged(population, ids), fitness_of(scores)

        least, most = self.settings.species or (_room(state.size),) * 2
        labels = self._labels(state, brood, fitness, 2 * most if self.settings.species else most)
        order, ends = np.lexsort((-fitness, labels)), np.bincount(labels).cumsum().tolist()
        members = [order[first:end] for first, end in pairwise([0, *ends])]
        watched = brood.model_copy(update={"population": population})
        species = [self._species(state, watched, fitness, *entry) for entry in enumerate(members)]
        best = max(species, key=lambda one: one.fitness)
        sizes = {one.id: len(indices) for one, indices in zip(species, members, strict=True)}
        changes: dict[str, Any] = {
            "born": state.born + len(ids),
            "founders": {},
            "lineage": state.lineage and state.lineage.extended(brood.parents)[0],
            "founded": state.founded + len(species) - len(state.species),
            "threshold": steered(state.threshold, len(species), least, most),
            "noisy": self.settings.patience if _is_noisy(state, fitness) else max(0, state.noisy - 1),
            "noisy_majority": _noisy_majority(state, fitness),
            "worst": float(fitness.min(initial=state.worst, where=fitness > -np.inf)),
            "history": recorded(state.history, scores, int(self.genome.neurons(best.leader)[0]), sizes),
            **self._crowned(state, best, brood, fitness, rng),
            **self._survivors(state, species, members, judged, fitness),
        }
        if scores.objectives.shape[1] > 1 or state.lineage:  # a front also keeps its members' ids
            changes["front"] = self._front(state.front, judged)
        return state.model_copy(update=changes)

    def finished(self, state: AlfState) -> str | None:
        # A front goes on improving after its best individual has solved the task.
        return "solved" if state.confirmed is not None and state.front is None else None

    def result(self, state: AlfState) -> Result:
        genome, front, history = self.genome, state.front, state.history
        assert state.champion is not None
        if front:
            finalists = genome.join([state.champion, front.population])
            found = Result(front.population, front.objectives, front.ids, state.lineage)
            return replace(found, finalists=finalists, history=history)
        centres = [species.centre(genome) for species in state.species if species.maes]
        others = [species.leader for species in state.species] + [network for _, network in state.retired]
        finalists, record = genome.join([state.champion, *centres, *others]), np.array([[-state.record]])
        return Result(state.champion, record, finalists=finalists, confirmed=state.confirmed, history=history)

    def status(self, state: AlfState) -> str:
        return f"best {state.record:,.6g}, {len(state.species)} species of {state.size}"

    def restarted(self, state: AlfState) -> AlfState:
        """For a judge that has changed: the same population, without its records and its narrow sigmas."""
        forgotten = {"record": -np.inf, "best_level": -np.inf, "level": -np.inf, "stagnant": 0}
        species = tuple(
            one.model_copy(update=forgotten | {"maes": one.maes and one.maes.restarted()})
            for one in state.species
        )
        return state.model_copy(update={"species": species, "record": -np.inf, "retired": ()})

    def load_kernels(self) -> None:
        """Run two throwaway generations, so that compiling does not count as time spent searching."""
        rehearsal = Alf(self.genome, AlfSettings(population=32, species=(1, 1)))
        state, rng = rehearsal.init({}, 0), np.random.default_rng(0)
        for _ in range(2):
            brood = rehearsal.ask(state, rng)
            scores = Scores.unconstrained(rng.random((len(brood.parents), 1)))
            state = rehearsal.tell(state, brood, scores, rng)

    def _attained(self, state: AlfState, last: Generation) -> Array:
        """Fitness from 0 to 1: what Equation 1, the number of mutations and crossover go by."""
        if self.settings.selection == "proportional":
            return attainment(last.fitness, state.worst, state.record if self.target is None else self.target)
        # Ranks say nothing of how near the goal is, so a species grows bolder the longer it is stagnant.
        hope = [_MOST_ATTAINED * max(0.0, 1 - one.stagnant / self.settings.patience) for one in state.species]
        return relative_ranks(last.starts) * np.repeat(hope, np.diff(last.starts))

    def _quotas(self, state: AlfState, last: Generation, attained: Array) -> Array:
        total = state.size - state.newcomers
        if self.settings.selection == "proportional":
            return quotas(np.add.reduceat(attained, last.starts[:-1]) / np.diff(last.starts), total, 1)
        places = np.argsort(-last.fitness[last.starts[:-1]], kind="stable").argsort()
        return quotas(1 / (places + 1.0), total, _LEAST_CHILDREN)

    def _newcomers(self, state: AlfState, rng: Generator) -> Population:
        hidden, feedback = self.settings.hidden, self.settings.feedback
        if state.extinctions and self.settings.varied_newcomers:
            feedback = feedback or (self.genome.recurrent and rng.random() < 0.5)
            extra = int(rng.integers(1 + min(2 + 2 * state.extinctions, _MOST_HIDDEN)))
            # With feedback the links grow with the square of the neurons.
            hidden += extra // 3 if feedback else extra
        return self.genome.create(state.newcomers, rng, hidden, feedback)

    def _labels(self, state: AlfState, brood: AlfBrood, fitness: Array, most: int) -> Array:
        """Each individual's species. Leaders and tuned children stay in theirs."""
        labels, settled = np.zeros(len(fitness), np.int64), brood.starts[-1]
        labels[:settled] = np.arange(len(state.species)).repeat(np.diff(brood.starts))
        if max(most, len(state.species)) > 1 and settled < len(fitness):
            # Newcomers have the first claim on room for a species, then the fittest.
            loose = settled + np.lexsort((-fitness[settled:], brood.parents[settled:, 0] >= 0))
            leaders = [species.leader for species in state.species]
            unplaced = self.genome.take(brood.population, loose)
            labels[loose] = speciate(self.genome, unplaced, leaders, state.probes, state.threshold, most)
        return labels

    def _species(
        self, state: AlfState, brood: AlfBrood, fitness: Array, index: int, members: Array
    ) -> Species:
        life, leader = LifeCycle(self.genome, self.settings), self.genome.take(brood.population, members[:1])
        if index >= len(state.species):
            return life.founded(state.founded + index - len(state.species), leader, fitness[members])
        old, maes = state.species[index], state.species[index].maes
        is_bred, challenges = bool(members[0] >= brood.starts[-1]), False
        if maes and len(brood.draws[index]):
            settled = fitness[brood.starts[index] : brood.starts[index + 1]]  # its old leader, then the tuned
            maes = maes.updated(brood.draws[index], settled[1:])
            if _noisy_majority(state, fitness) > 0:
                maes = life.under_noise(old, maes, settled, state.noisy_majority <= 0)
                is_bred, challenges = False, is_bred
        species = life.advanced(old, maes, leader, is_bred, fitness[members])
        return species.model_copy(update={"challenges": True}) if challenges else species

    def _crowned(
        self, state: AlfState, best: Species, brood: AlfBrood, fitness: Array, rng: Generator
    ) -> dict[str, Any]:
        """The changes that follow from a new record or a confirmed solution."""
        changes: dict[str, Any] = {}
        if state.confirmed is not None:
            return changes
        if best.fitness > state.record or state.champion is None:
            changes |= {"champion": best.leader, "record": best.fitness}
            before = state.champion if self.settings.learn_gates else None
            if before and (entry := self.genome.innovation(best.leader, before)):
                changes["learned"] = (*state.learned, entry)[-_LEARNED:]
        if self.confirm and self.target is not None and best.fitness >= self.target:
            centres = [brood.starts[index] + 1 for index, noise in enumerate(brood.draws) if len(noise)]
            # Where returns have a ceiling, several reach it, and trying another costs less than a generation.
            tied = np.flatnonzero(fitness == best.fitness)[:_TIED]
            for index in dict.fromkeys([*centres, *tied]):
                candidate = self.genome.take(brood.population, np.array([index]))
                if fitness[index] >= self.target and (mean := self.confirm(candidate, rng)) is not None:
                    return changes | {"champion": candidate, "confirmed": mean}
        return changes

    def _front(self, front: Judged | None, judged: Judged) -> Judged:
        pool = front.join(self.genome, judged) if front else judged
        kept = front_of(pool.objectives, pool.violation)
        if len(kept) > _FRONT:
            kept = kept[spread_evenly(np.nan_to_num(pool.objectives[kept], posinf=0, neginf=0), _FRONT)]
        return pool.take(self.genome, kept)

    def _survivors(
        self, state: AlfState, species: list[Species], members: list[Array], judged: Judged, fitness: Array
    ) -> dict[str, Any]:
        """The dynamic population: stagnant species make way for more newcomers."""
        genome, settings = self.genome, self.settings
        best = max(species, key=lambda one: one.fitness)
        living, kept, retired, lost, effort = [], [], [], 0, state.effort
        for one, indices in zip(species, members, strict=True):
            if one.stagnant >= settings.patience and (one is not best or settings.tuned):
                retired.append((one.level, one.centre(genome)))
                lost += len(indices)
                if one is not best:
                    continue
                # The species that holds the best never dies, but its MA-ES has stalled and starts afresh.
                # Noise may be what hides its progress, so evaluations also get more episodes.
                start = retired[-1][1] if state.noisy else _roomiest(genome, judged.population, indices)
                maes = LifeCycle(genome, settings).maes_around(start)
                afresh: dict[str, Any] = {"stagnant": 0, "maes": maes}
                if state.noisy and effort < _MOST_EFFORT:
                    effort *= 2
                    afresh |= {"record": one.level, "best_level": one.level}
                one = one.model_copy(update=afresh)
            living.append(one)
            kept.append(indices)
        size = min(state.size + lost, int(settings.population * settings.growth))
        if not lost and best.fitness > state.record:
            size = max(int(size * _SHRINK), settings.population, len(living))
        order, starts = np.concatenate(kept), np.cumsum([0, *map(len, kept)])
        return {
            "species": tuple(living),
            "parents": Generation(judged=judged.take(genome, order), fitness=fitness[order], starts=starts),
            "size": size,
            "newcomers": min(lost, size // 2, size - len(living)),
            "extinctions": state.extinctions + len(retired),
            "effort": effort,
            "retired": tuple(sorted([*state.retired, *retired], key=lambda entry: -entry[0])[:_RETIRED]),
        }


def _roomiest(genome: GrowingGenome, population: Population, members: Array) -> Population:
    """Of a species' better half, the one with most links: where tuning has stalled, more structure may help."""
    better = members[: (len(members) + 1) // 2]
    return genome.take(population, better[genome.sizes(population)[better].argmax(0, keepdims=True)])


def _is_noisy(state: AlfState, fitness: Array) -> bool:
    """Whether the first leader, judged again, moved by more than rounding would explain."""
    return bool(state.species) and not math.isclose(fitness[0], state.species[0].fitness, rel_tol=1e-5)


def _noisy_majority(state: AlfState, fitness: Array) -> int:
    """`state.noisy_majority` after this generation. A leader on a plateau, tied with most others, shows nothing."""
    if _is_noisy(state, fitness):
        return state.noisy_majority + 1
    repeated = bool(state.species) and 2 * np.count_nonzero(fitness == fitness[0]) < len(fitness)
    return state.noisy_majority - int(repeated)


def _room(size: int) -> int:
    """Tuning needs many children in one species, so species multiply more slowly than individuals."""
    return max(1, min(10, math.isqrt(size // 16)))


def attainment(fitness: Array, worst: float, goal: float) -> Array:
    """The paper's F / F_th, from 0 to 1, with both shifted so that no fitness is negative."""
    if not goal > worst:
        return np.isfinite(fitness).astype(np.float64)
    return np.clip((fitness / 2 - worst / 2) / (goal / 2 - worst / 2), 0.0, 1.0)


def relative_ranks(starts: Array) -> Array:
    """Each member's rank within its species, from 1 for the best down towards 0."""
    sizes = starts[1:] - starts[:-1]
    return (starts[1:].repeat(sizes) - np.arange(starts[-1])) / sizes.repeat(sizes)


def quotas(claims: Array, total: int, least: int) -> Array:
    """Whole numbers that add up to `total`: `least` each if possible, and the rest in proportion."""
    least = min(least, total // len(claims))
    edges = np.cumsum(claims + 1e-12)
    edges = np.rint(edges / edges[-1] * (total - least * len(claims))).astype(np.int64)
    edges[1:] -= edges[:-1].copy()
    return least + edges


def pairs(appeal: Array, starts: Array, children: Array, rng: Generator) -> Array:
    """(children, 2) two different members of one species, each drawn in proportion to its appeal.

    A species of one mates with itself. Members are sorted, so the lower index is the better parent.
    """
    appeal = appeal + 1e-9
    edges = np.concatenate([[0.0], appeal.cumsum()])
    low, high = starts[:-1].repeat(children), starts[1:].repeat(children)
    base, width = edges[low], edges[high] - edges[low]
    first = np.minimum(edges.searchsorted(base + rng.random(len(low)) * width, "right"), high) - 1
    # The second is drawn from what is left when the first is cut out.
    point = base + rng.random(len(low)) * (width - appeal[first])
    point += (point >= edges[first]) * appeal[first]
    second = np.maximum(np.minimum(edges.searchsorted(point, "right"), high) - 1, low)
    return np.column_stack([np.minimum(first, second), np.maximum(first, second)])
