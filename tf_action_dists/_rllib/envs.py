"""Make the env of a config outside a runner."""

from __future__ import annotations

import copy
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.env_context import EnvContext

from .types import Config


def make_env(config: Config) -> Any:
    """As RLlib does, but without its wrappers. The caller closes it."""
    _, creator = Algorithm._get_env_id_and_creator(config["env"], config)
    return creator(EnvContext(copy.deepcopy(config["env_config"]), worker_index=0))
