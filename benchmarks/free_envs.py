"""Envs whose steps cost nothing, so that a run's time is the library's alone."""

from __future__ import annotations

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_KINDS = spaces.Discrete(6), spaces.Box(-1, 1, (3,))
ACTION_SPACES = {
    "Discrete(6)": spaces.Discrete(6),
    "Box(6)": spaces.Box(-1, 1, (6,)),
    "MultiDiscrete([7] * 32)": spaces.MultiDiscrete([7] * 32),
    "Dict of 16": spaces.Dict({f"{i:02}": _KINDS[i % 2] for i in range(16)}),
}
PIXELS, TEAM = "Atari-sized CNN", "Four agents, Discrete(6)"


class Free(gym.Env):
    """`config["name"]` is a key of ACTION_SPACES, or PIXELS."""

    def __init__(self, config: dict[str, str]) -> None:
        has_pixels = config["name"] == PIXELS
        self.action_space = ACTION_SPACES["Discrete(6)" if has_pixels else config["name"]]
        self.observation_space = (
            spaces.Box(0, 1, (84, 84, 4)) if has_pixels else spaces.Box(-1, 1, (16,))
        )
        self.steps, self.obs = 0, self.observation_space.sample()

    def reset(self, *, seed: object = None, options: object = None) -> tuple[np.ndarray, dict]:
        self.steps = 0
        return self.obs, {}

    def step(self, action: object) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        return self.obs, self.steps % 3 / 100, self.steps == 200, False, {}


class ReplayRun(NamedTuple):
    algorithm: str
    env: str | None  # None is examples/platforms.py, whose OneOf RLlib and the peers refuse.
    size: int = 64  # That is of each of two layers, and of a batch.
    buffer: str = "MultiAgentReplayBuffer"

    @property
    def has_peers(self) -> bool:
        return bool(self.env) and "Prioritized" not in self.buffer


REPLAY_STEPS, _PRIORITIZED = 300, "MultiAgentPrioritizedReplayBuffer"
RECIPE = "SAC's recipe, Hopper-v5"
REPLAY_RUNS = {
    "SAC, Pendulum-v1": ReplayRun("SAC", "Pendulum-v1"),
    "SAC, 256": ReplayRun("SAC", "Pendulum-v1", 256),
    "DQN, CartPole-v1": ReplayRun("DQN", "CartPole-v1"),
    "SAC, prioritised": ReplayRun("SAC", "Pendulum-v1", buffer=_PRIORITIZED),
    "DQN, prioritised": ReplayRun("DQN", "CartPole-v1", buffer=_PRIORITIZED),
    RECIPE: ReplayRun("SAC", "Hopper-v5", 256),  # The peers have these by default.
    "SAC, hybrid": ReplayRun("SAC", None),
}
