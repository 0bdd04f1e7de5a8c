"""Every form of an action: indices, the env's and the policy's units, flat columns, and features.

Each conversion takes NumPy arrays and tensors alike. A leaf's actions come in the leaf's own shape
or flat, after any leading axes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tree

from .._types import Array, Nest, Space
from . import arrays
from .arrays import cast
from .leaf import Leaf
from .tree import children, leaves, pack, unpack


def _each(values: np.ndarray, leaf: Leaf, x: Array) -> np.ndarray:
    """A value per element of the leaf, to broadcast against `x`."""
    is_flat = leaf.size == 1 or x.shape[-1] == leaf.size
    return arrays.constant(values if is_flat else values.reshape(leaf.shape), x)


def to_indices(leaf: Leaf, x: Array) -> Array:
    """Counted from zero, in a type wide enough that no wrong action becomes a right one."""
    if (dtype := arrays.dtype_of(x)) not in (np.int64, np.float32, np.float64):
        x = cast(x, np.int64 if dtype.kind in "biu" else np.float32)
    if leaf.wraps:
        x = arrays.library(x).where(x < 0, x + 2 ** (8 * leaf.dtype.itemsize), x)
    if leaf.low.any():
        x = x if dtype.kind in "biu" else cast(x, np.float64)
        x = x - _each(leaf.low, leaf, x)
    return x


def to_action(leaf: Leaf, x: Array) -> Array:
    """An action in the leaf's dtype, from indices or from floats."""
    if leaf.is_discrete and leaf.low.any():
        x = cast(x, np.int64)
        x = x + _each(leaf.low, leaf, x)
    if not leaf.typed:
        return x
    return clip(leaf, cast(x, leaf.dtype)) if leaf.needs_float64 else cast(x, leaf.dtype)


def clip(leaf: Leaf, x: Array) -> Array:
    """The nearest floats within the bounds. Discrete actions stay as they are."""
    if leaf.is_discrete:
        return x
    x = x if arrays.dtype_of(x).kind == "f" else cast(x, np.float32)
    module = arrays.library(x)
    return module.minimum(module.maximum(x, _each(leaf.low, leaf, x)), _each(leaf.high, leaf, x))


def convert(x: Array, source: Leaf, target: Leaf) -> Array:
    """From the units of one form of a leaf to those of another. Nothing is clipped."""
    if source.is_discrete:
        x = to_indices(source, x)
        return x + _each(target.low, target, x)
    if source.rllib_clips == target.rllib_clips:
        return x
    is_numpy = arrays.library(x) is np
    x = cast(x, np.float64) if is_numpy else x
    scale = np.ones(source.size) * source.unit / np.where(target.unit, target.unit, np.inf)
    before, after = (_each(leaf.low / 2 + leaf.high / 2, leaf, x) for leaf in (source, target))
    x = (x - before) * _each(scale, source, x) + after
    return cast(x, np.float32) if is_numpy else x


def to_features(leaf: Leaf, x: Array) -> Array:
    """For a Q-network, from `[..., size]`: floats in the policy's units, and one-hots."""
    if leaf.is_kept and leaf.is_rescaled:
        x = convert(x, leaf, leaf.normalized())
    return one_hots(x, leaf.branches) if leaf.is_discrete else cast(x, np.float32)


def one_hots(x: Array, sizes: Sequence[int]) -> Array:
    """Side by side, one for each index of `[..., len(sizes)]`. One out of range gives zeros."""
    if len(sizes) > 1:
        owners = np.repeat(np.arange(len(sizes)), sizes)
        x = arrays.take(x, owners, -1)
    positions = np.concatenate([np.arange(n, dtype=arrays.dtype_of(x)) for n in sizes])
    return cast(arrays.library(x).equal(x, positions), np.float32)


def is_flat(space: Space, actions: Nest) -> bool:
    """Whether these are a nest's actions as RLlib's columns: one table, perhaps from JSON."""
    if isinstance(actions, list):
        return bool(children(space)) and all(map(np.isscalar, tree.flatten(actions)))
    return bool(children(space)) and not tree.is_nested(actions)


def by_leaf(space: Space, actions: Nest) -> list[Array]:
    """The actions of each leaf, from a nest or from flat columns."""
    if not is_flat(space, actions):
        return list(map(as_array, unpack(space, actions)))
    return arrays.split(as_array(actions), [leaf.size for leaf in leaves(space)])


def to_columns(space: Space, values: Sequence[Array], dtype: type = np.float32) -> Array:
    """RLlib's flat `[rows, columns]`, from the actions of each leaf."""
    pairs = zip(leaves(space), values, strict=True)
    return arrays.concat(
        [arrays.library(x).reshape(cast(x, dtype), [-1, leaf.size]) for leaf, x in pairs]
    )


def map_leaves(function: Callable[[int, Array], Array], space: Space, actions: Nest) -> Nest:
    """Apply `function(index, actions)` at each leaf, and keep the form."""
    values = [function(i, x) for i, x in enumerate(by_leaf(space, actions))]
    return to_columns(space, values) if is_flat(space, actions) else pack(space, values)


def as_array(x: Nest) -> Array:
    return x if hasattr(x, "dtype") else np.asarray(x)
