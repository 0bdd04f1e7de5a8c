"""A small catching game in pixels. It needs only Gymnasium, and registers Catch40-v0 and so on."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDES = (40, 84, 96)
_CELLS = 10


class Catch(gym.Env):
    """A ball falls down a grid of 10 x 10. A paddle earns 1 for catching it, and else loses 1."""

    action_space = spaces.Discrete(3)

    def __init__(self, side: int) -> None:
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.edges = np.linspace(0, side, _CELLS + 1).astype(int)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(_CELLS, size=2)
        return self.draw(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), _CELLS - 1)
        is_over = self.row == _CELLS - 1
        return (
            self.draw(),
            is_over * (1.0 if self.ball == self.paddle else -1.0),
            is_over,
            False,
            {},
        )

    def draw(self) -> np.ndarray:
        picture, edges = np.zeros(self.observation_space.shape, np.uint8), self.edges
        for row, column in ((self.row, self.ball), (_CELLS - 1, self.paddle)):
            picture[edges[row] : edges[row + 1], edges[column] : edges[column + 1]] = 255
        return picture


for side in SIDES:
    gym.register(f"Catch{side}-v0", Catch, kwargs={"side": side})
