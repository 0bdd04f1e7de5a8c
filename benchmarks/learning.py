"""Learning curves of PPO: three distributions on Pendulum, and Taxi with and without its mask."""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import multiprocessing
import pathlib
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tf_action_dists._cli.local_ray import local_ray
from tf_action_dists._cli.recipes import config_for
from tf_action_dists._cli.train import build, steps_and_return

RUNS = {
    "Pendulum-v1": ["RLlib's Gaussian", "beta", "squashed_gaussian"],
    "Taxi": ["no mask", "mask"],
}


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


def curve(env: str, arm: str, seed: int, steps: int) -> list[tuple[int, float]]:
    import tf_action_dists as tfad

    made = Taxi() if env == "Taxi" else gym.make(env)
    settings_of = "auto" if env == "Taxi" else "beta"  # the same in every arm
    config = (
        config_for("ppo", made.observation_space, made.action_space, settings_of)
        .environment(Taxi if env == "Taxi" else env)
        .debugging(seed=seed)
    )
    if env == "Taxi":
        config.training(gamma=0.98, lambda_=0.8)
        tfad.configure(config, action_mask="action_mask" if arm == "mask" else None)
    elif arm == "RLlib's Gaussian":
        config.api_stack(False, False).framework("tf")
    else:
        tfad.configure(config, arm)
    algo = build(config)
    points = [steps_and_return(algo.train()) for _ in range(-(-steps // config.train_batch_size))]
    algo.stop()
    return points


def work(jobs: list[tuple[str, str, int, int]]) -> list[dict[str, Any]]:
    with local_ray():
        return [
            {"env": job[0], "arm": job[1], "seed": job[2], "curve": curve(*job)} for job in jobs
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/learning"))
    args = parser.parse_args()
    jobs = [
        (env, arm, seed, args.steps)
        for env, arms in RUNS.items()
        for arm in arms
        for seed in range(args.seeds)
    ]
    with concurrent.futures.ProcessPoolExecutor(
        args.processes, multiprocessing.get_context("spawn")
    ) as pool:
        shares = pool.map(work, [jobs[i :: args.processes] for i in range(args.processes)])
        runs = sorted((run for share in shares for run in share), key=lambda run: run["seed"])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "learning.json").write_text(json.dumps(runs))

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    print("| Env | Arm | Final mean return | By seed |\n|---|---|---|---|")
    for axes, (env, arms) in zip(figure.subplots(1, 2), RUNS.items(), strict=True):
        for arm in arms:
            curves = np.array(
                [run["curve"] for run in runs if (run["env"], run["arm"]) == (env, arm)]
            )
            steps, returns = curves[0, :, 0], curves[:, :, 1]
            axes.plot(steps, returns.mean(0), label=arm)
            axes.fill_between(steps, returns.min(0), returns.max(0), alpha=0.2)
            print(
                f"| {env} | {arm} | {returns[:, -1].mean():.0f} | "
                f"{', '.join(f'{r:.0f}' for r in returns[:, -1])} |"
            )
        axes.set(title=env, xlabel="env steps", ylabel="mean return (band: range of seeds)")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(args.out / "learning.png", dpi=110)


if __name__ == "__main__":
    main()
