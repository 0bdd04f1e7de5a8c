"""PPO's steps per second on MultiDiscrete([7] * 32), with our classes and with RLlib's."""

from __future__ import annotations

import time
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models import ModelCatalog
from timing import summarize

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


class Costless(tfad.TFActionDistribution):
    """No distribution at all. Its rate is the most that any distribution could reach."""

    def _build_sample_op(self) -> tf.Tensor:
        return tf.cast(self.inputs[:, :32] > 0, tf.int64)

    def logp(self, x: Any) -> tf.Tensor:
        return self.inputs[:, 0]

    def entropy(self) -> tf.Tensor:
        return self.inputs[:, 0]

    def kl(self, other: Any) -> tf.Tensor:
        return other.inputs[:, 0]


def steps_per_second(rounds: int, device: str) -> dict[str, dict[str, float]]:
    """Quartiles over training iterations, the algorithms taking turns."""
    tfad.register()  # RLlib's own classes need Keras 2 as well
    config = PPOConfig().api_stack(False, False).framework("tf").environment(Branches)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=8).resources(
        num_gpus=int(device == "gpu")
    )
    config.training(
        train_batch_size=2048, minibatch_size=128, num_epochs=10, model={"fcnet_hiddens": [64, 64]}
    )
    ModelCatalog.register_custom_action_dist("costless", Costless)
    xla = tfad.configure(config.copy())
    xla.tf_session_args["graph_options"] = {
        "optimizer_options": {"global_jit_level": 1, "cpu_global_jit": True}
    }
    configs = {
        "RLlib": config,
        "ours": tfad.configure(config.copy()),
        "ours, with XLA on the whole policy": xla,
        "no distribution at all": config.copy().training(model={"custom_action_dist": "costless"}),
    }
    algos = {name: build(each) for name, each in configs.items()}

    def rate(algo: Any) -> float:
        start = time.perf_counter()
        algo.train()
        return 2048 / (time.perf_counter() - start)

    samples = [{name: rate(algo) for name, algo in algos.items()} for _ in range(rounds + 1)]
    for algo in algos.values():
        algo.stop()
    return summarize(samples[1:])
