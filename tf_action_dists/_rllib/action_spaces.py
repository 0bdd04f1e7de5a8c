"""The action space that a policy works on, given the env's."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._numerics.interval import LARGEST_BOUND
from .._spaces import one_of
from .config.settings import ParsedConfig
from .types import Config, Path, Space

# RLlib saves a policy's space as a plain Tuple, so its config says which ones stand for a OneOf.
_PATHS = "tfad_one_of"
_EMPTIES = "tfad_empty_boxes"  # It also has the path, shape and dtype of each Box with no elements.


def _opened(_: Path, box: Space) -> Space:
    """Envs write the largest float for "no bound". RLlib would stretch [-1, 1] over that range."""
    if not isinstance(box, gym.spaces.Box):
        return box
    ends = np.array([box.low, box.high], np.float64)
    below, above = np.isfinite(ends) & [ends[0] < -LARGEST_BOUND, ends[1] > LARGEST_BOUND]
    if not (below | above).any():
        return box
    low = np.where(below, -np.inf, box.low).astype(box.dtype)
    high = np.where(above, np.inf, box.high).astype(box.dtype)
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


def _with_box(space: Space, path: Sequence[str | int], box: Space) -> Space:
    """Put the Box back where a stored space has an empty Tuple."""
    parts = _spaces.children(space)
    if not path or not parts or path[0] not in parts:
        return box if parts == {} and not path else space
    parts[path[0]], nest = _with_box(parts[path[0]], path[1:], box), copy.copy(space)
    is_dict = isinstance(nest, gym.spaces.Dict)
    nest.spaces = {k: parts[k] for k in nest.spaces} if is_dict else tuple(parts.values())  # type: ignore[attr-defined]
    return nest


def for_policy(space: Space, config: ParsedConfig) -> Space:
    """It has a Tuple for each OneOf, and infinity for each bound that stands for it."""
    for path, shape, dtype in config.get(_EMPTIES) or ():
        space = _with_box(space, path, gym.spaces.Box(0, 0, shape, dtype))
    space = one_of.as_tuples(space, [tuple(path) for path in config.get(_PATHS) or ()])
    return space if config.settings.legacy.keeps_huge_bounds else _spaces.map_leaves(_opened, space)


def note(space: Space) -> Config:
    """What a policy's config must hold, for `for_policy` to restore this space."""
    paths = [list(path) for path, _ in one_of.find(space)]
    boxes = [[list(path), list(x.shape), str(x.dtype)] for path, x in one_of.empties(space)]
    return {key: found for key, found in ((_PATHS, paths), (_EMPTIES, boxes)) if found}
