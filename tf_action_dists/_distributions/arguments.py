"""The leaves that the arguments of RLlib's constructors stand for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from .. import _spaces
from .._heads import Model, width_of
from .._spaces import Leaf
from .._types import Space
from .caches import RECENT, by_value

_Ends = float | tuple[float, ...]

leaf_of = by_value(_spaces.leaf)


def box_leaf(low: ArrayLike, high: ArrayLike, size: int) -> Leaf:
    """The leaf of a class that was given bounds and no space."""
    ends = (
        b if isinstance(b, (int, float)) else tuple(np.asarray(b, np.float64).ravel().tolist())
        for b in (low, high)
    )
    return _box_leaf(*ends, size)


@functools.lru_cache(RECENT)
def _box_leaf(low: _Ends, high: _Ends, size: int) -> Leaf:
    if {np.size(low), np.size(high)} - {1, size}:
        raise ValueError(
            f"low has {np.size(low)} entries and high {np.size(high)}, but the inputs' width "
            f"gives {size} dimensions."
        )
    if not (np.all(np.less_equal(low, high)) and np.any(np.less(low, high))):
        raise ValueError(f"Expected low < high, or equal in some dimensions, not {low} and {high}.")
    return _spaces.typeless_box(low, high, size)


@functools.lru_cache(RECENT)
def simplex_leaf(n: int) -> Leaf:
    return dataclasses.replace(_spaces.typeless_box(0, 1, n), kind="simplex")


@functools.lru_cache(RECENT)
def counted_leaf(kind: Callable[[Any], Space], count: int | tuple[int, ...]) -> Leaf:
    return _spaces.leaf(kind(count))


def space_of(model: Model, action_space: Space | None, needs: str) -> Space:
    space = getattr(model, "action_space", None) if action_space is None else action_space
    if space is None:
        raise ValueError(f"{needs}, or a model with a space.")
    return space


def half_width(inputs: tf.Tensor, layout: str) -> int:
    if (width := width_of(inputs)) % 2:
        raise ValueError(f"inputs must be {layout}, of even width, not {width}.")
    return width // 2
