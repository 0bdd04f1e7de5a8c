"""`tf-action-dists train`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
import warnings
from typing import Any

import gymnasium as gym

from .. import _names
from .curve import Curve
from .outputs import Outputs
from .recipes import DEFAULT_STEPS, config_for
from .run import Ruined, running


def run(args: argparse.Namespace) -> int:
    start, steps = time.monotonic(), args.steps or DEFAULT_STEPS[args.algo]
    spaces = _spaces_of(args.env)
    outputs, curve = Outputs(args.out, f"{args.env}-{args.algo}-{args.dist}"), Curve()
    with running(outputs) as (progress, stop):
        from .._exploration.colored import ColoredNoise

        settings = {} if args.initial_std is None else {"initial_std": args.initial_std}
        if args.colored_noise is not None:
            settings["exploration"] = ColoredNoise(args.colored_noise)
        config = config_for(args.algo, args.env, spaces, args.dist, steps, **settings)
        algo = build(config.debugging(seed=args.seed))
        stop.is_patient = True
        try:
            outputs.save(algo)
            with contextlib.suppress(KeyboardInterrupt), progress(steps) as bar:
                while bar.n < steps and not stop.signal:
                    done = _iterate(algo, outputs, curve)
                    if curve.points:
                        bar.set_postfix_str(f"mean return {curve.points[-1].mean:.1f}", False)
                    bar.update(min(done, steps) - bar.n)
        finally:
            points = [point[:2] for point in curve.points]
            title = f"{args.env}: {args.algo}, {args.dist}"
            outputs.draw(title, "env steps", "mean return", {"": points})
            algo.stop()
    ending = f"in {time.monotonic() - start:.0f} s{' (interrupted)' if stop.signal else ''}"
    if curve.best is None:
        print(f"No episode ended, {ending}.")
    else:
        last, best = curve.points[-1], curve.best
        print(f"Mean return {last.mean:.1f} after {last.steps:,} steps, {ending}.")
        print(f"The best was {best.mean:.1f}, after {best.steps:,} steps.")
    print(outputs)
    if curve.has_collapsed:
        print(
            "tf-action-dists: error: the policy lost all that it had learned. Use the best "
            "checkpoint.",
            file=sys.stderr,
        )
    return stop.exit_code or int(curve.has_collapsed)


def _iterate(algo: Any, outputs: Outputs, curve: Curve) -> int:
    """Train once, and save only if that went well. So the checkpoint is always a sound one."""
    from .._rllib.health import bad_data, runaway

    policy = algo.get_policy()
    try:
        result = algo.train()
    except Exception:
        if not bad_data(policy):  # which explains it better than what RLlib then ran into
            raise
    if trouble := bad_data(policy) or runaway(policy):
        raise Ruined(f"training stopped, because {trouble}.")
    if curve.add(result):
        outputs.keep_as_best()  # the weights that earned this return, before they were updated
    outputs.save(algo)
    return result["timesteps_total"]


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
    except Exception as error:  # the env's own code
        raise RuntimeError(f"Cannot make {env_id}: {error}") from error
