"""A board game with a joint mask: pick a piece, then a square that it can reach.

python examples/board.py [--steps N]
"""

from __future__ import annotations

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE, KNIGHTS, PAWNS, MOVES = 5, 3, 5, 10
SQUARES = SIDE * SIDE
_ROW, _COLUMN = np.divmod(np.arange(SQUARES), SIDE)
JUMPS = np.abs((_ROW[:, None] - _ROW) * (_COLUMN[:, None] - _COLUMN)) == 2  # [from, to]


class Knights(gym.Env):
    """Three knights have ten moves to take five pawns, for a point each.

    An action is `[from, to]`, and `legal[from, to]` says whether it may be played. An illegal
    move loses the turn.
    """

    action_space = spaces.MultiDiscrete([SQUARES, SQUARES])
    observation_space = spaces.Dict(
        board=spaces.Box(0, 1, (2 * SQUARES,)), legal=spaces.Box(0, 1, (SQUARES, SQUARES))
    )

    def __init__(self, config: Any = None) -> None:
        self.moves_made = self.illegal_moves = 0

    def observe(self) -> dict[str, np.ndarray]:
        self.legal = JUMPS & self.knights[:, None] & ~self.knights
        board = np.concatenate([self.knights, self.pawns])
        return {"board": board.astype(np.float32), "legal": self.legal.astype(np.float32)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        order, self.turn = self.np_random.permutation(SQUARES), 0
        self.knights, self.pawns = order < KNIGHTS, order >= SQUARES - PAWNS
        return self.observe(), {}

    def step(self, action: np.ndarray) -> Any:
        (source, target), reward = action, 0.0
        self.turn, self.moves_made = self.turn + 1, self.moves_made + 1
        if self.legal[source, target]:
            self.knights[[source, target]] = False, True
            reward, self.pawns[target] = float(self.pawns[target]), False
        else:
            self.illegal_moves += 1
        return self.observe(), reward, self.turn == MOVES or not self.pawns.any(), False, {}


def ppo() -> Any:
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().env_runners(num_env_runners=0, num_envs_per_env_runner=16)
    config.training(lr=1e-3, gamma=0.7, lambda_=0.7, entropy_coeff=0.01, use_kl_loss=False)
    config.training(train_batch_size=2048, minibatch_size=256, num_epochs=4, clip_param=0.2)
    return config.training(model={"fcnet_hiddens": [128]})


def main(steps: int) -> None:
    import tf_action_dists as tfad

    config = tfad.configure(ppo().environment(Knights), "autoregressive", action_mask="legal")
    algo = config.algo_class(config)
    while (result := algo.train())["timesteps_total"] < steps:
        print(f"{result['env_runners']['episode_return_mean']:.2f} pawns a game")
    envs = algo.env_runner.async_env.get_sub_environments()
    print(sum(env.unwrapped.illegal_moves for env in envs), "illegal moves")
    algo.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    main(parser.parse_args().steps)
