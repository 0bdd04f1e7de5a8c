"""Find the mask in a Dict observation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._heads import ActionHead, width_of
from .._spaces import masks
from .._types import Array, Nest, Path, Space
from .encoding import Encoding


class MaskReader:
    """Takes the mask from a batch of observations, with `[rows, ...]` at each of its leaves."""

    def __init__(self, key: str, obs_space: Space, head: ActionHead) -> None:
        if not isinstance(obs_space, gym.spaces.Dict) or key not in obs_space.spaces:
            raise ValueError(
                f"action_mask={key!r} needs a Dict observation with that key, not "
                f"{_spaces.describe(obs_space, ())}; or else an env with that key in the info of "
                "its reset, or with a method of that name."
            )
        self.key, self._space = key, obs_space[key]
        self._shapes: list[tuple[int, ...]] = []
        for path, part in _spaces.walk(self._space, (key,)):
            if not isinstance(part, (gym.spaces.Box, gym.spaces.MultiBinary)):
                raise ValueError(
                    f"A mask must be a Box or MultiBinary, not {_spaces.describe(part, path)}."
                )
            self._shapes.append(part.shape or (1,))
        self.width = self._check(head)

    def _check(self, head: ActionHead) -> int:
        """Give the width of the masked inputs."""
        with tf.Graph().as_default():  # This leaves the process free to choose its mode later.
            shapes = [(head.width,), *self._shapes]
            inputs, *each = (tf.compat.v1.placeholder(tf.float32, [None, *s]) for s in shapes)
            return width_of(head.masked(inputs, _spaces.pack(self._space, each), strict=False))

    def __call__(self, obs: Mapping[str, Nest]) -> Nest:
        pairs = zip(_spaces.unpack(self._space, obs[self.key], "mask"), self._shapes, strict=True)
        return _spaces.pack(self._space, (tf.reshape(x, [-1, *shape]) for x, shape in pairs))


def columns_by_leaf(encoding: Encoding, head: ActionHead, key: str) -> dict[Path, np.ndarray]:
    """Share the mask's columns out among the leaves, as one row of its values would be."""
    space, at = (_spaces.children(encoding.space) or {})[key], encoding.columns()
    each = (np.atleast_1d(at[path])[None] for path, _ in _spaces.walk(space, (key,)))
    nest, any_shape = _spaces.pack(space, each), not head.structure.is_independent
    found = masks.by_leaf(head.space, head.mask_sizes, nest, strict=False, any_shape=any_shape)
    return {path: x.astype(np.int32) for path, x in found.items()}


def traced_width(masked: Callable[..., tf.Tensor], head: ActionHead, encoding: Encoding) -> int:
    """Give the width of `masked(inputs, encoded observations)`."""
    with tf.Graph().as_default():
        widths = head.width, encoding.width
        return width_of(masked(*(tf.compat.v1.placeholder(tf.float32, [None, n]) for n in widths)))


def nest_of(by_path: Mapping[Path, Array]) -> Nest:
    """Arrange values by the keys of their leaves."""
    found: dict[object, Any] = {}
    for path, x in by_path.items():
        *outer, last = ("", *path)
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), outer, found)[last] = x
    return found.get("")


def as_space(nest: Nest | Space) -> Space:
    if isinstance(nest, dict):
        return gym.spaces.Dict({key: as_space(part) for key, part in nest.items()})
    assert isinstance(nest, gym.Space)
    return nest
