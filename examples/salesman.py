"""The travelling salesman: pick the next city, however many there are.

tf-action-dists train examples.salesman.Salesman --set picks=cities --mask unvisited --out tour
tf-action-dists evaluate tour --set env_config.n=50
"""

from __future__ import annotations

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Observation = dict[str, np.ndarray]


class Salesman(gym.Env):
    """`n` cities lie at random in the unit square. The return is minus the length of the tour.

    A city's row has its offset from the salesman, its distance, and its offset from home.
    """

    def __init__(self, config: Mapping[str, int] | None = None) -> None:
        self.n = n = (config or {}).get("n", 20)
        self.observation_space = spaces.Dict(
            cities=spaces.Box(-2, 2, (n, 5)), unvisited=spaces.MultiBinary(n)
        )
        self.action_space = spaces.Discrete(n)

    def _observe(self) -> Observation:
        offsets = self.places - self.places[self.here]
        rows = [offsets, np.hypot(*offsets.T), self.places - self.places[0]]
        return {"cities": np.column_stack(rows), "unvisited": self.unvisited.copy()}

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.places, self.here = self.np_random.random((self.n, 2), np.float32), 0
        self.unvisited = np.int8(np.arange(self.n) > 0)
        return self._observe(), {}

    def _go(self, city: int) -> float:
        distance = float(np.hypot(*(self.places[city] - self.places[self.here])))
        self.here, self.unvisited[city] = city, 0
        return distance

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        distance, is_over = self._go(action), not self.unvisited.any()
        distance += self._go(0) if is_over else 0.0
        return self._observe(), -distance, is_over, False, {}


def nearest_neighbour(obs: Observation) -> int:
    return int(np.where(obs["unvisited"], obs["cities"][:, 2], np.inf).argmin())
