"""Stable-Baselines3 or SBX, in a process of its own: `python sb3_peer.py MODULE RUN DEVICE`.

It trains for one iteration at each line of its input, and prints the steps per second.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import sys
import time

import gymnasium as gym
import torch
from free_envs import ACTION_SPACES, REPLAY_RUNS, REPLAY_STEPS, Free
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv


def model_for(module: str, name: str, device: str) -> tuple[BaseAlgorithm, int]:
    """With the settings of end_to_end.py; and the steps in an iteration."""

    def make() -> gym.Env:
        return Free({"name": name}) if name in ACTION_SPACES else gym.make(name)

    library = importlib.import_module(module)
    if name in REPLAY_RUNS:
        algorithm, env, size, _ = REPLAY_RUNS[name]
        own: dict[str, object] = {"target_update_interval": 500} if algorithm == "DQN" else {}
        has_tanh = algorithm == "DQN" and module != "sbx"
        activation = {"activation_fn": torch.nn.Tanh} if has_tanh else {}
        own["policy_kwargs"] = {"net_arch": [size, size], **activation}
        own |= {"buffer_size": 50_000, "learning_starts": REPLAY_STEPS, "batch_size": size}
        model = getattr(library, algorithm)("MlpPolicy", env, device=device, train_freq=1, **own)
        return model, REPLAY_STEPS
    # Its default networks are those of the other runs: two layers of 64 each, with tanh.
    envs = DummyVecEnv([make] * 8)
    settings = {"n_steps": 256, "batch_size": 128, "n_epochs": 10}
    return library.PPO("MlpPolicy", envs, device=device, **settings), 2048


def main(module: str, name: str, device: str) -> None:
    model, steps = model_for(module, name, device)

    def rate(threads: int) -> float:
        torch.set_num_threads(threads)
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return steps / (time.perf_counter() - start)

    rate(1)
    threads = max({1, os.cpu_count() or 1}, key=lambda n: max(rate(n), rate(n)))
    packages = ("sbx-rl", "jax") if module == "sbx" else ("stable-baselines3", "torch")
    versions = ", ".join(f"{each} {importlib.metadata.version(each)}" for each in packages)
    print(f"{versions}, threads: {threads}", flush=True)
    for _ in sys.stdin:
        print(rate(threads), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
