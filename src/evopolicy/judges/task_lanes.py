"""The fused rollout worker: plays networks on a compiled task, 64 episodes side by side on each thread.

A thread takes a batch of individuals and wires the union of their links as one program. Each lane
holds one episode with its own weights; when it ends, the next episode takes the lane over.
"""

from typing import Any, final

import numpy as np

from evopolicy.compiled.kernel import borrowing, kernel, lean
from evopolicy.compiled.lanes import LANES
from evopolicy.compiled.layers import new_block
from evopolicy.genomes.graph import forward
from evopolicy.genomes.graph.forward import Network
from evopolicy.judges.task import Played, RolloutWorker
from evopolicy.runs.record import Array
from evopolicy.search.parts import Genome, Graphs, Population
from evopolicy.tasks.coding import Coding, decode, encode
from evopolicy.tasks.compiler import ACTION, ENDED, OBSERVE, RESET, REWARD, STEP, STREAM, compile_task
from evopolicy.tasks.task import Task
from evopolicy.threads import map_threads, thread_count

_VECTOR = 8  # float64s in the widest register; stepping whole registers avoids a slow scalar remainder
_MOST_EPISODES = 512  # in a batch; more would widen the union of links for little gain
_LEAST_STEPS = 20_000  # in a batch, to be worth waking a thread for
_RETURN, _AGE, _EPISODE = range(3)  # rows of a batch's tally


@final
class LaneWorker(RolloutWorker):
    def __init__(self, task: Task, genome: Genome, coding: Coding) -> None:
        self.physics, self.genome, self.coding = compile_task(task), genome, coding
        self._pace = float(task.steps)  # recent steps an episode; it only decides how work is shared out

    def play(self, population: Population, seeds: Array, steps: int, starts: Array | None = None) -> Played:
        count, graphs = self.genome.count(population), self.genome.graphs(population)
        assert graphs is not None
        returns, lengths = np.empty((count, len(seeds))), np.empty((count, len(seeds)), np.int64)
        physics, coding = self.physics, (self.coding.scaling, self.coding.plan)
        states = np.empty((0, 0)) if starts is None else np.ascontiguousarray(starts, np.float64)
        activity = forward.unwatched(len(graphs.weights))

        def play_batch(batch: tuple[int, int]) -> Array:
            # Batches that split one individual's episodes must not write to the same activity.
            watched = activity if count > 1 else activity.copy()
            task = (physics.new_block().ravel(), physics.observation_row, physics.state_row)
            episodes, results = (seeds, states, steps), (returns, lengths, watched)
            first, end = batch
            while first < end:
                first = _play(first, end, graphs, physics.pointer, task, coding, episodes, results)
            return watched

        seen = map_threads(play_batch, self._batches(count, len(seeds), steps))
        if count == 1:
            activity = forward.merged(seen)
        total = int(lengths.sum())
        self._pace = total / lengths.size
        return Played(returns[:, :, None], total, activity)

    def _batches(self, count: int, episodes: int, steps: int) -> list[tuple[int, int]]:
        total = count * episodes
        worthwhile = int(total * min(self._pace, steps) / _LEAST_STEPS)
        threads = max(1, min(thread_count(), worthwhile, total // _VECTOR))
        batches = threads * -(-total // (threads * _MOST_EPISODES))
        grain = episodes if count > 1 else 1
        size = -(-total // (batches * grain)) * grain
        return [(first, min(first + size, total)) for first in range(0, total, size)]


@kernel
def _play(
    first: int,
    end: int,
    graphs: Graphs,
    advance: Any,
    task: tuple[Array, int, int],
    coding: tuple[Array, Array],
    episodes: tuple[Array, Array, int],
    results: tuple[Array, Array, Array],
) -> int:
    """Play episodes from `first`, numbered individual by individual, and return where it stopped.

    That is before `end` if the networks differ so much that a step of their union would be mostly zeros.
    """
    starts, links, weights, shape = graphs
    block, observation_row, state_row = task
    seeds, states, limit = episodes
    returns, lengths, activity = results
    batch = starts[first // len(seeds) : (end - 1) // len(seeds) + 2]
    union = np.empty((batch[-1] - batch[0], 2), np.int64)
    count, individuals = forward.unite(links, batch, union, -(-LANES // len(seeds)))
    union, end = union[:count], min(end, (first // len(seeds) + individuals) * len(seeds))
    network = forward.wired(union, shape)
    lane_weights, tally = new_block(len(union)), np.zeros(3 * LANES)
    for lane in range(LANES):
        block[ENDED * LANES + lane] = 1.0

    waiting, busy = first, 0
    while waiting < end or busy:
        while waiting < end and busy < LANES:
            individual, episode = divmod(waiting, len(seeds))
            span = slice(starts[individual], starts[individual + 1])
            forward.seat(network, busy, links[span], weights[span], union, lane_weights)
            block[STREAM * LANES + busy] = seeds[episode]
            advance(block, busy, busy + 1, RESET)
            if len(states):
                for index in range(states.shape[1]):
                    block[(state_row + index) * LANES + busy] = states[episode, index]
                advance(block, busy, busy + 1, OBSERVE)
            tally[_RETURN * LANES + busy] = tally[_AGE * LANES + busy] = 0.0
            tally[_EPISODE * LANES + busy] = waiting
            waiting, busy = waiting + 1, busy + 1

        lanes = min(-(-busy // _VECTOR) * _VECTOR, LANES)
        observations, actions = block[observation_row * LANES :], block[ACTION * LANES :]
        while True:
            _act(network, lane_weights, coding, observations, lanes, actions)
            advance(block, 0, lanes, STEP)
            if _count_step(block, tally, busy, limit):
                break

        for lane in range(busy - 1, -1, -1):
            if block[ENDED * LANES + lane] or tally[_AGE * LANES + lane] >= limit:
                individual, episode = divmod(int(tally[_EPISODE * LANES + lane]), len(seeds))
                returns[individual, episode] = tally[_RETURN * LANES + lane]
                lengths[individual, episode] = tally[_AGE * LANES + lane]
                span = slice(starts[individual], starts[individual + 1])
                forward.note_activity(network, lane, links[span], activity[span])
                # The last busy lane moves in, so that the busy ones stay together.
                busy -= 1
                _move_lane(block, busy, lane)
                _move_lane(tally, busy, lane)
                _move_lane(network.values, busy, lane)
                _move_lane(lane_weights, busy, lane)
                block[ENDED * LANES + busy] = 1.0
    return end


@lean
def _act(
    network: Network, weights: Array, coding: tuple[Array, Array], seen: Array, lanes: int, actions: Array
) -> None:
    program, _, values = network
    scaling, plan = coding
    for index in range(len(scaling)):
        features, given = seen[index * LANES :], values[(index + 1) * LANES :]
        centre, scale = scaling[index, 0], scaling[index, 1]
        for lane in range(LANES):
            given[lane] = encode(features[lane], centre, scale)
    forward.forward(program, weights, True, True, values)
    decode(plan, values[forward.outputs_at(program) :], lanes, actions)


@borrowing
def _count_step(block: Array, tally: Array, busy: int, limit: int) -> bool:
    """Add up the step's rewards, and say whether any episode is over."""
    over = 0
    for lane in range(busy):
        tally[_RETURN * LANES + lane] += block[REWARD * LANES + lane]
        tally[_AGE * LANES + lane] += 1.0
        over += (block[ENDED * LANES + lane] != 0.0) | (tally[_AGE * LANES + lane] >= limit)
    return over > 0


@lean
def _move_lane(rows: Array, source: int, target: int) -> None:
    if source != target:
        for row in range(0, len(rows), LANES):
            rows[np.uint64(row + target)] = rows[np.uint64(row + source)]
