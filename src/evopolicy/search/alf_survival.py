"""How a species fares from one generation to the next, and how the population's size follows."""

import math
from typing import Any

import numpy as np

from evopolicy.runs.record import Array
from evopolicy.search.alf_parts import AlfState, Generation, GrowingGenome, Settings, Species
from evopolicy.search.maes import MaEs
from evopolicy.search.nsga2 import Judged
from evopolicy.search.parts import Population

_FIRST_STEP, _LEAST_SCALE = 0.7, 0.1  # the first is a share of the weights' size
_NOISY_STEP = 2.0
_REMATCH = 0.125  # the share of tuned children that may match a challenger who wins
_SMOOTHING = 0.3
_CLEAR_GAIN = 0.05  # of the gap between a species' level and its record
_SHRINK = 0.95
_MOST_EFFORT, _MOST_RETIRED = 8, 4


def centre_of(genome: GrowingGenome, species: Species) -> Population:
    tuning = species.tuning
    return genome.reweighted(tuning.network, tuning.mean[None]) if tuning else species.leader


def _tuning_around(genome: GrowingGenome, settings: Settings, network: Population) -> MaEs | None:
    weights = genome.weights(network)
    if not (settings.tuned and len(weights)):
        return None
    return MaEs.around(network, weights, _FIRST_STEP * max(_LEAST_SCALE, float(np.sqrt(np.mean(weights**2)))))


def _adopting(
    genome: GrowingGenome, settings: Settings, tuning: MaEs | None, network: Population
) -> MaEs | None:
    """The steps with `network` as the structure to tune from now on."""
    if tuning and len(weights := genome.weights(network)):
        return tuning.moved_to(network, weights, genome.matches(network, tuning.network))
    return _tuning_around(genome, settings, network)


def under_noise(
    genome: GrowingGenome, settings: Settings, old: Species, tuning: MaEs, merit: Array, is_news: bool
) -> MaEs | None:
    """The steps after a noisy generation, in which the old leader and then the tuned children had `merit`.

    Records are then luck, so a bred leader's structure is adopted only if it does well a second time.
    """
    if is_news:
        # Children must differ by more for their differences to show through the noise.
        tuning = tuning.model_copy(update={"step": _NOISY_STEP * tuning.step})
    if old.challenges and (merit[1:] >= merit[0]).mean() <= _REMATCH:
        return _adopting(genome, settings, tuning, old.leader)
    return tuning


def founded(
    genome: GrowingGenome, settings: Settings, name: int, leader: Population, merit: Array
) -> Species:
    """A new species, whose members have this `merit`, the best first."""
    top, level, tuning = merit[0], merit[len(merit) // 4], _tuning_around(genome, settings, leader)
    return Species(
        id=name, leader=leader, merit=top, record=top, level=level, best_level=level, tuning=tuning
    )


def advanced(
    genome: GrowingGenome,
    settings: Settings,
    old: Species,
    tuning: MaEs | None,
    leader: Population,
    is_bred: bool,
    merit: Array,
) -> Species:
    """A species after a generation whose members have this `merit`, and whose best `is_bred` or not."""
    top, level = float(merit[0]), float(merit[len(merit) // 4])
    if math.isfinite(level - old.level):
        level = old.level + _SMOOTHING * (level - old.level)
    # Under noise a record is soon out of reach, while the level goes on rising.
    rose = settings.selection == "rank" and level > old.best_level + _CLEAR_GAIN * (old.record - level)
    if top > old.record and is_bred:
        tuning = _adopting(genome, settings, tuning, leader)
    return Species(
        id=old.id,
        leader=leader,
        merit=top,
        record=max(top, old.record),
        level=level,
        best_level=level if rose else old.best_level,
        stale=0 if rose or top > old.record else old.stale + 1,
        tuning=tuning,
    )


def _roomiest(genome: GrowingGenome, population: Population, members: Array) -> Population:
    """Of a species' better half, the one with most links: where tuning has stalled, more structure may help."""
    better = members[: (len(members) + 1) // 2]
    return genome.take(population, better[genome.sizes(population)[better].argmax(0, keepdims=True)])


def survivors(
    genome: GrowingGenome,
    settings: Settings,
    state: AlfState,
    species: list[Species],
    members: list[Array],
    judged: Judged,
    merit: Array,
) -> dict[str, Any]:
    """The changes to the state by the dynamic population: stale species make way for more newcomers."""
    best = max(species, key=lambda one: one.merit)
    living, kept, retired, lost, effort = [], [], [], 0, state.effort
    for one, some in zip(species, members, strict=True):
        if one.stale >= settings.patience and (one is not best or settings.tuned):
            retired.append((one.level, centre_of(genome, one)))
            lost += len(some)
            if one is not best:
                continue
            # The species that holds the best never dies, but its steps have run out and start afresh.
            # Noise may be what hides its progress, so evaluations also get more episodes.
            start = retired[-1][1] if state.noisy else _roomiest(genome, judged.population, some)
            afresh: dict[str, Any] = {"stale": 0, "tuning": _tuning_around(genome, settings, start)}
            if state.noisy and effort < _MOST_EFFORT:
                effort *= 2
                afresh |= {"record": one.level, "best_level": one.level}
            one = one.model_copy(update=afresh)
        living.append(one)
        kept.append(some)
    size = min(state.size + lost, int(settings.population * settings.growth))
    if not lost and best.merit > state.record:
        size = max(int(size * _SHRINK), settings.population, len(living))
    order, starts = np.concatenate(kept), np.cumsum([0, *map(len, kept)])
    return {
        "species": tuple(living),
        "parents": Generation(judged=judged.take(genome, order), merit=merit[order], starts=starts),
        "size": size,
        "newcomers": min(lost, size // 2, size - len(living)),
        "extinctions": state.extinctions + len(retired),
        "effort": effort,
        "retired": tuple(sorted([*state.retired, *retired], key=lambda entry: -entry[0])[:_MOST_RETIRED]),
    }
