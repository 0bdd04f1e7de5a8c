"""Make the env that a config names."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.env_context import EnvContext

from .. import _wrappers
from .types import Config, Stock


def id_and_creator(env: object, config: Config) -> tuple[str | None, Stock]:
    """RLlib takes Gymnasium's `package.module:Env-v0` for a class's path, because of the dot."""
    name, creator = Algorithm._get_env_id_and_creator(env, config)
    if getattr(creator, "__name__", "") == "env_creator_from_classpath" and ":" in name:
        return name, lambda context: gym.make(name, **context)
    return name, creator


def make_env(config: Config, wrappers: Sequence[str] = ()) -> Any:
    """As RLlib does, but with these wrappers and none of RLlib's. The caller closes it."""
    _, creator = id_and_creator(config["env"], config)
    context = EnvContext(copy.deepcopy(config["env_config"]), worker_index=0)
    return _wrappers.wrapped(lambda: creator(context), wrappers)
