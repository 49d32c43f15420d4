"""One network, wired once and then stepped."""

import numpy as np

from evopolicy.compiled.kernel import kernel
from evopolicy.genomes.graph.forward import NEURONS, new_values, note_activity, program_room, unwatched, wire
from evopolicy.runs.record import Array
from evopolicy.search.parts import Graphs


class Network:
    """What `forward` needs to step a population of one, in lane 0."""

    def __init__(self, network: Graphs) -> None:
        self.links, self.weights = network.links, network.weights
        self.program = np.empty(program_room(len(self.links)), np.int64)
        self._ids = np.empty(len(self.links), np.int64)
        _wire(self.links, network.shape, self.program, self._ids)
        self.values = new_values(network.shape[0], network.shape[1], self.program[NEURONS])

    def activity(self) -> Array:
        """(links, 2) the least and most value that each link's target has had."""
        activity = unwatched(len(self.links))
        _note_activity(self.program, self.values, self._ids, self.links, activity)
        return activity


@kernel
def _wire(links: Array, shape: Array, program: Array, ids: Array) -> None:
    wire(links, shape, program, ids)


@kernel
def _note_activity(program: Array, values: Array, ids: Array, links: Array, activity: Array) -> None:
    note_activity(program, values, 0, ids, links, activity)
