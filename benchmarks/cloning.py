"""What the `clone` command's policies score: on Pendulum, and before an obstacle with two ways."""

from __future__ import annotations

import argparse
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tf_action_dists._cli.local_ray import local_ray
from tf_action_dists.demonstrations import record_demonstrations

Act = Callable[[np.ndarray], np.ndarray]
EPISODES = 50


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pump energy until the pendulum is near the top, and then hold it there."""
    cos, sin, speed = obs
    if cos > 0.85:
        return np.float32([np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)])
    excess = speed**2 / 2 + 15 * (cos - 1)
    return np.float32([np.clip(-excess * (speed or 0.1), -2, 2)])


class Obstacle(gym.Env):
    """Walk four steps ahead, and steer past a wall that spans ±0.5 at the third."""

    observation_space, action_space = spaces.Box(-5, 5, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place = np.float32([self.np_random.uniform(-0.05, 0.05), 0])
        return self.place.copy(), {}

    def step(self, action: np.ndarray) -> Any:
        self.place += [np.clip(action[0], -1, 1), 1]
        hits = self.place[1] == 3 and abs(self.place[0]) < 0.5
        return self.place.copy(), float(self.place[1] == 4), hits or self.place[1] == 4, False, {}


def either_side(rng: np.random.Generator) -> Act:
    """It goes straight, and swerves left or right just before the wall."""
    return lambda obs: np.float32([(obs[1] == 2) * rng.choice([-0.8, 0.8]) + rng.normal(0, 0.03)])


def play(env: gym.Env, act: Act) -> tuple[np.ndarray, np.ndarray]:
    """The return and the last observation of each episode."""
    returns, ends = np.zeros(EPISODES), []
    for i in range(EPISODES):
        obs, done = env.reset(seed=1_000_000 + i)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            returns[i], done = returns[i] + reward, terminated or truncated
        ends.append(obs)
    return returns, np.array(ends)


def cloned(env: gym.Env, expert: Act, seed: int, *flags: str) -> dict[str, Act]:
    """The command's clone of 5,000 steps, acting greedily and by draws."""
    import tf_action_dists as tfad

    with tempfile.TemporaryDirectory() as folder:
        demo, out = pathlib.Path(folder, "expert.demo"), pathlib.Path(folder, "clone")
        record_demonstrations(env, expert, demo, episodes=5000, max_steps=5000, seed=seed)
        command = [sys.executable, "-m", "tf_action_dists", "clone", demo, "--out", out, *flags]
        subprocess.run([*command, "--seed", str(seed)], check=True, capture_output=True)
        policy = tfad.load_policy(out)
    return {"greedy": policy, "drawn": lambda obs: policy(obs, explore=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--tasks", nargs="+", default=["pendulum", "obstacle"])
    args = parser.parse_args()
    with local_ray():
        if "pendulum" in args.tasks:
            env = gym.make("Pendulum-v1")
            print(f"Pendulum, the expert: {play(env, swing_up)[0].mean():.0f}")
            for seed in args.seeds:
                for how, act in cloned(env, swing_up, seed).items():
                    print(f"Pendulum, seed {seed}, {how}: {play(env, act)[0].mean():.0f}")
        for dist in ("auto", "mixture") if "obstacle" in args.tasks else ():
            env, seed = Obstacle(), args.seeds[0]
            expert = either_side(np.random.default_rng(seed))
            for how, act in cloned(env, expert, seed, "--dist", dist).items():
                passed, ends = play(env, act)
                left, right = (passed @ (side * ends[:, 0] > 0) for side in (-1, 1))
                print(f"Obstacle, {dist}, {how}: {left:.0f} left, {right:.0f} right, of {EPISODES}")


if __name__ == "__main__":
    main()
