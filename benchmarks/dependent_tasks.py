"""The tasks of examples/, each also with independent leaves and with one Discrete."""

from __future__ import annotations

import pathlib
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))

import board
import platforms

ARMS = {
    "Knights": ["autoregressive", "independent", "one Discrete"],
    "Platforms": ["OneOf", "independent", "one Discrete"],
}
_DISTANCES = 16  # for each move, where they must be discrete


class Knights(gym.Wrapper):
    """Every arm observes the joint mask, and the best that independent elements can be given."""

    def __init__(self, config: dict[str, str]) -> None:
        super().__init__(board.Knights())
        self._is_flat = config["arm"] == "one Discrete"
        each = spaces.Box(0, 1, (2 * board.SQUARES,))
        self.observation_space = spaces.Dict({**self.env.observation_space, "each": each})
        if self._is_flat:
            self.action_space = spaces.Discrete(board.SQUARES**2)

    def _observe(self, obs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {**obs, "each": np.concatenate([obs["legal"].max(1), obs["legal"].max(0)])}

    def reset(self, **kwargs: Any) -> Any:
        return self._observe(self.env.reset(**kwargs)[0]), {}

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(divmod(action, board.SQUARES) if self._is_flat else action)
        return self._observe(obs), *rest


class Platforms(gym.ActionWrapper):
    def __init__(self, config: dict[str, str]) -> None:
        super().__init__(platforms.Platforms())
        self._arm, self._moves = config["arm"], self.env.action_space.spaces
        if self._arm == "independent":
            self.action_space = spaces.Tuple([spaces.Discrete(3), *self._moves])
        elif self._arm == "one Discrete":
            self.action_space = spaces.Discrete(3 * _DISTANCES)

    def action(self, action: Any) -> Any:
        if self._arm == "independent":
            return int(action[0]), action[1 + action[0]]
        if self._arm == "one Discrete":
            move, level = divmod(int(action), _DISTANCES)
            return move, self._moves[move].high * np.float32(level / (_DISTANCES - 1))
        return action


def config(env: str, arm: str, steps: int) -> Any:
    """The example's settings, in every arm."""
    import tf_action_dists as tfad

    if env == "Platforms":
        return tfad.configure(platforms.ppo().environment(Platforms, env_config={"arm": arm}))
    return tfad.configure(
        board.ppo().environment(Knights, env_config={"arm": arm}),
        arm if arm == "autoregressive" else "auto",
        action_mask="each" if arm == "independent" else "legal",
    )


def findings(env: str, algo: Any) -> dict[str, int]:
    envs = algo.env_runner.async_env.get_sub_environments()
    return {
        "outputs": int(algo.get_policy().model.num_outputs),
        "illegal moves": sum(each.unwrapped.illegal_moves for each in envs),
    }
