"""`tf-action-dists train`."""

from __future__ import annotations

import argparse
import math
import time
import warnings
from typing import Any

import gymnasium as gym

from .. import _names
from .local_ray import local_ray
from .recipes import DEFAULT_STEPS, config_for
from .run import Outputs, progress, quiet


def run(args: argparse.Namespace) -> int:
    start, steps = time.monotonic(), args.steps or DEFAULT_STEPS[args.algo]
    spaces = _spaces_of(args.env)
    outputs = Outputs(args.out, f"{args.env}-{args.algo}-{args.dist}")
    curve: list[tuple[int, float]] = []
    with quiet(outputs.log) as terminal, local_ray():
        from .._rllib.configure import configure

        config = config_for(args.algo, *spaces).environment(args.env).debugging(seed=args.seed)
        algo = build(configure(config, args.dist))
        try:
            with progress(steps, terminal) as (bar, stop):
                while bar.n < steps and not stop.is_set():
                    done, mean = steps_and_return(algo.train())
                    if not math.isnan(mean):
                        curve.append((done, mean))
                        bar.set_postfix_str(f"mean return {mean:.1f}", refresh=False)
                    bar.update(min(done, steps) - bar.n)
        finally:
            outputs.save(
                algo,
                f"{args.env}: {args.algo}, {args.dist}",
                "env steps",
                "mean return",
                {"": curve},
            )
            algo.stop()
    result = (
        f"Mean return {curve[-1][1]:.1f} after {curve[-1][0]:,} steps"
        if curve
        else "No episode ended"
    )
    print(
        f"{result}, in {time.monotonic() - start:.0f} "
        f"s{' (interrupted)' * stop.is_set()}.\n{outputs}"
    )
    return 130 if stop.is_set() else 0


def build(config: Any) -> Any:
    return config.build_algo() if hasattr(config, "build_algo") else config.build()  # Ray 2.40


def steps_and_return(result: dict[str, Any]) -> tuple[int, float]:
    return result["timesteps_total"], result["env_runners"]["episode_return_mean"]


def _spaces_of(env_id: str) -> tuple[gym.Space, gym.Space]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with gym.make(env_id) as env:
                return env.observation_space, env.action_space
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        raise ValueError(_names.unknown("env", env_id, sorted(gym.registry))) from None
    except (gym.error.Error, ImportError) as error:
        raise ValueError(f"Cannot make {env_id}: {error}") from None
