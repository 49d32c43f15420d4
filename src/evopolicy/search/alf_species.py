"""Semantic speciation: kinship by what networks do as well as by how they are built."""

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.search.alf_parts import GrowingGenome
from evopolicy.search.parts import Population

PROBES = 32
_THRESHOLD_STEP, _THRESHOLD_RANGE = 0.02, (0.05, 0.98)


def behaviours(genome: GrowingGenome, population: Population, probes: Array) -> tuple[Array, Array]:
    """Unit vectors whose products are the correlations of outputs on the probes, and any constant output.

    The second is NaN for an individual whose outputs vary.
    """
    outputs = genome.responses(population, probes)
    outputs = outputs.reshape(len(outputs), -1)
    first = outputs[:, 0].copy()
    outputs -= first[:, None]
    outputs -= outputs.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.einsum("ij,ij->i", outputs, outputs))
    outputs /= np.maximum(norms, 1e-30)[:, None]
    return outputs, np.where(norms > 0, np.nan, first)


def similarity(overlap: Array, these: tuple[Array, Array], those: tuple[Array, Array]) -> Array:
    """Half the share of links in common, half the correlation of outputs (1 for equal constants)."""
    return (overlap + np.maximum(these[0] @ those[0].T, these[1][:, None] == those[1])) / 2


def speciate(
    genome: GrowingGenome,
    population: Population,
    leaders: list[Population],
    probes: Array,
    threshold: float,
    most: int,
) -> Array:
    """Each individual's species: the first whose leader is similar enough.

    The rest found new ones in their order, numbered on from the leaders. Once there are `most`, they
    join the nearest instead.
    """
    known = len(leaders)
    vectors, constants = behaviours(genome, genome.join([*leaders, population]), probes)
    own = (vectors[known:], constants[known:])
    count = len(own[0])
    labels, scores = np.full(count, -1), np.empty((count, 0))
    if leaders:
        scores = similarity(
            genome.overlap(population, genome.join(leaders)), own, (vectors[:known], constants[:known])
        )
        labels = np.where((scores >= threshold).any(axis=1), (scores >= threshold).argmax(axis=1), -1)
    while len(loose := np.flatnonzero(labels < 0)):
        if scores.shape[1] >= most:
            labels[loose] = scores[loose].argmax(axis=1)
            break
        founder = loose[:1]
        overlap = genome.overlap(population, genome.take(population, founder))
        column = similarity(overlap, own, (own[0][founder], own[1][founder]))
        labels[loose[column[loose, 0] >= threshold]] = labels[founder] = scores.shape[1]
        scores = np.hstack([scores, column])
    return labels


def steered(threshold: float, count: int, least: int, most: int) -> float:
    """A stricter threshold makes more species."""
    threshold += _THRESHOLD_STEP * ((count < least) - (count > most))
    return min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1])
