"""A sparse task with a hybrid action, and a timid teacher whose log guides the policy past it.

python examples/docking.py [--algo sac] [--steps N]
"""

from __future__ import annotations

import argparse
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

THRUST, TURN, BRAKE = range(3)
MOST_STEPS, BERTH, MOORING = 100, 0.15, 5


class Docking(gym.Env):
    """Steer a boat to a berth that lies 2 to 2.4 away, and brake there five times running.

    A move is a thrust of some force, a turn by some angle, or braking. The only reward comes on
    docking: 1, less 0.01 for each step that it took. The boat sees the berth's distance and
    bearing, its own speed, and how long it has braked in the berth.
    """

    action_space = spaces.OneOf(
        [spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,)), spaces.Discrete(1)]
    )
    observation_space = spaces.Box(-4, 4, (4,))

    def __init__(self, config: Any = None) -> None:
        self.berth, self.speed, self.steps, self.held = 0j, 0.0, 0, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        distance, bearing = self.np_random.uniform([2, -math.pi], [2.4, math.pi])
        self.berth, self.speed, self.steps, self.held = distance * np.exp(1j * bearing), 0.0, 0, 0
        return self._observe(), {}

    def _observe(self) -> np.ndarray:
        return np.float32(
            [abs(self.berth), np.angle(self.berth), 10 * self.speed, self.held / MOORING]
        )

    def step(self, action: tuple[int, Any]) -> Any:
        move, amount = action[0], float(np.ravel(action[1])[0])
        if move == TURN:
            self.berth *= np.exp(-1j * amount)
        else:
            change = 0.04 * amount if move == THRUST else -0.05
            self.speed = min(max(self.speed + change, 0.0), 0.15)
        self.berth, self.steps = self.berth - self.speed, self.steps + 1
        self.held = self.held + 1 if move == BRAKE and abs(self.berth) < BERTH else 0
        is_docked = self.held == MOORING
        is_over = bool(is_docked or abs(self.berth) > 2.5)
        reward = is_docked * (1 - 0.01 * self.steps)
        return self._observe(), reward, is_over, self.steps == MOST_STEPS, {}


def timid(obs: np.ndarray) -> tuple[int, Any]:
    """It turns gently, and crawls at a quarter of the top speed."""
    distance, bearing, speed, _ = obs
    if distance < 0.7 * BERTH:
        return BRAKE, 0
    if speed < 0.35 and abs(bearing) < 0.3:
        return THRUST, np.float32([0.25])
    return TURN, np.float32([np.clip(bearing, -0.4, 0.4)])


def main(steps: int, algorithm: str) -> None:
    import tempfile

    import tf_action_dists as tfad
    from tf_action_dists.demonstrations import record_demonstrations

    with tempfile.TemporaryDirectory() as folder:
        record_demonstrations(Docking(), timid, path := f"{folder}/timid.demo", episodes=10, seed=0)
        config = tfad.recipe(Docking, algo=algorithm, steps=steps, demonstrations=path)
    algo = config.algo_class(config)
    while (result := algo.train())["timesteps_total"] < steps:
        mean, teacher = result["env_runners"]["episode_return_mean"], result["demonstrations"]
        print(f"{mean:.2f}, against the teacher's {teacher['return']:.2f}")
    algo.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=["ppo", "sac"], default="ppo")
    parser.add_argument("--steps", type=int, default=150_000)
    args = parser.parse_args()
    main(args.steps, args.algo)
