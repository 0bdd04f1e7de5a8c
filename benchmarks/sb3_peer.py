"""Stable-Baselines3, in a process of its own: `python sb3_peer.py RUN DEVICE`.

It trains for one iteration at each line of its input, and prints the steps per second.
"""

from __future__ import annotations

import importlib.metadata
import os
import sys
import time

import gymnasium as gym
import torch
from free_envs import ACTION_SPACES, Free
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv


def model_for(name: str, device: str) -> tuple[BaseAlgorithm, int]:
    """With the settings of end_to_end.py; and the steps in an iteration."""

    def make() -> gym.Env:
        return Free({"name": name}) if name in ACTION_SPACES else gym.make(name)

    algorithm, _, env = name.partition(", ")
    if cls := {"SAC": SAC, "DQN": DQN}.get(algorithm):
        own = {"target_update_interval": 500} if cls is DQN else {}
        activation = torch.nn.Tanh if cls is DQN else torch.nn.ReLU
        own |= {"policy_kwargs": {"net_arch": [64, 64], "activation_fn": activation}}
        replay = {"buffer_size": 50_000, "learning_starts": 300, "batch_size": 64, "train_freq": 1}
        return cls("MlpPolicy", env, device=device, **replay, **own), 300
    # Its default networks are those of the other runs: two layers of 64 each, with tanh.
    envs = DummyVecEnv([make] * 8)
    return PPO("MlpPolicy", envs, n_steps=256, batch_size=128, n_epochs=10, device=device), 2048


def main(name: str, device: str) -> None:
    model, steps = model_for(name, device)

    def rate(threads: int) -> float:
        torch.set_num_threads(threads)
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return steps / (time.perf_counter() - start)

    rate(1)
    threads = max({1, os.cpu_count() or 1}, key=lambda n: max(rate(n), rate(n)))
    version = importlib.metadata.version("stable-baselines3")
    print(f"{version}, PyTorch {torch.__version__}, threads: {threads}", flush=True)
    for _ in sys.stdin:
        print(rate(threads), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
