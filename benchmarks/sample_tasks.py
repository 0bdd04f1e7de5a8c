"""How many env steps SAC and PPO need on the parameterised actions of examples/platforms.py."""

from __future__ import annotations

from typing import Any

from dependent_tasks import platforms

ARMS = {"Platforms": ["SAC", "PPO"]}
STEPS = {"SAC": 10_000}  # in place of the suite's
GOAL = 0.9


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    return tfad.configure(platforms.ALGORITHMS[arm.lower()]().environment(platforms.Platforms))
