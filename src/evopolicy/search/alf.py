"""ALF: species of growing networks, in a population whose size follows their extinction.

After Krauss, Zielasko and Drechsler, "Large-Scale Evolutionary Optimization of Artificial Neural
Networks Using Adaptive Mutations". The default settings add rank selection and, within each species,
weight steps that adapt.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.runs.record import Array
from evopolicy.search.alf_brood import next_brood
from evopolicy.search.alf_parts import AlfBrood, AlfState, GrowingGenome, Moment, Settings, Species
from evopolicy.search.alf_species import PROBES, speciate, steered
from evopolicy.search.alf_survival import advanced, centre_of, founded, survivors, under_noise
from evopolicy.search.fronts import front_of, spread_evenly
from evopolicy.search.nsga2 import Judged
from evopolicy.search.parts import Brood, Population, Scores

_LEARNED, _FRONT, _HISTORY = 16, 64, 1000  # the most that are kept of each
_TIED = 4  # the most that are tried of those who share a generation's best merit


@dataclass(frozen=True)
class Alf:
    """It maximises the first objective, negated, or a judge's trace `merit`. Further objectives give a front."""

    genome: GrowingGenome
    settings: Settings
    target: float | None = None
    # An individual's fitness on fresh episodes if that solves the task, else None.
    confirm: Callable[[Population, Generator], float | None] | None = None

    def start(self, seed: int) -> AlfState:
        probes = np.random.default_rng(seed).uniform(-1, 1, (self.genome.inputs, PROBES))
        size = self.settings.population
        return AlfState(size=size, newcomers=size, probes=probes.astype(np.float32))

    def load_kernels(self) -> None:
        """Run two throwaway generations, so that compiling does not count as time spent searching."""
        rehearsal = Alf(self.genome, Settings(population=32, species=(1, 1)))
        state, rng = rehearsal.start(0), np.random.default_rng(0)
        for _ in range(2):
            brood = rehearsal.ask(state, rng)
            scores = Scores(
                objectives=rng.random((len(brood.parents), 1)), violation=np.zeros(len(brood.parents))
            )
            state = rehearsal.tell(state, brood, scores, rng)

    def finished(self, state: AlfState) -> str | None:
        # A front goes on improving after its best individual has solved the task.
        return "solved" if state.confirmed is not None and state.front is None else None

    def finalists(self, state: AlfState) -> Population:
        """Who might be the best, if fitness is noisy. The champion is first."""
        assert state.champion is not None
        centres = [centre_of(self.genome, species) for species in state.species if species.tuning]
        others = [species.leader for species in state.species] + [network for _, network in state.retired]
        return self.genome.join([state.champion, *centres, *others])

    def ask(self, state: AlfState, rng: Generator) -> AlfBrood:
        return next_brood(self.genome, self.settings, self.target, state, rng)

    def tell(self, state: AlfState, brood: Brood, scores: Scores, rng: Generator) -> AlfState:
        assert isinstance(brood, AlfBrood)
        population, ids = brood.population, state.born + np.arange(len(brood.parents))
        if "activity" in scores.trace:
            population = self.genome.watched(population, scores.trace["activity"])
        judged = Judged(
            population=population, objectives=scores.objectives, violation=scores.violation, ids=ids
        )
        usable = np.isfinite(scores.objectives).all(axis=1) & (scores.violation <= 0)
        merit = np.where(usable, scores.trace.get("merit", -scores.objectives[:, 0]), -np.inf)

        least, most = self.settings.species or (_room(state.size),) * 2
        labels = self._labels(state, brood, merit, 2 * most if self.settings.species else most)
        order, ends = np.lexsort((-merit, labels)), np.bincount(labels).cumsum().tolist()
        members = [order[first:end] for first, end in pairwise([0, *ends])]
        species = [self._species(state, brood, population, merit, *entry) for entry in enumerate(members)]
        best = max(species, key=lambda one: one.merit)
        changes: dict[str, Any] = {
            "born": state.born + len(ids),
            "founded": state.founded + len(species) - len(state.species),
            "threshold": steered(state.threshold, len(species), least, most),
            "noisy": self.settings.patience if _wavers(state, merit) else max(0, state.noisy - 1),
            "wavering": _wavering(state, merit),
            "worst": float(merit.min(initial=state.worst, where=usable)),
            "history": _noted(
                state, self._moment(state, species, members, best, scores.objectives[usable, 0])
            ),
            **self._crowned(state, best, brood, merit, rng),
            **survivors(self.genome, self.settings, state, species, members, judged, merit),
        }
        if scores.objectives.shape[1] > 1:
            changes["front"] = self._front(state.front, judged)
        return state.model_copy(update=changes)

    def _labels(self, state: AlfState, brood: AlfBrood, merit: Array, most: int) -> Array:
        """Each individual's species. Leaders and tuned children stay in theirs."""
        labels, settled = np.zeros(len(merit), np.int64), brood.starts[-1]
        labels[:settled] = np.arange(len(state.species)).repeat(np.diff(brood.starts))
        if max(most, len(state.species)) > 1 and settled < len(merit):
            # Newcomers have the first claim on room for a species, then the fittest.
            loose = settled + np.lexsort((-merit[settled:], brood.parents[settled:, 0] >= 0))
            leaders = [species.leader for species in state.species]
            unplaced = self.genome.take(brood.population, loose)
            labels[loose] = speciate(self.genome, unplaced, leaders, state.probes, state.threshold, most)
        return labels

    def _species(
        self,
        state: AlfState,
        brood: AlfBrood,
        population: Population,
        merit: Array,
        index: int,
        members: Array,
    ) -> Species:
        leader = self.genome.take(population, members[:1])
        if index >= len(state.species):
            name = state.founded + index - len(state.species)
            return founded(self.genome, self.settings, name, leader, merit[members])
        old, tuning = state.species[index], state.species[index].tuning
        is_bred, challenges = bool(members[0] >= brood.starts[-1]), False
        if tuning and len(brood.draws[index]):
            settled = merit[brood.starts[index] : brood.starts[index + 1]]  # its old leader, then the tuned
            tuning = tuning.updated(brood.draws[index], settled[1:])
            if _wavering(state, merit) > 0:
                tuning = under_noise(self.genome, self.settings, old, tuning, settled, state.wavering <= 0)
                is_bred, challenges = False, is_bred
        species = advanced(self.genome, self.settings, old, tuning, leader, is_bred, merit[members])
        return species.model_copy(update={"challenges": True}) if challenges else species

    def _crowned(
        self, state: AlfState, best: Species, brood: AlfBrood, merit: Array, rng: Generator
    ) -> dict[str, Any]:
        """The changes that follow from a new record or a confirmed solution."""
        changes: dict[str, Any] = {}
        if state.confirmed is not None:
            return changes
        if best.merit > state.record or state.champion is None:
            changes |= {"champion": best.leader, "record": best.merit}
            before = state.champion if self.settings.learn_gates else None
            if before and (entry := self.genome.innovation(best.leader, before)):
                changes["learned"] = (*state.learned, entry)[-_LEARNED:]
        if self.confirm and self.target is not None and best.merit >= self.target:
            centres = [
                start + 1 for start, noise in zip(brood.starts, brood.draws, strict=False) if len(noise)
            ]
            # Where returns have a ceiling, several reach it, and trying another costs less than a generation.
            tied = np.flatnonzero(merit == best.merit)[:_TIED]
            for index in dict.fromkeys([*centres, *tied]):
                candidate = self.genome.take(brood.population, np.array([index]))
                if merit[index] >= self.target and (fitness := self.confirm(candidate, rng)) is not None:
                    return changes | {"champion": candidate, "confirmed": fitness}
        return changes

    def _front(self, front: Judged | None, judged: Judged) -> Judged:
        pool = front.join(self.genome, judged) if front else judged
        kept = front_of(pool.objectives, pool.violation)
        if len(kept) > _FRONT:
            kept = kept[spread_evenly(np.nan_to_num(pool.objectives[kept], posinf=0, neginf=0), _FRONT)]
        return pool.take(self.genome, kept)

    def _moment(
        self, state: AlfState, species: list[Species], members: list[Array], best: Species, costs: Array
    ) -> Moment:
        costs = np.sort(costs)
        return Moment(
            generation=state.history[-1].generation + 1 if state.history else 1,
            evaluations=state.born + sum(map(len, members)),
            best=-costs[0] if len(costs) else None,
            median=-costs[len(costs) // 2] if len(costs) else None,
            neurons=int(self.genome.neurons(best.leader)[0]),
            species={one.id: len(some) for one, some in zip(species, members, strict=True)},
        )


def _wavers(state: AlfState, merit: Array) -> bool:
    """Whether the first leader, judged again, moved by more than rounding would explain."""
    return bool(state.species) and not math.isclose(merit[0], state.species[0].merit, rel_tol=1e-5)


def _wavering(state: AlfState, merit: Array) -> int:
    """`state.wavering` after this generation. A leader on a plateau, tied with most others, shows nothing."""
    if _wavers(state, merit):
        return state.wavering + 1
    return state.wavering - int(bool(state.species) and 2 * np.count_nonzero(merit == merit[0]) < len(merit))


def _room(size: int) -> int:
    """Tuning needs many children in one species, so species multiply more slowly than individuals."""
    return max(1, min(10, math.isqrt(size // 16)))


def _noted(state: AlfState, moment: Moment) -> tuple[Moment, ...]:
    """The history with this moment. A long run keeps every second generation, then every fourth, and so on."""
    stride, history = 1 << ((moment.generation - 1) // _HISTORY).bit_length(), state.history
    if len(history) > 1 and history[1].generation - 1 < stride:
        history = history[::2]
    if history and (history[-1].generation - 1) % stride:
        history = history[:-1]
    return (*history, moment)
