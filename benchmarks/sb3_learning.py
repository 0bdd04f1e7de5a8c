"""One run of a peer with its defaults: Stable-Baselines3's PPO, or SBX's SAC.

`python sb3_learning.py PEER ENV SEED STEPS` prints the run as JSON. It has a process of its own, so
that PyTorch and JAX may live in another environment than TensorFlow.
"""

from __future__ import annotations

import importlib
import json
import sys
import time

import catch
import gymnasium as gym
import numpy as np
import torch
from returns import EPISODES, WINDOW, greedy_return
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def main(peer: str, name: str, seed: int, steps: int) -> None:
    torch.set_num_threads(1)
    algorithm = importlib.import_module("sbx").SAC if peer == "SBX" else PPO
    start = time.perf_counter()
    envs = make_vec_env(name, seed=seed)
    has_pixels = isinstance(envs.envs[0].unwrapped, catch.Catch)
    env = VecNormalize(envs) if algorithm is PPO and not has_pixels else envs
    policy = "CnnPolicy" if has_pixels else "MlpPolicy"
    model = algorithm(policy, env, seed=seed, device="cpu").learn(steps)
    seconds = time.perf_counter() - start
    monitor = envs.envs[0]
    ends, returns = np.cumsum(monitor.get_episode_lengths()), monitor.get_episode_rewards()
    gap = model.n_steps if algorithm is PPO else 1000
    curve = [
        (step, float(np.mean(returns[:ended][-WINDOW:])))
        for step in range(gap, model.num_timesteps + 1, gap)
        if (ended := np.searchsorted(ends, step, "right"))
    ]

    def act(obs: np.ndarray) -> np.ndarray:
        return model.predict(obs if env is envs else env.normalize_obs(obs), deterministic=True)[0]

    greedy = greedy_return(lambda: gym.make(name), act, 100 if has_pixels else EPISODES)
    print(json.dumps({"curve": curve, "greedy": greedy, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
