"""From a policy's actions to the env's."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import tree

from .. import _spaces
from .._spaces import Leaf, arrays, codec, one_of
from .._types import Array, Path, Space, Tree


class _Leaf:
    """The arithmetic is in RLlib's order and types, so that a stored policy sends the same bits."""

    def __init__(self, space: Space, rescales: bool, clips: bool) -> None:
        self._dtype, self._span = np.dtype(space.dtype or object), None
        self._shifts = self.clips = False
        if not isinstance(space, gym.spaces.Box):
            return
        self._low, self._high, dtype = space.low, space.high, space.low.dtype
        if rescales and space.is_bounded() and dtype in (np.float32, np.float64):
            self._span = space.high - space.low
        self._shifts = rescales and space.is_bounded() and dtype.kind in "iu"
        # A float32 action, cast to another float type, may land just outside the bounds.
        is_recast = dtype == np.float16 or (
            dtype == np.float64 and _spaces.leaf(space).needs_float64
        )
        self.clips = clips or is_recast or self._span is not None

    def __call__(self, x: Array) -> Array:
        module, is_float = arrays.library(x), arrays.dtype_of(x).kind == "f"
        if is_float:
            x = arrays.cast(x, np.float32)
        if (self.clips or self._shifts) and len(x.shape) <= self._low.ndim:  # A row broadcasts.
            x = module.reshape(x, [-1, *[1] * (self._low.ndim + 1 - len(x.shape)), *x.shape[1:]])
        if self._span is not None:
            x = arrays.cast(x + 1.0, self._dtype) * self._span / 2.0 + self._low
        elif self._dtype.kind != "O" and is_float == (self._dtype.kind == "f"):
            x = arrays.cast(x, self._dtype)
        if self._shifts and is_float:
            x = x + self._low
        elif self._shifts:  # A narrow integer may have wrapped round, and this wraps it back.
            x = arrays.cast(arrays.cast(x, np.int64) + self._low.astype(np.int64), self._dtype)
        return module.minimum(module.maximum(x, self._low), self._high) if self.clips else x


class Decoding:
    """It undoes `normalize_actions`, applies `clip_actions`, and gives each leaf its own dtype.

    Args:
        kept: the leaves that the policy emits in the env's units in any case.
    """

    def __init__(
        self,
        space: Space,
        *,
        rescales: bool,
        clips: bool,
        flattens: bool,
        kept: Collection[Path] = (),
    ) -> None:
        self.space, self.rescales, self.clips, self.flattens = space, rescales, clips, flattens
        self.kept, each = kept, _spaces.walk(space)
        self.leaves = [_Leaf(part, rescales and path not in kept, clips) for path, part in each]
        self._nest = _spaces.pack(space, self.leaves)
        self._has_stand_ins = any(one_of.find(space)) or any(one_of.empties(space))

    def as_emitted(self, leaf: Leaf) -> Leaf:
        """Give an env's leaf in the policy's units."""
        return leaf.normalized() if self.rescales and leaf.path not in self.kept else leaf

    def __call__(self, actions: Tree) -> list[Tree]:
        """An action for each env, which that env is free to overwrite."""
        rows = _rows(self._nest, actions)
        return [one_of.to_env(self.space, x) for x in rows] if self._has_stand_ins else list(rows)

    def one(self, action: Tree) -> Tree:
        return self(tree.map_structure(lambda x: np.asarray(x)[None], action))[0]

    def stored(self, actions: Tree) -> Tree:
        """A batch of the policy's actions, as RLlib's batches hold them."""
        if isinstance(actions, np.ndarray):
            return _narrowed(actions)
        if not self.flattens:
            return tree.map_structure(_narrowed, actions)
        columns = [x.reshape(len(x), -1) for x in tree.flatten(actions)]
        if any(x.dtype.kind == "f" for x in columns):
            return np.concatenate(columns, 1, dtype=np.float32, casting="unsafe")
        return np.concatenate(list(map(_narrowed, columns)), 1)

    def taken(self, action: Tree) -> Tree:
        """The stored form of one action, if it has the env's `(index, action)` for a OneOf."""
        if not one_of.is_from_env(self.space, action):
            return action
        values = map(np.asarray, _spaces.unpack(self.space, one_of.from_env(self.space, action)))
        own = [
            codec.convert(x, leaf, self.as_emitted(leaf))
            for leaf, x in zip(_spaces.leaves(self.space), values, strict=True)
        ]
        return (
            codec.to_columns(self.space, own)[0] if self.flattens else _spaces.pack(self.space, own)
        )


def _narrowed(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return x.astype(np.float32, copy=False)
    return x.astype(np.int32) if x.dtype == np.int64 else x


def _rows(leaves: Any, x: Tree) -> Iterable[Tree]:
    """A nest without leaves goes on for as long as the others do."""
    if type(leaves) is _Leaf:
        return leaves(x)
    if not leaves:
        return itertools.repeat(type(leaves)())
    if type(leaves) is tuple:
        return zip(*map(_rows, leaves, x), strict=False)
    assert isinstance(x, Mapping)
    kind = collections.OrderedDict if type(x) is collections.OrderedDict else dict
    parts = zip(*(_rows(leaves[key], part) for key, part in x.items()), strict=False)
    return (kind(zip(x, values, strict=True)) for values in parts)
