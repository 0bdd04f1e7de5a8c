"""PPO's steps per second on MultiDiscrete([7] * 32), with our classes and with RLlib's."""

from __future__ import annotations

import time
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig

import tf_action_dists as tfad
from tf_action_dists._cli.train import build


class Branches(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (16,))
    action_space = gym.spaces.MultiDiscrete([7] * 32)

    def __init__(self, config: Any = None) -> None:
        self.steps, self.obs = 0, np.zeros(16, np.float32)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.steps = 0
        return self.obs, {}

    def step(self, action: np.ndarray) -> Any:
        self.steps += 1
        return self.obs, np.count_nonzero(action == 3) / 32, self.steps == 200, False, {}


def steps_per_second(rounds: int, device: str) -> dict[str, dict[str, float]]:
    """Quartiles over training iterations, the two algorithms taking turns."""
    tfad.register()  # RLlib's own classes need Keras 2 as well
    config = PPOConfig().api_stack(False, False).framework("tf").environment(Branches)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=8).resources(
        num_gpus=int(device == "gpu")
    )
    config.training(
        train_batch_size=2048, minibatch_size=128, num_epochs=10, model={"fcnet_hiddens": [64, 64]}
    )
    algos = {"rllib": build(config), "ours": build(tfad.configure(config.copy()))}
    rates: dict[str, list[float]] = {name: [] for name in algos}
    for _ in range(rounds + 1):
        for name, algo in algos.items():
            start = time.perf_counter()
            algo.train()
            rates[name].append(2048 / (time.perf_counter() - start))
    for algo in algos.values():
        algo.stop()
    return {
        name: dict(
            zip(("low", "median", "high"), np.percentile(r[1:], [25, 50, 75]).tolist(), strict=True)
        )
        for name, r in rates.items()
    }
