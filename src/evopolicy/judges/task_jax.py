"""The rollout worker for JAX environments: all of a generation's episodes are one compiled call.

A lane holds one episode with its own network. When enough have ended, the next episodes take their lanes
over, so that a processor does not step finished ones. An accelerator has lanes for all, if they fit.
Sizes are padded to a few shapes, so networks and populations can grow with little compiling.
"""

from functools import partial
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from evopolicy.compiled.gradients import our_cache, squash
from evopolicy.genomes.graph.layout import count_neurons
from evopolicy.genomes.graph.matrices import Matrices, as_matrices
from evopolicy.judges.task import Played, RolloutWorker
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Population
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.coding import CHOICE, INPUT_LIMIT, OPEN, SWITCH, WHOLE_SPAN, Coding
from evopolicy.tasks.jax_task import JaxTask, TimeStep, padded, seeds_for_jax

_PROCESSOR_LANES = 16
_IDLE_SHARE = 4  # lanes are filled again once one in this many is idle
# The least room, and its factor of growth. The first shape holds the largest generation of ALF's defaults.
_INDIVIDUALS, _NEURONS, _EPISODES, _ACCELERATOR_LANES = (512, 4), (16, 2), (32_768, 4), (512, 8)
_MOST_WEIGHTS = 2**28  # in the matrices of one call


class _Lanes(NamedTuple):
    episode: jax.Array  # its place among the results
    running: jax.Array
    now: TimeStep
    total: jax.Array  # the return so far
    values: jax.Array  # (lanes, neurons)
    extremes: jax.Array  # (lanes, neurons, 2) the least value so far, and minus the most


@final
class JaxWorker(RolloutWorker):
    """For genomes that are networks. Populations too large for matrices go to `otherwise`."""

    def __init__(self, task: OpenedTask, genome: Genome, coding: Coding, otherwise: RolloutWorker) -> None:
        self.task, self.genome, self.coding, self.otherwise = task, genome, coding, otherwise
        self._compiled: dict[tuple[int, ...], Any] = {}

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        graphs, count = self.genome.graphs(population), self.genome.count(population)
        assert graphs is not None and self.task.traced is not None
        total, neurons = count * len(seeds), padded(count_neurons(*graphs[:2]).max(), *_NEURONS)
        individuals, room = padded(count, *_INDIVIDUALS), padded(total, *_EPISODES)
        most = _MOST_WEIGHTS // (neurons * (self.coding.inputs + 2 * neurons))
        if individuals > most:
            return self.otherwise.play(population, seeds, steps)
        is_cpu = jax.default_backend() == "cpu"
        lanes = _PROCESSOR_LANES if is_cpu else min(padded(total, *_ACCELERATOR_LANES), most)
        matrices, places = as_matrices(graphs, individuals, neurons)
        owners = np.resize(np.arange(count, dtype=np.int32).repeat(len(seeds)), room)
        episodes = (owners, seeds_for_jax(np.resize(seeds, room)), np.int32(total), np.int32(steps))
        # The scaling is an argument, so that runs with other seeds find this code in the cache.
        arguments = (matrices, self.coding.scaling, *episodes)
        if (shape := (individuals, neurons, room, lanes)) not in self._compiled:
            with our_cache(), self.task.blamed():
                traced = jax.jit(partial(_play, self.task.traced, self.coding.plan, lanes)).lower(*arguments)
                self._compiled[shape] = traced.compile()
        returns, lengths, extremes = map(np.asarray, self._compiled[shape](*arguments))
        activity = extremes[places[:, 0], places[:, 1]] * np.array([1, -1], np.float32)
        return Played(
            returns[:total].astype(float).reshape(count, -1, 1), int(lengths[:total].sum()), activity
        )


def _play(
    task: JaxTask,
    plan: Array,
    width: int,
    matrices: Matrices,
    scaling: jax.Array,
    owners: jax.Array,
    seeds: jax.Array,
    count: jax.Array,
    steps: jax.Array,
) -> Any:
    """The returns and lengths of the first `count` episodes, and the extremes of each individual's neurons."""
    neurons, nowhere = matrices.gates.shape[1], len(owners)

    def advance(networks: Matrices, lanes: _Lanes) -> _Lanes:
        features, masks = task.sense(lanes.now)
        inputs = jnp.clip(
            jnp.nan_to_num((features - scaling[:, 0]) * scaling[:, 1]), -INPUT_LIMIT, INPUT_LIMIT
        )
        outputs, values = _forward(networks, inputs, lanes.values)
        outputs = outputs if masks is None else jnp.where(masks, outputs, -jnp.inf)
        now, rewards, ended = task.advance(lanes.now, _decode(plan, outputs))
        running, extremes = lanes.running, jnp.minimum(lanes.extremes, jnp.stack([values, -values], -1))
        return _Lanes(
            lanes.episode,
            running & ~ended & (now.age < steps),
            now._replace(age=jnp.where(running, now.age, lanes.now.age)),
            lanes.total + jnp.where(running, rewards, 0),
            values,
            _where(running, extremes, lanes.extremes),
        )

    def begin(episodes: jax.Array) -> _Lanes:
        values, extremes = jnp.zeros((width, neurons), "f4"), jnp.full((width, neurons, 2), jnp.inf, "f4")
        now = jax.vmap(task.reset)(seeds[episodes])
        return _Lanes(episodes, episodes < count, now, jnp.zeros(width, "f4"), values, extremes)

    def networks_of(lanes: _Lanes) -> Matrices:
        return jax.tree.map(lambda matrix: matrix[owners[lanes.episode]], matrices)

    def stretch(carried: Any) -> Any:
        """Fill the idle lanes, step until enough are idle again, and note where every episode stands."""
        lanes, started, (returns, lengths, extremes) = carried
        waiting = started + jnp.cumsum(~lanes.running, dtype="i4") - 1
        fresh = begin(jnp.where(waiting < count, waiting, nowhere))
        started += jnp.sum(~lanes.running, dtype="i4")
        lanes = jax.tree.map(partial(_where, lanes.running), lanes, fresh)
        least = jnp.where(started < count, width - width // _IDLE_SHARE, 0)
        step = partial(advance, networks_of(lanes))
        lanes = jax.lax.while_loop(lambda lanes: lanes.running.sum() > least, step, lanes)
        returns = returns.at[lanes.episode].set(lanes.total, mode="drop")
        lengths = lengths.at[lanes.episode].set(lanes.now.age, mode="drop")
        return lanes, started, (returns, lengths, extremes.at[owners[lanes.episode]].min(lanes.extremes))

    def one_step() -> _Lanes:
        lanes = begin(jnp.zeros(width, "i4"))
        return advance(networks_of(lanes), lanes)

    # `reset` may give a whole number where `step` gives a real one, and a loop must keep its types.
    idle = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(one_step))
    unseen = jnp.full((len(matrices.gates), neurons, 2), jnp.inf, "f4")
    start = (idle, jnp.int32(0), (jnp.zeros(nowhere, "f4"), jnp.zeros(nowhere, "i4"), unseen))
    return jax.lax.while_loop(
        lambda carried: (carried[1] < count) | carried[0].running.any(), stretch, start
    )[2]


def _where(chosen: jax.Array, these: jax.Array, others: jax.Array) -> jax.Array:
    """Lane by lane, in the type of `these`."""
    return jnp.where(chosen.reshape(-1, *[1] * (these.ndim - 1)), these, others.astype(these.dtype))


def _forward(networks: Matrices, inputs: jax.Array, before: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each lane's outputs, and its neurons' values. See `genomes.graph.matrices`."""

    def apply(matrix: Array, vectors: jax.Array) -> jax.Array:
        return jnp.einsum("lij,lj->li", matrix, vectors, precision="highest")

    def activation(totals: jax.Array) -> jax.Array:
        return jnp.where(networks.gates > 0, totals > 0, squash(totals))

    sensed = apply(networks.sensing, jnp.pad(inputs, ((0, 0), (1, 0)), constant_values=1))
    given = sensed + apply(networks.delayed, before)
    depth = networks.depth.max().astype(jnp.int32)
    totals = jax.lax.fori_loop(1, depth, lambda _, t: given + apply(networks.direct, activation(t)), given)
    return apply(networks.readout, totals), activation(totals)


def _decode(plan: Array, outputs: jax.Array) -> jax.Array:
    """(lanes, action numbers), as `tasks.coding.decode` reads them."""
    numbers, at = [], 0
    for reading, low, high in plan.tolist():
        width = int(high - low) + 1 if reading == CHOICE else 1
        given, at = outputs[:, at : at + width], at + width
        if reading == CHOICE:
            numbers.append(low + given.argmax(axis=1))
        elif reading == SWITCH:
            numbers.append(given[:, 0] > 0)
        else:
            middle, half = (0.0, 1.0) if reading == OPEN else ((low + high) / 2, (high - low) / 2)
            value = jnp.clip(middle + half * given[:, 0], low, high)
            numbers.append(jnp.rint(value) if reading == WHOLE_SPAN else value)
    return jnp.stack(numbers, axis=1, dtype=jnp.float32)
