"""Stable-Baselines3's PPO and DQN: python -m benchmarks.learning.peers TASK ppo|dqn SEED...

Run it in an environment with benchmarks/econml.txt. A peer stops as soon as the free outside check passes.
"""

import sys
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.learning.common import BENCHMARKS, reaches_goal, record

# CartPole and Pendulum follow the tuned settings of RL Baselines3 Zoo, at a constant learning rate.
_CHOICES_PPO = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
_DQN = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
# (parallel environments, steps between checks, the most steps, settings)
SETTINGS: dict[tuple[str, str], tuple[int, int, int, dict[str, Any]]] = {
    ("cartpole", "ppo"): (8, 512, 50_000, _CHOICES_PPO | {"learning_rate": 1e-3}),
    ("cartpole", "dqn"): (1, 1024, 50_000, _DQN | {"policy_kwargs": {"net_arch": [256, 256]}}),
    ("pendulum", "ppo"): (
        4,
        4096,
        60_000,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    ),
    ("sine", "ppo"): (8, 128, 20_000, {"n_steps": 8, "learning_rate": 3e-3}),
    ("flappy", "ppo"): (16, 8192, 100_000, {"n_steps": 64, "batch_size": 256, "learning_rate": 1e-3}),
    ("flappy", "dqn"): (8, 8192, 100_000, _DQN | {"train_freq": 32, "gradient_steps": 32}),
}


def scaled(name: str, observations: Any) -> Any:
    """Pixels and the sine's context are brought to about unit size, as a user would."""
    return {"flappy": lambda x: (x - _FLAPPY_CENTRE) / _FLAPPY_SCALE, "sine": lambda x: x / 3}.get(
        name, lambda x: x
    )(observations)


_FLAPPY_CENTRE = torch.tensor([160.0, 0, 100, 110, 210, 244, 110, 210]).numpy()
_FLAPPY_SCALE = torch.tensor([50.0, 6, 50, 50, 50, 50, 50, 50]).numpy()


def run(name: str, method: str, seed: int) -> None:
    benchmark, (parallel, interval, most, settings) = BENCHMARKS[name], SETTINGS[name, method]
    monitors = [Monitor(gymnasium.make(benchmark.environment)) for _ in range(parallel)]
    games = [
        gymnasium.wrappers.TransformObservation(one, lambda x: scaled(name, x), None) for one in monitors
    ]
    peer = {"ppo": PPO, "dqn": DQN}[method](
        "MlpPolicy", DummyVecEnv([lambda game=game: game for game in games]), seed=seed, **settings
    )
    returns: list[float] = []

    def act(observations: Any) -> Any:
        return peer.predict(scaled(name, observations), deterministic=True)[0]

    class Check(BaseCallback):
        checking = 0.0

        def _on_step(self) -> bool:
            returns.extend(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
            # One step past the interval, so that the update at its end has been made.
            if self.num_timesteps % interval != parallel or self.num_timesteps < interval:
                return True
            started = time.process_time()
            reached = reaches_goal(benchmark, act)
            self.checking += time.process_time() - started
            return not reached

    check, started = Check(), time.process_time()
    peer.learn(most, check)
    seconds, steps = time.process_time() - started - check.checking, peer.num_timesteps
    record(name, method, seed, act, returns, steps=steps, seconds=seconds, stopped=steps < most)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in sys.argv[3:]:
        run(sys.argv[1], sys.argv[2], int(seed))
