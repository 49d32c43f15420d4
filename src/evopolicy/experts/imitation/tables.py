"""Imitating a table's policy: lessons weighed by the predictor, and a last tuning of the numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.rules.coverage import Coverage, Repaired
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import rule_values
from evopolicy.policies.table_policy import overridden
from evopolicy.runs.record import Array
from evopolicy.search.fronts import spread_evenly
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Scores

_PROBES, _TRIED_PRICES = 6, 96
_FINE = 0.02  # of a typical stake, for a rule that says one thing where another is done
_TUNED_SIZE, _TUNED_GENERATIONS, _TUNED_KEPT = 16, 12, 8
_MARGIN = 0.04  # of the other objectives, within which being cheaper than the teacher still counts


def coverage_on(genome: RulesGenome, judge: TableJudge) -> Coverage:
    return Coverage(genome.vocabulary, rule_values(genome.vocabulary.columns, judge.contexts.values))


def table_training_set(
    coverage: Coverage, judge: TableJudge, wanted: Array, rng: Generator, before: Array | None = None
) -> TrainingSet:
    """A departure from `wanted` costs the change that the predictor expects of it, once the guard has acted."""

    space, signs = judge.space, judge.goals.signs[:, None]
    own = judge.value(judge.restrict(space.outputs_for(wanted[None]))[0])

    def changes(actions: Array) -> tuple[Array, Array]:
        taken, statuses = judge.restrict(space.outputs_for(actions))
        change = np.nan_to_num((judge.value(taken) - own) * signs, nan=0, posinf=0, neginf=0)
        return change, overridden(space, actions, taken, statuses).max(axis=1)

    probed = changes(_probes(judge, wanted, rng))[0]
    prices = np.ones(1) if len(signs) == 1 else _prices(probed, rng)
    fine = _FINE * np.abs(np.einsum("o,nor->nr", prices, probed)).mean() / len(space.actions)

    def stakes(actions: Array) -> Array:
        change, moved = changes(actions)
        return np.abs(np.einsum("o,nor->nr", prices, change)) + fine * moved

    return TrainingSet(coverage, wanted, judge.counts, stakes, before)


def _probes(judge: TableJudge, wanted: Array, rng: Generator) -> Array:
    """Other things that each row could do: what another row does, or a step towards that."""
    others = np.array([wanted[:, rng.permutation(wanted.shape[1])] for _ in range(_PROBES)])
    amounts = judge.space.continuous
    others[::2, amounts] = (3 * wanted[amounts] + others[::2, amounts]) / 4
    return others


def _prices(changes: Array, rng: Generator) -> Array:
    """The trade-off between objectives under which the teacher's own actions are most nearly the best."""
    changes = changes[:, :, :: -(-changes.shape[2] // 512)]
    sizes = np.abs(changes).mean(axis=(0, 2))
    weights = np.exp(rng.normal(0, 1.2, (_TRIED_PRICES, len(sizes)))) / np.where(sizes > 0, sizes, 1.0)
    priced = np.einsum("wo,nor->wnr", weights, changes)
    regret = np.maximum(-priced, 0).sum(axis=(1, 2)) / np.maximum(np.abs(priced).sum(axis=(1, 2)), 1e-300)
    return weights[regret.argmin()]


@dataclass(frozen=True)
class _NearTeacher:
    """Scores as the judge does, less the luck of its rows, and only near the teacher's place on the front."""

    judge: TableJudge
    teacher: Array  # its means on many rows
    luck: Array
    shortfall: Callable[[Array], Array]

    def score(self, population: Population, rng: Generator) -> Scores:
        goals, means = self.judge.goals, self.judge.means(population) - self.luck
        floor = self.teacher * goals.signs - _MARGIN * np.abs(self.teacher)
        floor[goals.main] = -np.inf
        return Scores(objectives=np.maximum(means * goals.signs, floor), violation=self.shortfall(means))


def tuned(
    coverage: Coverage,
    judge: TableJudge,
    starts: list[RuleSet],
    wanted: Array,
    means: Array,
    shortfall: Callable[[Array], Array],
    rng: Generator,
) -> list[RuleSet]:
    """A few variants of `starts` with their numbers moved, so as to do well while `shortfall` of their means is 0.

    Imitation alone lands near the teacher's cost, and as often over a limit as under it.
    """
    genome = RulesGenome(
        vocabulary=coverage.vocabulary, most=max(map(size_of, starts)), crossing=0, nudging=1
    )
    near = _NearTeacher(judge, means, judge.mean_of(judge.value(wanted[None]))[0] - means, shortfall)
    start = Search[Nsga2State](state=Nsga2State(founders=genome.pack(starts)), seed=int(rng.integers(2**31)))
    strategy = Nsga2(Repaired(genome, coverage.pruned), _TUNED_SIZE, breeding_share=0.5, patience=None)
    archive = run_search(strategy, near, start, Budget(_TUNED_GENERATIONS)).state.archive
    assert archive is not None
    return genome.unpack(
        genome.take(archive.population, spread_evenly(np.nan_to_num(archive.objectives), _TUNED_KEPT))
    )
