"""Make the env that a user names."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from .. import _env_paths, _extras, _names, _wrappers


def make(env_id: str, wrappers: Sequence[str], /, **arguments: object) -> gym.Env:
    return _wrappers.wrapped(lambda: _unwrapped(env_id, arguments), wrappers)


def _unwrapped(env_id: str, arguments: dict[str, object]) -> gym.Env:
    if _env_paths.is_path(env_id):
        if not isinstance(env := _env_paths.make(env_id, arguments), gym.Env):
            raise ValueError(f"Demonstrations need a Gymnasium env, and {env_id} is none.")
        return env
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gym.make(env_id, **arguments)  # type: ignore[arg-type]
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        known = sorted(gym.registry)
        hint = _names.hint(env_id, known, 3) or f" Choose from: {', '.join(known)}."
        raise ValueError(f"Unknown env {env_id!r}.{hint}") from None
    except (gym.error.Error, ImportError) as error:
        raise ValueError(f"Cannot make {env_id}: {error}") from None
    except Exception as error:  # the env's own code
        if arguments and isinstance(error, TypeError):
            raise ValueError(f"Cannot make {env_id}: {error}") from None
        raise RuntimeError(f"Cannot make {env_id}: {error}") from error


def of_policy(
    config: dict[str, Any], wrappers: Sequence[str], env_id: str | None = None, **more: object
) -> gym.Env:
    """The env that a policy with this config was trained in, unless another is named."""
    from .._rllib.envs import make_env
    from .._rllib.teams.pettingzoo import adapted

    env = env_id or config["env"]
    arguments = (dict(config["env_config"]) if env == config["env"] else {}) | more
    if isinstance(env, str) and not _env_paths.is_path(env):
        return adapted(make(env, wrappers, **arguments))
    return make_env({"env": env, "env_config": arguments, "remote_worker_envs": False}, wrappers)


def frame_of(env: gym.Env) -> object:
    try:
        return env.render()
    except gym.error.DependencyNotInstalled as error:
        if "pygame" not in str(error):
            raise ValueError(str(error)) from None
        raise _extras.missing("Drawing this env", "pygame", "video") from None
