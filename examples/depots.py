"""Three small tasks with limits. Each repairs an infeasible action, and counts it.

tf-action-dists train examples.depots.Battery --set action_bounds=limits
tf-action-dists train examples.depots.Inventory --set action_bounds=limits
tf-action-dists train examples.depots.ShareOut --dist allocation --set total=50
"""

from __future__ import annotations

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Info = dict[str, object]


class _Task(gym.Env):
    """`infeasible` counts the actions that it has had to repair, over all its episodes."""

    steps = 24

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        self.infeasible = 0
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple:
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        repaired = self.repaired(action)
        self.infeasible += bool((repaired != action).any())
        reward = self.play(repaired)
        self.t += 1
        return self.observe(), float(reward), self.t == self.steps, False, {}


class Battery(_Task):
    """100 kWh trade at hourly prices, beside a load that shares their 60 kW connection."""

    action_space, steps = spaces.Box(-50, 50, (1,)), 48

    def begin(self) -> None:
        self.charge, self.drift = self.np_random.uniform(0, 100), 0.0

    def observe(self) -> np.ndarray:
        rng, angle = self.np_random, 2 * np.pi * self.t / 24
        self.drift = 0.7 * self.drift + 0.2 * rng.normal()
        self.price, self.load = 1 + 0.4 * np.sin(angle) + self.drift, rng.uniform(0, 50)
        clock = np.sin(angle), np.cos(angle), self.t / self.steps
        return np.float32([self.charge, self.price, self.load, *clock])

    def limits(self) -> tuple[float, float]:
        return -min(50, self.charge), min(50, 100 - self.charge, 60 - self.load)

    def repaired(self, action: np.ndarray) -> np.ndarray:
        return np.clip(action.astype(float), *self.limits())

    def play(self, action: np.ndarray) -> float:
        """Wear grows with the square of the power."""
        self.charge = min(max(self.charge + (power := action[0]), 0), 100)
        return -(self.price * power + 0.003 * power**2) / 10


class Inventory(_Task):
    """Three products are ordered for the next day, within the shelves' room and the supply."""

    action_space, demand = spaces.Box(0, 20, (3,), np.int64), np.array([4, 7, 10])

    def begin(self) -> None:
        self.stock = self.np_random.integers(0, 15, 3)

    def observe(self) -> np.ndarray:
        self.supply = self.np_random.integers(0, 21, 3)
        return np.float32([*self.stock, *self.supply, self.t / self.steps])

    def limits(self) -> tuple[int, np.ndarray]:
        return 0, np.minimum(self.supply, 25 - self.stock)

    def repaired(self, action: np.ndarray) -> np.ndarray:
        return np.clip(action, *self.limits())

    def play(self, action: np.ndarray) -> float:
        sold = np.minimum(self.stock, self.np_random.poisson(self.demand))
        self.stock = self.stock - sold + action
        return (2 * sold - action - 0.15 * self.stock).sum() / 10


class ShareOut(_Task):
    """50 units go to 6 warehouses each day. Each sells what it can, and half the rest spoils."""

    action_space = spaces.MultiDiscrete([26] * 6)

    def begin(self) -> None:
        self.stock = np.zeros(6)

    def observe(self) -> np.ndarray:
        self.forecast = 50 * self.np_random.dirichlet([2] * 6)
        return np.float32([*self.stock, *self.forecast])

    def repaired(self, action: np.ndarray) -> np.ndarray:
        """Scale the wishes to 50, and hand out what is left by the largest remainders."""
        wishes = 50 * (action + 1e-9) / (action + 1e-9).sum()
        units = np.minimum(wishes + 1e-6, 25).astype(int)
        while units.sum() < 50:
            units[np.where(units < 25, wishes - units, -np.inf).argmax()] += 1
        return units

    def play(self, action: np.ndarray) -> float:
        sold = np.minimum(self.stock + action, self.np_random.poisson(self.forecast))
        self.stock = (self.stock + action - sold) / 2
        return (sold.sum() - 40) / 10
