"""Learning curves of PPO.

"families" has three distributions on Pendulum, and Taxi with and without its mask. "dependent" has
the tasks of examples/, with dependent leaves, with independent ones, and with one Discrete.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import multiprocessing
import pathlib
from typing import Any

import dependent_tasks
import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tf_action_dists._cli.local_ray import local_ray
from tf_action_dists._cli.recipes import config_for
from tf_action_dists._cli.train import build, steps_and_return

FAMILIES = {
    "Pendulum-v1": ["RLlib's Gaussian", "beta", "squashed_gaussian"],
    "Taxi": ["no mask", "mask"],
}
# The arms of each env, the steps and the seeds.
SUITES = {"families": (FAMILIES, 60_000, 3), "dependent": (dependent_tasks.ARMS, 100_000, 5)}


class Taxi(gym.Wrapper):
    """Taxi with the mask from its info in the observation. Both arms observe it."""

    def __init__(self, config: Any = None) -> None:
        super().__init__(gym.make(max(name for name in gym.registry if name.startswith("Taxi-v"))))
        self.observation_space = gym.spaces.Dict(
            action_mask=gym.spaces.MultiBinary(6), state=self.env.observation_space
        )

    def reset(self, **kwargs: Any) -> Any:
        state, info = self.env.reset(**kwargs)
        return {"action_mask": info["action_mask"], "state": state}, {}

    def step(self, action: int) -> Any:
        state, *outcome, info = self.env.step(action)
        return {"action_mask": info["action_mask"], "state": state}, *outcome, {}


def family_config(env: str, arm: str) -> Any:
    import tf_action_dists as tfad

    made = Taxi() if env == "Taxi" else gym.make(env)
    settings_of = "auto" if env == "Taxi" else "beta"  # the same in every arm
    config = config_for("ppo", made.observation_space, made.action_space, settings_of)
    config.environment(Taxi if env == "Taxi" else env)
    if env == "Taxi":
        config.training(gamma=0.98, lambda_=0.8)
        tfad.configure(config, action_mask="action_mask" if arm == "mask" else None)
    elif arm == "RLlib's Gaussian":
        config.api_stack(False, False).framework("tf")
    else:
        tfad.configure(config, arm)
    return config


def train(env: str, arm: str, seed: int, steps: int) -> dict[str, Any]:
    config = (family_config if env in FAMILIES else dependent_tasks.config)(env, arm)
    algo = build(config.debugging(seed=seed))
    points = [steps_and_return(algo.train()) for _ in range(-(-steps // config.train_batch_size))]
    run = {"env": env, "arm": arm, "seed": seed, "curve": points}
    run["outputs"] = int(algo.get_policy().model.num_outputs)
    if env not in FAMILIES:
        envs = algo.env_runner.async_env.get_sub_environments()
        run["illegal"] = sum(each.unwrapped.illegal_moves for each in envs)
    algo.stop()
    return run


def work(jobs: list[tuple[str, str, int, int]]) -> list[dict[str, Any]]:
    with local_ray():
        return [train(*job) for job in jobs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/learning"))
    args = parser.parse_args()
    for suite in args.suites:
        measure(suite, args)


def measure(suite: str, args: argparse.Namespace) -> None:
    tasks, steps, seeds = SUITES[suite]
    jobs = [
        (env, arm, seed, args.steps or steps)
        for env, arms in tasks.items()
        for arm in arms
        for seed in range(args.seeds or seeds)
    ]
    with concurrent.futures.ProcessPoolExecutor(
        args.processes, multiprocessing.get_context("spawn")
    ) as pool:
        shares = pool.map(work, [jobs[i :: args.processes] for i in range(args.processes)])
        runs = sorted((run for share in shares for run in share), key=lambda run: run["seed"])
    args.out.mkdir(parents=True, exist_ok=True)
    name = "learning" if tasks is FAMILIES else suite
    (args.out / f"{name}.json").write_text(json.dumps(runs))
    report(tasks, runs, args.out / f"{name}.png")


def report(tasks: dict[str, list[str]], runs: list[dict[str, Any]], path: pathlib.Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    print("| Env | Arm | Outputs | Return: early | Final | By seed | Illegal moves, by seed |")
    print("|---" * 7 + "|")
    digits = 0 if tasks is FAMILIES else 2
    for axes, (env, arms) in zip(figure.subplots(1, 2), tasks.items(), strict=True):
        for arm in arms:
            own = [run for run in runs if (run["env"], run["arm"]) == (env, arm)]
            curves = np.array([run["curve"] for run in own])
            steps, returns = curves[0, :, 0], curves[:, :, 1]
            means = returns.mean(0)
            axes.plot(steps, means, label=arm)
            axes.fill_between(steps, returns.min(0), returns.max(0), alpha=0.2)
            cells = [env, arm, own[0]["outputs"]]
            cells += [f"{means[i]:.{digits}f}" for i in (len(steps) // 4 - 1, -1)]
            cells.append(", ".join(f"{r:.{digits}f}" for r in returns[:, -1]))
            cells.append("; ".join(f"{run['illegal']:,}" for run in own if "illegal" in run))
            print("|", " | ".join(map(str, cells)), "|")
        axes.set(title=env, xlabel="env steps", ylabel="mean return (band: range of seeds)")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
