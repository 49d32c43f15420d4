"""The first population: constant actions, current practice, and imitators of each row's best action."""

import numpy as np
from numpy.random import Generator

from evopolicy.experts.best_actions import Menu, best_per_row
from evopolicy.experts.distillation import distil
from evopolicy.genomes.dense import DenseGenome
from evopolicy.judges.table import TableJudge
from evopolicy.runs.record import Array
from evopolicy.search.parts import Population

_TRADE_OFFS = (1, 31, 63, 63)  # by the number of objectives


def seeded_founders(
    genome: DenseGenome, judge: TableJudge, menu: Menu, constants: Array, usual: Array, rng: Generator
) -> tuple[Population, tuple[str, ...]]:
    """The founders, and what each is. `usual` (actions, rows) is what practice does on the judge's contexts."""
    best, stakes = best_per_row(judge, menu, _TRADE_OFFS[len(judge.goals.objectives) - 1], rng)
    # The least that the guard allows a row is what a closed gate gives it.
    nothing = np.repeat(judge.space.bounds[:1, :, None], len(judge.contexts), axis=2)
    gated = np.array([action.gated for action in judge.space.actions])[:, None]
    best = np.where(gated & (best <= judge.restrict(judge.space.outputs_for(nothing))[0]), nothing, best)
    teachers = np.concatenate([usual[None], best])
    stakes = np.concatenate([np.full((1, usual.shape[1]), 0.3), stakes])
    imitators = distil(genome, judge.space, judge.contexts.observations, teachers, rng, stakes, judge.counts)
    steady = genome.constant(judge.space.outputs_for(constants[:, :, None])[:, :, 0], imitators["hidden"][0])
    origins = ("constant",) * len(constants) + ("practice",) + ("best action",) * len(best)
    return genome.join([steady, imitators]), origins
