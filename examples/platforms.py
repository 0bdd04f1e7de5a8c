"""Parameterised actions: pick a move, and only that move's parameter matters.

The task is in the manner of Platform, from Masson, Ranchod and Konidaris, "Reinforcement Learning
with Parameterized Actions" (2016).

python examples/platforms.py [--algo sac] [--steps N]
"""

from __future__ import annotations

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

RUN, HOP, LEAP = range(3)
PLATFORMS, MOST_MOVES = 3, 24


class Platforms(gym.Env):
    """Cross three platforms. A guard paces each one, and a gap follows it.

    A run is safe but short. A hop clears a guard, and a leap clears a gap. Meeting a guard, or
    crossing a gap in any other way, ends the episode. The return is the share of the way covered.
    """

    action_space = spaces.OneOf([spaces.Box(0, far, (1,)) for far in (3, 5, 8)])  # distances
    observation_space = spaces.Box(-5, 5, (4,))

    def __init__(self, config: Any = None) -> None:
        self.moves_made = self.illegal_moves = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.platform = self.turn = 0
        self._enter(0.0)
        return self._observe(), {}

    def _enter(self, x: float) -> None:
        """A platform is 10 long."""
        self.x, self.guard, self.gap = x, *self.np_random.uniform([5, 2], [7, 5])

    def _observe(self) -> np.ndarray:
        lengths = [10 - self.x - 5, self.guard - self.x, 2 * (self.gap - 3.5), self.platform]
        return np.float32(lengths) / 3

    def step(self, action: tuple[int, np.ndarray]) -> Any:
        self.turn, self.moves_made = self.turn + 1, self.moves_made + 1
        self.illegal_moves += action not in Platforms.action_space
        move, distance = action[0], float(action[1][0])
        start, end = self.x, self.x + distance + self.np_random.normal(0, 0.1)
        passes_guard = start < self.guard < end
        is_lost = abs(end - self.guard) < 0.5 or (passes_guard and move != HOP)
        if end > 10:  # the next platform is safe for its first 3
            is_lost |= move != LEAP or not 0 < end - 10 - self.gap < 3
        progress = 0.0 if is_lost else end - start
        if end > 10 and not is_lost:
            progress -= self.gap
            self.platform += 1
            self._enter(end - 10 - self.gap)
        elif not is_lost:
            self.x = end
            self.guard = np.clip(self.guard + self.np_random.normal(0, 0.1), 5, 7)
        if is_won := self.platform == PLATFORMS:
            progress -= self.x
        is_over = bool(is_lost or is_won)
        return self._observe(), progress / (10 * PLATFORMS), is_over, self.turn == MOST_MOVES, {}


def ppo() -> Any:
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().env_runners(num_env_runners=0, num_envs_per_env_runner=16)
    config.training(gamma=0.98, lambda_=0.9, use_kl_loss=False)
    # Without these two, a policy whose spread has narrowed unlearns much of what it knew.
    config.training(grad_clip=0.5, lr_schedule=[[0, 1e-3], [100_000, 1e-4]])
    config.training(train_batch_size=2048, minibatch_size=128, num_epochs=10, clip_param=0.2)
    return config.training(model={"fcnet_hiddens": [64, 64]})


def sac() -> Any:
    from ray.rllib.algorithms.sac import SACConfig

    network = {"fcnet_hiddens": [64, 64]}
    rates = {f"{name}_learning_rate": 1e-3 for name in ("actor", "critic", "entropy")}
    config = SACConfig().training(policy_model_config=network, q_model_config=network)
    config.training(gamma=0.98, tau=0.01, optimization_config=rates, train_batch_size=128)
    config.training(initial_alpha=0.02)  # small, as the rewards are
    config.training(num_steps_sampled_before_learning_starts=500)
    config.training(replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000})
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=250)


ALGORITHMS, STEPS = {"ppo": ppo, "sac": sac}, {"ppo": 100_000, "sac": 5_000}


def main(steps: int, algorithm: str = "ppo") -> None:
    import tf_action_dists as tfad

    config = ALGORITHMS[algorithm]().environment(Platforms)
    config = tfad.configure(config)  # a OneOf needs no keyword
    algo = config.algo_class(config)
    while (result := algo.train())["timesteps_total"] < steps:
        print(f"{result['env_runners']['episode_return_mean']:.0%} of the way")
    print("First move:", algo.compute_single_action(Platforms().reset()[0], explore=False))
    algo.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=ALGORITHMS, default="ppo")
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    main(STEPS[args.algo] if args.steps is None else args.steps, args.algo)
