"""Learn PettingZoo's tic-tac-toe by self-play with masks, and then face a random player.

Run it with: pip install pettingzoo pygame && python examples/self_play.py
"""

from __future__ import annotations

import argparse
import collections
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from pettingzoo.classic import tictactoe_v3
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

import tf_action_dists as tfad


class TicTacToe(PettingZooEnv):
    def __init__(self, config: object = None) -> None:
        super().__init__(tictactoe_v3.env())


def train(folder: str, iterations: int) -> None:
    config = PPOConfig().environment(TicTacToe).env_runners(num_env_runners=0)
    # One policy plays both sides: each player sees the board as its own.
    config.multi_agent(policies=["player"], policy_mapping_fn=lambda *_, **__: "player")
    config.training(lr=1e-3, train_batch_size=1024, num_epochs=6, entropy_coeff=0.02)
    config.training(model={"fcnet_hiddens": [64, 64]}).debugging(seed=0)
    tfad.configure(config, action_mask="action_mask", diagnose=True)
    algo = config.algo_class(config)
    for i in range(iterations):
        moves = algo.train()["diagnosis"]["player"]["leaves"]["action"]
        print(f"Iteration {i + 1}: entropy {moves['entropy']:.2f} of {moves['max_entropy']:.2f}")
    algo.save(folder)
    algo.stop()


def against_chance(policy: Callable[[Any], int], games: int) -> collections.Counter[str]:
    """The policy moves first in half of the games."""
    env, rng = tictactoe_v3.env(), np.random.default_rng(0)
    outcomes: collections.Counter[str] = collections.Counter()
    for game in range(games):
        env.reset()
        ours = env.possible_agents[game % 2]
        for agent in env.agent_iter():
            obs, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                outcomes[["draws", "wins", "losses"][int(reward)]] += agent == ours
                env.step(None)
                continue
            legal = np.flatnonzero(obs["action_mask"])
            move = policy(obs) if agent == ours else rng.choice(legal)
            outcomes["illegal moves"] += int(move not in legal)
            env.step(move)
    return outcomes


def main(iterations: int = 30, games: int = 200) -> collections.Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        train(folder, iterations)
        return against_chance(tfad.load_policy(folder), games)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=30)
    print(dict(main(parser.parse_args().iterations)))
