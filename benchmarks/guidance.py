"""What ten demonstrations by a poor teacher are worth, through the commands with their defaults.

Each finished run is kept, and a later call does only the others.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import os
import pathlib
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

sys.path.append(".")
from examples import docking
from tf_action_dists.demonstrations import record_demonstrations

Act = Callable[[np.ndarray], Any]
CAR, DOCKING, EPISODES = "MountainCar-v0", "examples.docking.Docking", 100
ALGORITHMS = {CAR: ("ppo", "appo", "impala", "dqn"), DOCKING: ("ppo", "appo", "impala", "sac")}


def teacher(name: str, seed: int) -> Act:
    """The car's pushes the way that it rolls, but coasts in a quarter of its steps."""
    rng = np.random.default_rng(seed)
    if name == DOCKING:
        return docking.timid
    return lambda obs: 1 if rng.random() < 0.25 else 2 * int(obs[1] >= 0)


def play(env: gym.Env, act: Act) -> float:
    total = 0.0
    for i in range(EPISODES):
        obs, is_over = env.reset(seed=2_000_000 + i)[0], False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


def measure(out: pathlib.Path, job: tuple[str, int]) -> dict[str, float]:
    """Give the greedy return of each arm's last policy."""
    import tf_action_dists as tfad

    name, seed = job
    env, folder = docking.Docking() if name == DOCKING else gym.make(name), out / f"{name}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (log := folder / "teacher.demo").exists():
        record_demonstrations(env, teacher(name, seed), log, episodes=10, seed=100 * seed)
    arms = {"clone": ["clone", log, "--env", name]}
    for algo in ALGORITHMS[name]:
        train = ["train", name, "--algo", algo, "--episodes", 0]
        arms |= {f"{algo} alone": train, f"{algo} guided": [*train, "--demonstrations", log]}
        if algo == "ppo":
            arms["ppo from the clone"] = [*train, "--init-from", folder / "clone"]
    found = {"teacher": play(env, teacher(name, seed))}
    for arm, words in arms.items():
        if not (score := folder / f"{arm}.json").exists():
            words = [sys.executable, "-m", "tf_action_dists", *words, "--out", folder / arm]
            # A run that has lost what it learned exits with 1, and counts like any other.
            subprocess.run([*map(str, words), "--seed", str(seed)], stdout=sys.stderr, check=False)
            score.write_text(str(play(env, tfad.load_policy(folder / arm))))
        found[arm] = json.loads(score.read_text())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/guidance"))
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")  # Each process has a core.
    jobs = [(name, seed) for name in ALGORITHMS for seed in args.seeds]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(args.processes, context) as pool:
        runs = dict(zip(jobs, pool.map(functools.partial(measure, args.out), jobs), strict=True))
    print("| Env | Arm | Greedy return | By seed |\n|---|---|---|---|")
    for name in ALGORITHMS:
        for arm in runs[name, args.seeds[0]]:
            x = np.array([runs[name, seed][arm] for seed in args.seeds])
            each = "; ".join(f"{value:.3g}" for value in x)
            print(f"| {name} | {arm} | {x.mean():.3g} ± {x.std(ddof=len(x) > 1):.2g} | {each} |")


if __name__ == "__main__":
    main()
