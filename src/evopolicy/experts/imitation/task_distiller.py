"""A task's policy as rules: imitate it where it goes and where its imitators stray, then evolve on the task."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.lean import draw_seeds
from evopolicy.experts.imitation.options import amended
from evopolicy.experts.imitation.result import Rules, Written, measured_lines
from evopolicy.experts.imitation.search import Effort, imitate, smallest_good
from evopolicy.experts.imitation.stages import Stage, Watched
from evopolicy.experts.imitation.training_set import TrainingSet, fidelity
from evopolicy.genomes.rules.coverage import Coverage, Repaired
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary, size_of
from evopolicy.policies.rule_columns import with_cuts
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import rules_for_task
from evopolicy.runs.record import Array
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Scores
from evopolicy.tasks.catalog import OpenedTask

_ROWS, _MOST_CELLS = 4096, 4_000_000
_POPULATION, _GENERATIONS, _SMALL = 24, 40, 4
_MARGIN = 2.5  # standard errors by which a rule set must clear the bar, since many are tried
_NEARLY = 0.02  # of the range of fitness, where no target is in reach


@dataclass(frozen=True)
class TaskClassroom:
    task: OpenedTask
    stage: Stage
    vocabulary: Vocabulary
    teacher: TaskPolicy
    before: TaskPolicy | None  # a policy that the rules only amend
    rng: Generator

    def _episodes(self, compiled: int, otherwise: int) -> Array:
        """Seeds. A compiled task plays a hundred times faster than any other."""
        return draw_seeds(compiled if self.task.compiled else otherwise, self.rng)

    def _watch(self, actor: TaskPolicy, rows: int = _ROWS) -> Watched:
        watchers = [self.teacher, *([self.before] if self.before else [])]
        values, actions = self.stage.watch(actor, watchers, self._episodes(64, 8), self.vocabulary.lags)
        some = self.rng.permutation(values.shape[1])[: min(rows, _MOST_CELLS // len(values))]
        return Watched(values[:, some], actions[:, :, some])

    def _lesson(self, *watched: Watched) -> TrainingSet:
        values, actions = (np.concatenate(side, axis=-1) for side in zip(*watched, strict=True))
        columns = tuple(with_cuts(*pair) for pair in zip(self.vocabulary.columns, values, strict=False))
        coverage = Coverage(self.vocabulary.model_copy(update={"columns": columns}), values)
        return TrainingSet(
            coverage, actions[0], np.ones(coverage.rows), None, actions[1] if self.before else None
        )

    def distil(self, most: int, effort: Effort) -> list[RuleSet]:
        """The one to choose, then the others."""
        share = Effort(effort.children // 2, effort.seconds and effort.seconds / 3)
        training_set = self._lesson(own := self._watch(self.teacher))
        front = imitate(training_set, most, share, self.rng)
        if self.before:
            return [each.rule_set for each in (front[smallest_good(front)], *front)]
        pupils = [front[place].rule_set for place in {len(front) // 3, len(front) - 1}]
        policies = (rules_for_task(each, self.vocabulary, self.teacher.coding) for each in pupils)
        training_set = self._lesson(own, *(self._watch(policy, _ROWS // 4) for policy in policies))
        found = [each.rule_set for each in (*front, *imitate(training_set, most, share, self.rng))]
        found = list(dict.fromkeys(found))
        good, fitness = self._trial(found)
        if not any(size_of(each) <= _SMALL for each, passed in zip(found, good, strict=True) if passed):
            evolved = [
                each for each in self._evolve(training_set.coverage, found, most, share) if each not in found
            ]
            found += evolved
            good, fitness = self._trial(found)
        good = good if good.any() else fitness >= fitness.max() - _NEARLY * np.ptp(fitness)
        chosen = np.lexsort((-fitness, np.array([size_of(each) for each in found]), ~good))[0]
        return [found[chosen], *found]

    def _trial(self, rule_sets: list[RuleSet]) -> tuple[Array, Array]:
        """Which clearly solve the task, or match the policy where that does not; and their mean returns."""
        genome, seeds = RulesGenome(vocabulary=self.vocabulary), self._episodes(256, 24)
        returns = np.nan_to_num(self.stage.rule_returns(genome, genome.pack(rule_sets), seeds), nan=-1e300)
        means, own = returns.mean(axis=1), self.stage.returns(self.teacher, seeds).mean()
        if self.task.target is None or own < self.task.target:
            return means >= own - _NEARLY * np.ptp([own, *means]), means
        return means - _MARGIN * returns.std(axis=1) / np.sqrt(
            min(len(seeds), 100)
        ) >= self.task.target, means

    def _evolve(self, coverage: Coverage, starts: list[RuleSet], most: int, effort: Effort) -> list[RuleSet]:
        """On return against size. Close imitation can still fail, since a small error grows from step to step."""
        genome = RulesGenome(vocabulary=coverage.vocabulary, most=most, crossing=0.15, nudging=0.55)
        judge = _ReturnJudge(self.stage, genome, self._episodes(24, 4))
        strategy = Nsga2(Repaired(genome, coverage.pruned), _POPULATION, mate_nearby=False)
        search = Search[Nsga2State](state=Nsga2State(founders=genome.pack(starts)), seed=int(judge.seeds[0]))
        last = self.stage.steps + (30_000_000 if self.task.compiled else 500_000)
        budget = Budget(seconds=max(effort.seconds, 0.001)) if effort.seconds else Budget(_GENERATIONS)
        while not search.generations or (search.stopped == "budget" and self.stage.steps < last):
            search = run_search(strategy, judge, search, replace(budget, generations=search.generations + 1))
            if budget.spent(search) >= 1:
                break
        assert search.state.archive is not None
        return genome.unpack(search.state.archive.population)

    def measure(self, of: str, rule_sets: list[RuleSet]) -> Rules:
        """On new episodes, with the first chosen. Fidelity and shares are over the policy's own steps."""
        training_set, genome = (
            self._lesson(self._watch(self.teacher)),
            RulesGenome(vocabulary=self.vocabulary),
        )
        said = amended(training_set.coverage.actions(rule_sets), training_set.before)
        seeds = self._episodes(self.task.confirmations, min(self.task.confirmations, 30))
        own = float(self.stage.returns(self.teacher, seeds).mean())
        means = [own] * len(rule_sets)
        if not self.before:
            means = self.stage.rule_returns(genome, genome.pack(rule_sets), seeds).mean(axis=1).tolist()
        front = (
            Written(
                size=size_of(rule_set),
                rules=sum(len(each.rules) - 1 for each in rule_set),
                lists=measured_lines(rule_set, training_set.coverage),
                fidelity=float(fidelity(training_set.space, actions, training_set.wanted)),
                means=None if self.before else {"fitness": mean},
                given_up=None if self.before else {"fitness": own - mean},
            )
            for rule_set, actions, mean in zip(rule_sets, said, means, strict=True)
        )
        target, notes = self.task.target, []
        if target is not None and not self.before:
            verdict = "solve" if means[0] >= target else "do not solve"
            notes = [
                f"They {verdict} the task: {means[0]:,.6g} on {len(seeds)} new episodes, for a target of {target:,.6g}."
            ]
        return Rules(
            of=of, rows="steps", means={"fitness": own}, front=tuple(front), chosen=0, notes=tuple(notes)
        )


@dataclass(frozen=True)
class _ReturnJudge:
    stage: Stage
    genome: RulesGenome
    seeds: Array

    def score(self, population: Population, rng: Generator) -> Scores:
        means = self.stage.rule_returns(self.genome, population, self.seeds).mean(axis=1)
        return Scores(
            objectives=np.column_stack([-means, self.genome.sizes(population)]),
            violation=np.zeros(len(means)),
        )
