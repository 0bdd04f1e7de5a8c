"""The tasks of examples/depots.py, with their limits and with the env's repairs alone."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

sys.path.append(".")
from examples import depots

_BOUNDS = {"action_bounds": "limits"}
_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "Battery": {
        "repaired": {},
        "repaired truncated": {"dist": "truncated_gaussian"},
        "bounds": _BOUNDS,
    },
    "Inventory": {"repaired": {}, "bounds": _BOUNDS},
    "ShareOut": {
        "repaired": {},
        "repaired ordinal": {"dist": "ordinal"},
        "allocation": {"dist": "allocation", "total": 50},
    },
}
ARMS = {env: list(arms) for env, arms in _SETTINGS.items()}
_EPISODES = 100


def config(env: str, arm: str, steps: int) -> Any:
    import tf_action_dists as tfad

    return tfad.recipe(getattr(depots, env), steps=steps, **_SETTINGS[env][arm])


def findings(name: str, algo: Any) -> dict[str, float]:
    """Every arm and seed plays the same greedy episodes."""
    from tf_action_dists._rllib.loading import LoadedPolicy

    trained = algo.env_runner.async_env.get_sub_environments()
    env, policy, returns = getattr(depots, name)(), LoadedPolicy(algo.get_policy()), []
    has_bounds = algo.config.tfad["action_bounds"]
    for episode in range(_EPISODES):
        obs, is_over = env.reset(seed=2_000_000 + episode)[0], False
        returns.append(0.0)
        while not is_over:
            action = policy(obs, bounds=env.limits() if has_bounds else None)
            obs, reward, is_over, _, _ = env.step(action)
            returns[-1] += reward
    return {
        "100 x greedy return": 100 * float(np.mean(returns)),
        "infeasible in training": sum(each.unwrapped.infeasible for each in trained),
        "infeasible when greedy, %": 100 * env.infeasible / (_EPISODES * env.steps),
    }
