"""The catching game at three sizes, under the recipe and under Stable-Baselines3's CnnPolicy."""

from __future__ import annotations

from typing import Any

import box_tasks
import catch
import gymnasium as gym
from returns import greedy_return

ARMS = {f"Catch{side}-v0": ["recipe", box_tasks.PEER] for side in catch.SIDES}


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    return tfad.recipe(env, steps=steps)


def findings(env: str, algo: Any) -> dict[str, float]:
    policy = algo.get_policy()
    return {
        "greedy": greedy_return(
            lambda: gym.make(env), lambda obs: policy.compute_actions(obs, explore=False)[0], 100
        )
    }
