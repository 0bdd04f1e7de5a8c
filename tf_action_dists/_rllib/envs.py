"""Make the env that a config names."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.env_context import EnvContext

from .. import _env_paths, _wrappers
from .teams import pettingzoo
from .types import Config, Stock


def id_and_creator(env: object, config: Config) -> tuple[str | None, Stock]:
    """RLlib takes any name with a dot for a class's path, and knows no PettingZoo module."""
    name, creator = Algorithm._get_env_id_and_creator(env, config)
    if getattr(creator, "__name__", "") != "env_creator_from_classpath":
        return name, creator
    if _env_paths.is_path(name):
        return name, lambda context: _env_paths.make(name, context)
    return name, lambda context: gym.make(name, **context)


def wrapped(creator: Stock, context: EnvContext, wrappers: Sequence[str]) -> Any:
    """The wrappers go around a PettingZoo env itself, as SuperSuit's expect."""
    return pettingzoo.adapted(_wrappers.wrapped(lambda: creator(context), wrappers))


def make_env(config: Config, wrappers: Sequence[str] = ()) -> Any:
    """As RLlib does, but with these wrappers and none of RLlib's. The caller closes it."""
    _, creator = id_and_creator(config["env"], config)
    return wrapped(creator, EnvContext(copy.deepcopy(config["env_config"]), 0), wrappers)
