"""Get the env's observation space back from the forms that RLlib keeps it in."""

from __future__ import annotations

import gymnasium as gym

from .types import Config, Space


def original(obs_space: Space | None) -> Space:
    """The env's observation space, given the flattened one that a policy sees."""
    return getattr(obs_space, "original_space", obs_space)  # type: ignore[return-value]


def in_saved_order(space: Space, saved: Config) -> Space:
    """Order a Dict's keys as in RLlib's saved form of it. Gymnasium 1.0 sorts them on reading."""
    while not isinstance(saved.get("space", ""), str):
        saved = saved["original_space" if "original_space" in saved else "space"]
    parts = saved.get("spaces", ())
    if type(space) is gym.spaces.Tuple and len(parts) == len(space):
        return gym.spaces.Tuple(map(in_saved_order, space, parts))
    if (
        type(space) is gym.spaces.Dict
        and isinstance(parts, dict)
        and set(parts) == set(space.spaces)
    ):
        return gym.spaces.Dict([(key, in_saved_order(space[key], x)) for key, x in parts.items()])
    return space
