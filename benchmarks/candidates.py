"""Policies that pick among rows, on larger instances than they were trained on.

Run it from the repository's root. It trains with the command, two runs at a time, and keeps a
finished run. The job shops need: pip install JSSEnv
"""

from __future__ import annotations

import argparse
import concurrent.futures
import multiprocessing
import pathlib
import sys
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from games import command

sys.path.append(".")
from examples import salesman

TOUR = ["examples.salesman.Salesman", "--mask", "unvisited"]
RUNS = {
    "shop": ["benchmarks.job_shop.JobShop", "--mask", "action_mask", "--set", "picks=real_obs"],
    "tour": [*TOUR, "--set", "picks=cities"],
    "tour-flat": TOUR,
}
INSTANCES = [1, *range(11, 81)]  # These are Taillard's first, and all that are larger.
TOURS = 200


def _return(env: gym.Env, act: Callable[..., int], seed: int) -> float:
    obs, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        obs, reward, is_over, _, _ = env.step(act(obs))
        total += float(reward)
    return total


def _policy(folder: pathlib.Path) -> Callable[..., int]:
    import tf_action_dists as tfad

    return tfad.load_policy(folder)


def makespans(folder: pathlib.Path | None) -> list[float]:
    import job_shop

    policy, found = folder and _policy(folder), []
    for number in INSTANCES:
        env = job_shop.JobShop({"instance": f"ta{number:02}"})
        _return(env, policy or (lambda _, env=env: job_shop.most_work_remaining(env)), 0)
        found.append(env.last_time_step)
    return found


def lengths(folder: pathlib.Path | None) -> list[float]:
    """A flat network cannot act on 50 cities. The seeds of `train` are lower than these."""
    act = _policy(folder) if folder else salesman.nearest_neighbour
    sizes = [20] if folder and "flat" in folder.name else [20, 50]
    envs = (salesman.Salesman({"n": n}) for n in sizes)
    return [-np.mean([_return(env, act, 2_000_000 + i) for i in range(TOURS)]) for env in envs]


def report_shops(spans: np.ndarray) -> None:
    """The rule has the first row, and each seed another. Ten instances have each size."""
    rule, ours = spans[0], spans[1:]
    gaps = 100 * (ours / rule - 1)
    for first in (0, *range(1, len(INSTANCES), 10)):
        mean = gaps[:, first : first + (10 if first else 1)].mean(1).round(1)
        print(f"ta{INSTANCES[first]:02}: {rule[first]} and {ours[:, first]}; its size: {mean}%")
    gaps = gaps[:, 1:]
    errors = gaps.std(1, ddof=1) / np.sqrt(gaps.shape[1])
    print(f"All larger ones: {gaps.mean(1).round(1)} ± {errors.round(1)}%")
    always = np.array(INSTANCES[1:])[(gaps < 0).all(0)]
    print(f"Shorter on {(gaps < 0).sum(1)} of {gaps.shape[1]}, and with every seed on {always}")


def train(name: str, seed: int, folder: pathlib.Path) -> None:
    if not (folder / "curve.png").exists():
        command("train", *RUNS[name], "--seed", seed, "--out", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=["shop", "tour"], default=["shop", "tour"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/candidates"))
    args = parser.parse_args()
    names = [name for name in RUNS if name.partition("-")[0] in args.tasks]
    jobs = [(name, seed, args.out / f"{name}-{seed}") for name in names for seed in args.seeds]
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(train, *zip(*jobs, strict=True)))
        if "shop" in args.tasks:
            folders = [None, *(folder for name, _, folder in jobs if name == "shop")]
            report_shops(np.array(list(pool.map(makespans, folders))))
        if "tour" in args.tasks:
            folders = [None, *(folder for name, _, folder in jobs if name != "shop")]
            for folder, found in zip(folders, pool.map(lengths, folders), strict=True):
                print(folder or "Nearest neighbour", np.round(found, 3))


if __name__ == "__main__":
    main()
