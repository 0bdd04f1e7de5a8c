"""One run of Stable-Baselines3's PPO, with its defaults, and VecNormalize or else CnnPolicy.

`python sb3_learning.py ENV SEED STEPS` prints the run as JSON. It has a process of its own, so that
PyTorch may live in another environment than TensorFlow.
"""

from __future__ import annotations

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


def main(name: str, seed: int, steps: int) -> None:
    torch.set_num_threads(1)
    start = time.perf_counter()
    envs = make_vec_env(name, seed=seed)
    has_pixels = isinstance(envs.envs[0].unwrapped, catch.Catch)
    env = envs if has_pixels else VecNormalize(envs)
    policy = "CnnPolicy" if has_pixels else "MlpPolicy"
    model = PPO(policy, env, seed=seed, device="cpu").learn(steps)
    seconds = time.perf_counter() - start
    monitor = envs.envs[0]
    ends, returns = np.cumsum(monitor.get_episode_lengths()), monitor.get_episode_rewards()
    curve = [
        (step, float(np.mean(returns[:ended][-WINDOW:])))
        for step in range(model.n_steps, model.num_timesteps + 1, model.n_steps)
        if (ended := np.searchsorted(ends, step, "right"))
    ]

    def act(obs: np.ndarray) -> np.ndarray:
        return model.predict(obs if has_pixels else env.normalize_obs(obs), deterministic=True)[0]

    greedy = greedy_return(lambda: gym.make(name), act, 100 if has_pixels else EPISODES)
    print(json.dumps({"curve": curve, "greedy": greedy, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
