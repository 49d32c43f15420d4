"""The first population in each genome: distilled experts first, then seeded or random policies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evopolicy.experts.best_actions import Menu, best_per_row
from evopolicy.experts.imitation.consequents import rounded
from evopolicy.experts.imitation.search import SearchEffort, imitate
from evopolicy.experts.imitation.table_distiller import SAMPLE_ROWS, table_training_set
from evopolicy.experts.imitation.training_set import TrainingSet
from evopolicy.genomes.dense import DenseGenome, layers
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import RuleSet
from evopolicy.genomes.rules.program import Coverage
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import coverage_of, rule_values
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population
from evopolicy.spaces import ActionSpace
from evopolicy.tabular.gathering import Consulted, Demonstrations

_SCORE_SPREAD, _SPARE_WEIGHT = 0.15, 0.02
_TRADE_OFFS, _RULE_TRADE_OFFS = (1, 31, 63, 63), (1, 8, 12, 12)  # by the number of objectives
_RULE_CHILDREN, _EXPERT_CHILDREN = 2400, 1200


class Founders(NamedTuple):
    population: Population
    origins: tuple[str, ...]


def seeded_networks(
    genome: DenseGenome, judge: TableJudge, menu: Menu, constants: Array, usual: Array, rng: Generator
) -> Founders:
    """The best constant actions, and imitators of practice and of each row's best action.

    `usual` (actions, rows) is what practice does on the judge's contexts.
    """
    from evopolicy.experts.distillation import distil

    best, stakes = best_per_row(judge, menu, _TRADE_OFFS[len(judge.goals.objectives) - 1], rng)
    # The least that the guard allows a row is what a closed gate gives it.
    nothing = np.repeat(judge.space.bounds[:1, :, None], len(judge.contexts), axis=2)
    gated = np.array([action.gated for action in judge.space.actions])[:, None]
    best = np.where(gated & (best <= judge.restrict(judge.space.outputs_for(nothing))[0]), nothing, best)
    teachers = np.concatenate([usual[None], best])
    stakes = np.concatenate([np.full((1, usual.shape[1]), 0.3), stakes])
    imitators = distil(genome, judge.space, judge.contexts.observations, teachers, rng, stakes, judge.counts)
    steady = genome.constant(judge.space.outputs_for(constants[:, :, None])[:, :, 0], layers(imitators)[0][0])
    origins = ("constant",) * len(constants) + ("practice",) + ("best action",) * len(best)
    return Founders(genome.join([steady, imitators]), origins)


def expert_networks(
    dense: DenseGenome, judge: TableJudge, experts: Sequence[Consulted], rng: Generator
) -> Population:
    """All in one go, so that they share a hidden layer and their children make sense."""
    from evopolicy.experts.distillation import distil

    # Those that can be asked share our rows. An expert has no stake in the rows of another.
    owners = [index if consulted.expert.examples else -1 for index, consulted in enumerate(experts)]
    pools = {
        owner: consulted.teaching.contexts.observations
        for owner, consulted in zip(owners, experts, strict=True)
    }
    owner_of_row = np.repeat(list(pools), [pool.shape[1] for pool in pools.values()])
    actions = np.empty((len(experts), len(judge.space.actions), len(owner_of_row)))
    stakes = np.zeros((len(experts), len(owner_of_row)))
    for index, (owner, consulted) in enumerate(zip(owners, experts, strict=True)):
        rows, answered = (
            np.flatnonzero(owner_of_row == owner)[consulted.teaching.usable],
            consulted.teaching.answered().actions,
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
    (hidden, output), (wide_hidden, wide_output) = layers(trained), layers(dense.create(len(outputs), rng))
    units, heads = hidden.shape[1], output.copy()
    for action, first in zip(space.actions, space.first_outputs, strict=False):
        if action.kind == "choice":
            scores = slice(first, first + action.outputs)
            heads[:, scores] -= heads[:, scores].mean(axis=1, keepdims=True)
            heads[:, scores] *= _SCORE_SPREAD / outputs[:, scores].std(axis=1).mean(axis=1)[:, None, None]
    wide_output *= _SPARE_WEIGHT
    wide_hidden[:, :units] = hidden
    wide_output[:, :, :units], wide_output[:, :, -1] = heads[:, :, :-1], heads[:, :, -1]
    return dense.from_layers(wide_hidden, wide_output)


def imitator_of(examples: Demonstrations, genome: RulesGenome, rng: Generator) -> RuleSet:
    contexts, actions = examples.answered(SAMPLE_ROWS)
    coverage = Coverage(genome.vocabulary, rule_values(genome.vocabulary.columns, contexts.values))
    training_set = TrainingSet(coverage, actions, np.ones(len(contexts)))
    return imitate(training_set, genome.most, SearchEffort(_EXPERT_CHILDREN), rng)[-1].rule_set


def expert_rules(genome: RulesGenome, experts: Sequence[Consulted], rng: Generator) -> Population:
    return genome.pack(
        [consulted.expert.rule_set or imitator_of(consulted.teaching, genome, rng) for consulted in experts]
    )


def seeded_rules(
    genome: RulesGenome, judge: TableJudge, menu: Menu, constants: Array, rng: Generator
) -> Founders:
    """The best constant actions, and rule sets of every size that imitate each row's best action."""
    coverage, count = (
        coverage_of(genome.vocabulary, judge.contexts.values),
        _RULE_TRADE_OFFS[len(judge.goals.objectives) - 1],
    )
    effort = SearchEffort(_RULE_CHILDREN // min(count, 4))
    imitators = dict.fromkeys(
        imitator.rule_set
        for best in best_per_row(judge, menu, count, rng)[0]
        for imitator in imitate(table_training_set(coverage, judge, best, rng), genome.most, effort, rng)
    )
    steady = [rounded(constant, genome.vocabulary, 100) for constant in constants]
    origins = ("constant",) * len(steady) + ("best action",) * len(imitators)
    return Founders(genome.pack([*steady, *imitators]), origins)
