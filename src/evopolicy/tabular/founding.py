"""The first population in each genome: distilled experts first, then seeded or random policies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.experts.best_actions import Menu, best_per_row
from evopolicy.experts.imitation.options import rounded
from evopolicy.experts.imitation.sample import SAMPLE_ROWS
from evopolicy.experts.imitation.search import Effort, imitate
from evopolicy.experts.imitation.tables import coverage_on, table_training_set
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import rule_values
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.spaces import ActionSpace
from evopolicy.tabular.gathering import Consulted, Examples

_SCORE_SPREAD, _SPARE_WEIGHT = 0.15, 0.02
_RULE_TRADE_OFFS = (1, 8, 12, 12)  # by the number of objectives
_RULE_CHILDREN, _EXPERT_CHILDREN = 2400, 1200


class Founders(NamedTuple):
    population: Population
    origins: tuple[str, ...]


def as_genome(genome: DenseGenome | GraphGenome, dense: Population) -> Population:
    if isinstance(genome, DenseGenome):
        return dense
    hidden, output = dense["hidden"], dense["output"]
    return genome.from_dense(hidden[..., :-1], hidden[..., -1], output[..., :-1], output[..., -1])


def expert_networks(
    dense: DenseGenome, judge: TableJudge, experts: Sequence[Consulted], rng: Generator
) -> Population:
    """All in one go, so that they share a hidden layer and their children make sense."""
    from evopolicy.experts.distillation import distil

    # Those that can be asked share our rows. An expert has no stake in the rows of another.
    owners = [index if own.expert.examples else -1 for index, own in enumerate(experts)]
    pools = {owner: own.teaching.contexts.observations for owner, own in zip(owners, experts, strict=True)}
    owner_of_row = np.repeat(list(pools), [pool.shape[1] for pool in pools.values()])
    actions = np.empty((len(experts), len(judge.space.actions), len(owner_of_row)))
    stakes = np.zeros((len(experts), len(owner_of_row)))
    for index, (owner, own) in enumerate(zip(owners, experts, strict=True)):
        rows, answered = (
            np.flatnonzero(owner_of_row == owner)[own.teaching.usable],
            own.teaching.answered().actions,
        )
        actions[index] = answered[:, :1]
        actions[index][:, rows], stakes[index, rows] = answered, len(pools)
    counts = np.concatenate([np.full(pool.shape[1], 1 / pool.shape[1]) for pool in pools.values()])
    features = np.concatenate(list(pools.values()), axis=1)
    if dense.operators != "paper":
        return distil(dense, judge.space, features, actions, rng, stakes, counts, faithfully=True)
    half = dense.model_copy(update={"units": dense.units // 2})
    trained = distil(half, judge.space, features, actions, rng, stakes, counts, faithfully=True)
    return _with_room(dense, trained, half.act(trained, judge.contexts.observations), judge.space, rng)


def _with_room(
    dense: DenseGenome, trained: Population, outputs: Array, space: ActionSpace, rng: Generator
) -> Population:
    """Nearly the same policies, with spare random units and with choices' scores as small as a random network's.

    The published operators only rescale and swap weights, so they can neither use a column that training
    has zeroed nor overturn a confident choice.
    """
    units, heads, padded = (
        trained["hidden"].shape[1],
        trained["output"].copy(),
        dense.create(len(outputs), rng),
    )
    for action, first in zip(space.actions, space.first_outputs, strict=False):
        if action.kind == "choice":
            own = slice(first, first + action.outputs)
            heads[:, own] -= heads[:, own].mean(axis=1, keepdims=True)
            heads[:, own] *= _SCORE_SPREAD / outputs[:, own].std(axis=1).mean(axis=1)[:, None, None]
    padded["output"] *= _SPARE_WEIGHT
    padded["hidden"][:, :units] = trained["hidden"]
    padded["output"][:, :, :units], padded["output"][:, :, -1] = heads[:, :, :-1], heads[:, :, -1]
    return padded


def imitator_of(examples: Examples, genome: RulesGenome, rng: Generator) -> RuleSet:
    contexts, actions = examples.answered(SAMPLE_ROWS)
    coverage = Coverage(genome.vocabulary, rule_values(genome.vocabulary.columns, contexts.values))
    training_set = TrainingSet(coverage, actions, np.ones(len(contexts)))
    return imitate(training_set, genome.most, Effort(_EXPERT_CHILDREN), rng)[-1].rule_set


def expert_rules(genome: RulesGenome, experts: Sequence[Consulted], rng: Generator) -> Population:
    return genome.pack([own.expert.rule_set or imitator_of(own.teaching, genome, rng) for own in experts])


def seeded_rules(
    genome: RulesGenome, judge: TableJudge, menu: Menu, constants: Array, rng: Generator
) -> Founders:
    """The best constant actions, and rule sets of every size that imitate each row's best action."""
    coverage, count = coverage_on(genome, judge), _RULE_TRADE_OFFS[len(judge.goals.objectives) - 1]
    effort = Effort(_RULE_CHILDREN // min(count, 4))
    imitators = dict.fromkeys(
        each.rule_set
        for best in best_per_row(judge, menu, count, rng)[0]
        for each in imitate(table_training_set(coverage, judge, best, rng), genome.most, effort, rng)
    )
    steady = [rounded(own, genome.vocabulary, 100) for own in constants]
    origins = ("constant",) * len(steady) + ("best action",) * len(imitators)
    return Founders(genome.pack([*steady, *imitators]), origins)
