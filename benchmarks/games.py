"""Connect four by self-play, and simple_spread with and without a central critic.

It runs the command as a user would, two runs at a time. A finished run is kept.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import pathlib
import subprocess
import sys

FOUR = ["pettingzoo.classic.connect_four_v3", "--mask", "action_mask"]
SPREAD = ["mpe2.simple_spread_v3"]
RUNS = {
    "four": [*FOUR, "--steps", "150000"],
    # The rate stays at this for the first half, so it is the same run, stopped after a fifth.
    "four-early": [*FOUR, "--steps", "30000", "--set", "lr=0.001", "--episodes", "0"],
    "spread": SPREAD,
    "spread-central": [*SPREAD, "--set", "central_critic=true"],
}


def command(*arguments: object) -> list[str]:
    words = [sys.executable, "-m", "tf_action_dists", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--games", nargs="+", choices=["four", "spread"], default=["four", "spread"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/games"))
    args = parser.parse_args()
    jobs = [(x, seed) for x in RUNS if x.partition("-")[0] in args.games for seed in args.seeds]

    def train(name: str, seed: int) -> list[str]:
        folder = args.out / f"{name}-{seed}"
        if (folder / "curve.png").exists():
            return []
        lines = command("train", *RUNS[name], "--seed", seed, "--out", folder)
        return [line for line in lines if " return " in line]

    def evaluate(name: str, seed: int) -> list[str]:
        given = "evaluate", args.out / f"{name}-{seed}", "--seed", 1  # 0 chose the best checkpoint.
        if name.startswith("spread"):
            return command(*given, "--episodes", 200)[:1]
        rivals = ["random", args.out / f"four-early-{seed}"] if name == "four" else ["random"]
        played = {x: command(*given, "--against", x, "--episodes", 1000) for x in rivals}
        return [f"Against {x}: {lines[0]} {lines[1]}" for x, lines in played.items()]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for work in (train, evaluate):
            for job, lines in zip(jobs, pool.map(work, *zip(*jobs, strict=True)), strict=True):
                print("{}, seed {}".format(*job), *lines, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
