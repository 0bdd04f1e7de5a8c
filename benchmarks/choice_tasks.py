"""A task for `ordinal` and one for `subset`, each also with the family that it would replace."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ARMS = {"Newsvendor": ["ordinal", "categorical"], "Shelf": ["subset", "slate"]}
_DAYS = 16  # in an episode; each day's reward is the share of the best one, over this


class _Daily(gym.Env):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._day = 0
        return self._next_day(), {}

    def step(self, action: Any) -> Any:
        reward, self._day = self._share(action) / _DAYS, self._day + 1
        return self._next_day(), float(reward), self._day == _DAYS, False, {}

    def _next_day(self) -> np.ndarray:
        raise NotImplementedError

    def _share(self, action: Any) -> float:
        raise NotImplementedError


class Newsvendor(_Daily):
    """Order 0 to 1,000 papers at 1, to sell at 2. Demand is Poisson, with a mean that is shown."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(1001)

    def __init__(self, config: Any = None) -> None:
        pass

    def _next_day(self) -> np.ndarray:
        self._mean = self.np_random.uniform(100, 900)
        return np.float32([self._mean / 500 - 1])

    def _share(self, action: int) -> float:
        demand = self.np_random.poisson(self._mean)
        return (2 * min(action, demand) - action) / demand


class Shelf(_Daily):
    """Stock 8 of 40 items, in no order. Each sells by how well it fits the day's shown taste."""

    ITEMS, PLACES = 40, 8
    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def __init__(self, config: dict[str, str]) -> None:
        self._features = np.random.default_rng(0).normal(size=(self.ITEMS, 4))
        self._is_slate = config["arm"] == "slate"
        slates = spaces.MultiDiscrete([self.ITEMS] * self.PLACES)
        self.action_space = slates if self._is_slate else spaces.MultiBinary(self.ITEMS)

    def _next_day(self) -> np.ndarray:
        taste = self.np_random.normal(size=4)
        self._sales = self._features @ taste
        return np.float32(taste)

    def _share(self, action: np.ndarray) -> float:
        chosen = action if self._is_slate else np.flatnonzero(action)
        return self._sales[chosen].sum() / np.sort(self._sales)[-self.PLACES :].sum()


def config(env: str, arm: str, steps: int) -> Any:
    """The recipe, with no discount, since the days are independent."""
    import tf_action_dists as tfad

    options = {"k": Shelf.PLACES} if arm == "subset" else {}
    made = Newsvendor if env == "Newsvendor" else Shelf
    return tfad.recipe(made, arm, steps=steps, env_config={"arm": arm}, **options).training(
        gamma=0.0
    )
