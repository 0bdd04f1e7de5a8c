"""The recipes of SAC and DQN, with SBX's SAC beside the former. Two tasks need MuJoCo."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from returns import WINDOW, greedy_return

PEER = "SBX"
ARMS = {"HalfCheetah-v5": ["SAC", PEER], "Hopper-v5": ["SAC", PEER], "CartPole-v1": ["DQN"]}
STEPS = {"DQN": 40_000}  # in place of the suite's


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    recipe = tfad.recipe(env, algo=arm.lower(), steps=steps)
    return recipe.reporting(metrics_num_episodes_for_smoothing=WINDOW)


def findings(env: str, algo: Any) -> dict[str, float]:
    def act(obs: np.ndarray) -> np.ndarray:
        return np.array([algo.compute_single_action(row, explore=False) for row in obs])

    return {"greedy": greedy_return(lambda: gym.make(env), act)}
