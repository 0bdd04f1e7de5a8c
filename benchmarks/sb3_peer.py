"""Stable-Baselines3's PPO, in a process of its own: `python sb3_peer.py ENV DEVICE`.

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
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv


def main(name: str, device: str) -> None:
    def make() -> gym.Env:
        return Free({"name": name}) if name in ACTION_SPACES else gym.make(name)

    # Its default networks are those of the other runs: two layers of 64 each, with tanh.
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([make] * 8),
        n_steps=256,
        batch_size=128,
        n_epochs=10,
        device=device,
    )

    def rate(threads: int) -> float:
        torch.set_num_threads(threads)
        start = time.perf_counter()
        model.learn(2048, reset_num_timesteps=False)
        return 2048 / (time.perf_counter() - start)

    rate(1)
    threads = max({1, os.cpu_count() or 1}, key=lambda n: max(rate(n), rate(n)))
    version = importlib.metadata.version("stable-baselines3")
    print(f"{version}, PyTorch {torch.__version__}, threads: {threads}", flush=True)
    for _ in sys.stdin:
        print(rate(threads), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
