"""How the time and the memory of a policy that picks grow with its rows."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

ROWS, FEATURES, BATCH, ROUNDS = (100, 1000, 10_000), 8, 32, 9


def calls(rows: int) -> dict[str, Callable[[], object]]:
    """Acting on one observation, and an update on a batch, with the recipe's network."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.utils.policy import create_policy_for_framework

    import tf_action_dists as tfad
    from tf_action_dists._rllib.loading import LoadedPolicy
    from tf_action_dists._rllib.recipe import MODEL

    observed, acted = spaces.Box(-1, 1, (rows, FEATURES)), spaces.Discrete(rows)
    config = PPOConfig().training(model=MODEL).env_runners(observation_filter="MeanStdFilter")
    config.environment(observation_space=observed, action_space=acted)
    tfad.configure(config, picks="observation")
    cls = config.policies["default_policy"].policy_class
    policy = create_policy_for_framework("default_policy", cls, config.to_dict(), observed, acted)
    x = policy.agent.observe([observed.sample() for _ in range(BATCH)], update=True)
    batch = policy._get_dummy_batch_from_view_requirements(BATCH)
    batch.update({"obs": x, **policy.agent.step({"obs": x})})
    batch.update(dict.fromkeys(["advantages", "value_targets"], np.ones(BATCH, np.float32)))
    loaded, obs = LoadedPolicy(policy), observed.sample()
    return {"act": lambda: loaded(obs), "update": lambda: policy.learn_on_batch(batch)}


def peak_megabytes(rows: int) -> float:
    """What these rows add to the peak of a process that has run a policy for ten."""
    peaks = []
    for count in (10, rows):
        for call in calls(count).values():
            call()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks[1] - peaks[0]


def milliseconds(call: Callable[[], object]) -> float:
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < 0.3:
        call()
        count += 1
    return 1000 * spent / count


def main() -> None:
    for rows in ROWS:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            print(f"{rows:6,} rows add {pool.submit(peak_megabytes, rows).result():.0f} MB")
    each = {(job, rows): call for rows in ROWS for job, call in calls(rows).items()}
    rounds = [{key: milliseconds(call) for key, call in each.items()} for _ in range(ROUNDS + 3)]
    for job, rows in sorted(each):
        low, middle, high = statistics.quantiles(times[job, rows] for times in rounds[3:])
        print(f"{rows:6,} rows, {job}: {middle:.2f} ± {(high - low) / 2:.2f} ms")


if __name__ == "__main__":
    main()
