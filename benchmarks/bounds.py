"""What bounds add to the time of acting, and what allocations of several sizes cost."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from free_envs import Free
from gymnasium import spaces
from rows import milliseconds

import tf_action_dists as tfad
from tf_action_dists._cli.local_ray import local_ray
from tf_action_dists._cli.recipes import build
from tf_action_dists._rllib.loading import LoadedPolicy

ROUNDS = 41
BOUNDS = np.float32([[-0.5] * 6, [0.7] * 6])
ARMS: dict[str, dict[str, Any]] = {
    "bounds": {"action_bounds": "limits"},
    "bounds from the info": {"action_bounds": "in_info"},
    "no bounds, the same family": {"dist": "truncated_gaussian"},
    "no bounds, the default family": {},
}
ALLOCATIONS = [(6, 25, 50, 128), (100, 25, 1000, 16), (100, 1000, 1000, 1)]  # n, cap, total, rows
Calls = dict[tuple[str, str], Callable[[], object]]


class Limited(Free):
    """Every arm's network sees the bounds once, so that all have the same size."""

    def __init__(self, config: dict[str, bool]) -> None:
        super().__init__({"name": "Box(6)"})
        if config["observes"]:
            limits = spaces.Box(-1, 1, BOUNDS.shape)
            self.observation_space = spaces.Dict(limits=limits, state=self.observation_space)
            self.obs = {"limits": BOUNDS, "state": self.obs}

    def reset(self, **kwargs: Any) -> tuple:
        return super().reset(**kwargs)[0], {"in_info": tuple(BOUNDS)}

    def step(self, action: object) -> tuple:
        return *super().step(action)[:4], {"in_info": tuple(BOUNDS)}


def _play(policy: LoadedPolicy, obs: object, bounds: object) -> None:
    for _ in range(100):
        policy(obs, bounds=bounds)


def acting() -> Calls:
    calls: Calls = {}
    for arm, settings in ARMS.items():
        env_config = {"observes": "info" not in arm}
        config = tfad.recipe(Limited, env_config=env_config, **settings)
        algo = build(config.env_runners(observation_filter="MeanStdFilter"))
        loaded, obs = LoadedPolicy(algo.get_policy()), Limited(env_config).obs
        calls["512 steps of 8 envs", arm] = algo.env_runner.sample
        bounds = tuple(BOUNDS) if "info" in arm else None
        calls["100 steps of a loaded policy", arm] = functools.partial(_play, loaded, obs, bounds)
    return calls


def allocating() -> Calls:
    calls: Calls = {}
    for n, cap, total, rows in ALLOCATIONS:
        head = tfad.ActionHead(spaces.MultiDiscrete([cap + 1] * n), "allocation", total=total)
        with tf.Graph().as_default():
            x, session = (
                tf.compat.v1.placeholder(tf.float32, [None, head.width]),
                tf.compat.v1.Session(),
            )
            d, zeros = head(x), np.zeros((rows, head.width))
            action = session.run(d.sample(), {x: zeros})
            jobs = {"draw": d.sample(), "learn": tf.gradients(d.logp(action) + d.entropy(), x)}
        for job, fetches in jobs.items():
            name = f"{total} among {n} with caps of {cap}, {rows} rows"
            calls[name, job] = functools.partial(session.run, fetches, {x: zeros})
    return calls


def _figure(values: list[float]) -> str:
    low, middle, high = statistics.quantiles(values)
    return f"{middle:.3g} ± {(high - low) / 2:.2g}"


def main() -> None:
    with local_ray():
        calls = acting()
        rounds = [{key: milliseconds(x) for key, x in calls.items()} for _ in range(ROUNDS + 3)][3:]
    for job, arm in sorted(calls):
        ratios = [_figure([t[job, arm] / t[job, x] for t in rounds]) for x in list(ARMS)[2:]]
        print(
            f"{job}, {arm}: {_figure([t[job, arm] for t in rounds])} ms; over the last two {ratios}"
        )
    for (name, job), call in allocating().items():
        print(f"{name}, {job}: {_figure([milliseconds(call) for _ in range(4)][1:])} ms")


if __name__ == "__main__":
    main()
