"""Learning curves. Each finished run is kept, and a later call does only the others.

"box" has the continuous families beside stock RLlib and Stable-Baselines3. "choices" has ordinal
and subset, "masks" Taxi with and without its mask, "pixels" a catching game, and "dependent" and
"limits" the tasks of examples/. These are all PPO's. "replay" has the recipes of SAC and DQN, and
"samples" counts the env steps that SAC and PPO need.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import math
import multiprocessing
import os
import pathlib
import subprocess
import sys
import time
from typing import Any, NamedTuple

import box_tasks
import choice_tasks
import dependent_tasks
import learning_report
import limit_tasks
import mask_tasks
import pixel_tasks
import q_tasks
import sample_tasks

from tf_action_dists._cli.local_ray import local_ray
from tf_action_dists._cli.recipes import build

# A module of tasks, the steps and the seeds.
SUITES = {
    "box": (box_tasks, 100_000, 5),
    "choices": (choice_tasks, 30_000, 3),
    "masks": (mask_tasks, 60_000, 3),
    "limits": (limit_tasks, 100_000, 5),
    "pixels": (pixel_tasks, 20_000, 3),
    "dependent": (dependent_tasks, 100_000, 5),
    "replay": (q_tasks, 30_000, 3),
    "samples": (sample_tasks, 100_000, 5),
}
_ENVS = list(dict.fromkeys(env for tasks, *_ in SUITES.values() for env in tasks.ARMS))
_ARMS = sorted({a for tasks, *_ in SUITES.values() for arms in tasks.ARMS.values() for a in arms})


class Job(NamedTuple):
    suite: str
    env: str
    arm: str
    seed: int
    steps: int

    def path(self, out: pathlib.Path) -> pathlib.Path:
        return out / self.suite / self.env / f"{self.arm}-{self.seed}-{self.steps}.json"


def train(job: Job) -> dict[str, Any]:
    tasks, start = SUITES[job.suite][0], time.perf_counter()
    config = tasks.config(job.env, job.arm, job.steps).debugging(seed=job.seed)
    for arguments in (config.tf_session_args, config.local_tf_session_args):
        arguments["intra_op_parallelism_threads"] = 1
    algo, curve = build(config), []
    while not curve or curve[-1][0] < job.steps:
        result = algo.train()
        curve.append((result["timesteps_total"], result["env_runners"]["episode_return_mean"]))
    run = {"curve": curve, "seconds": time.perf_counter() - start}
    run |= tasks.findings(job.env, algo) if hasattr(tasks, "findings") else {}
    if goal := getattr(tasks, "GOAL", None):
        run[f"steps to {goal}"] = next((steps for steps, x in curve if x >= goal), math.inf)
    algo.stop()
    return run


def work(jobs: list[Job], out: pathlib.Path, peer_python: str) -> None:
    with local_ray():
        for job in jobs:
            if job.arm in (box_tasks.PEER, q_tasks.PEER):
                script = pathlib.Path(__file__).with_name("sb3_learning.py")
                command = [peer_python, *map(str, (script, job.arm, job.env, job.seed, job.steps))]
                text = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode()
            else:
                text = json.dumps(train(job))
            (draft := job.path(out).with_suffix(".part")).parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text)
            draft.replace(job.path(out))
            print(f"Finished {job.env}, {job.arm}, seed {job.seed}", file=sys.stderr, flush=True)


def measure(suite: str, args: argparse.Namespace) -> None:
    tasks, steps, seeds = SUITES[suite]
    jobs = [
        Job(suite, env, arm, seed, args.steps or getattr(tasks, "STEPS", {}).get(arm, steps))
        for env, arms in tasks.ARMS.items()
        for arm in arms
        for seed in range(args.first_seed, args.first_seed + (args.seeds or seeds))
        if env in (args.envs or [env]) and arm in (args.arms or [arm])
    ]
    left = [job for job in jobs if not job.path(args.out).exists()]
    context, count = multiprocessing.get_context("spawn"), min(args.processes, len(left))
    with concurrent.futures.ProcessPoolExecutor(args.processes, context) as pool:
        shares = [
            pool.submit(work, left[i::count], args.out, args.peer_python) for i in range(count)
        ]
        for share in shares:
            share.result()
    if jobs:
        runs = [job._asdict() | json.loads(job.path(args.out).read_text()) for job in jobs]
        learning_report.write(runs, args.out / f"{suite}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    for name, known in (("envs", _ENVS), ("arms", _ARMS)):
        parser.add_argument(
            f"--{name}", nargs="+", choices=known, metavar="NAME", help="default: all"
        )
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--peer-python", default=sys.executable, help="one with Stable-Baselines3")
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/learning"))
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")  # a core for each process
    for suite in args.suites:
        measure(suite, args)


if __name__ == "__main__":
    main()
