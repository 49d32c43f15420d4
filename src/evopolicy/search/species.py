"""ALF's species: who belongs to one, and how it fares from generation to generation."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import numpy as np
from numpy.random import Generator
from pydantic import Field

from evopolicy.runs.record import Array, Record
from evopolicy.search.maes import MaEs
from evopolicy.search.parts import Genome, Population

_THRESHOLD_STEP, _THRESHOLD_RANGE = 0.02, (0.05, 0.98)
_FIRST_SIGMA, _LEAST_SCALE = 0.7, 0.1  # the first is a share of the weights' size
_NOISY_SIGMA = 2.0  # children must differ by more for their differences to show through noise
_REMATCH = 0.125  # the share of tuned children that may match a challenger who wins
_SMOOTHING = 0.3
_CLEAR_GAIN = 0.05  # of the gap between a species' level and its record


class GrowingGenome(Genome, Protocol):
    """A genome whose individuals differ in structure. A `network` is a population of one."""

    def create(self, count: int, rng: Generator, hidden: int = 0, feedback: bool = False) -> Population: ...

    def breed(
        self,
        population: Population,
        parents: Array,
        rng: Generator,
        fitness: Array | None = None,
        learned: Population | None = None,
    ) -> Population: ...

    def neurons(self, population: Population) -> Array: ...

    def responses(self, population: Population, probes: Array) -> Array: ...

    def overlap(self, population: Population, others: Population) -> Array: ...

    def watched(self, population: Population, activity: Array) -> Population: ...

    def matches(self, network: Population, other: Population) -> Array: ...

    def innovation(self, better: Population, worse: Population) -> Population | None: ...


class AlfSettings(Record):
    """The defaults; `PAPER` is the published algorithm."""

    population: int = 32  # at the start, and the least
    growth: float = 16.0  # the most that extinctions may multiply it by
    selection: Literal["rank", "proportional"] = "rank"
    species: tuple[int, int] | None = None  # the numbers to steer towards; None follows the population
    patience: int = 25  # generations without gain, after which a species dies
    tuned: float = 0.75  # the share of a species' children drawn by its adapted weight steps
    learn_gates: bool = True  # sub-networks that came with an improvement join the library
    hidden: int = 0  # neurons in each network of the first generation
    feedback: bool = False  # whether those start with recurrent links
    varied_newcomers: bool = True  # after extinctions, try founders with more neurons and with memory


PAPER = AlfSettings(
    population=150,
    growth=2.0,
    selection="proportional",
    species=(5, 10),
    patience=15,
    tuned=0.0,
    learn_gates=False,
    varied_newcomers=False,
)


class Species(Record, validate_by_name=True, serialize_by_alias=True):
    id: int
    leader: Population  # its best of the last generation, which also represents it
    fitness: Annotated[float, Field(alias="merit")]  # the leader's
    record: float  # the best fitness that it has had
    level: float  # a running mean of its upper quartile, which shows progress through noise
    best_level: float
    stagnant: Annotated[int, Field(alias="stale")] = 0  # generations without gain
    maes: Annotated[MaEs | None, Field(alias="tuning")] = None  # draws its tuned children
    challenges: bool = False  # its leader was bred and may have been lucky, so it must win a rematch

    def centre(self, genome: Genome) -> Population:
        return self.maes.centre(genome) if self.maes else self.leader


@dataclass(frozen=True)
class LifeCycle:
    """A species from one generation to the next. `fitness` is its members', the best first."""

    genome: GrowingGenome
    settings: AlfSettings

    def founded(self, name: int, leader: Population, fitness: Array) -> Species:
        top, level = fitness[0], fitness[len(fitness) // 4]
        standing = {"fitness": top, "record": top, "level": level, "best_level": level}
        return Species(id=name, leader=leader, maes=self.maes_around(leader), **standing)

    def advanced(
        self, old: Species, maes: MaEs | None, leader: Population, is_bred: bool, fitness: Array
    ) -> Species:
        """`is_bred` says that the new leader came from mutation, and not from MA-ES."""
        top, level = float(fitness[0]), float(fitness[len(fitness) // 4])
        if math.isfinite(level - old.level):
            level = old.level + _SMOOTHING * (level - old.level)
        # Under noise a record is soon out of reach, while the level goes on rising.
        needed = old.best_level + _CLEAR_GAIN * (old.record - level)
        rose = self.settings.selection == "rank" and level > needed
        if top > old.record and is_bred:
            maes = self._adopting(maes, leader)
        return Species(
            id=old.id,
            leader=leader,
            fitness=top,
            record=max(top, old.record),
            level=level,
            best_level=level if rose else old.best_level,
            stagnant=0 if rose or top > old.record else old.stagnant + 1,
            maes=maes,
        )

    def under_noise(self, old: Species, maes: MaEs, fitness: Array, is_news: bool) -> MaEs | None:
        """MA-ES after a noisy generation. Here `fitness` is the old leader's, then the tuned children's.

        Records are then luck, so a bred leader's structure is adopted only if it does well a second time.
        """
        if is_news:
            maes = maes.model_copy(update={"sigma": _NOISY_SIGMA * maes.sigma})
        if old.challenges and (fitness[1:] >= fitness[0]).mean() <= _REMATCH:
            return self._adopting(maes, old.leader)
        return maes

    def maes_around(self, network: Population) -> MaEs | None:
        weights = self.genome.weights(network)
        if not (self.settings.tuned and len(weights)):
            return None
        scale = max(_LEAST_SCALE, float(np.sqrt(np.mean(weights**2))))
        return MaEs.around(network, weights, _FIRST_SIGMA * scale)

    def _adopting(self, maes: MaEs | None, network: Population) -> MaEs | None:
        """MA-ES with `network` as the structure to tune from now on."""
        if maes and len(weights := self.genome.weights(network)):
            return maes.moved_to(network, weights, self.genome.matches(network, maes.network))
        return self.maes_around(network)


def behaviours(genome: GrowingGenome, population: Population, probes: Array) -> tuple[Array, Array]:
    """Unit vectors whose products are the correlations of outputs on the probes, and any constant output.

    The second is NaN for an individual whose outputs vary.
    """
    outputs = genome.responses(population, probes)
    outputs = outputs.reshape(len(outputs), -1)
    first = outputs[:, 0].copy()
    outputs -= first[:, None]
    outputs -= outputs.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.einsum("ij,ij->i", outputs, outputs))
    outputs /= np.maximum(norms, 1e-30)[:, None]
    return outputs, np.where(norms > 0, np.nan, first)


def similarity(overlap: Array, these: tuple[Array, Array], those: tuple[Array, Array]) -> Array:
    """Half the share of links in common, half the correlation of outputs (1 for equal constants)."""
    return (overlap + np.maximum(these[0] @ those[0].T, these[1][:, None] == those[1])) / 2


def speciate(
    genome: GrowingGenome,
    population: Population,
    leaders: list[Population],
    probes: Array,
    threshold: float,
    most: int,
) -> Array:
    """Semantic speciation. Each individual's species is the first whose leader is similar enough.

    The rest found new ones in their order, numbered on from the leaders. Once there are `most`, they
    join the nearest instead.
    """
    known = len(leaders)
    vectors, constants = behaviours(genome, genome.join([*leaders, population]), probes)
    unplaced = (vectors[known:], constants[known:])
    count = len(unplaced[0])
    labels, scores = np.full(count, -1), np.empty((count, 0))
    if leaders:
        overlap = genome.overlap(population, genome.join(leaders))
        scores = similarity(overlap, unplaced, (vectors[:known], constants[:known]))
        labels = np.where((scores >= threshold).any(axis=1), (scores >= threshold).argmax(axis=1), -1)
    while len(loose := np.flatnonzero(labels < 0)):
        if scores.shape[1] >= most:
            labels[loose] = scores[loose].argmax(axis=1)
            break
        founder = loose[:1]
        overlap = genome.overlap(population, genome.take(population, founder))
        column = similarity(overlap, unplaced, (unplaced[0][founder], unplaced[1][founder]))
        labels[loose[column[loose, 0] >= threshold]] = labels[founder] = scores.shape[1]
        scores = np.hstack([scores, column])
    return labels


def steered(threshold: float, count: int, least: int, most: int) -> float:
    """A stricter threshold makes more species."""
    threshold += _THRESHOLD_STEP * ((count < least) - (count > most))
    return min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1])
