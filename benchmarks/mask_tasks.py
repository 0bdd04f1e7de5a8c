"""Taxi, with and without its mask."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

ARMS = {"Taxi": ["no mask", "mask"]}


class Taxi(gym.Wrapper):
    """Taxi with the mask from its info in the observation. Both arms observe it."""

    def __init__(self, config: Any = None) -> None:
        super().__init__(gym.make(max(name for name in gym.registry if name.startswith("Taxi-v"))))
        self.observation_space = gym.spaces.Dict(
            action_mask=gym.spaces.MultiBinary(6), state=self.env.observation_space
        )

    def reset(self, **kwargs: Any) -> Any:
        state, info = self.env.reset(**kwargs)
        return {"action_mask": info["action_mask"], "state": state}, {}

    def step(self, action: int) -> Any:
        state, *outcome, info = self.env.step(action)
        return {"action_mask": info["action_mask"], "state": state}, *outcome, {}


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    mask = "action_mask" if arm == "mask" else None
    return tfad.recipe(Taxi, steps=steps, action_mask=mask).training(gamma=0.98, lambda_=0.8)
