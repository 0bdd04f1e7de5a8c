"""How a run is scored, whichever library trained it. It needs only Gymnasium."""

from __future__ import annotations

from collections.abc import Callable

import gymnasium as gym
import numpy as np

WINDOW = 32  # the episodes in a point of a curve, as in the command
EPISODES = 10  # of the greedy policy, after training


def greedy_return(
    make: Callable[[], gym.Env], act: Callable[[np.ndarray], np.ndarray], episodes: int = EPISODES
) -> float:
    """The mean over fresh episodes. `act` takes a batch of the env's own observations."""
    envs = gym.vector.SyncVectorEnv([make] * episodes)
    obs, _ = envs.reset(seed=1_000_000)
    totals, is_running = np.zeros(episodes), np.ones(episodes, bool)
    while is_running.any():
        obs, reward, terminated, truncated, _ = envs.step(act(obs))
        totals += reward * is_running
        is_running &= ~(terminated | truncated)
    envs.close()
    return float(totals.mean())
