"""What a step brings, as learned from real episodes."""

from typing import Literal

import numpy as np

from evopolicy.predictors.episodes.networks import Layers, respond_to_rows
from evopolicy.runs.record import Array, Record

Kind = Literal["next-state", "return"]
# A step's change of state is a mixture, so that a jump (a new gate, a bounce) is drawn whole or not at
# all. Blurred into the usual motion, it would leave states that never occur.
MODES = 3
WORTH, END, FIRST_MODE = range(3)  # the outputs of `outcome`; each mode has a logit


class EpisodePredictor(Record):
    """Both ensembles see (observation features, action features), less `scaling[0]`, over `scaling[1]`."""

    kind: Kind
    scaling: Array  # (2, inputs)
    outcome: Layers
    worth: tuple[float, float]  # the centre and unit of WORTH: a step's reward, or its discounted return
    # The rest serves "next-state" alone.
    motion: Layers  # each mode's change of each observation feature; later modes add to the first
    scatter: Array  # (members, MODES, observation features) the log of the sd about that change
    change: Array  # (2, observation features) the centre and unit of a change

    def expect(self, observations: Array, actions: Array) -> Array:
        """(rows,) the ensemble's mean reward or discounted return, for rows of features."""
        inputs = (np.hstack([observations, actions]) - self.scaling[0]) / self.scaling[1]
        answers = respond_to_rows(self.outcome, np.ascontiguousarray(inputs.T, np.float32))
        return self.worth[0] + self.worth[1] * answers[:, WORTH].mean(axis=0, dtype=np.float64)
