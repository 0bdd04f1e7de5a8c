"""JSSEnv (Tassel, Gebser and Schekotihin 2021) has Taillard's job shops: pip install JSSEnv"""

from __future__ import annotations

import pathlib
from collections.abc import Mapping

import numpy as np
from JSSEnv.envs import jss_env

Observation = dict[str, np.ndarray]


class JobShop(jss_env.JssEnv):
    """It only names an instance, and brings `reset` up to Gymnasium's interface."""

    def __init__(self, config: Mapping[str, str] | None = None) -> None:
        folder = pathlib.Path(jss_env.__file__).with_name("instances")
        super().__init__({"instance_path": folder / (config or {}).get("instance", "ta01")})

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[Observation, dict]:
        return super().reset(), {}


def most_work_remaining(env: JobShop) -> int:
    """JSSEnv's own version of this rule also waits at random."""
    if not env.legal_actions[:-1].any():
        return env.jobs
    is_left = np.arange(env.machines) >= env.todo_time_step_job[:, None]
    work = (env.instance_matrix[..., 1] * is_left).sum(1)
    return int(np.where(env.legal_actions[:-1], work, -1).argmax())
