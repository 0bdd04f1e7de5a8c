"""Learn PettingZoo's tic-tac-toe by self-play with masks.

Run it with: pip install "tf-action-dists[pettingzoo]" && python examples/self_play.py
"""

from __future__ import annotations

import argparse

from pettingzoo.classic import tictactoe_v3

import tf_action_dists as tfad


def main(steps: int, folder: str) -> None:
    config = tfad.recipe(tictactoe_v3, steps=steps, action_mask="action_mask", self_play=True)
    algo = config.algo_class(config)
    done = 0
    while done < steps:
        result = algo.train()
        done, score = result["timesteps_total"], result["env_runners"]["episode_return_mean"]
        print(f"After {done:,} moves it scores {score:+.2f} against its earlier selves.")
    algo.save(folder)
    algo.stop()
    print(f"Now run: tf-action-dists evaluate {folder} --against random")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--out", default="runs/tictactoe")
    args = parser.parse_args()
    main(args.steps, args.out)
