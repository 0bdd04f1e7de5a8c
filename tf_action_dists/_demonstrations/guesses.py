"""Tell spaces from the data, for arrays that come without an env."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np

from .._types import Space
from .tables import MASKS, Table, Tree, extremes

_MOST_GUESSED = 4096  # Whole numbers beyond it are taken for amounts, not for choices.


def guessed(nests: Sequence[Tree], *, is_action: bool) -> Space:
    """The narrowest space for actions, and the widest for observations."""
    if (first := nests[0]) is None:
        return gym.spaces.Text(1)
    if isinstance(first, Mapping):
        parts = {
            key: guessed([nest[key] for nest in nests if key in nest], is_action=is_action)
            for key in first
        }
        if sorted(map(str, parts)) == sorted(map(str, range(len(parts)))):
            return gym.spaces.Tuple([parts[key] for key in sorted(parts, key=int)])
        return gym.spaces.Dict(parts)
    widest = gym.spaces.Box(-np.inf, np.inf, first.shape[1:] or (1,))
    if first.dtype == np.uint8 and first.ndim > 2 and not is_action:
        is_picture = max(x.max(initial=0) for x in nests if isinstance(x, np.ndarray)) > 1
        return gym.spaces.Box(0, 255, first.shape[1:], np.uint8) if is_picture else widest
    if not (is_action or (first.dtype.kind in "biu" and first.ndim == 1)):
        return widest
    each = [x.astype(float, copy=False) for x in nests if np.shape(x)[1:] == first.shape[1:]]
    # Rows that are not finite are refused or left out later.
    each = [np.where(np.isinf(x), np.nan, x) if np.isinf(x).any() else x for x in each]
    low, high = ends = np.nan_to_num(extremes(np.concatenate(list(map(extremes, each)))))
    is_whole = not any((x % 1 > 0).any() for x in (ends, *each))
    if is_whole and np.abs(ends).max() < _MOST_GUESSED:
        start, last = np.minimum(low, 0).astype(int), np.maximum(high, 1).astype(int)
        if start.size == 1:
            return gym.spaces.Discrete((last - start).item() + 1, start=start.item())
        return gym.spaces.MultiDiscrete(last - start + 1, start=start)
    if not is_action:
        return widest
    return gym.spaces.Box(*np.array([low, high], np.float32).reshape(2, *widest.shape))


def widened(space: Space, table: Table, mask: str | None) -> Space:
    """A mask tells of choices that were never taken."""
    nest = table.observations.value if isinstance(table.observations.value, Mapping) else {}
    found = [nest.get(key) for key in (mask, *MASKS)] + [table.masks and table.masks.value]
    sizes = [x[0].size for x in found if isinstance(x, np.ndarray)]
    if sizes and isinstance(space, gym.spaces.Discrete) and sizes[0] > space.n:
        return gym.spaces.Discrete(sizes[0], start=int(space.start))
    return space
