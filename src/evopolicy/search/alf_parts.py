"""What ALF asks of a genome, its settings, and the state that it keeps."""

from typing import Literal, Protocol

from numpy.random import Generator

from evopolicy.runs.record import Array, Record
from evopolicy.search.maes import MaEs
from evopolicy.search.nsga2 import Judged
from evopolicy.search.parts import Brood, Genome, Population


class GrowingGenome(Genome, Protocol):
    """A genome whose individuals differ in structure. A `network` is a population of one."""

    @property
    def recurrent(self) -> bool: ...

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

    def weights(self, population: Population) -> Array: ...

    def reweighted(self, network: Population, weights: Array) -> Population: ...

    def matches(self, network: Population, other: Population) -> Array: ...

    def innovation(self, better: Population, worse: Population) -> Population | None: ...


class Settings(Record):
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


PAPER = Settings(
    population=150,
    growth=2.0,
    selection="proportional",
    species=(5, 10),
    patience=15,
    tuned=0.0,
    learn_gates=False,
    varied_newcomers=False,
)


class Species(Record):
    id: int
    leader: Population  # its best of the last generation, which also represents it
    merit: float  # the leader's
    record: float  # the best merit that it has had
    level: float  # a running mean of its upper quartile, which shows progress through noise
    best_level: float
    stale: int = 0  # generations without gain
    tuning: MaEs | None = None
    challenges: bool = False  # its leader was bred and may have been lucky, so it must win a rematch


class Generation(Record):
    """The judged individuals that may become parents: by species, and within one the best first."""

    judged: Judged
    merit: Array  # higher is better; -inf for NaN
    starts: Array  # (species + 1,)


class Moment(Record):
    """One generation in a run's history. Fitness is as judged then, so it includes luck."""

    generation: int
    evaluations: int
    best: float | None
    median: float | None
    neurons: int  # of its best individual
    species: dict[int, int]  # members by species id


class AlfState(Record):
    size: int
    threshold: float = 0.6  # of similarity, to join a species
    probes: Array
    species: tuple[Species, ...] = ()
    founded: int = 0
    extinctions: int = 0
    noisy: int = 0  # positive while judging a leader again has lately given a clearly different result
    wavering: int = 0  # how many more generations did that than not: positive if noise is the rule
    effort: int = 1  # how many times the usual episodes an evaluation should take
    newcomers: int = 0  # random individuals for the next generation
    parents: Generation | None = None
    champion: Population | None = None
    record: float = float("-inf")  # the champion's merit
    worst: float = 0.0  # the least merit so far, or 0
    confirmed: float | None = None  # the champion's fitness on fresh episodes, once it has solved the task
    retired: tuple[tuple[float, Population], ...] = ()  # the best leaders of species that ended, by level
    front: Judged | None = None  # with several objectives
    learned: tuple[Population, ...] = ()
    born: int = 0
    history: tuple[Moment, ...] = ()


class AlfBrood(Brood):
    """Each species' leader and tuned children come first, then the bred children and the newcomers."""

    starts: Array  # (species + 1,) where each leader is, and where the bred children begin
    draws: tuple[Array, ...]  # by species: the noise behind its tuned children
