"""NumPy actions in the env's units and in the policy's, which `normalize_actions` sets apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tree

from .. import _spaces
from .._spaces import Leaf


def convert(x: np.ndarray, source: Leaf, target: Leaf) -> np.ndarray:
    """A batch in the units of one form of a leaf, in those of another. Nothing is clipped."""
    flat = x.reshape(-1, source.size)
    if source.is_discrete:
        if source.dtype.kind == "i" and source.high.max() > np.iinfo(source.dtype).max:
            flat = flat.astype(np.int64) % 2 ** (8 * source.dtype.itemsize)  # see Coding
        flat = flat - source.low + target.low
    elif source.rllib_clips != target.rllib_clips:
        scale = source.unit / np.where(target.unit, target.unit, np.inf)
        middles = [leaf.low / 2 + leaf.high / 2 for leaf in (source, target)]
        flat = (middles[1] + (flat - middles[0]) * scale).astype(np.float32)
    return flat.reshape(x.shape)


def clipped(x: np.ndarray, leaf: Leaf) -> np.ndarray:
    if leaf.is_discrete:
        return x
    return (
        np.clip(x.reshape(-1, leaf.size), leaf.low, leaf.high).astype(np.float32).reshape(x.shape)
    )


def map_leaves(function: Callable[[int, np.ndarray], np.ndarray], space: Any, actions: Any) -> Any:
    """Apply `function(index, batch)` at each leaf, of a nest or of RLlib's flat columns."""
    is_nest = isinstance(actions, (dict, tuple)) or (
        isinstance(actions, list) and not _is_table(actions)
    )
    if _spaces.children(space) is None or is_nest:
        values = _spaces.unpack(space, actions)
        return _spaces.pack(space, (function(i, np.asarray(x)) for i, x in enumerate(values)))
    ends = np.cumsum([leaf.size for leaf in _spaces.leaves(space)])
    columns = np.split(np.asarray(actions), ends[:-1], -1)
    return np.concatenate([function(i, x) for i, x in enumerate(columns)], -1, dtype=np.float32)


def _is_table(actions: list[Any]) -> bool:
    """Whether a list holds rows of numbers, as from JSON, and not an array for each leaf."""
    return not any(isinstance(x, np.ndarray) for x in tree.flatten(actions))


def emitted_space(space: Any, leaves: Sequence[Leaf]) -> Any:
    """The space whose bounds are those of the policy's units."""
    remaining = iter(leaves)

    def build(part: Any) -> Any:
        if (parts := _spaces.children(part)) is not None:
            built = {key: build(child) for key, child in parts.items()}
            is_dict = isinstance(part, gym.spaces.Dict)
            return gym.spaces.Dict(built) if is_dict else gym.spaces.Tuple(built.values())
        leaf = next(remaining)
        low, high = (end.astype(leaf.dtype).reshape(leaf.shape) for end in (leaf.low, leaf.high))
        if not isinstance(part, gym.spaces.Box) or (low > high).any():  # the dtype is too narrow
            return part
        return gym.spaces.Box(low, high, dtype=leaf.dtype.type)

    return build(space)
