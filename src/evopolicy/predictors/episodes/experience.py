"""The steps of real episodes, and what they say about the kind of task."""

import numpy as np

from evopolicy.runs.record import Array, Record

MOST_STEPS = 500_000  # beyond this the oldest episodes are dropped


class Experience(Record):
    """One row a step, episode after episode. Observations and actions are features: choices are one-hot."""

    before: Array  # (steps, observation features)
    actions: Array  # (steps, action features)
    rewards: Array
    after: Array
    ended: Array  # the task itself ended the episode here, which a time limit does not
    lengths: Array  # (episodes,)

    def extended(self, other: Experience) -> Experience:
        joined = {name: np.concatenate([rows, getattr(other, name)]) for name, rows in self}
        lengths = joined.pop("lengths")
        lengths = lengths[-max(1, int(np.sum(lengths[::-1].cumsum() <= MOST_STEPS))) :]
        return Experience(lengths=lengths, **{name: rows[-lengths.sum() :] for name, rows in joined.items()})

    @property
    def firsts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    @property
    def time_limit(self) -> int | None:
        """The longest episode, if the episodes look bounded: one was cut short, or all are as long."""
        bounded = not self.ended[self.lengths.cumsum() - 1].all() or not np.ptp(self.lengths)
        return int(self.lengths.max()) if bounded else None

    @property
    def rewards_survival(self) -> bool:
        """Whether an ending is a failure: going on has never cost anything, and ending has not paid more."""
        going, ending = self.rewards[~self.ended], self.rewards[self.ended]
        return bool(len(going) and len(ending) and going.min() >= 0 and ending.mean() <= going.max())

    def returns(self, rewards: Array, discount: float) -> Array:
        """Each step's discounted sum of `rewards`. An episode that was cut short is taken to go on as it was."""
        returns = np.empty(len(rewards))
        reach = round(1 / (1 - discount))
        for first, length in zip(self.firsts.tolist(), self.lengths.tolist(), strict=True):
            earned = rewards[first : first + length]
            later = 0.0 if self.ended[first + length - 1] else earned[-reach:].mean() / (1 - discount)
            for step, reward in zip(range(length - 1, -1, -1), earned[::-1].tolist(), strict=True):
                returns[first + step] = later = reward + discount * later
        return returns
