"""Gymnasium's continuous tasks, with each family under the recipe. Two of them need MuJoCo."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from returns import greedy_return

PEER, STOCK, NOISY = "Stable-Baselines3", "stock RLlib", "coloured noise"
_FAMILIES = [
    "diag_gaussian",
    "squashed_gaussian",
    "truncated_gaussian",
    "beta",
    "discretized",
    "mixture",
    "von_mises",
]
ARMS = {
    "Hopper-v5": [*_FAMILIES, STOCK, PEER, NOISY],
    "HalfCheetah-v5": [*_FAMILIES, STOCK, PEER],
    "Pendulum-v1": [*_FAMILIES, STOCK, PEER],
    "MountainCarContinuous-v0": [*_FAMILIES, STOCK, PEER, NOISY],
}


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    if arm == STOCK:
        return _stock(tfad.recipe(env, steps=steps))
    if arm == NOISY:
        return tfad.recipe(env, steps=steps, exploration=tfad.ColoredNoise(1.5), initial_std=1.0)
    return tfad.recipe(env, arm, steps=steps)


def _stock(ours: Any) -> Any:
    """Every setting of the recipe that RLlib has. It lacks `initial_std` and `normalize_values`."""
    from ray.rllib.algorithms.ppo import PPOConfig

    stock = PPOConfig()
    vars(stock).update(
        (key, value)
        for key, value in vars(ours).items()
        if key in vars(stock) and key not in ("algo_class", "env_runner_cls", "policies", "model")
    )
    own = {"custom_action_dist": None, "custom_model_config": {}, "free_log_std": True}
    stock.model = {**ours.model, **own}
    return stock


def findings(env: str, algo: Any) -> dict[str, float]:
    policy, space = algo.get_policy(), algo.get_policy().action_space
    normalise = algo.env_runner.filters["default_policy"]

    def act(obs: np.ndarray) -> np.ndarray:
        seen = np.float32([normalise(row, update=False) for row in obs])
        action = np.clip(policy.compute_actions(seen, explore=False)[0], -1, 1)
        return space.low + (action + 1) / 2 * (space.high - space.low)

    return {"greedy": greedy_return(lambda: gym.make(env), act)}
