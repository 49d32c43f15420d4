"""Distilling a table's policy into rules on a sample of contexts, and measuring them on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from evopolicy.evidence.candidates import shortfalls
from evopolicy.experts.imitation.guarded import Guarded, Prescribed
from evopolicy.experts.imitation.options import rounded
from evopolicy.experts.imitation.result import Rules, Written, measured_lines
from evopolicy.experts.imitation.sample import Sample
from evopolicy.experts.imitation.search import Effort, Imitator, imitate
from evopolicy.experts.imitation.tables import coverage_on, table_training_set, tuned
from evopolicy.experts.imitation.training_set import TrainingSet, fidelity
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, size_of
from evopolicy.genomes.rules.text import Line, as_text
from evopolicy.judges.table import TableJudge, value_rows
from evopolicy.policies.guard import open_guard
from evopolicy.policies.reach import confined
from evopolicy.policies.requirements import Requirements
from evopolicy.policies.rule_columns import rule_values, table_vocabulary
from evopolicy.policies.table_policy import (
    Harness,
    Lottery,
    Policy,
    Restrict,
    TablePolicy,
    decide,
    rules_policy,
)
from evopolicy.predictors.predictor import Predictor
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.objectives import Goals


@dataclass(frozen=True)
class TableDistiller:
    """A run's parts on its sample. Actions are (actions, rows) for all the sample's rows."""

    harness: Harness
    goals: Goals
    predictor: Predictor | None  # None where the user's own is not at hand
    sample: Sample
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
        return coverage_on(self.genome, self._judge)

    @cached_property
    def _everywhere(self) -> Coverage:
        return self._coverage_of(slice(None))

    @cached_property
    def _as_guard_reads(self) -> Coverage:
        encoder = self.harness.encoder
        vocabulary = table_vocabulary(encoder, self.harness.space, without=encoder.unread)
        return Coverage(vocabulary, rule_values(vocabulary.columns, self.contexts.values))

    @cached_property
    def _restrict(self) -> Restrict:
        return self.harness.restrictor(self.contexts)

    def _coverage_of(self, rows: slice) -> Coverage:
        vocabulary = self.genome.vocabulary
        return Coverage(vocabulary, rule_values(vocabulary.columns, self.contexts.values[rows]))

    def imitate(
        self, wanted: Array, most: int, effort: Effort, rng: Generator, before: Array | None = None
    ) -> list[Imitator]:
        if self.predictor is None:
            rows = slice(self.sample.training)
            earlier = None if before is None else before[:, rows]
            training_set = TrainingSet(
                self._coverage_of(rows), wanted[:, rows], np.ones(rows.stop), None, earlier
            )
        else:
            first = self._judge.first
            earlier = None if before is None else before[:, first]
            training_set = table_training_set(self._coverage, self._judge, wanted[:, first], rng, earlier)
        return imitate(training_set, most, effort, rng)

    def tune(
        self,
        starts: list[RuleSet],
        wanted: Array,
        means: Array,
        shortfall: Callable[[Array], Array],
        rng: Generator,
    ) -> list[RuleSet]:
        return tuned(self._coverage, self._judge, starts, wanted[:, self._judge.first], means, shortfall, rng)

    def at_the_same_cost(self, rule_set: RuleSet, wanted: Array, rng: Generator) -> RuleSet:
        """Tuned to do best on the main objective while no worse than the teacher on the others."""
        judge, goals = self._judge, self.goals.model_copy(update={"limits": ()})
        own = judge.mean_of(judge.value(wanted[None][:, :, judge.first]))[0]
        candidates = self.tune([rule_set], wanted, own, lambda means: shortfalls(goals, means, own), rng)
        means = judge.means(self.genome.pack(candidates))
        return candidates[
            np.lexsort(((means * goals.signs)[:, goals.main], shortfalls(goals, means, own)))[0]
        ]

    def own_rules(self, policy: TablePolicy) -> RuleSet | None:
        """Those that say exactly what a policy asks for, if it is a rule set or a constant."""
        if isinstance(policy.genome, RulesGenome):
            return policy.genome.unpack(policy.individual)[0]
        if np.ptp(policy.outputs(self.contexts), axis=2).any():
            return None
        encoder, space = self.harness.encoder, self.harness.space
        guard = open_guard(space, encoder.width, self.harness.guard.usual[0])
        free = Harness(encoder=encoder, space=space, guard=guard, requirements=Requirements())
        asked, statuses = (
            own[0] for own in decide(free, [policy.model_copy(update={"reach": None})], self.contexts)
        )
        return rounded(asked[:, statuses.argmin()], self.genome.vocabulary)

    def said(self, rule_set: RuleSet) -> Array:
        return self._everywhere.actions([rule_set])[0]

    def means(self, actions: Array) -> Array | None:
        """(policies, objectives) predicted on the validation rows, for actions (policies, actions, those rows)."""
        if self.predictor is None:
            return None
        contexts = self.contexts.take(slice(self.sample.training, None))
        values = value_rows(self.goals, self.harness.space, self.predictor, contexts, actions)
        return np.ma.masked_invalid(values).mean(axis=2).filled(0.0)

    def guarded(self, before: Array | None = None) -> Guarded:
        return Guarded(self._everywhere, self._restrict, before)

    def deployable(self, policy: Policy) -> Policy:
        """Rules become the very rules that are printed, and every policy keeps to its part of the guard."""
        if isinstance(policy, Lottery):
            return confined(self.harness, policy, self.contexts)
        if isinstance(genome := policy.genome, RulesGenome):
            reworded = self.guarded().reworded(genome.unpack(policy.individual)[0])[0]
            policy = rules_policy(reworded, genome.vocabulary)
        return confined(self.harness, policy, self.contexts)

    def _lines(self, rule_set: RuleSet, given: Prescribed) -> tuple[tuple[Line, ...], ...]:
        return measured_lines(
            rule_set, self._everywhere, given, slice(self.sample.training, None), self._as_guard_reads
        )

    def texts(self, rule_sets: Sequence[RuleSet]) -> list[str]:
        """What each prescribes, once the guard and the requirements have acted."""
        return [as_text(self._lines(*self.guarded().reworded(rule_set))) for rule_set in rule_sets]

    def measure(
        self, of: str, rule_sets: Sequence[RuleSet], wanted: Array, before: Array | None = None
    ) -> Rules:
        """On the validation rows, with the first chosen."""
        space, wanted = self.harness.space, wanted[:, self.sample.training :]
        reworded = [self.guarded(before).reworded(rule_set) for rule_set in rule_sets]
        taken = np.array([given.actions[:, self.sample.training :] for _, given in reworded])
        means = self.means(np.concatenate([taken, wanted[None]]))

        def by_name(place: int, less: int | None = None) -> dict[str, float] | None:
            if means is None:
                return None
            values = means[place] if less is None else (means[place] - means[less]) * self.goals.signs + 0.0
            return dict(zip(self.goals.names, values.tolist(), strict=True))

        front = (
            Written(
                size=size_of(rule_set),
                rules=sum(len(own.rules) - 1 for own in rule_set),
                lists=self._lines(rule_set, given),
                fidelity=float(fidelity(space, taken[place], wanted)),
                means=by_name(place),
                given_up=by_name(place, less=-1),
            )
            for place, (rule_set, given) in enumerate(reworded)
        )
        return Rules(of=of, means=by_name(-1), front=tuple(front), chosen=0)
