"""A task's policy as rules: behaviour cloning, one round of DAgger (Ross, Gordon and Bagnell 2011), in which the
teacher labels the states that its imitators stray into, and last evolution on the task's own return.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.splitmix import draw_seeds
from evopolicy.experts.imitation.result import Rules, measured
from evopolicy.experts.imitation.search import SearchEffort, evolve_rules, imitate, smallest_good
from evopolicy.experts.imitation.training_set import TrainingSet, fidelity
from evopolicy.experts.imitation.wording import measured_lines
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary, size_of
from evopolicy.genomes.rules.program import Coverage
from evopolicy.judges import episodes
from evopolicy.policies.rule_columns import with_cuts
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import rules_for_task, unscaled
from evopolicy.runs.record import Array, Arrays
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population, Scores
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.coding import Coding
from evopolicy.tasks.environment import Environment

_ROWS, _MOST_CELLS = 4096, 4_000_000
_LABELLED_STEPS = 2000  # of an episode
_STEPS_A_CALL = 100  # of a fitness function: a guess, which only bounds the search
_POPULATION, _GENERATIONS, _SMALL = 24, 40, 4
_MARGIN = 2.5  # standard errors by which a rule set must clear the target, since many are tried
_NEARLY = 0.02  # of the range of fitness, where no target is in reach


class _Labeller:
    """Stands in for `actor`, and notes each state that it visits with what the `experts` would do there."""

    def __init__(self, actor: TaskPolicy, experts: Sequence[TaskPolicy], lags: int) -> None:
        self.actor, self.experts, self.lags = actor, experts, lags
        self.states: list[Array] = []  # (slots, steps): each observation, then those before it
        self.labels: list[Array] = []  # (experts, numbers, steps)
        self.reset()

    def reset(self) -> None:
        self.actor.reset()
        self._past: list[Array] = []
        self._memories: list[Arrays] = [{} for _ in self.experts]

    def note(self, seen: Array, running: Array | slice = slice(None), from_rest: bool = False) -> None:
        past, memories = ([], [{} for _ in self.experts]) if from_rest else (self._past, self._memories)
        past[:] = [seen, *(past or [np.full(seen.shape, np.nan)] * self.lags)[: self.lags]]
        self.states.append(np.concatenate(past)[:, running])
        labels = [each.act_on_rows(seen.T, m).T for each, m in zip(self.experts, memories, strict=True)]
        self.labels.append(np.array(labels)[..., running])

    def act(self, observation: Any) -> object:
        self.note(self.actor.coding.observations.features(observation).astype(np.float32)[:, None])
        return self.actor.act(observation)

    def act_on_rows(self, rows: Any) -> Array:
        self.note(np.asarray(rows, np.float32).T, from_rest=True)
        return self.actor.act_on_rows(rows)


@dataclass
class Rollouts:
    """Episodes side by side in a `vector`; else in turn, in the `single` environment or as calls of a function."""

    task: OpenedTask
    coding: Coding  # as rules read it
    vector: episodes.VectorEnvironment | None = None
    single: Environment | None = None
    steps: int = 0  # taken so far

    def returns(self, policy: TaskPolicy, seeds: Array, labeller: _Labeller | None = None) -> Array:
        """(episodes,)."""
        limit = min(self.task.steps, _LABELLED_STEPS) if labeller else self.task.steps
        if self.vector is None:
            agent = labeller or policy
            with self.task.blamed():
                played = [episodes.evaluate(self.task, self.single, agent, int(s), limit) for s in seeds]
            self.steps += sum(length or _STEPS_A_CALL for _, length in played)
            return episodes.fitness_table([result for result, _ in played])[:, 0]
        memory: Arrays = {}

        def driver(observations: Array, running: Array) -> Array:
            if labeller:
                labeller.note(observations, running)
            return policy.act_on_rows(observations.T, memory).T

        returns, steps = episodes.drive(self.vector, driver, seeds, limit)
        self.steps += steps
        return returns

    def rule_returns(self, genome: RulesGenome, population: Population, seeds: Array) -> Array:
        """(individuals, episodes)."""
        count = genome.count(population)
        if self.vector is None:
            alone = (genome.take(population, np.array([i])) for i in range(count))
            return np.array([self.returns(TaskPolicy(genome, each, self.coding), seeds) for each in alone])
        # Each rule set answers for all the episodes, and is heard in its own: one call beats many small ones.
        owners, places = np.arange(count).repeat(len(seeds)), np.arange(count * len(seeds))
        low, high = genome.vocabulary.space.bounds[:, :, None]
        memory: Arrays = {}

        def driver(observations: Array, running: Array) -> Array:
            return np.clip(genome.actions(population, observations, memory)[owners, :, places].T, low, high)

        returns, steps = episodes.drive(self.vector, driver, np.tile(seeds, count), self.task.steps)
        self.steps += steps
        return returns.reshape(count, -1)


@contextmanager
def open_rollouts(task: OpenedTask, coding: Coding) -> Iterator[Rollouts]:
    if task.make is None:
        yield Rollouts(task, unscaled(coding))
        return
    with closing(task.make()) as first, closing(task.make()) as second:
        # A copy would not do for a single environment: it may share a simulator, or a wrapper's closure.
        if first.unwrapped is second.unwrapped:
            yield Rollouts(task, unscaled(coding), single=first)
            return
    with closing(episodes.open_vector_environment(task, coding)) as vector:
        yield Rollouts(task, unscaled(coding), vector)


@dataclass(frozen=True)
class TaskDistiller:
    rollouts: Rollouts
    vocabulary: Vocabulary
    teacher: TaskPolicy
    base: TaskPolicy | None  # a policy that the rules only amend
    rng: Generator

    def _seeds(self, compiled: int, otherwise: int) -> Array:
        """A compiled task plays a hundred times faster than any other, and so gets more episodes."""
        return draw_seeds(compiled if self.rollouts.task.compiled else otherwise, self.rng)

    def _visited(self, actor: TaskPolicy, rows: int = _ROWS) -> tuple[Array, Array]:
        """A sample of the states that `actor` comes to, and their labels."""
        labeller = _Labeller(actor, [self.teacher, *filter(None, [self.base])], self.vocabulary.lags)
        self.rollouts.returns(actor, self._seeds(64, 8), labeller)
        states, labels = np.hstack(labeller.states, dtype=float), np.concatenate(labeller.labels, axis=2)
        kept = self.rng.permutation(states.shape[1])[: min(rows, _MOST_CELLS // len(states))]
        return states[:, kept], labels[:, :, kept]

    def _aggregated(self, *visits: tuple[Array, Array]) -> TrainingSet:
        states, labels = (np.concatenate(side, axis=-1) for side in zip(*visits, strict=True))
        columns = tuple(map(with_cuts, self.vocabulary.columns, states, strict=False))
        coverage = Coverage(self.vocabulary.model_copy(update={"columns": columns}), states)
        return TrainingSet(coverage, labels[0], base=labels[1] if self.base else None)

    def _returns(self, rule_sets: list[RuleSet], seeds: Array) -> Array:
        genome = RulesGenome(vocabulary=self.vocabulary)
        return self.rollouts.rule_returns(genome, genome.pack(rule_sets), seeds)

    def distil(self, most: int, effort: SearchEffort) -> list[RuleSet]:
        """The one to choose, then the others."""
        share = SearchEffort(effort.children // 2, effort.seconds and effort.seconds / 3)
        demonstrations = self._visited(self.teacher)
        front = imitate(self._aggregated(demonstrations), most, share, self.rng)
        if self.base:
            return [each.rule_set for each in (front[smallest_good(front)], *front)]
        students = [front[place].rule_set for place in {len(front) // 3, len(front) - 1}]
        policies = (rules_for_task(each, self.vocabulary, self.teacher.coding) for each in students)
        strays = [self._visited(policy, _ROWS // 4) for policy in policies]
        training_set = self._aggregated(demonstrations, *strays)
        front += imitate(training_set, most, share, self.rng)
        found = list(dict.fromkeys(each.rule_set for each in front))
        good, fitness = self._trial(found)
        if not any(size_of(each) <= _SMALL for each, passed in zip(found, good, strict=True) if passed):
            evolved = self._evolve(training_set.coverage, found, most, share)
            found += [each for each in evolved if each not in found]
            good, fitness = self._trial(found)
        good = good if good.any() else fitness >= fitness.max() - _NEARLY * np.ptp(fitness)
        sizes = np.array([size_of(each) for each in found])
        return [found[np.lexsort((-fitness, sizes, ~good))[0]], *found]

    def _trial(self, rule_sets: list[RuleSet]) -> tuple[Array, Array]:
        """Which clearly solve the task, or match the teacher where that does not; and their mean returns."""
        seeds, target = self._seeds(256, 24), self.rollouts.task.target
        returns = np.nan_to_num(self._returns(rule_sets, seeds), nan=-1e300)
        means, teacher = returns.mean(axis=1), self.rollouts.returns(self.teacher, seeds).mean()
        if target is None or teacher < target:
            return means >= teacher - _NEARLY * np.ptp([teacher, *means]), means
        return means - _MARGIN * returns.std(axis=1) / np.sqrt(min(len(seeds), 100)) >= target, means

    def _evolve(
        self, rows: Coverage, starts: list[RuleSet], most: int, effort: SearchEffort
    ) -> list[RuleSet]:
        """On return against size. Close imitation can still fail, since a small error compounds from step to step."""
        genome = RulesGenome(vocabulary=rows.vocabulary, most=most, crossing=0.15, nudging=0.55)
        rollouts, seeds = self.rollouts, self._seeds(24, 4)

        def score(population: Population) -> Scores:
            losses = -rollouts.rule_returns(genome, population, seeds).mean(axis=1)
            objectives = np.column_stack([losses, genome.sizes(population)])
            return Scores(objectives=objectives, violation=np.zeros(len(losses)))

        nsga2 = Nsga2(genome.with_repair(rows.pruned), _POPULATION, mate_nearby=False)
        start, budget = Nsga2State(founders=genome.pack(starts)), effort.budget(_GENERATIONS)
        last = rollouts.steps + (30_000_000 if rollouts.task.compiled else 500_000)
        front = evolve_rules(nsga2, score, start, int(seeds[0]), budget, lambda: rollouts.steps < last)
        return genome.unpack(front.population)

    def measure(self, of: str, rule_sets: list[RuleSet]) -> Rules:
        """On new episodes, with the first chosen. Fidelity and shares are over the teacher's own steps."""
        task, steps = self.rollouts.task, self._aggregated(self._visited(self.teacher))
        seeds = self._seeds(task.confirmations, min(task.confirmations, 30))
        teacher = float(self.rollouts.returns(self.teacher, seeds).mean())
        means = None if self.base else np.vstack([*self._returns(rule_sets, seeds).mean(axis=1), teacher])
        lines = [measured_lines(rule_set, steps.coverage) for rule_set in rule_sets]
        fidelities = fidelity(steps.space, steps.actions(rule_sets), steps.targets)
        rules = measured(of, rule_sets, lines, fidelities, {"fitness": -1}, means)
        rules = rules.model_copy(update={"rows": "steps", "means": {"fitness": teacher}})
        if task.target is None or means is None:
            return rules
        return rules.noting(
            f"They {'solve' if means[0, 0] >= task.target else 'do not solve'} the task: {means[0, 0]:,.6g} on "
            f"{len(seeds)} new episodes, for a target of {task.target:,.6g}."
        )
