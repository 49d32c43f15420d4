"""Is the evolved policy nearer the truth than its predictor's best action? python -m benchmarks.learning.effects

On `sine`, with the published kind of predictor and no target, so that every run goes the whole way.
"""

import json
import logging

import gymnasium
import numpy as np

from benchmarks.learning.common import RESULTS
from benchmarks.learning.ours import play
from evopolicy import Learner
from evopolicy.threads import use_threads

SEEDS, EPISODES = 10, 125
CONTEXTS, ACTIONS = np.linspace(-10, 10, 101), np.linspace(-10, 10, 201)


def rounds(seed: int) -> list[dict[str, object]]:
    game, rng, found = gymnasium.make("evopolicy/sine-v0"), np.random.default_rng(seed), []
    learner = Learner(
        game.observation_space, game.action_space, episodes=EPISODES, predictor="return", seed=seed
    )
    contexts, actions = (side.reshape(-1, 1) for side in np.meshgrid(CONTEXTS, ACTIONS, indexing="ij"))
    while not learner.done:
        play(learner, game, int(rng.integers(2**31)))
        if (latest := learner.progress.round) and latest.number > len(found):
            expected = latest.predictor.expect(contexts, actions).reshape(len(CONTEXTS), -1)
            found.append(
                {
                    "episodes": len(learner.progress.log) - 1,
                    "policy": latest.policies.policy(0).act_on_rows(CONTEXTS[:, None])[:, 0].tolist(),
                    "predictor": ACTIONS[expected.argmax(axis=1)].tolist(),
                }
            )
    return found


if __name__ == "__main__":
    logging.getLogger("evopolicy").setLevel("WARNING")
    RESULTS.mkdir(parents=True, exist_ok=True)
    with use_threads(1):
        for number in range(SEEDS):
            (RESULTS / f"sine.effects.{number}.json").write_text(json.dumps({"rounds": rounds(number)}))
