"""Distilling a table's policy into rules on a sample of contexts, and measuring them on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from evopolicy.evidence.candidates import shortfalls
from evopolicy.experts.imitation.consequents import rounded
from evopolicy.experts.imitation.result import Rules, measured
from evopolicy.experts.imitation.search import Imitator, SearchEffort, evolve_rules, imitate
from evopolicy.experts.imitation.training_set import TrainingSet, disagreement, fidelity
from evopolicy.experts.imitation.wording import Guarded, GuardedActions, measured_lines
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.genomes.rules.program import Coverage
from evopolicy.genomes.rules.text import Line, as_text, percent
from evopolicy.judges.table import TableJudge, value_rows
from evopolicy.policies.reach import confined
from evopolicy.policies.requirements import Requirements
from evopolicy.policies.rule_columns import coverage_of, table_vocabulary
from evopolicy.policies.table_policy import Harness, Policy, TablePolicy, decide, overridden, rules_policy
from evopolicy.predictors.predictor import Predictor
from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import spread_evenly
from evopolicy.search.loop import Budget
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Scores
from evopolicy.spaces import ValueKind
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.objectives import Goals

Shortfall = Callable[[Array], Array]  # from policies' means to how far each is from acceptable

SAMPLE_ROWS, _MOST_CELLS = 4096, 400_000
_PROBES, _TRIED_PRICES = 6, 96
_FINE = 0.02  # of a typical regret, for a rule that says one thing where another is done
_TUNED_SIZE, _TUNED_GENERATIONS, _TUNED_KEPT = 16, 12, 8
_DIFFERENT = 0.05  # of an amount's range: a smaller difference is no departure
_MARGIN = 0.04  # of the other objectives, within which being cheaper than the teacher still counts


class KeptColumn(Record):
    name: str
    kind: ValueKind
    keys: tuple[str, ...]  # of a text column, whose numbers are positions among them
    numbers: Array  # NaN for a gap; a date in microseconds

    @classmethod
    def of(cls, values: pl.Series) -> KeptColumn:
        kinds: dict[object, ValueKind] = {pl.String: "text", pl.Boolean: "boolean", pl.Datetime: "date"}
        kind = kinds.get(values.dtype.base_type(), "number")
        keys = tuple(values.drop_nulls().unique().sort()) if kind == "text" else ()
        numbers = (values.cast(pl.Enum(keys)) if kind == "text" else values).to_physical().cast(pl.Float64)
        return cls(name=values.name, kind=kind, keys=keys, numbers=np.array(numbers.to_numpy()))

    def values(self) -> pl.Series:
        numbers = pl.Series(self.name, self.numbers, nan_to_null=True)
        if self.kind == "text":
            return pl.Series(self.name, self.keys, pl.String).gather(numbers.cast(pl.Int64))
        if self.kind == "date":
            return numbers.cast(pl.Int64).cast(pl.Datetime("us"))
        return numbers.cast(pl.Boolean) if self.kind == "boolean" else numbers


class ContextSample(Record):
    """The contexts that a run keeps, with no action or outcome: training rows, then validation rows."""

    columns: tuple[KeptColumn, ...]
    training: int

    @classmethod
    def of(cls, training: pl.DataFrame, validation: pl.DataFrame) -> ContextSample:
        rows = int(np.clip(_MOST_CELLS // training.width, SAMPLE_ROWS // 4, SAMPLE_ROWS))
        values = pl.concat([training.head(rows), validation.head(rows)])
        return cls(columns=tuple(map(KeptColumn.of, values.get_columns())), training=min(rows, len(training)))

    def values(self) -> pl.DataFrame:
        return pl.DataFrame([column.values() for column in self.columns])


def table_training_set(
    coverage: Coverage, judge: TableJudge, targets: Array, rng: Generator, base: Array | None = None
) -> TrainingSet:
    """A departure from `targets` costs the change that the predictor expects of it, once the guard has acted."""
    space, signs = judge.space, judge.goals.signs[:, None]
    teacher = judge.value(judge.restrict(space.outputs_for(targets[None]))[0])

    def changes(actions: Array) -> tuple[Array, Array]:
        taken, statuses = judge.restrict(space.outputs_for(actions))
        change = np.nan_to_num((judge.value(taken) - teacher) * signs, nan=0, posinf=0, neginf=0)
        return change, overridden(space, actions, taken, statuses).max(axis=1)

    # Other things that each row could do: what another row does, or a step towards that.
    probes = np.array([targets[:, rng.permutation(targets.shape[1])] for _ in range(_PROBES)])
    probes[::2, space.continuous] = (3 * targets[space.continuous] + probes[::2, space.continuous]) / 4
    probed = changes(probes)[0]
    prices = np.ones(1) if len(signs) == 1 else _prices(probed, rng)
    fine = _FINE * np.abs(np.einsum("o,nor->nr", prices, probed)).mean() / len(space.actions)

    def regret(actions: Array) -> Array:
        change, moved = changes(actions)
        return np.abs(np.einsum("o,nor->nr", prices, change)) + fine * moved

    return TrainingSet(coverage, targets, judge.counts, regret, base)


def _prices(changes: Array, rng: Generator) -> Array:
    """The trade-off between objectives under which the teacher's own actions are most nearly the best."""
    changes = changes[:, :, :: -(-changes.shape[2] // 512)]
    sizes = np.abs(changes).mean(axis=(0, 2))
    weights = np.exp(rng.normal(0, 1.2, (_TRIED_PRICES, len(sizes)))) / np.where(sizes > 0, sizes, 1.0)
    priced = np.einsum("wo,nor->wnr", weights, changes)
    regret = np.maximum(-priced, 0).sum(axis=(1, 2)) / np.maximum(np.abs(priced).sum(axis=(1, 2)), 1e-300)
    return weights[regret.argmin()]


@dataclass(frozen=True)
class TableDistiller:
    """A run's parts on its sample. Actions are (actions, rows) for all the sample's rows."""

    harness: Harness
    goals: Goals
    predictor: Predictor | None  # None where the user's own is not at hand
    sample: ContextSample
    for_outsiders: bool = False  # experts and rules files may read columns that the run's policies may not

    @cached_property
    def contexts(self) -> Contexts:
        return self.harness.encoder.encode(self.sample.values())

    @cached_property
    def genome(self) -> RulesGenome:
        encoder, values = self.harness.encoder, self.contexts.values[: self.sample.training]
        without = encoder.private if self.for_outsiders else encoder.hidden
        return RulesGenome(vocabulary=table_vocabulary(encoder, self.harness.space, values, without))

    @cached_property
    def _judge(self) -> TableJudge:
        assert self.predictor is not None
        training = self.contexts.take(slice(self.sample.training))
        return TableJudge(self.genome, self.harness, self.goals, self.predictor, training)

    @cached_property
    def _coverage(self) -> Coverage:
        return coverage_of(self.genome.vocabulary, self._judge.contexts.values)

    @cached_property
    def _guard_coverage(self) -> Coverage:
        """In all the columns that the guard reads, which may tell who gets what."""
        encoder, space = self.harness.encoder, self.harness.space
        return coverage_of(table_vocabulary(encoder, space, without=encoder.unread), self.contexts.values)

    @cached_property
    def guarded(self) -> Guarded:
        coverage = coverage_of(self.genome.vocabulary, self.contexts.values)
        return Guarded(coverage, self.harness.restrictor(self.contexts))

    @property
    def validation(self) -> slice:
        return slice(self.sample.training, None)

    def imitate(
        self, targets: Array, most: int, effort: SearchEffort, rng: Generator, base: Array | None = None
    ) -> list[Imitator]:
        rows = slice(self.sample.training) if self.predictor is None else self._judge.first
        targets, base = targets[:, rows], None if base is None else base[:, rows]
        if self.predictor is None:
            coverage = coverage_of(self.genome.vocabulary, self.contexts.values[rows])
            return imitate(TrainingSet(coverage, targets, base=base), most, effort, rng)
        return imitate(table_training_set(self._coverage, self._judge, targets, rng, base), most, effort, rng)

    def tune(
        self, starts: list[RuleSet], targets: Array, means: Array, shortfall: Shortfall, rng: Generator
    ) -> list[RuleSet]:
        """A few variants of `starts` with their numbers moved, to do well near the teacher's `means`.

        Imitation alone lands near the teacher's cost, and as often over a limit as under it. The teacher is a
        control variate: its error on these few rows is taken off every score.
        """
        signs, error = self.goals.signs, self._training_means(targets) - means
        floor = means * signs - _MARGIN * np.abs(means)
        floor[self.goals.main] = -np.inf

        def score(population: Population) -> Scores:
            corrected = self._judge.means(population) - error
            return Scores(objectives=np.maximum(corrected * signs, floor), violation=shortfall(corrected))

        most = max(map(size_of, starts))
        genome = RulesGenome(vocabulary=self.genome.vocabulary, most=most, crossing=0, nudging=1)
        nsga2 = Nsga2(
            genome.with_repair(self._coverage.pruned), _TUNED_SIZE, breeding_share=0.5, patience=None
        )
        start = Nsga2State(founders=genome.pack(starts))
        front = evolve_rules(nsga2, score, start, int(rng.integers(2**31)), Budget(_TUNED_GENERATIONS))
        kept = spread_evenly(np.nan_to_num(front.objectives), _TUNED_KEPT)
        return genome.unpack(genome.take(front.population, kept))

    def _training_means(self, actions: Array) -> Array:
        return self._judge.mean_of(self._judge.value(actions[None][:, :, self._judge.first]))[0]

    def at_the_same_cost(self, rule_set: RuleSet, targets: Array, rng: Generator) -> RuleSet:
        """Tuned to do best on the main objective while no worse than the teacher on the others."""
        goals, teacher = self.goals.model_copy(update={"limits": ()}), self._training_means(targets)
        tuned = self.tune([rule_set], targets, teacher, lambda means: shortfalls(goals, means, teacher), rng)
        means = self._judge.means(self.genome.pack(tuned))
        return tuned[np.lexsort(((means * goals.signs)[:, goals.main], shortfalls(goals, means, teacher)))[0]]

    def exact_rules(self, policy: TablePolicy) -> RuleSet | None:
        """Those that say exactly what a policy asks for, if it is a rule set or a constant."""
        cautious = policy.reach is not None and policy.reach.band is not None
        if cautious or policy.rule_set or np.ptp(policy.outputs(self.contexts), axis=2).any():
            return policy.rule_set
        free = self.harness.unguarded(self.harness.guard.usual[0], Requirements())
        (asked,), (statuses,) = decide(free, [policy.model_copy(update={"reach": None})], self.contexts)
        return rounded(asked[:, statuses.argmin()], self.genome.vocabulary)

    def means(self, actions: Array) -> Array | None:
        """(policies, objectives) predicted on the validation rows, for actions (policies, actions, those rows)."""
        if self.predictor is None:
            return None
        contexts = self.contexts.take(self.validation)
        values = value_rows(self.goals, self.harness.space, self.predictor, contexts, actions)
        return np.ma.masked_invalid(values).mean(axis=2).filled(0.0)

    def deployable(self, policy: Policy) -> Policy:
        """Rules become the very rules that are printed, and every policy keeps to its part of the guard."""
        if isinstance(policy, TablePolicy) and (genome := as_rules(policy.genome)):
            reworded, _ = self.guarded.reworded(*genome.unpack(policy.individual))
            policy = rules_policy(reworded, genome.vocabulary)
        return confined(self.harness, policy, self.contexts)

    def _lines(self, rule_set: RuleSet, given: GuardedActions) -> tuple[tuple[Line, ...], ...]:
        return measured_lines(rule_set, self.guarded.coverage, given, self.validation, self._guard_coverage)

    def texts(self, rule_sets: Sequence[RuleSet]) -> list[str]:
        """What each prescribes, once the guard and the requirements have acted."""
        return [as_text(self._lines(*self.guarded.reworded(rule_set))) for rule_set in rule_sets]

    def measure(self, of: str, rule_sets: list[RuleSet], targets: Array, base: Array | None = None) -> Rules:
        """On the validation rows, with the first chosen."""
        reworded = list(map(replace(self.guarded, base=base).reworded, rule_sets))
        actions = np.array([*(given.actions for _, given in reworded), targets])[:, :, self.validation].copy()
        lines = [self._lines(*each) for each in reworded]
        fidelities = fidelity(self.harness.space, actions, actions[-1])
        signs = dict(zip(self.goals.names, self.goals.signs, strict=True))
        return measured(of, [each for each, _ in reworded], lines, fidelities, signs, self.means(actions))

    def measure_file(self, of: str, path: Path, targets: Array) -> Rules:
        rule_set = read_rules(path, self.genome.vocabulary)
        rules = self.measure(of, [rule_set], targets)
        if moved := float(self.guarded.prescribed(rule_set).moved[:, self.validation].any(axis=0).mean()):
            return rules.noting(
                f"The guard or a requirement changes what the file asks for on {percent(moved)} of rows. "
                "These rules show what is prescribed."
            )
        return rules

    def departure(self, targets: Array, base: Array) -> str:
        """How often and to what effect one policy's actions depart from another's, in words."""
        both = np.array([targets[:, self.validation], base[:, self.validation]])
        differ = disagreement(self.harness.space, *both) > _DIFFERENT / len(base)
        share = f"on {percent(float(differ.mean()))} of rows"
        if (means := self.means(both)) is None:
            return share
        changes = map("{:+.3g} in {}".format, means[0] - means[1], self.goals.names, strict=True)
        return f"{share}, for a predicted change of {' and '.join(changes)}"
