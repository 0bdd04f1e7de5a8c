"""The action space that a policy works on, given the env's."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._families import LARGEST_BOUND
from . import one_of
from .settings import Settings
from .types import Config, Space


def _opened(box: gym.spaces.Box) -> gym.spaces.Box:
    """Envs write the largest float for "no bound". RLlib would stretch [-1, 1] over that range."""
    ends = np.array([box.low, box.high], np.float64)
    below, above = np.isfinite(ends) & [ends[0] < -LARGEST_BOUND, ends[1] > LARGEST_BOUND]
    if not (below | above).any():
        return box
    low = np.where(below, -np.inf, box.low).astype(box.dtype)
    high = np.where(above, np.inf, box.high).astype(box.dtype)
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


def has_huge_bounds(space: Space) -> bool:
    space = one_of.as_tuples(space, {})
    return _spaces.map_boxes(_opened, space) is not space


def for_policy(space: Space, config: Config) -> Space:
    """It has a Tuple for each OneOf, and infinity for each bound that stands for it."""
    space = one_of.as_tuples(space, config)
    return _spaces.map_boxes(_opened, space) if Settings.of(config).format > 2 else space
